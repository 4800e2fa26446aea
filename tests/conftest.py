import logging
import os
import shutil
from pathlib import Path

import hypothesis
import pytest

from tests.support import write_clip_folders

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=5)
hypothesis.settings.load_profile("seeded")

# Most tests here train, convert or compile a network, start other programs, or run a whole job.
SLOW_PATHS = (
    *("commands/*", "experiments/*", "export/*", "run/*"),
    *("clips/test_batches.py", "detect/test_real_models.py", "layers/test_spectrogram.py"),
    *("models/test_sliding.py", "contract/*", "losses/test_gradients.py", "release/test_stored.py"),
    *(
        "review/*",
        "report/*",
        "search/*",
        "evaluate/*",
        "detect/test_detecting.py",
        "detect/test_moves.py",
    ),
    *("detect/test_live.py", "detect/test_buckets.py", "detect/test_outputs.py"),
    *("clips/test_recordings.py", "clips/test_deployments.py", "clips/test_mixed_sources.py"),
    *("clips/test_databases.py", "clips/test_ketos_labels.py"),
)
SLOW_FIXTURES = {"browser", "shared_data", "tiny_backbone"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is `quick` unless its mark, its path or a fixture says that it is slow."""
    for item in items:
        is_marked = any(item.get_closest_marker(name) for name in ("slow", "torch"))
        is_slow = any(map(item.path.match, SLOW_PATHS)) or SLOW_FIXTURES & set(item.fixturenames)
        if not (is_marked or is_slow):
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def _log_as_a_library():
    """A command sends the log to the standard error of the test that ran it."""
    yield
    log = logging.getLogger("narw_tf")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


# Not for the whole session, as Playwright's event loop would be in the way of Dask's.
@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not chromium:
        (pytest.fail if "CI" in os.environ else pytest.skip)("there is no chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--mute-audio", "--disable-background-networking", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def open_page(browser):
    """Opens an HTML file in a new tab."""
    with browser.new_context() as context:

        def open_page(path):
            page = context.new_page()
            page.goto(path.as_uri())
            return page

        yield open_page


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real recordings are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def clips_folder(tmp_path_factory):
    """Two classes, split into train/ and test/. Shared, so leave it as it is."""
    root = tmp_path_factory.mktemp("clips")
    write_clip_folders(root / "train", {"noise": 40, "upcall": 20}, seed=1)
    write_clip_folders(root / "test", {"noise": 10, "upcall": 10}, seed=2)
    return root


@pytest.fixture
def tiny_backbone(monkeypatch):
    """Puts one convolution in ResNet-18's place, for tests that are not about the backbone."""
    import keras

    def tiny(images, kit, features_name):
        maps = kit.conv(8, 5, strides=4, dtype=kit.dtype, name="stem_conv")(images)
        maps = kit.batch_norm(momentum=0.5, dtype=kit.dtype)(maps)
        maps = keras.layers.ReLU(dtype=kit.dtype)(maps)
        return keras.layers.GlobalAveragePooling2D(dtype="float32", name=features_name)(maps)

    monkeypatch.setattr("narw_tf.models.backbones.resnet18_of_images", tiny)
