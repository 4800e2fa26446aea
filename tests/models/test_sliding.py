from dataclasses import replace

import numpy as np
import pytest

import narw_tf
from narw_tf.models.dense import front_end
from narw_tf.models.metadata import ModelMetadata, read_layers, read_metadata
from narw_tf.models.sliding import SlidingModel
from narw_tf.models.transform import Transform
from narw_tf.scan.scorer import make_scorer
from tests.detect.tones import audio
from tests.support import sound, untrained_model


@pytest.mark.parametrize(
    ("backbone", "knn", "clip_samples"),
    [
        ("compact", False, 2000),
        ("compact", True, 3000),
        ("compact", False, 256),
        ("compact", False, 777),
        ("compact_median", False, 2000),
        ("lenet", True, 2000),
    ],
)
def test_a_long_signal_gives_the_scores_of_its_windows(
    tmp_path, monkeypatch, backbone, knn, clip_samples
):
    monkeypatch.setattr("narw_tf.models.sliding._WINDOWS_PER_PASS", 50)
    path = untrained_model(tmp_path / "model.keras", backbone, knn, clip_samples=clip_samples)
    model, rng = narw_tf.load_model(path), np.random.default_rng(0)
    if not knn:  # Fresh normalisations do nothing, and would hide a wrong folding.
        for layer in model.layers:
            if layer.name.endswith("_norm"):
                layer.set_weights([rng.uniform(0.3, 1, w.shape) for w in layer.get_weights()])
                layer.beta.assign(layer.beta - 0.3)
    model.save(path)
    metadata = read_metadata(path)
    sliding = SlidingModel(metadata)
    assert metadata.is_one_pass == (backbone == "compact")
    signal = (rng.normal(size=20_000) * np.repeat(rng.uniform(0, 1, 40), 500)).astype(np.float32)
    signal[8000:9000] += 30 * sound(rng, 1, seconds=1)
    windows = np.lib.stride_tricks.sliding_window_view(signal, clip_samples)
    expected = np.asarray(model(windows[:: metadata.step_samples]))
    assert np.ptp(expected[:, 1]) > 0.01
    np.testing.assert_allclose(sliding.probabilities(signal), expected, atol=1e-4)
    assert len(sliding.embeddings(signal)) == len(expected)
    for samples, count in ((0, 0), (clip_samples - 1, 0), (clip_samples, 1)):
        assert sliding.probabilities(signal[:samples]).shape == (count, 2)
    just_short_of_two = clip_samples + metadata.step_samples - 1
    assert len(sliding.probabilities(signal[:just_short_of_two])) == 1


def field_model(path, transform=None, clip_samples=2000, knn=False, notch=False):
    import keras

    from narw_tf.layers import NearestNeighbours
    from narw_tf.models.classifier import ClipClassifier
    from narw_tf.models.network import build_network

    keras.utils.set_random_seed(0)
    graph = build_network("field", clip_samples, None if knn else 2, transform=transform)
    if knn:
        clips = np.random.default_rng(0).normal(size=(8, clip_samples))
        vote = NearestNeighbours.from_references(graph(clips), np.arange(8) % 2)
        graph = keras.Model(graph.input, vote(graph.output))
    facts = ModelMetadata(("noise", "upcall"), 1000, clip_samples, 0.5, 0.5, 1, True, notch=notch)
    ClipClassifier(graph, facts).save(path)
    return read_metadata(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "clip_samples", "knn"),
    [(None, 2000, False), (None, 5000, True), (Transform(64, 16, 4, 20, 3), 1500, False)],
)
def test_a_field_model_scans_with_the_median_around_each_frame(
    tmp_path, transform, clip_samples, knn
):
    import keras

    metadata = field_model(tmp_path / "m.keras", transform, clip_samples, knn)
    model, sliding = narw_tf.load_model(tmp_path / "m.keras"), SlidingModel(metadata)
    rng = np.random.default_rng(0)
    signal = (rng.normal(size=20_000) * np.repeat(rng.uniform(0, 1, 40), 500)).astype(np.float32)
    clip = signal[:clip_samples]  # Alone, it has only its own median.
    np.testing.assert_allclose(sliding.probabilities(clip), model(clip[None]), atol=1e-4)
    embedded = model.get_layer("embedding").output
    expected = keras.Model(model.input, embedded)(clip[None])
    np.testing.assert_allclose(sliding.embeddings(clip), expected, atol=1e-4)

    maps = front_end(read_layers(tmp_path / "m.keras")[1], metadata.context_samples)(signal)
    period = metadata.context_samples // metadata.frame_samples // 4
    around = signal[3 * period // 2 * metadata.frame_samples :]
    samples = next(
        n
        for n in range(len(around))
        if model.layers[1].compute_output_shape((1, n))[1] == 2 * period
    )
    expected = np.asarray(model.layers[1].call(around[None, :samples]))[0]
    np.testing.assert_allclose(
        maps[2 * period :][:period], expected[period // 2 :][:period], atol=1e-3
    )


@pytest.mark.slow
def test_a_block_with_its_context_scores_as_the_whole_behind_the_notch(tmp_path):
    metadata = field_model(tmp_path / "m.keras", notch=True)
    time_s = np.arange(100_123) / 1000
    tone = np.sin(2 * np.pi * 120 * time_s + 30 * np.sin(time_s / 2)) * (time_s % 23 < 17)
    signal = (0.2 * tone + audio(100.123, [9, 49, 50.5], rate_hz=1000)).astype(np.float32)
    scorer = make_scorer(metadata)
    whole = scorer.score(signal)
    assert np.abs(make_scorer(replace(metadata, notch=False)).score(signal) - whole).max() > 0.01
    context, windows = metadata.context_samples, metadata.context_samples // metadata.step_samples
    for first in range(0, 12, 3):
        block = signal[first * context :][: 3 * context + 2000 - metadata.step_samples]
        expected = whole[(first + 1) * windows :][:windows]
        np.testing.assert_allclose(scorer.score(block)[windows:-windows], expected, atol=1e-5)
