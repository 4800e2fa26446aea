"""One folder's detections with their verdicts, and the files that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.data.classes import is_call_name, name_key
from narw_tf.reviewing import presence, tables
from narw_tf.reviewing.config import DEFAULT_MIN_CALLS
from narw_tf.reviewing.days import Calendar
from narw_tf.reviewing.findings import DETECTIONS_FILE, KEY, read_findings, removed_rows
from narw_tf.reviewing.joining import with_verdicts
from narw_tf.reviewing.locations import Locations, refuse_namesakes
from narw_tf.reviewing.paging import Pager
from narw_tf.reviewing.store import STATES, Store


@dataclass(frozen=True)
class Change:
    """With `only_if`, a verdict that another tab has given in the meantime stands."""

    id: str
    verdict: str
    only_if: str | None = None


class Review:
    """Any thread may read it, and one at a time may change it.

    Attributes:
        rows: The detections, with the columns of `with_verdicts` and `Calendar.place`, and
            whether each `is_of_interest`, and so counts towards presence.
        states: Their verdicts, as positions in `STATES`.
        label: The class whose presence is reported.
    """

    def __init__(self, folder: Path, store: Store) -> None:
        self.folder, self._store = folder, store
        findings = read_findings(folder)
        self._recordings = recordings = findings.recordings
        tables.restore_verdicts(folder, store)
        store.follow_names({str(each.path): name for name, each in recordings.items() if each.path})
        refuse_namesakes(verdicts := store.verdicts(), recordings)
        self.calendar = Calendar(
            recordings,
            store.setting("timezone", findings.config.get("timezone")),
            store.setting("time_pattern", findings.config.get("time_pattern")),
        )
        self.days, rows = self.calendar.place(
            with_verdicts(findings.detections, verdicts, recordings)
        )
        self.states = rows.pop("verdict").map(STATES.index).to_numpy(np.int8, copy=True)
        self.label, *other_labels = findings.config.get("class_names", [])[1:] or [DEFAULT_LABEL]
        self.labels: list[str] = sorted(rows["label"].unique())
        # Verdicts from the time of another model may be about a class that this one lacks.
        counted = {n for n in self.labels if _is_same_class(n, self.label)}
        counted.update(findings.detections["label"].unique())
        rows["is_of_interest"] = rows["label"].isin(counted.difference(other_labels))
        self.rows = rows
        self.row_numbers = {key: number for number, key in enumerate(rows["id"].tolist())}
        self.pager = Pager(rows)
        self.locations = Locations({n: recordings[n] for n in rows["filename"].unique()}, store)
        self.min_calls: int = store.setting("min_calls", DEFAULT_MIN_CALLS)
        # A search returns its best matches only, so it cannot show that a day had no calls.
        self.has_presence = findings.config.get("command") == "detect"
        self.warnings = list(self.calendar.warnings) if self.has_presence else []
        if self.has_presence and (removed := removed_rows(folder, findings)):
            self.warnings.append(
                f"{removed:,} row(s) have been removed from {DETECTIONS_FILE}, so their days may "
                "pass as NOT_DETECTED; to review fewer, run detect with a higher --threshold."
            )
        if not findings.config:
            self.warnings.append(f"{folder} has no config.json, so it gives no presence table.")
        if len(others := verdicts["filename"][~verdicts["filename"].isin(recordings)]):
            self.warnings.append(
                f"{len(others):,} verdict(s) are about recordings that were not scanned this time, "
                f"such as {others.iloc[0]}. They stay in reviewed.csv, and count in no day."
            )
        self._tally()

    def judge(self, changes: Sequence[Change]) -> list[str | None]:
        """Store verdicts. Returns what each replaced, or None where it was not applied."""
        states = self.states.copy()
        replaced: list[str | None] = []
        numbers, verdicts = [], []
        for change in changes:
            number = self.row_numbers.get(change.id)
            if number is None or change.only_if not in (None, STATES[states[number]]):
                replaced.append(None)
                continue
            replaced.append(STATES[states[number]])
            states[number] = STATES.index(change.verdict)
            numbers.append(number)
            verdicts.append(change.verdict)
        changed = self.rows.iloc[numbers][[*KEY, "score"]].itertuples(index=False, name=None)
        self._store.record(
            (*key, verdict, score, str(self._recordings[key[0]].path or "") or None)
            for (*key, score), verdict in zip(changed, verdicts, strict=True)
        )
        self.states = states
        self._tally()
        return replaced

    def write_tables(self) -> None:
        tables.write_reviewed(self.folder, self._store, self._store.verdicts())
        if self.has_presence:
            rows = presence.presence_rows(self.tallies, self.label, self.min_calls)
            tables.write_presence(self.folder, self._store, rows)
        else:
            tables.withdraw_presence(self.folder, self._store)

    def verdict_counts(self) -> dict[str, int]:
        counts = np.bincount(self.states, minlength=len(STATES)).tolist()
        return dict(zip(STATES, counts, strict=True))

    def result_counts(self) -> dict[str, int] | None:
        counts = Counter(tally.result for tally in self.tallies)
        return (
            {result: counts[result] for result in presence.RESULTS} if self.has_presence else None
        )

    def _tally(self) -> None:
        self.tallies = presence.tally_days(self.days, self.rows, self.states, self.min_calls)


def _is_same_class(first: str, second: str) -> bool:
    return name_key(first) == name_key(second) or (is_call_name(first) and is_call_name(second))
