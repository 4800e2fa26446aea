"""A trained model's thresholds for scanning, and the false alarms that they really raise.

A scan slides, so it meets each sound at every offset, and raises several times the false alarms of
back-to-back clips. They are therefore counted with the scan's own arithmetic and peaks, on
background that the model has not trained on.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from narw_tf.clips.splits import Splits
from narw_tf.metrics.events import rate_interval
from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.convolution import Floats, runs
from narw_tf.models.metadata import FalseAlarms, ModelMetadata, read_metadata
from narw_tf.models.sliding import SlidingModel, call_scores
from narw_tf.models.windows import Grid, Scores, pick_peaks
from narw_tf.recordings.reading import read_excerpts

Score = Callable[[Floats], Scores]  # From a mono signal to `(windows, labels)`.

WANTED_PER_HOUR = 10
_KEPT_CALLS_SHARE = 0.8
_OTHER_DAYS_FACTOR = 2  # Counting explains only part of how much two days differ.
_MOST_CLIPS = {True: 5000, False: 200}  # Of background, by whether the model scans in one pass.
_PIECE_CLIPS, _SHORTEST_PIECE_CLIPS = 50, 4
_FADES_PER_CLIP = 16


def set_scan_thresholds(model: ClipClassifier, clips: Splits) -> ModelMetadata:
    """Set each class's threshold and its false alarms in the model, and return its new metadata.

    A threshold is raised towards `WANTED_PER_HOUR`, as far as most validation calls still pass it.
    """
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.keras")
        model.save(path)
        metadata = read_metadata(path)
        score = partial(call_scores, metadata, SlidingModel(metadata, model).probabilities)
    grid, most, validation = Grid.of(metadata), _MOST_CLIPS[metadata.is_one_pass], clips.validation
    tracks = list(_scanned_spans(clips.quiet_spans, metadata, score, most))
    scanned_hours = sum(track.any(axis=1).sum() for track in tracks) * grid.step_s / 3600
    thresholds, stated = [], []
    looped: dict[int, Scores] = {}

    def best_scores(is_chosen: NDArray[np.bool_], most: int) -> Scores:
        chosen = np.flatnonzero(is_chosen).tolist()
        chosen = chosen[:: len(chosen) // most + 1]
        for index in set(chosen) - looped.keys():
            looped[index] = score(_looped(validation.waveforms[index])).max(axis=0)
        return np.reshape([looped[index] for index in chosen], (-1, len(metadata.class_names) - 1))

    for column, threshold in enumerate(metadata.detection_thresholds.values()):
        is_call, is_free = validation.with_and_without(column + 1)
        # Recordings are what a scan will meet, so they count even if the clips last longer.
        is_recorded = 4 * scanned_hours > min(is_free.sum(), most) * grid.window_s / 3600
        if is_recorded:
            peaks = [pick_peaks(t[:, column], np.arange(len(t)), grid)[1] for t in tracks]
            heights, hours = np.concatenate(peaks), scanned_hours
        else:
            heights = best_scores(is_free, most)[:, column]
            hours = len(heights) * grid.window_s / 3600
        calls = best_scores(is_call, most // 10)[:, column]
        thresholds.append(raised_threshold(threshold, heights, hours, calls))
        stated.append(false_alarms(thresholds[-1], heights, hours, is_recorded))
    model.detection_threshold, model.detection_false_per_hour = thresholds[0], stated[0].per_hour
    model.class_thresholds = thresholds if len(thresholds) > 1 or metadata.multi_label else []
    model.false_alarms = [list(rates) for rates in stated]
    return model.facts


def raised_threshold(lowest: float, false_peaks: Scores, hours: float, calls: Scores) -> float:
    """Just above all but the wanted number of false peaks, unless that loses too many calls."""
    too_many = np.sort(false_peaks)[::-1][int(WANTED_PER_HOUR * hours) :]
    if not (len(too_many) and len(calls)):
        return lowest
    quiet = too_many[0] + (1 - too_many[0]) / 1000
    return float(max(lowest, min(quiet, np.quantile(calls, 1 - _KEPT_CALLS_SHARE, method="lower"))))


def false_alarms(threshold: float, peaks: Scores, hours: float, is_recorded: bool) -> FalseAlarms:
    """What the peaks in background promise of other background from the same site.

    Somebody chose the clips, often as the sounds most like a call, so they give no lower bound.
    """
    count = int(np.sum(peaks >= threshold))
    low, high = rate_interval(count, hours)
    low, high = low / _OTHER_DAYS_FACTOR * is_recorded, high * _OTHER_DAYS_FACTOR
    # The threshold was put just above a peak, which would otherwise have counted.
    rates = (float(f"{rate:.2g}") for rate in ((count + 1) / hours, low, high))
    return FalseAlarms._make((threshold, *rates, float(hours)))


def _scanned_spans(
    spans: Sequence[tuple[Path, int, float, float]], model: ModelMetadata, score: Score, most: int
) -> Iterator[Scores]:
    """The scores of evenly chosen pieces of the spans. Those of digital silence are 0."""
    pieces = []
    for path, channel, start_s, end_s in spans:
        first, last = (round(time_s * model.sample_rate_hz) for time_s in (start_s, end_s))
        clips = (last - first) / model.clip_samples
        if clips >= _SHORTEST_PIECE_CLIPS:
            edges = np.linspace(first, last, math.ceil(clips / _PIECE_CLIPS) + 1).astype(int)
            pieces += [(path, channel, a, b - a) for a, b in pairwise(edges.tolist())]
    clips = sum(piece[-1] for piece in pieces) / model.clip_samples
    for path, channel, start, samples in pieces[:: int(clips // most) + 1]:
        (excerpt,) = read_excerpts(
            path, [start], samples, model.sample_rate_hz, min_rate_hz=2 * model.band_hz[1]
        )
        signal = np.ascontiguousarray(excerpt[:, channel - 1])
        is_heard = np.ptp(runs(signal, model.window_samples, model.step_samples), axis=1) > 0
        yield np.fmax(score(signal), np.finfo(float).tiny) * is_heard[:, None]


def _looped(clip: Floats) -> Floats:
    """Two clips' length of the clip in a loop, so that a scan meets its sounds at every offset."""
    fade = len(clip) // _FADES_PER_CLIP
    angles, centred = np.linspace(0, np.pi / 2, fade), clip - clip.mean()
    loop = centred[:-fade].copy()
    loop[:fade] = centred[:fade] * np.sin(angles) + centred[-fade:] * np.cos(angles)
    return np.resize(loop, 2 * len(clip))
