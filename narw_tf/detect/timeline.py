"""Detections and effort over time, counted in bins that suit the span, for an SVG chart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

_MAX_BINS = 120
_MAX_TICKS = 7
_MINUTE_S, _HOUR_S, _DAY_S = 60, 3600, 86_400
_UNITS_S = {"day": _DAY_S, "hour": _HOUR_S, "minute": _MINUTE_S, "second": 1}
# Each divides the next, so that ticks fall on the edges of bins.
_ROUND_SPANS_S = (1, 5, 10, 30, 60, 300, 600, 1800, _HOUR_S, 3 * _HOUR_S, 6 * _HOUR_S, 12 * _HOUR_S)
_EPOCH = datetime(1970, 1, 1)


def wall_seconds(moment: datetime) -> float:
    """A reading of the clock as a number, whatever its zone."""
    return (moment.replace(tzinfo=None) - _EPOCH).total_seconds()


@dataclass
class Timeline:
    """Times are `wall_seconds` if `is_clock`, and else run on from file to file."""

    first_s: float
    last_s: float
    is_clock: bool
    title: str
    counts: list[int] = field(init=False)
    effort_s: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.bin_s = _round_span_s((self.last_s - self.first_s) / _MAX_BINS)
        self.first_s -= self.first_s % self.bin_s
        bins = max(math.ceil((self.last_s - self.first_s) / self.bin_s), 1)
        self.counts, self.effort_s = [0] * bins, [0.0] * bins

    def add_detection(self, time_s: float) -> None:
        self.counts[self._bin(time_s)] += 1

    def add_effort(self, start_s: float, end_s: float, *, sign: int = 1) -> None:
        for index in range(self._bin(start_s), self._bin(end_s) + 1):
            edge_s = self.first_s + index * self.bin_s
            self.effort_s[index] += sign * (min(end_s, edge_s + self.bin_s) - max(start_s, edge_s))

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


def _round_span_s(least_s: float) -> int:
    whole_days_s = math.ceil(least_s / _DAY_S) * _DAY_S
    return next((span_s for span_s in _ROUND_SPANS_S if span_s >= least_s), whole_days_s)
