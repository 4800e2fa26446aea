"""An adaptive notch that takes steady tones, such as a ship's, out of a waveform.

A network's bands are too wide to hear a call beside a loud tone. The notch has bins five times as
fine. A bin whose median over 8 frames stands 9.5 dB above the bins around it holds a tone; a
sweeping call passes each bin too quickly for that. A steady tone is fitted and subtracted, which
spares a call that crosses it. The bins of one that wanders are turned down to the level around.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from narw_tf.audio.spectrogram import POWER_FLOOR, periodic_hann

Floats = NDArray[np.float32]
Spectra = NDArray[np.complex64]

_GROUP_FRAMES = 4  # These share one median, of themselves and two frames on either side.
# Amplitudes, as multiples of the baseline.
_TONE_RATIO = 3.0
_MISFIT_RATIO = 2.5
_LOUDEST_REST = 6.0  # Beside a steady tone. Where one starts or stops, its fit is wrong.
_BASELINE_BINS, _BASELINE_STEP_BINS = 31, 8
_SKIRT_BINS = 2
_LOWEST_BIN = 8  # Below it lie a recorder's offset and drift, which no network hears.


def without_tones(signal: Floats, hop_samples: int) -> Floats:
    """Return a mono signal less its steady tones. Where there are none, no sample changes.

    Args:
        hop_samples: Half a frame: about 0.5 s for upcalls, and at least 20 samples. A sound is
            steady if it holds its pitch for five hops. The medians are renewed every four hops
            from the start, and a sample depends on the audio within seven. A signal shorter than
            nine hops cannot tell a tone from a call, and is returned as it is.
    """
    hops = len(signal) // hop_samples
    if hops < 2 * _GROUP_FRAMES + 1:
        return signal
    groups = (hops + 1) // _GROUP_FRAMES + 1
    padded = np.zeros((groups * _GROUP_FRAMES + 1, hop_samples), np.float32)
    result = padded.reshape(-1)[hop_samples:][: len(signal)]
    result[:] = signal
    frames = sliding_window_view(padded.reshape(-1), 2 * hop_samples)[::hop_samples]
    taper = periodic_hann(2 * hop_samples).astype(np.float32)
    spectra = np.fft.rfft(frames * taper, norm="ortho")  # By default NumPy computes in float64.

    medians = _medians_of_eight(np.abs(spectra[2 : hops + 1]))
    nearest = np.clip(np.arange(groups) - 1, 0, len(medians) - 1)
    baseline = _baseline(medians)[nearest]
    is_tone = medians[nearest] > _TONE_RATIO * baseline
    is_tone[:, :_LOWEST_BIN] = False
    group, bins = np.nonzero(_widened(is_tone))
    if not len(group):
        return signal

    # From here on, a row is one bin of one group.
    around = (_GROUP_FRAMES * nearest[group] + 2)[:, None] + np.arange(2 * _GROUP_FRAMES)
    own = _GROUP_FRAMES * group[:, None] + np.arange(_GROUP_FRAMES)
    found, level = spectra[own, bins[:, None]], baseline[group, bins]
    sinusoid, misfit = _fitted_sinusoid(spectra[around, bins[:, None]], own - around[:, :1])
    is_unsteady = np.zeros_like(is_tone)
    is_unsteady[group, bins] = misfit > _MISFIT_RATIO * level
    allowed = np.where(_widened(is_unsteady)[group, bins], level, _LOUDEST_REST * level)[:, None]
    rest = found - sinusoid
    rest *= allowed / np.maximum(np.abs(rest), allowed)

    # Only the tones are transformed back. Hann frames that overlap by half add up to 1.
    numbers, rows = np.unique(own, return_inverse=True)
    tones = np.zeros((len(numbers), spectra.shape[1]), np.complex64)
    tones[rows.reshape(own.shape), bins[:, None]] = found - rest
    waves = np.fft.irfft(tones, norm="ortho")
    padded[numbers] -= waves[:, :hop_samples]
    padded[numbers + 1] -= waves[:, hop_samples:]
    return result


def _fitted_sinusoid(values: Spectra, frames: NDArray[np.int64]) -> tuple[Spectra, Floats]:
    """Fit each row with a constant turn of phase. Return the fit at `frames`, and its RMS error."""
    turn = np.angle(np.sum(values[:, 1:] * values[:, :-1].conj(), axis=1, keepdims=True))

    def turned(numbers: NDArray[np.int64]) -> Spectra:
        angles = turn * numbers.astype(np.float32)
        return np.asarray(np.cos(angles) + 1j * np.sin(angles))  # Faster than a complex exp.

    unturned = values * turned(-np.arange(values.shape[1]))
    return unturned.mean(axis=1, keepdims=True) * turned(frames), unturned.std(axis=1)


def _medians_of_eight(levels: Floats) -> Floats:
    """The lower median of rows 0 to 7, 4 to 11 and so on, several times as fast as by sorting."""
    whole = len(levels) // _GROUP_FRAMES * _GROUP_FRAMES
    ranked = [levels[first:whole:_GROUP_FRAMES] for first in range(_GROUP_FRAMES)]
    for i, j in (0, 1), (2, 3), (0, 2), (1, 3), (1, 2):
        ranked[i], ranked[j] = np.minimum(ranked[i], ranked[j]), np.maximum(ranked[i], ranked[j])
    lower_half = [np.minimum(a[:-1], b[1:]) for a, b in zip(ranked, ranked[::-1], strict=True)]
    return np.asarray(np.max(lower_half, axis=0))


def _baseline(medians: Floats) -> Floats:
    """The running median across the bins, renewed every few."""
    bins, half = medians.shape[1], _BASELINE_BINS // 2
    mirrored = np.pad(medians, ((0, 0), (half, half + _BASELINE_STEP_BINS)), "reflect")
    around = sliding_window_view(mirrored[:, _BASELINE_STEP_BINS // 2 :], _BASELINE_BINS, axis=1)
    coarse = np.maximum(np.sort(around[:, ::_BASELINE_STEP_BINS])[..., half], POWER_FLOOR)
    return np.asarray(np.repeat(coarse, _BASELINE_STEP_BINS, axis=1)[:, :bins])


def _widened(is_tone: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A wandering tone also visits the bins beside those where it mostly is."""
    for _ in range(_SKIRT_BINS):
        is_tone[:, 1:] |= is_tone[:, :-1]
        is_tone[:, :-1] |= is_tone[:, 1:]
    return is_tone
