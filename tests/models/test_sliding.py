import numpy as np
import pytest

import narw_tf
from narw_tf.models.sliding import SlidingModel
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
    monkeypatch.setattr("narw_tf.models.sliding._DENSE_WINDOWS_PER_PASS", 50)
    path = untrained_model(tmp_path / "model.keras", backbone, knn, clip_samples=clip_samples)
    model, rng = narw_tf.load_model(path), np.random.default_rng(0)
    if not knn:  # Fresh normalisations do nothing, and would hide a wrong folding.
        for layer in model.layers:
            if layer.name.endswith("_norm"):
                layer.set_weights([rng.uniform(0.3, 1, w.shape) for w in layer.get_weights()])
                layer.beta.assign(layer.beta - 0.3)
    sliding = SlidingModel(model)
    assert sliding.is_dense == (backbone == "compact")
    signal = (rng.normal(size=20_000) * np.repeat(rng.uniform(0, 1, 40), 500)).astype(np.float32)
    signal[8000:9000] += 30 * sound(rng, 1, seconds=1)
    windows = np.lib.stride_tricks.sliding_window_view(signal, clip_samples)
    expected = np.asarray(model(windows[:: sliding.step_samples]))
    assert np.ptp(expected[:, 1]) > 0.01
    np.testing.assert_allclose(sliding.probabilities(signal), expected, atol=1e-4)
    assert len(sliding.embeddings(signal)) == len(expected)
    for samples, count in ((0, 0), (clip_samples - 1, 0), (clip_samples, 1)):
        assert sliding.probabilities(signal[:samples]).shape == (count, 2)
    just_short_of_two = clip_samples + sliding.step_samples - 1
    assert len(sliding.probabilities(signal[:just_short_of_two])) == 1
