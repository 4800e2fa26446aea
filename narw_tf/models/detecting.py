"""The detections in an array, as a scan finds them in a file."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from narw_tf.audio.decoder import MAX_CHANNELS, MAX_RATE_HZ
from narw_tf.audio.measurement import BOX_DECIMALS, CONTEXT_WINDOWS, measure_call
from narw_tf.audio.resampling import TiledResampler, length_at
from narw_tf.errors import InputError
from narw_tf.models.convolution import Floats
from narw_tf.models.metadata import ModelMetadata
from narw_tf.models.sliding import SlidingModel, call_scores
from narw_tf.models.windows import Grid, pick_peaks, rounded_scores
from narw_tf.recordings.effort import GapFinder


def detect_in_array(
    model: ModelMetadata,
    sliding: SlidingModel,
    waveform: ArrayLike,
    rate_hz: int,
    threshold: float | Mapping[str, float] | None,
) -> pd.DataFrame:
    """Do the work of `ClipClassifier.detect`."""
    grid, thresholds = Grid.of(model), _thresholds(model, threshold)
    samples, rate_hz = _checked(waveform, rate_hz, grid), int(rate_hz)
    total = length_at(len(samples), rate_hz, grid.rate_hz)
    resampler = TiledResampler(rate_hz, grid.rate_hz, samples.shape[1], len(samples), range(total))
    resampled = np.concatenate(list(resampler.add(samples)))
    score = partial(call_scores, model, sliding.probabilities)
    centres = np.arange(grid.windows(total)) * grid.step_samples + grid.window_samples // 2
    duration_s, rows = len(samples) / rate_hz, []
    for channel, (own, signal) in enumerate(zip(samples.T, resampled.T, strict=True), 1):
        blocks = _blocks(np.ascontiguousarray(signal), grid)
        scores = np.concatenate([score(audio)[windows] for audio, windows in blocks])
        gaps = GapFinder(rate_hz)
        gaps.add(own)
        for span_s in gaps.spans_s(set()):
            scores[slice(*np.searchsorted(centres, np.multiply(span_s, grid.rate_hz)))] = 0
        for (label, least), column in zip(thresholds.items(), scores.T, strict=True):
            peaks, heights = pick_peaks(column, centres, grid)
            for centre, height in zip(peaks.tolist(), rounded_scores(heights), strict=True):
                if height >= least:
                    window_s = centre / grid.rate_hz + np.array([-0.5, 0.5]) * grid.window_s
                    box = _box(signal, centre, grid, duration_s)
                    rows.append((channel, *window_s.clip(0, duration_s), label, height, *box))
    table = pd.DataFrame(rows, columns=["channel", "start", "end", "label", "score", *BOX_DECIMALS])
    table = table.sort_values(["channel", "start", "label"], ignore_index=True)
    return table.round({"start": 3, "end": 3, **BOX_DECIMALS})


def _checked(waveform: ArrayLike, rate_hz: int, grid: Grid) -> Floats:
    least_hz = math.ceil(grid.min_rate_hz)
    if not (isinstance(rate_hz, Real) and least_hz <= rate_hz <= MAX_RATE_HZ and rate_hz % 1 == 0):
        raise InputError(
            f"`rate_hz` must be a whole number from {least_hz:,} to {MAX_RATE_HZ:,}, as the model "
            f"listens up to {grid.band_hz[1]:g} Hz. Received: rate_hz={rate_hz!r:.80}"
        )
    samples = np.asarray(waveform, np.float32)
    shaped = samples[:, None] if samples.ndim == 1 else samples
    is_long = shaped.ndim == 2 and grid.windows(length_at(len(shaped), int(rate_hz), grid.rate_hz))
    if not (is_long and 1 <= shaped.shape[1] <= MAX_CHANNELS):
        raise InputError(
            "`waveform` must have the shape (samples,) or (samples, channels), and last the "
            f"model's window of {grid.window_s:g} s. Received: waveform.shape={samples.shape}"
        )
    if not np.isfinite(shaped).all():
        raise InputError("`waveform` holds NaN or infinite samples; cut them out, or set them to 0")
    return shaped


def _thresholds(
    model: ModelMetadata, given: float | Mapping[str, float] | None
) -> dict[str, float]:
    own = model.detection_thresholds
    if given is None:
        return own
    chosen = dict(given) if isinstance(given, Mapping) else dict.fromkeys(own, given)
    if chosen.keys() - own.keys() or not all(0 <= value <= 1 for value in chosen.values()):
        raise InputError(
            f"`threshold` must be a number from 0 to 1, or a dict of such for any of {list(own)}. "
            f"Received: threshold={given!r}"
        )
    return own | chosen


def _blocks(signal: Floats, grid: Grid) -> Iterator[tuple[Floats, slice]]:
    """Yield each block with its context, and which of its windows are its own."""
    for number, first in enumerate(range(0, grid.windows(len(signal)), grid.block_windows)):
        samples = grid.block_samples(range(number, number + 1), len(signal))
        lead = first - samples.start // grid.step_samples
        yield signal[samples.start : samples.stop], slice(lead, lead + grid.block_windows)


def _box(signal: Floats, centre: int, grid: Grid, duration_s: float) -> tuple[float, ...]:
    samples = CONTEXT_WINDOWS * grid.window_samples
    start = centre - samples // 2
    audio = signal[max(start, 0) : start + samples]
    audio = np.pad(audio, (max(-start, 0), samples - len(audio) - max(-start, 0)))
    box = measure_call(audio, grid.rate_hz, grid.band_hz)
    box = box and box.placed(start / grid.rate_hz, duration_s)
    return box or (math.nan,) * len(BOX_DECIMALS)
