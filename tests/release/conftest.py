import importlib

import pytest

from tests.release.examples import arguments, unpack


@pytest.fixture
def root(release, tmp_path):
    """A copy of the release's examples, with their audio where they expect it."""
    return unpack(release, tmp_path.resolve() / "examples")


@pytest.fixture
def repeat(release, root):
    """Runs the command that made an example again, and checks its exit status."""

    def run(job, *more_flags, output=None, allowed=(0,)):
        command, *flags = arguments(release, job, root, output)
        main = importlib.import_module(f"narw_tf.{command}.__main__").main
        status = main([command, *flags, *more_flags])
        assert status in allowed
        return status

    return run
