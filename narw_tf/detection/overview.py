"""What the report needs of the detections, gathered as they pass."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from narw_tf.detection.detections import Detection
from narw_tf.detection.scanning import Scan
from narw_tf.detection.tables import EffortRow
from narw_tf.reports.scan_report import Example
from narw_tf.reports.scan_timeline import Timeline, wall_seconds

_EXAMPLES = 12


class Overview:
    def __init__(self, scan: Scan, rows: Sequence[EffortRow], labels: Sequence[str]) -> None:
        self.counts = Counter(dict.fromkeys(labels, 0))
        self.timeline, self._starts_s = _timeline(scan, rows)
        self._best: list[tuple[float, int, Detection]] = []
        self._weakest: list[tuple[float, int, Detection]] = []

    def watching(self, detections: Iterable[Detection]) -> Iterator[Detection]:
        for number, each in enumerate(detections):
            self.counts[each.label] += 1
            if self.timeline and (start_s := self._starts_s.get(each.recording.name)) is not None:
                self.timeline.add_detection(start_s + (each.start_s + each.end_s) / 2)
            for heap, sign in (self._best, 1), (self._weakest, -1):
                push = heapq.heappush if len(heap) < _EXAMPLES else heapq.heappushpop
                push(heap, (sign * each.score, -sign * number, each))
            yield each

    def galleries(self) -> dict[str, list[Example]]:
        """With few detections, the better half are the best and the rest are doubtful."""
        total = self.counts.total()
        best = heapq.nlargest((total + 1) // 2, self._best)
        weakest = heapq.nlargest(total // 2, self._weakest)
        return {
            "The best": [_example(each) for _, _, each in best],
            "The most doubtful": [_example(each) for _, _, each in weakest],
        }


def _example(detection: Detection) -> Example:
    recording, channel, start_s, end_s, label, score = detection
    clock_time = recording.clock_time(start_s)
    return Example(
        recording.path, recording.name, channel, start_s, end_s, label, score, clock_time
    )


def _timeline(scan: Scan, rows: Sequence[EffortRow]) -> tuple[Timeline | None, dict[str, float]]:
    """With each file's start on it. Clock time needs every file to have one, of the same kind."""
    heard = [row for row in rows if row.seconds_scanned]
    if not heard:
        return None, {}
    starts = {row.recording.name: start for row in heard if (start := row.recording.start)}
    is_clock = all(row.recording.start for row in heard)
    is_clock = is_clock and len({start.tzinfo is None for start in starts.values()}) == 1
    if is_clock:
        zone = min(starts.values()).tzinfo
        local = {name: start.astimezone(zone) if zone else start for name, start in starts.items()}
        starts_s = {name: wall_seconds(start) for name, start in local.items()}
        title = f"Clock time ({zone or 'as in the names of the files'})"
    else:
        starts_s, title = scan.running_starts_s(), "Time through the files, in order of their names"
    first_s = min(starts_s[row.recording.name] for row in heard)
    last_s = max(starts_s[row.recording.name] + row.duration_s for row in heard)
    timeline = Timeline(first_s, last_s, is_clock, title)
    for row in heard:
        start_s = starts_s[row.recording.name]
        timeline.add_effort(start_s, start_s + row.duration_s)
        for begin_s, end_s in row.silence_s:
            timeline.add_effort(start_s + begin_s, start_s + end_s, sign=-1)
    return timeline, starts_s
