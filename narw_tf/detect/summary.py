"""What a scan tells its user beside the tables: totals, warnings, and what the report shows."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, cast

from narw_tf.audio.headers import OK
from narw_tf.detect.page import write_scan_report
from narw_tf.detect.timeline import Timeline, wall_seconds
from narw_tf.models.metadata import ModelMetadata
from narw_tf.recordings.deployment import overlapping_pairs, stray_clocks
from narw_tf.recordings.recording import Recording
from narw_tf.scan.detections import Detection, neighbours_in
from narw_tf.scan.scanning import Scan, counted
from narw_tf.scan.tables import EFFORT_FILE, FAULTS, EffortRow

_EXAMPLES = 12
_NOTABLE_GAP_SHARE = 0.1


def scan_metrics(
    scan: Scan, rows: Sequence[EffortRow], models: Sequence[ModelMetadata], *, expects_times: bool
) -> dict[str, Any]:
    """Return the totals and warnings that `detect` and `search` share."""
    return {
        "files": len(scan.recordings),
        "joins": len(scan.following),
        "hours_scanned": sum(row.seconds_scanned for row in rows) / 3600,
        "statuses": dict(Counter(row.status for row in rows)),
        "faulty_files": len({row.recording.name for row in rows if row.status in FAULTS}),
        "warnings": list(_warnings(scan, rows, models, expects_times)),
    }


def conditions_warnings(hours_by_state: Mapping[str, float]) -> list[str]:
    """Warn of the hours in which a lack of detections says little."""
    return [
        f"{counted(round(hours), 'hour')} with the state {state}, in which calls may have been "
        "missed; see conditions.csv."
        for state in ("dead", "masked", "clipped")
        if (hours := hours_by_state.get(state))
    ]


def _warnings(
    scan: Scan, rows: Sequence[EffortRow], models: Sequence[ModelMetadata], expects_times: bool
) -> Iterator[str]:
    labels = Counter(label for model in models for label in model.class_names[1:])
    if shared := [label for label, count in labels.items() if count > 1]:
        yield f"Several models have the class {shared[0]}, so one call may have a row from each."
    if any(model.simulated for model in models):
        yield "The model was trained on simulated audio alone, so it says little about real calls."
    problems: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.status != OK:
            problems[f"with status {row.status} ({{}}); see {EFFORT_FILE}"].add(row.recording.name)
        elif row.seconds_scanned < (1 - _NOTABLE_GAP_SHARE) * row.duration_s:
            problems["with much silence or many dropouts ({}); those are no effort"].add(
                row.recording.name
            )
    problems["stamped at a clock's zero or a year from the rest ({}); check for a clock reset"] = {
        each.name for each in stray_clocks(scan.recordings)
    }
    problems["stamped before the end of the one before ({}); check the recorder's clock"] = {
        later.name for _, later in overlapping_pairs(scan.recordings, scan.infos)
    }
    problems["with no start time in the name ({}); --time_pattern says where it stands"] = {
        each.name for each in scan.recordings if expects_times and not each.start
    }
    for problem, names in problems.items():
        if names:
            which = f"{'such as ' if len(names) > 1 else ''}{min(names)}"
            yield f"{counted(len(names), 'file')} {problem.format(which)}."


class Overview:
    """Gathers the counts, the timeline and the examples of the report as the detections pass."""

    def __init__(self, scan: Scan, rows: Sequence[EffortRow], labels: Sequence[str]) -> None:
        self.counts = Counter(dict.fromkeys(labels, 0))
        self._scan, self._rows = scan, rows
        self._best: list[tuple[float, int, Detection]] = []
        self._weakest: list[tuple[float, int, Detection]] = []
        heard = {row.recording for row in rows if row.seconds_scanned}
        # One file from 1970 would squeeze all others into one bar.
        self._shown = heard - set(stray_clocks(heard)) or heard
        # Clock time needs every file to have one, of the same kind.
        kinds = {each.start and each.start.tzinfo is None for each in self._shown}
        self._is_clock = len(kinds) == 1 and None not in kinds
        starts = [each.start for each in self._shown if each.start]
        self._zone = min(starts).tzinfo if self._is_clock else None
        self._running_starts_s = scan.running_starts_s()
        self._timeline = self._effort_timeline() if heard else None

    def watching(self, detections: Iterable[Detection]) -> Iterator[Detection]:
        for number, each in enumerate(detections):
            self.counts[each.label] += 1
            if self._timeline and each.recording in self._shown:
                centre_s = (each.start_s + each.end_s) / 2
                self._timeline.add_detection(self._time_s(each.recording, centre_s))
            for heap, sign in (self._best, 1), (self._weakest, -1):
                push = heapq.heappush if len(heap) < _EXAMPLES else heapq.heappushpop
                push(heap, (sign * each.score, -sign * number, each))
            yield each

    def write_report(
        self,
        path: Path,
        models: Sequence[ModelMetadata],
        metrics: Mapping[str, Any],
        settings: Mapping[str, Any],
    ) -> None:
        scan, total = self._scan, self.counts.total()
        # With few detections, the better half are the best and the rest are doubtful.
        galleries = {
            "The best": heapq.nlargest((total + 1) // 2, self._best),
            "The most doubtful": heapq.nlargest(total // 2, self._weakest),
        }
        write_scan_report(
            path,
            {title: [each for _, _, each in ranked] for title, ranked in galleries.items()},
            {label: model.sample_rate_hz for model in models for label in model.class_names},
            partial(neighbours_in, scan),
            metrics=metrics,
            timeline=self._timeline,
            problems=[row for row in self._rows if row.status != OK],
            models=models,
            settings=settings,
        )

    def _effort_timeline(self) -> Timeline:
        rows = [row for row in self._rows if row.seconds_scanned and row.recording in self._shown]
        spans = [
            (self._time_s(row.recording, start_s), end_s - start_s, sign)
            for row in rows
            for stretch in row.recording.stretches(row.duration_s)
            for start_s, end_s, sign in [
                (stretch.start_s, stretch.end_s, 1),
                *((max(a, stretch.start_s), min(b, stretch.end_s), -1) for a, b in row.gaps_s),
            ]
            if start_s < end_s
        ]
        title = "Time through the files, in order of their names"
        if self._is_clock:
            title = f"Clock time ({self._zone or 'as in the names of the files'})"
        first_s, last_s = min(spans)[0], max(at_s + length_s for at_s, length_s, _ in spans)
        timeline = Timeline(first_s, last_s, self._is_clock, title)
        for at_s, length_s, sign in spans:
            timeline.add_effort(at_s, at_s + length_s, sign=sign)
        return timeline

    def _time_s(self, recording: Recording, offset_s: float) -> float:
        if not self._is_clock:
            return self._running_starts_s[recording.name] + offset_s
        moment = cast(datetime, recording.time_at(offset_s))
        return wall_seconds(moment.astimezone(self._zone) if self._zone else moment)
