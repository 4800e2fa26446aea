"""The NumPy network against Keras, window by window."""

import json
import zipfile

import numpy as np
import pytest

import narw_tf
from narw_tf.models.convolution import MAX_KERNEL_FRAMES, convolution
from narw_tf.models.metadata import model_file, read_metadata
from narw_tf.models.sliding import SlidingModel
from narw_tf.scan.scorer import make_scorer
from tests.detect.tones import audio
from tests.support import untrained_model

pytestmark = pytest.mark.slow


def largest_difference(path, signal):
    model, dense = narw_tf.load_model(path), SlidingModel(read_metadata(path))
    windows = np.lib.stride_tricks.sliding_window_view(signal, model.clip_samples)
    expected, found = (
        model(windows[:: model.facts.step_samples]).numpy(),
        dense.probabilities(signal),
    )
    assert found.shape == expected.shape and np.ptp(expected[:, 1]) > 0.01
    np.testing.assert_allclose(dense.probabilities(windows[0]), expected[:1], atol=1e-4)
    assert "_keras" not in vars(dense)
    return np.abs(found - expected).max()


@pytest.fixture
def signal(monkeypatch):
    monkeypatch.setattr("narw_tf.models.sliding._WINDOWS_PER_PASS", 37)
    samples = audio(20, [3, 14], [6], rate_hz=1000).astype(np.float32)
    samples[8000:11_000] = 0
    return samples


@pytest.mark.parametrize("frames", range(1, MAX_KERNEL_FRAMES + 1))
@pytest.mark.parametrize("strides", [(1, 1), (2, 3), (3, 2)])
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_a_convolution_equals_its_sums(frames, strides, channels):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(frames, 3, channels, 5)).astype(np.float32)
    bias = rng.normal(size=5).astype(np.float32)
    for length in range(frames, frames + 26):
        maps = rng.normal(size=(length, 10, channels)).astype(np.float32)
        patches = np.lib.stride_tricks.sliding_window_view(maps, (frames, 3), (0, 1))
        expected = np.einsum("tbcij,ijcf->tbf", patches[:: strides[0], :: strides[1]], kernel)
        found = convolution(kernel, bias, strides)(maps)
        np.testing.assert_allclose(found, expected + bias, atol=1e-4)


@pytest.mark.parametrize("clip_samples", [777, 3000])
def test_a_compact_model_needs_no_keras(tmp_path, signal, clip_samples):
    path = untrained_model(tmp_path / "m.keras", clip_samples=clip_samples)
    assert largest_difference(path, signal) < 1e-4


@pytest.mark.parametrize(("version", "message"), [(1, "is damaged"), (99, "newer narw_tf")])
def test_a_damaged_or_newer_model_is_refused(tmp_path, version, message):
    with zipfile.ZipFile(model_file("bundled")) as archive:
        config, weights = json.loads(archive.read("config.json")), archive.read("model.weights.h5")
    config["config"]["facts"]["format_version"] = version
    with zipfile.ZipFile(tmp_path / "other.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("model.weights.h5", weights[:500] if version == 1 else weights)
    with pytest.raises(narw_tf.InputError, match=message):
        make_scorer(read_metadata(tmp_path / "other.keras"))
