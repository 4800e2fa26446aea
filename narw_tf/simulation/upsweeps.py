"""Whether a set of calls looks like upcalls, judged by straight template matching."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.simulation.calls import RATE_HZ

Floats = NDArray[np.floating]

_WINDOW_SAMPLES, _HOP_SAMPLES = 128, 32
_BIN_HZ = RATE_HZ / _WINDOW_SAMPLES
_LOWEST_BINS = range(8, 23)  # A template's lowest point lies from 62 to 172 Hz.
_TEMPLATE_FRAMES = (14, 22)
SHORTEST_CLIP_SAMPLES = _WINDOW_SAMPLES + _HOP_SAMPLES * max(_TEMPLATE_FRAMES)
_CHIRP_FRAMES, _TOO_LOW_BINS = (5, 7), range(2, 6)
_RISES_HZ = (45, 65, 85, 110, 140)
_NOISE_CONTRAST = 0.4  # The mean of `_contrast` where there is only noise.
_MOST_CLIPS = 256
# Real upcalls give a median of about 3 and an AUC of about 0.89; noise gives 0 and 0.5.
_LEAST_MEDIAN, _LEAST_AUC = 1.0, 0.7


def look_like_upcalls(calls: Floats, *other_classes: Floats) -> bool:
    """Whether most of `calls` hold a low upsweep, and more plainly so than each other class does.

    The clips must be at `RATE_HZ`, and have `SHORTEST_CLIP_SAMPLES` or more.
    """
    ours, *others = (_upsweep_scores(clips[:_MOST_CLIPS]) for clips in (calls, *other_classes))
    aucs = (
        roc_auc_score([1] * len(ours) + [0] * len(theirs), np.concatenate([ours, theirs]))
        for theirs in others
    )
    return bool(np.median(ours) > _LEAST_MEDIAN and min(aucs) > _LEAST_AUC)


def _upsweep_scores(waveforms: Floats) -> Floats:
    """How much better each clip fits an upcall than a falling, flat, brief or lower tone."""
    contrast = _contrast(waveforms)
    rivals = (
        _best_ridge(contrast[:, ::-1], (0, *_RISES_HZ)),
        _best_ridge(contrast, _RISES_HZ, lengths=_CHIRP_FRAMES),
        _best_ridge(contrast, _RISES_HZ, lowest_bins=_TOO_LOW_BINS),
    )
    return np.asarray(_best_ridge(contrast, _RISES_HZ) - np.max(rivals, axis=0))


def _contrast(waveforms: Floats) -> Floats:
    """Log spectrograms, less the median of each band and then of each frame."""
    power = power_spectrogram(waveforms, np.hanning(_WINDOW_SAMPLES), _HOP_SAMPLES)
    levels = np.log(power + POWER_FLOOR)
    for axis in (1, 2):
        levels -= np.median(levels, axis, keepdims=True)
    return np.asarray(np.maximum(levels, 0) - _NOISE_CONTRAST)


def _best_ridge(
    contrast: Floats,
    rises_hz: tuple[int, ...],
    lengths: tuple[int, ...] = _TEMPLATE_FRAMES,
    lowest_bins: range = _LOWEST_BINS,
) -> Floats:
    best = np.full(len(contrast), -np.inf)
    for frames in lengths:
        onsets = contrast.shape[1] - frames + 1
        for rise_hz in rises_hz:
            path = np.round(np.linspace(0, 1, frames) ** 1.5 * rise_hz / _BIN_HZ).astype(int)
            along = [
                contrast[:, frame : frame + onsets, np.add(lowest_bins, offset)]
                for frame, offset in enumerate(path)
            ]
            best = np.maximum(best, np.sum(along, axis=0).max(axis=(1, 2)) / np.sqrt(frames))
    return best
