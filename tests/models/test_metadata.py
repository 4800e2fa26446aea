import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import narw_tf
from narw_tf.models.metadata import BACKBONES, model_file, read_layers, read_metadata
from tests.support import python


def as_model(graph):
    from narw_tf.models.classifier import ClipClassifier

    return ClipClassifier(graph, read_metadata("bundled"))


def test_the_bundled_model_describes_itself():
    name = "bundled"
    metadata = read_metadata(name)
    assert metadata.band_hz == pytest.approx((26.04, 437.5), abs=0.01)
    assert (metadata.class_names, metadata.clip_s) == (("noise", "upcall"), 2)
    assert (metadata.backbone, metadata.is_one_pass, metadata.step_samples) == ("field", True, 128)
    assert {pickle.loads(pickle.dumps(metadata))} == {metadata}
    model = narw_tf.load_model(name)
    assert model.facts == replace(metadata, source="", sha256="")
    for saved, layer in zip(read_layers(name), model.layers, strict=True):
        np.testing.assert_equal(saved.weights, layer.get_weights())


def test_reading_loads_no_large_library():
    code = "import sys, narw_tf.models.metadata as m; m.read_layers('bundled'); print(*sys.modules)"
    loaded = set(python("-c", code, check=True).stdout.split())
    assert not loaded & {"keras", "tensorflow", "pandas", "scipy"}


@pytest.mark.parametrize(("name", "row"), BACKBONES.items())
@pytest.mark.slow
def test_a_backbones_row_is_true_of_its_layers(name, row):
    from narw_tf.models.network import build_network

    metadata = as_model(build_network(name, 2000, 2)).facts
    assert (metadata.backbone, metadata.is_one_pass) == (name, row.is_one_pass)
    assert metadata.band_hz == pytest.approx(row.band_hz, abs=0.5)


@pytest.mark.slow
def test_a_network_of_the_users_own_is_scanned_window_by_window(tmp_path):
    import keras
    from keras import layers

    from narw_tf.models.front_ends import FrameContrast
    from narw_tf.models.sliding import SlidingModel

    keras.utils.set_random_seed(0)
    waveforms = keras.Input((2000,))
    maps = FrameContrast(128, 64, 3, 12, spread_bands=5, floor_db=6)(waveforms)
    maps = layers.Conv2D(4, 5, padding="same")(maps)
    maps = layers.MaxPooling2D((maps.shape[1], 1), 1, name="over_time")(maps)
    features = layers.Flatten(name="embedding")(maps)
    model = as_model(keras.Model(waveforms, layers.Dense(2, "softmax")(features)))
    model.save(tmp_path / "model.keras")
    metadata = read_metadata(tmp_path)
    assert (metadata.is_one_pass, metadata.step_samples) == (False, 500)
    signal = np.random.default_rng(0).normal(size=6000).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 2000)[::500]
    found = SlidingModel(metadata).probabilities(signal)
    np.testing.assert_allclose(found, model(windows), atol=1e-5)


@pytest.mark.parametrize("read", [read_metadata, read_layers, lambda p: narw_tf.load_model(p)])
def test_a_missing_damaged_or_newer_model_is_refused(tmp_path, read):
    path, whole = tmp_path / "model.keras", model_file("bundled").read_bytes()
    with pytest.raises(narw_tf.InputError, match="does not exist"):
        read(tmp_path)
    for content in (b"", whole[: len(whole) // 2], whole.replace(b"upcall", b"upcalk")):
        path.write_bytes(content)
        with pytest.raises(narw_tf.InputError, match="is damaged"):
            read(path)
    newer = {"config": {"facts": {"format_version": 99, "unknown": 1}}}
    for config, message in (([], "is damaged"), ({"config": {}}, "is damaged"), (newer, "newer")):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("config.json", json.dumps(config))
        with pytest.raises(narw_tf.InputError, match=message):
            read(path)
