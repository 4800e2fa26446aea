"""Detections: the peaks of each file, picked with its neighbours' scores on either side."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narw_tf.models.windows import Indices, context_windows, pick_peaks
from narw_tf.recordings import storage
from narw_tf.recordings.reading import read_spans
from narw_tf.recordings.recording import Recording
from narw_tf.scan.measurement import CallBox, measure_call
from narw_tf.scan.scanning import Scan
from narw_tf.scan.scores import MIN_DECIMALS, Scores, rounded_scores

_SAMPLES_AT_ONCE = 2**24  # Of the audio around detections, times channels.


class Detection(NamedTuple):
    """The window around a peak, cut to the stretch of its file that holds the peak."""

    recording: Recording
    channel: int
    start_s: float
    end_s: float
    label: str
    score: float
    box: CallBox | None = None  # The call itself, once it has been measured.

    @property
    def score_text(self) -> str:
        return np.format_float_positional(self.score, min_digits=MIN_DECIMALS)


@dataclass(frozen=True)
class _Track:
    """The scores `(channels, windows, labels)` of the windows that begin in one file."""

    centres: Indices
    scores: Scores

    def part(self, windows: slice, shift_samples: int) -> "_Track":
        return _Track(self.centres[windows] + shift_samples, self.scores[:, windows])


def find_detections(
    scans: Sequence[Scan], thresholds: Sequence[Mapping[str, float]]
) -> Iterator[Detection]:
    """Yield the peaks that reach their thresholds in each scan, by file, channel and time."""
    return heapq.merge(
        *map(_detections, scans, thresholds),
        key=lambda each: (each.recording.name, each.channel, each.start_s + each.end_s),
    )


def with_boxes(
    detections: Iterable[Detection], scans: Sequence[Scan], bands_hz: Sequence[Sequence[float]]
) -> Iterator[Detection]:
    """Measure each detection in the band of its scan. Only new ones need their audio read again."""

    def measured(own: list[Detection]) -> list[Detection]:
        recording = own[0].recording
        for scan, band_hz in zip(scans, bands_hz, strict=True):
            if recording.name in scan.infos:
                places = [
                    n for n, each in enumerate(own) if each.label in scan.labels and not each.box
                ]
                for n, box in zip(
                    places, _boxes(scan, [own[n] for n in places], band_hz), strict=True
                ):
                    own[n] = own[n]._replace(box=box)
        return own

    files = (list(own) for _, own in groupby(detections, lambda each: each.recording))
    for own in storage.read_ahead(measured, files, lambda own: own[0].recording.audio):
        yield from own


def neighbours_in(scan: Scan, recording: Recording) -> Callable[[Path, int], Path | None]:
    """Return what `read_spans` needs to read from a recording into the files joined to it."""
    known = {recording.audio: recording}

    def neighbour(path: Path, step: int) -> Path | None:
        other = (scan.previous if step < 0 else scan.following).get(known[path].name)
        if other is None or (other.kept_clips and not storage.exists(other.kept_clips)):
            return None
        return known.setdefault(other.audio, other).audio

    return neighbour


def _boxes(scan: Scan, own: Sequence[Detection], band_hz: Sequence[float]) -> list[CallBox | None]:
    """Return the boxes of one file's detections, from the store or else from the audio."""
    if not own:
        return []
    recording = own[0].recording
    coverage, info = scan.coverage[recording.name], scan.infos[recording.name]
    rate_hz, samples = coverage.grid.rate_hz, 3 * coverage.grid.window_samples
    starts = [round((each.start_s + each.end_s) / 2 * rate_hz) - samples // 2 for each in own]
    earlier, later = (
        scan.versions[other.name] if (other := others.get(recording.name)) else ""
        for others in (scan.previous, scan.following)
    )
    # Near a file's end, a box also depends on the file that is joined there.
    keys = [
        f"{each.channel} {at} {earlier * (at < 0)} {later * (at + samples > coverage.samples)}"
        for each, at in zip(own, starts, strict=True)
    ]
    stored = scan.store.boxes(recording, version := scan.versions[recording.name])
    new = sorted(
        (at, e.channel, k) for e, at, k in zip(own, starts, keys, strict=True) if k not in stored
    )
    waiting, neighbour = iter(new), neighbours_in(scan, recording)
    with storage.skipping_faults():  # The file has gone or changed since its scan.
        while batch := list(islice(waiting, _SAMPLES_AT_ONCE // (samples * info.channels) + 1)):
            spans = read_spans(
                recording.audio, [at for at, _, _ in batch], samples, rate_hz, neighbour
            )
            for (at, channel, key), span in zip(batch, spans, strict=True):
                box = measure_call(span[:, channel - 1], rate_hz, band_hz)
                stored[key] = box and [*(np.add(box[:2], at / rate_hz).tolist()), *box[2:]]
            scan.store.save_boxes(recording, version, stored)
    boxes = [CallBox(*values) if (values := stored.get(key)) else None for key in keys]
    return [box and box.within(0, info.duration_s) for box in boxes]


def _detections(scan: Scan, thresholds: Mapping[str, float]) -> Iterator[Detection]:
    track_of = lru_cache(3)(lambda recording: _track(scan, recording))
    for recording in scan.recordings:
        if not (info := scan.infos.get(recording.name)):
            continue
        coverage, track = scan.coverage[recording.name], _with_context(scan, recording, track_of)
        rate_hz, half_s = coverage.grid.rate_hz, coverage.grid.window_s / 2
        last_s = info.frames * 1000 // info.rate_hz / 1000  # Never rounded up.
        edges_s = [stretch.start_s for stretch in recording.stretches(last_s)]
        for channel, by_label in zip(coverage.gaps_s, track.scores, strict=True):
            peaks: list[tuple[float, str, float]] = []
            for label, scores in zip(scan.labels, by_label.T, strict=True):
                centres, heights = pick_peaks(scores, track.centres, coverage.grid)
                # The threshold applies to the score as the tables show it.
                shown = rounded_scores(heights)
                kept = (centres >= 0) & (centres < coverage.samples) & (shown >= thresholds[label])
                pairs = zip(centres[kept].tolist(), shown[kept].tolist(), strict=True)
                peaks += [(centre / rate_hz, label, score) for centre, score in pairs]
            for centre_s, label, score in sorted(peaks):
                stretch = bisect_right(edges_s, centre_s)
                start_s = max(centre_s - half_s, edges_s[stretch - 1])
                end_s = min(centre_s + half_s, *edges_s[stretch:][:1], last_s)
                yield Detection(
                    recording, channel, round(start_s, 3), round(end_s, 3), label, score
                )


def _with_context(
    scan: Scan, recording: Recording, track_of: Callable[[Recording], _Track]
) -> _Track:
    """A file's track between enough of its neighbours' that both sides pick the same peaks."""
    context = context_windows(scan.coverage[recording.name].grid)
    parts: list[_Track] = []
    file, shift, wanted = recording, 0, context
    while wanted > 0 and (earlier := scan.previous.get(file.name)):
        file, shift = earlier, shift - scan.coverage[earlier.name].samples
        parts.insert(0, track_of(file).part(slice(-wanted, None), shift))
        wanted -= len(parts[0].centres)
    parts.append(track_of(recording))
    file, shift, wanted = recording, 0, context
    while wanted > 0 and (later := scan.following.get(file.name)):
        file, shift = later, shift + scan.coverage[file.name].samples
        parts.append(track_of(file).part(slice(wanted), shift))
        wanted -= len(parts[-1].centres)
    return _Track(
        np.concatenate([part.centres for part in parts]),
        np.concatenate([part.scores for part in parts], axis=1),
    )


def _track(scan: Scan, recording: Recording) -> _Track:
    coverage, later = scan.coverage[recording.name], scan.following.get(recording.name)
    across = scan.store.join_scores(recording, later) if later else None
    own = scan.store.scores(recording)
    scores = np.concatenate([own] if across is None else [own, across], axis=1)
    grid = coverage.grid
    centres = np.arange(scores.shape[1]) * grid.step_samples + grid.window_samples // 2
    for at_s, _ in recording.restarts:  # A window across a pause holds no real sound.
        scores[:, np.abs(centres - at_s * grid.rate_hz) < grid.window_samples / 2] = 0
    # What is not effort holds no detection, whatever a model makes of silence.
    for file, shift in [(recording, 0), *([(later, coverage.samples)] if later else [])]:
        for row, spans in enumerate(scan.coverage[file.name].gaps_s.values()):
            for first, last in np.searchsorted(centres, np.multiply(spans, grid.rate_hz) + shift):
                scores[row, first:last] = 0
    return _Track(centres, scores)
