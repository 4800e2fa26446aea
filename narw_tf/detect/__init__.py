"""The command that finds calls in recordings."""
