"""A scanned folder's calls with their verdicts, and the tables that follow from them."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.formats.reviewed import CONFIRMED, REJECTED
from narw_tf.presence import daily
from narw_tf.presence.days import Calendar
from narw_tf.presence.rule import Rule
from narw_tf.review import media, tables, verdicts
from narw_tf.review.locations import Locations, noted_path, refuse_namesakes
from narw_tf.review.paging import Pager
from narw_tf.review.store import STATES, UNREVIEWED, Key, Store, Verdict
from narw_tf.scan.results import KEY, ScanResults, read_results

# What the page can show besides the calls of one of the `STATES`.
DISPUTED, NOT_MINE, ADDED = GROUPS = ("disputed", "not_mine", "added")


@dataclass(frozen=True)
class Change:
    """A reviewer's new verdict or note on a call. What is None stays as it is.

    Attributes:
        only_if: It applies only if this is the call's present verdict.
        only_after_us: It applies only if this is the stamp of the reviewer's last change to it.
        stamp_us: When it was made. It yields to a later change, however late it arrives itself,
            and applies once, however often. Default: now.
    """

    id: str
    verdict: str | None
    only_if: str | None = None
    only_after_us: int | None = None
    stamp_us: int | None = None
    other_label: str = ""
    note: str | None = None


class Agreement(NamedTuple):
    """Of the calls that two or more reviewers have judged, those on which they agree."""

    compared: int
    agreed: int


class Review:
    """One scan and its verdicts. Any thread may read it, and one at a time may change it.

    Attributes:
        rows: The calls, with the columns of `match_verdicts` and `Calendar.place`.
        states: What all reviewers' verdicts on them come to, as positions in `STATES`.
        verdicts: By the id of the call, and then by reviewer.
        presence_by_label: Each class's result on each of the `days`, under the folder's `rule`.
        presence: Those of the first class.
        views: How each class is shown and played.
        reviewers: The names under which verdicts are stored. One may be empty.
        is_outdated: Whether a change has added or removed a row, so that a new `Review` is needed.
    """

    def __init__(
        self, folder: Path, store: Store, reviewer: str = "", scan: ScanResults | None = None
    ) -> None:
        self.folder, self.store, self.reviewer = folder, store, reviewer
        self.scan = scan = scan or read_results(folder, store.setting("time_pattern"))
        tables.restore_verdicts(folder, store)
        verdicts.follow_recordings(store, scan)
        stored = store.verdicts()
        refuse_namesakes(verdicts.given(stored), scan.recordings)
        judged = {each.key: each for each in verdicts.given(stored)}.values()
        rows = verdicts.match_verdicts(
            scan.detections, [each for each in judged if each.filename in scan.recordings]
        )
        shown = rows["filename"].unique().tolist()
        # A folder of backups is no recorder. A copy that has verdicts keeps them in its day.
        skipped = scan.copies.difference(shown)
        counted = [each for name, each in scan.recordings.items() if name not in skipped]
        timezone = store.setting("timezone", scan.config.get("timezone"))
        self.calendar = Calendar(counted, scan.effort_s, timezone)
        self.days, rows = self.calendar.place(rows)
        self.rule = Rule(**{f.name: store.setting(f.name, f.default) for f in fields(Rule)})
        self.counter = daily.Presence(scan, self.calendar, self.days, self.rule)
        self.labels: list[str] = sorted(rows["label"].unique())
        self.rows = rows
        self.views = {sound.label: media.class_view(sound) for sound in scan.classes}
        self.row_numbers = {key: number for number, key in enumerate(rows["id"].tolist())}
        self.pager = Pager(self.rows)
        self.locations = Locations(folder, scan, shown, store)
        self.min_calls: int = self.rule.min_calls
        self.warnings = [*(self.calendar.warnings if self.has_days else []), *scan.warnings]
        if others := [each.filename for each in judged if each.filename not in scan.recordings]:
            self.warnings.append(
                f"{len(others):,} verdict(s) are about recordings that were not scanned this time, "
                f"such as {others[0]}. They stay in reviewed.csv, and count in no day."
            )
        self.is_outdated = False
        self.reviewers: frozenset[str] = frozenset()
        self.verdicts: dict[str, dict[str, Verdict]] = {}
        self.states = np.zeros(len(rows), np.int8)
        self._votes = np.zeros(len(rows), np.int16)
        self._is_mine, self._is_disputed = np.zeros((2, len(rows)), bool)
        self._other_labels: dict[int, str] = {}
        self._lines: dict[Key, str] = {}  # Of reviewed.csv, so that a verdict renews only its own.
        self._take(stored)

    @property
    def has_days(self) -> bool:
        """False for a search, whose best matches give no table of presence."""
        return self.scan.has_presence

    def calls(self, *, relabelled: bool = False) -> pd.DataFrame:
        """The `rows`, each with its `verdict` and the `other_label` of a rejected one.

        Args:
            relabelled: Whether each other label also gets a row, as a confirmed and added call.
        """
        renamed = self._other_labels
        other_labels = np.full(len(self.rows), "", object)
        other_labels[list(renamed)] = list(renamed.values())
        calls = self.rows.assign(
            verdict=pd.Categorical.from_codes(self.states, STATES),
            other_label=pd.Series(other_labels, dtype=object),
        )
        if not (relabelled and renamed):
            return calls
        more = calls.iloc[list(renamed)]
        more = more.assign(label=more["other_label"], score=np.nan, is_added=True)
        more.loc[:, ["verdict", "other_label"]] = CONFIRMED, ""
        return pd.concat([calls, more], ignore_index=True)

    def view(self, label: str) -> media.View:
        """How a label is shown: as its class, or else as the first."""
        return self.views.get(label) or self.views[self.scan.labels[0]]

    def excerpt(
        self, filename: str, channel: int, start_s: float, span_s: float, rate_hz: int
    ) -> media.Excerpt:
        """Audio of a recording, and of those that are joined to it."""
        path, info = self.locations.open(filename)
        neighbour = self.locations.neighbour
        return media.read_excerpt(path, info, neighbour, channel, start_s, span_s, rate_hz)

    def among(self, name: str) -> NDArray[np.bool_]:
        """Which rows have one of the `STATES`, or are in one of the `GROUPS`."""
        if name in STATES:
            return np.asarray(self.states == STATES.index(name))
        added = self.rows["is_added"].to_numpy()
        return np.asarray({DISPUTED: self._is_disputed, NOT_MINE: ~self._is_mine}.get(name, added))

    def verdict_counts(self) -> dict[str, int]:
        counts = np.bincount(self.states, minlength=len(STATES)).tolist()
        return dict(zip(STATES, counts, strict=True))

    def other_labels(self) -> list[str]:
        """What reviewers have called rejected detections, the commonest first."""
        return [label for label, _ in Counter(self._other_labels.values()).most_common()]

    def agreement(self) -> Agreement:
        compared = int(np.count_nonzero(self._votes > 1))
        return Agreement(compared, compared - int(self._is_disputed.sum()))

    def own_verdict(self, call_id: str) -> Verdict | None:
        """The reviewer's last word on a call, `unreviewed` without one. None for an unknown id."""
        known = self.verdicts.get(call_id, {})
        if self.reviewer in known:
            return known[self.reviewer]
        if known:
            return next(iter(known.values()))._replace(
                reviewer=self.reviewer, verdict=UNREVIEWED, other_label="", note="", stamp_us=0
            )
        if (number := self.row_numbers.get(call_id)) is None:
            return None
        filename, *numbers, label = (self.rows.at[number, name] for name in KEY)
        channel, start_ms, end_ms = map(int, numbers)
        return Verdict(filename, channel, start_ms, end_ms, label, reviewer=self.reviewer)

    def judge(self, changes: Sequence[Change], new: Verdict | None = None) -> list[Verdict | None]:
        """Store changes. Returns the verdict that each replaced, or None where it did not apply.

        Args:
            new: A call that is no row yet, and which the changes may be about.
        """
        latest = {verdicts.call_id(new.key): new} if new else {}
        replaced: list[Verdict | None] = []
        stored = []
        for change in changes:
            own = latest.get(change.id) or self.own_verdict(change.id)
            if own and change.stamp_us and change.stamp_us <= own.stamp_us:
                replaced.append(self._replaced_by(own, change.stamp_us))
            elif own and self._applies(change, own):
                replaced.append(own)
                latest[change.id] = self._changed(own, change)
                stored.append(latest[change.id])
            else:
                replaced.append(None)
        self.store.record(stored)
        self._take(stored)
        for each in stored:
            number = self.row_numbers.get(verdicts.call_id(each.key))
            self.is_outdated |= number is None or (each.is_added and not self.states[number])
        return replaced

    def write_tables(self) -> None:
        """Bring `reviewed.csv` and `presence.csv` up to date."""
        lines = [tables.csv_text([tables.REVIEWED_HEADER])]
        lines += map(self._lines.__getitem__, sorted(self._lines))
        tables.replace_table(self.folder / tables.REVIEWED_FILE, self.store, "".join(lines))
        path = self.folder / daily.PRESENCE_FILE
        if self.has_days:
            rows = daily.presence_rows(self.presence_by_label)
            tables.replace_table(path, self.store, tables.csv_text([daily.HEADER, *rows]))
        else:  # The table of an earlier `detect` in this folder would pass for a current one.
            tables.remove_table(path, self.store)

    def _applies(self, change: Change, own: Verdict) -> bool:
        everyones = self.verdicts.get(change.id, {}) | {self.reviewer: own}
        present = verdicts.combined(everyones.values()).verdict
        return change.only_if in (None, present) and change.only_after_us in (None, own.stamp_us)

    def _changed(self, own: Verdict, change: Change) -> Verdict:
        if change.verdict is not None:
            other_label = change.other_label if change.verdict == REJECTED else ""
            own = own._replace(verdict=change.verdict, other_label=other_label)
        number, recording = self.row_numbers.get(change.id), self.scan.recordings.get(own.filename)
        return own._replace(
            note=own.note if change.note is None else change.note,
            score=own.score if number is None else float(self.rows.at[number, "score"]),
            path=noted_path(recording) if recording else own.path,
            stamp_us=change.stamp_us or max(time.time_ns() // 1000, own.stamp_us + 1),
        )

    def _replaced_by(self, own: Verdict, stamp_us: int) -> Verdict | None:
        """What a change replaced, if it has arrived before and only the answer was lost."""
        history = self.store.history(own)
        for before, after in zip([Verdict(*own.key), *history], history, strict=False):
            if after.stamp_us == stamp_us:
                return before
        return None

    def _take(self, stored: Sequence[Verdict]) -> None:
        """Bring all that follows from the verdicts up to date with these."""
        changed: dict[Key, dict[str, Verdict]] = defaultdict(dict)
        for each in stored:
            changed[each.key][each.reviewer] = each
        self.reviewers |= {each.reviewer for each in stored}
        other_labels = dict(self._other_labels)  # Other threads may be going through them.
        for key, by_reviewer in changed.items():
            call_id = verdicts.call_id(key)
            self.verdicts[call_id] = self.verdicts.get(call_id, {}) | by_reviewer
            everyones = self.verdicts[call_id].values()
            self._lines[key] = tables.reviewed_line(everyones)
            if (number := self.row_numbers.get(call_id)) is not None:
                votes, call = verdicts.given(everyones), verdicts.combined(everyones)
                self.states[number], self._votes[number] = STATES.index(call.verdict), len(votes)
                self._is_mine[number] = any(each.reviewer == self.reviewer for each in votes)
                self._is_disputed[number] = verdicts.is_disputed(votes)
                other_labels[number] = call.other_label
        self._other_labels = {number: label for number, label in other_labels.items() if label}
        self._count_days()

    def _count_days(self) -> None:
        self.presence_by_label = self.counter.count(self.calls(relabelled=True))
        self.presence = self.presence_by_label[self.scan.labels[0]]


def read_review(folder: Path) -> Review:
    """A folder's calls and verdicts as `review --noserve` sees them, without changing the folder.

    Raises:
        InputError: If it is not the output of `detect` or `search`, or is damaged.
    """
    return Review(folder, Store(folder, as_copy=True))
