"""The one exception that a user's mistake raises."""


class InputError(ValueError):
    """A file, folder or setting cannot be used. The message names the cause and the remedy."""
