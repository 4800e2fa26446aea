import importlib
import json

import pytest

from tests.release.examples import FIRST, NEUTRAL_ROOT, RELEASES, arguments, copy_examples


@pytest.fixture(params=[RELEASES / FIRST], ids=lambda path: path.name, scope="session")
def release(request):
    """What one release stored. Leave it as it is."""
    return request.param


@pytest.fixture(scope="session")
def offered(release):
    return json.loads((release / "interface.json").read_text())


@pytest.fixture
def root(release, tmp_path):
    """A copy of the release's examples, with their audio where they expect it."""
    folder = tmp_path.resolve() / "examples"
    return copy_examples(release, folder, NEUTRAL_ROOT, folder)


@pytest.fixture
def repeat(root):
    """Runs the command that made an example, again."""

    def run(job, *more_flags, output=None):
        command, *flags = arguments(FIRST, job, root, output)
        main = importlib.import_module(f"narw_tf.{command}.__main__").main
        assert main([command, *flags, *more_flags]) == 0

    return run
