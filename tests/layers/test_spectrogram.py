import librosa
import numpy as np
import pytest
import soundfile

from narw_tf.layers import Spectrogram, Standardize


def test_matches_ketos_away_from_the_edges(shared_data):
    reference = np.load(shared_data / "ketos" / "spectrograms.npz")
    audio, rate_hz = soundfile.read(
        shared_data / "recordings/st_lawrence" / str(reference["filename"])
    )
    clips = np.stack([audio[round(offset * rate_hz) :][:3000] for offset in reference["offsets"]])
    ours = np.asarray(Spectrogram()(clips))
    assert ours.shape == (3, 94, 129)
    assert np.abs(ours - reference["spectrograms"])[:, 4:90].max() < 0.01


@pytest.mark.parametrize(("samples", "after"), [(3000, 120), (2000, 128), (256, 112)])
@pytest.mark.slow
def test_matches_librosa_on_the_reflected_signal(samples, after):
    signal = np.random.default_rng(0).normal(size=samples)
    padded = np.pad(signal, (112, after), "reflect")
    frames = librosa.stft(padded, n_fft=256, hop_length=32, window=np.hamming(256), center=False)
    ours = np.asarray(Spectrogram()(signal[None]))[0]
    np.testing.assert_allclose(10 ** (ours / 20), np.abs(frames).T, atol=1e-4)


def test_standardized_spectrogram_ignores_gain_and_survives_silence():
    signal = np.random.default_rng(0).normal(size=1000)
    clips = np.stack([signal * 1e-4, signal * 30, signal * 0])
    quiet, loud, silent = np.asarray(Standardize()(Spectrogram()(clips)))
    np.testing.assert_allclose(quiet, loud, atol=2e-3)
    assert loud.std() == pytest.approx(1, abs=1e-3)
    assert not silent.any()
