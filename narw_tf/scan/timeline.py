"""Detections and effort over time, counted in bins that suit the span, for an SVG chart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import cast

import numpy as np

from narw_tf.recordings.deployment import stray_clocks
from narw_tf.recordings.recording import Recording
from narw_tf.scan.conditions import CLIPPED, DEAD, HOUR_S, MASKED
from narw_tf.scan.effort import EffortRow
from narw_tf.scan.exports import running_starts_s
from narw_tf.scan.results import ScanResults

_MAX_BINS = 120
_MAX_TICKS = 7
_MINUTE_S, _HOUR_S, _DAY_S = 60, 3600, 86_400
_UNITS_S = {"day": _DAY_S, "hour": _HOUR_S, "minute": _MINUTE_S, "second": 1}
# Each divides the next, so that ticks fall on the edges of bins.
_ROUND_SPANS_S = (1, 5, 10, 30, 60, 300, 600, 1800, _HOUR_S, 3 * _HOUR_S, 6 * _HOUR_S, 12 * _HOUR_S)
_EPOCH = datetime(1970, 1, 1)


def _wall_seconds(moment: datetime) -> float:
    """A reading of the clock as a number, whatever its zone."""
    return (moment.replace(tzinfo=None) - _EPOCH).total_seconds()


@dataclass
class Timeline:
    """Times are readings of the clock if `is_clock`, and else run on from file to file.

    Attributes:
        deaf_s: The part of each bin's `effort_s` in which the hydrophone could not hear.
    """

    first_s: float
    last_s: float
    is_clock: bool
    title: str
    counts: list[int] = field(init=False)
    effort_s: list[float] = field(init=False)
    deaf_s: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.bin_s = _round_span_s((self.last_s - self.first_s) / _MAX_BINS)
        self.first_s -= self.first_s % self.bin_s
        bins = max(math.ceil((self.last_s - self.first_s) / self.bin_s), 1)
        self.counts, self.effort_s, self.deaf_s = [0] * bins, [0.0] * bins, [0.0] * bins

    def add_detection(self, time_s: float) -> None:
        self.counts[self._bin(time_s)] += 1

    def add(self, bins: list[float], start_s: float, end_s: float, weight: float) -> None:
        """Add a span's seconds, times a weight, to `effort_s` or `deaf_s`."""
        for index in range(self._bin(start_s), self._bin(end_s) + 1):
            edge_s = self.first_s + index * self.bin_s
            bins[index] += weight * max(min(end_s, edge_s + self.bin_s) - max(start_s, edge_s), 0)

    @property
    def bin_name(self) -> str:
        unit, unit_s = next(item for item in _UNITS_S.items() if self.bin_s % item[1] == 0)
        return unit if self.bin_s == unit_s else f"{self.bin_s // unit_s} {unit}s"

    def bin_label(self, index: int) -> str:
        return " ".join(self._lines(self.first_s + index * self.bin_s, self.bin_s))

    def ticks(self) -> Iterator[tuple[float, list[str]]]:
        """Each one's share of the axis, and the lines of its label."""
        span_s = len(self.counts) * self.bin_s
        step_s = max(_round_span_s(span_s / _MAX_TICKS), self.bin_s)
        for offset_s in range(round(-self.first_s % step_s), span_s + 1, step_s):
            yield offset_s / span_s, self._lines(self.first_s + offset_s, step_s)

    def _lines(self, time_s: float, step_s: int) -> list[str]:
        if not self.is_clock:
            minutes, seconds = divmod(round(time_s), 60)
            return [f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"]
        day, time = (_EPOCH + timedelta(seconds=time_s)).isoformat(" ", "seconds").split()
        return [day] if step_s >= _DAY_S else [day, time[:5] if step_s >= _MINUTE_S else time]

    def _bin(self, time_s: float) -> int:
        return min(max(int((time_s - self.first_s) // self.bin_s), 0), len(self.counts) - 1)


def timeline_of(results: ScanResults) -> Timeline | None:
    """Return None if nothing was scanned."""
    rows = [row for row in results.effort if row.seconds_scanned]
    heard = list({row.recording.name: row.recording for row in rows}.values())
    if not heard:
        return None
    strays = {recording.name for recording in stray_clocks(heard)}
    # One file from 1970 would squeeze all others into one bar.
    shown = {r.name: r for r in heard if r.name not in strays} or {r.name: r for r in heard}
    # Clock time needs every file to have one, of the same kind.
    kinds = {recording.start and recording.start.tzinfo is None for recording in shown.values()}
    is_clock = len(kinds) == 1 and None not in kinds
    zone = min(cast(datetime, r.start) for r in shown.values()).tzinfo if is_clock else None
    starts_s = running_starts_s(results)

    def time_s(recording: Recording, offset_s: float) -> float:
        if not is_clock:
            return starts_s[recording.name] + offset_s
        moment = cast(datetime, recording.time_at(offset_s))
        return _wall_seconds(moment.astimezone(zone) if zone else moment)

    deaf_hours, spans = _deaf_hours(results), []
    for row in (row for row in rows if row.recording.name in shown):
        for start_s, end_s, weight, is_deaf in _spans(row, deaf_hours):
            spans.append((time_s(row.recording, start_s), end_s - start_s, weight, is_deaf))
    title = "Time through the files, in order of their names"
    if is_clock:
        title = f"Clock time ({zone or 'as in the names of the files'})"
    last_s = max(at_s + length_s for at_s, length_s, *_ in spans)
    timeline = Timeline(min(spans)[0], last_s, is_clock, title)
    for at_s, length_s, weight, is_deaf in spans:
        for bins in [timeline.effort_s, timeline.deaf_s][: 1 + is_deaf]:
            timeline.add(bins, at_s, at_s + length_s, weight)
    table = results.detections
    for name, start_ms, end_ms in zip(
        *(table[key] for key in ("filename", "start_ms", "end_ms")), strict=True
    ):
        if name in shown:
            timeline.add_detection(time_s(shown[name], (start_ms + end_ms) / 2000))
    return timeline


def _deaf_hours(results: ScanResults) -> set[tuple[object, ...]]:
    """Return the hours that were dead, masked or clipped, as `_spans` names them."""
    table = results.conditions
    return {
        (row.recorder, row.channel, row.start_time[:13] or (row.filename, float(row.offset_s)))
        for row in table[table["state"].isin([DEAD, MASKED, CLIPPED])].itertuples()
    }


def _spans(
    row: EffortRow, deaf_hours: set[tuple[object, ...]]
) -> Iterator[tuple[float, float, int, bool]]:
    """Yield a channel's time in each hour, its gaps with a weight of −1, and if it was deaf."""
    recording = row.recording
    for start_s, end_s, time in recording.stretches(row.duration_s):
        into_hour_s = _wall_seconds(time) % HOUR_S if time else 0
        hours_s = np.arange(start_s - into_hour_s, end_s, HOUR_S).tolist()
        for hour_s in hours_s:
            first_s, last_s = max(hour_s, start_s), min(hour_s + HOUR_S, end_s)
            is_deaf = False
            if deaf_hours:
                hour = recording.clock_time((first_s + last_s) / 2)[:13] or (recording.name, hour_s)
                is_deaf = (recording.recorder, row.channel, hour) in deaf_hours
            yield first_s, last_s, 1, is_deaf
            for gap_start_s, gap_end_s in row.gaps_s:
                if gap_start_s < last_s and gap_end_s > first_s:
                    yield max(gap_start_s, first_s), min(gap_end_s, last_s), -1, is_deaf


def _round_span_s(least_s: float) -> int:
    whole_days_s = math.ceil(least_s / _DAY_S) * _DAY_S
    return next((span_s for span_s in _ROUND_SPANS_S if span_s >= least_s), whole_days_s)
