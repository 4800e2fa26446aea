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


@pytest.mark.parametrize(
    ("name", "backbone", "step"), [("bundled", "field", 128), ("bundled-1", "compact", 96)]
)
def test_a_bundled_model_describes_itself(name, backbone, step):
    metadata = read_metadata(name)
    assert metadata.band_hz == pytest.approx((26.04, 437.5), abs=0.01)
    assert (metadata.class_names, metadata.clip_s) == (("noise", "upcall"), 2)
    assert (metadata.backbone, metadata.is_one_pass, metadata.step_samples) == (
        backbone,
        True,
        step,
    )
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
def test_a_backbones_row_is_true_of_its_layers(name, row, monkeypatch):
    from narw_tf.models.network import build_network

    monkeypatch.setitem(BACKBONES, name, row._replace(is_one_pass=True))  # Let the layers decide.
    metadata = as_model(build_network(name, 2000, 2)).facts
    assert (metadata.backbone, metadata.is_one_pass) == (name, row.is_one_pass)
    assert metadata.band_hz == pytest.approx(row.band_hz, abs=0.5)


@pytest.mark.parametrize(
    "kind", ["unpadded", "padded", "zero_padding", "normalised", "median", "skip", "long_step"]
)
def test_the_layers_decide_on_one_pass_whatever_their_names(tmp_path, kind):
    import keras
    from keras import layers

    from narw_tf.models.front_ends import FrameContrast, MedianContrast
    from narw_tf.models.sliding import SlidingModel

    keras.utils.set_random_seed(0)
    waveforms = keras.Input((2000,))
    front_end = FrameContrast(128, 64, 3, 12, spread_bands=5, floor_db=6)
    if kind == "median":
        front_end = MedianContrast(128, 64, 3, 12, floor_db=6)
    maps = first = front_end(waveforms)
    if kind == "zero_padding":
        maps = layers.ZeroPadding2D(1)(maps)
    if kind == "normalised":
        maps = layers.LayerNormalization(axis=1)(maps)
    maps = layers.SeparableConv2D(4, 5, padding="same" if kind == "padded" else "valid")(maps)
    name = "any" if kind == "unpadded" else "over_time"
    strides = None if kind == "long_step" else 1
    maps = layers.AveragePooling2D((maps.shape[1], 1), strides, name=name)(maps)
    features = layers.Flatten(name="embedding")(maps)
    if kind == "skip":
        features = layers.Concatenate()([features, layers.GlobalMaxPooling2D()(first)])
    model = as_model(keras.Model(waveforms, layers.Dense(2, "softmax")(features)))
    model.save(tmp_path / "model.keras")
    metadata = read_metadata(tmp_path)
    assert metadata.is_one_pass == (kind == "unpadded")
    assert metadata.step_samples == (64 if kind == "unpadded" else 500)
    signal = np.random.default_rng(0).normal(size=6000).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 2000)[:: metadata.step_samples]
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
