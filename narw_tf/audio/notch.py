"""An adaptive notch that takes steady tones, such as a ship's, out of a waveform.

A network's bands are too wide to hear a call beside a loud tone. The notch has bins five times as
fine. A bin whose median over 8 frames stands far above the bins around it holds a tone, and is
turned down to their level. A sweeping call passes each bin too quickly to raise its median.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from narw_tf.audio.spectrogram import POWER_FLOOR, periodic_hann

Floats = NDArray[np.float32]

_GROUP_FRAMES = 4  # These share one median, of themselves and two frames on either side.
_TONE_RATIO = 10.0  # Of a tone's power to the baseline.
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
    spectra = np.fft.rfft(frames * periodic_hann(2 * hop_samples).astype(np.float32))
    power = np.square(spectra.real) + np.square(spectra.imag)

    medians = _medians_of_eight(power[2 : hops + 1])
    medians = medians[np.clip(np.arange(groups) - 1, 0, len(medians) - 1)]
    baseline = _baseline(medians)
    is_tone = medians > _TONE_RATIO * baseline
    is_tone[:, :_LOWEST_BIN] = False
    if not len(tonal := np.flatnonzero(is_tone.any(axis=1))):
        return signal

    # Only the tones are transformed back. Hann frames that overlap by half add up to 1.
    numbers = (tonal[:, None] * _GROUP_FRAMES + np.arange(_GROUP_FRAMES)).ravel()
    rows, bins = np.nonzero(_widened(is_tone[tonal]))
    places = rows[:, None] * _GROUP_FRAMES + np.arange(_GROUP_FRAMES), bins[:, None]
    own = numbers[places[0]], places[1]
    allowed = baseline[tonal[rows], bins][:, None]
    tones = np.zeros((len(numbers), spectra.shape[1]), np.complex64)
    tones[places] = spectra[own] * (1 - np.sqrt(allowed / np.maximum(power[own], allowed)))
    waves = np.fft.irfft(tones)
    padded[numbers] -= waves[:, :hop_samples]
    padded[numbers + 1] -= waves[:, hop_samples:]
    return result


def _medians_of_eight(power: Floats) -> Floats:
    """The lower median of rows 0 to 7, 4 to 11 and so on, several times as fast as by sorting."""
    whole = len(power) // _GROUP_FRAMES * _GROUP_FRAMES
    ranked = [power[first:whole:_GROUP_FRAMES] for first in range(_GROUP_FRAMES)]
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
