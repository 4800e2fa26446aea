"""The model of a search: in NumPy, in Keras, and in other runtimes."""

import numpy as np
import pytest

import narw_tf
from narw_tf.models import embedding, picture
from narw_tf.models.dense import step_of
from narw_tf.models.metadata import read_layers, read_metadata
from narw_tf.models.sliding import SlidingModel
from narw_tf.simulation.pictures import Canvas, draw_classes
from tests.search.test_search import SWEEP, SWEEPS_S, TONE, TONES_S, audio, table, write


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    write(root / "site/a.wav", audio(40, SWEEPS_S, TONES_S))
    boxes = table(root / "boxes.csv", SWEEP | {"label": "sweep"}, TONE | {"label": "tone"})
    narw_tf.search_recordings(paths=root / "site", examples=boxes, output_dir=root / "out")
    return root / "out"


def scores_of(model, signal):
    return SlidingModel(model).probabilities(np.float32(signal))


def test_the_weights_are_small():
    assert embedding.WEIGHTS_FILE.stat().st_size < 1_000_000


def test_a_score_depends_only_on_the_context_and_never_on_the_gain(searched):
    model = read_metadata(searched)
    context, rate_hz = model.context_samples, model.sample_rate_hz
    signal = audio(120, np.arange(3, 120, 7), rate_hz=rate_hz)
    signal *= np.linspace(0.1, 3, len(signal))
    windows, whole = context // model.step_samples, scores_of(model, signal)
    block = signal[2 * context : 5 * context + model.window_samples - model.step_samples]
    np.testing.assert_allclose(
        scores_of(model, block)[windows:-windows], whole[3 * windows : 4 * windows], atol=1e-4
    )
    np.testing.assert_allclose(scores_of(model, signal * 1e-4 + 1e-5), whole, atol=2e-3)
    assert scores_of(model, np.zeros(5000))[:, 1:].max() < 0.25


@pytest.mark.slow
def test_keras_computes_what_a_scan_does_from_the_same_background(searched, tmp_path):
    import keras

    model, (_, front_end, *layers) = narw_tf.load_model(searched), read_layers(searched)
    view = picture.Picture(*(front_end.config[name] for name in picture.Picture._fields))
    clip = np.float32(audio(3, [1.1], rate_hz=model.sample_rate_hz)[: model.clip_samples])
    power = view.power(clip)
    outputs = {"picture": picture.picture_maps(power / np.sort(power, axis=0)[11])}
    for layer in layers:
        outputs[layer.name] = step_of(layer)(*(outputs[source] for source in layer.sources))
    embedded = keras.Model(model.input, model.get_layer("embedding").output)(clip[None])
    np.testing.assert_allclose(embedded, outputs["embedding"], atol=1e-4)
    np.testing.assert_allclose(model(clip[None]), outputs[layers[-1].name], atol=1e-4)
    assert model(clip[None])[0, 1] > 0.9

    model.save(tmp_path / "again.keras")
    signal = audio(10, [4], rate_hz=model.sample_rate_hz)
    again, first = (read_metadata(path) for path in (tmp_path / "again.keras", searched))
    np.testing.assert_array_equal(scores_of(again, signal), scores_of(first, signal))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_it_exports(searched, tmp_path, format):
    result = narw_tf.export_model(model=searched, format=format, output_dir=tmp_path)
    assert result.metrics["largest_difference"] < 1e-4


def test_the_embedding_knows_two_instances_of_a_simulated_class(searched):
    rng, view = np.random.default_rng(123), picture.Picture.of(36, 420, 0.08, 1000)
    noise = picture.over_background(view.power(rng.standard_normal(60_000, np.float32)))
    canvas = Canvas(32, view.frequencies * 1000 / 280, 60 / 280, 16, 0.4, 0.6, noise, noise)
    maps = picture.picture_maps(draw_classes(rng, canvas, 32, 2))
    embed = embedding.embedding_step(read_layers(searched)[2])
    first, second = (
        np.concatenate([embed(one)[:, : embedding.SIZE] for one in maps[:, n]]) for n in (0, 1)
    )
    assert np.mean((first @ second.T).argmax(axis=1) == np.arange(32)) > 0.6  # Chance is 0.03.
