"""An open review: it takes verdicts into the log, and keeps the days and the tables current."""

import hashlib
import logging
import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narw_tf.errors import InputError
from narw_tf.presence import daily
from narw_tf.presence.days import NO_DAY, Calendar, Day
from narw_tf.presence.rule import Rule
from narw_tf.review import media
from narw_tf.review.folder import (
    Opened,
    read_folder,
    read_scan,
    remembered_name,
    remembering,
    store,
)
from narw_tf.review.paging import Pager
from narw_tf.scan import recall, review_log, reviewed_table
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.results import revision
from narw_tf.scan.review_log import ABSENCE_AUDIT, AUDIT, BOX, STATES, Entry, Opinion
from narw_tf.scan.review_tables import Table
from narw_tf.scan.verdicts import (
    REJECTED,
    UNREVIEWED,
    Key,
    Verdicts,
    call_id,
    keys_of,
)
from narw_tf.search.examples import shown_examples
from narw_tf.search.ranking import Ranker

# What the page can show besides the calls of one of the `STATES`.
DISPUTED, NOT_MINE, ADDED = GROUPS = ("disputed", "not_mine", "added")

Seen = Mapping[str, Mapping[str, Opinion]]  # What a tab last saw, by call and then by reviewer.

_log = logging.getLogger(__name__)


class Change(NamedTuple):
    """A new verdict or note on a call, or on an audited stretch. What is None stays as it is.

    Attributes:
        place: The `kind`, the recording's `filename` and `sound`, and where in it.
    """

    place: Entry
    verdict: str | None = None
    other_label: str = ""
    note: str | None = None


class Outcome(NamedTuple):
    """The id of the call that a change was about, and why it was refused, if it was."""

    id: str
    refusal: str = ""


class Review:
    """One folder's scan and verdicts. A thread holds `lock` while it uses them.

    Attributes:
        calls: Those of the `verdicts`, with their `day` and `moment_s`.
        presence: Each class's result on each of the `days`.
        problem: Why the tables or the detections are out of date, if they are.
        missing: The recordings with calls that were not found when they were last looked for.
        reviewer: The name that a new tab begins with.
    """

    def __init__(self, folder: Path, reviewer: str = "", opened: Opened | None = None) -> None:
        self.folder, self.lock, self.ranker = folder, threading.RLock(), Ranker(folder)
        self.settings = review_log.read_settings(folder)
        self.reviewer = reviewer or remembered_name(self.settings)
        self._tables = {
            name: Table(folder / name, header, self.settings.get(name))
            for name, header in (
                (reviewed_table.REVIEWED_FILE, reviewed_table.HEADER),
                (daily.PRESENCE_FILE, daily.HEADER),
            )
        }
        verdicts, self._revision = opened or read_folder(folder, self.settings.get("time_pattern"))
        store(folder, verdicts)
        self.verdicts = verdicts
        self._take_scan(verdicts)
        self.write_tables()
        self._scan_problem = self._table_problem = ""

    @property
    def problem(self) -> str:
        return self._table_problem or self._scan_problem

    @property
    def warnings(self) -> list[str]:
        of_days = self.calendar.warnings if self.scan.has_presence else []
        return [*of_days, *self.scan.warnings, *self.verdicts.warnings]

    def view(self, label: str) -> media.View:
        """How a label is shown: as its class, or else as the first."""
        return self.views.get(label) or self.views[self.scan.labels[0]]

    def holds(self, name: str, sound: str) -> bool:
        """Whether a name still stands for the sound that a tab knows it by. A file may grow."""
        recording = self.scan.recordings[name]
        if sound in ("", recording.sound):
            return True
        return self.scan.find_recording(sound, recording.start, recording.recorder) == recording

    def states(self) -> NDArray[np.int8]:
        """Each call's verdict, as a position in `STATES`."""
        return np.asarray(self.calls["verdict"].cat.codes)

    def is_listed(self) -> NDArray[np.bool_]:
        """False for a search's reserve of lower hits, until they are judged."""
        return np.asarray(~self._is_reserve | (self.states() > 0))

    def among(self, name: str, reviewer: str = "") -> NDArray[np.bool_]:
        """Which calls have one of the `STATES`, or are in one of the `GROUPS`."""
        if name in STATES:
            return np.asarray(self.states() == STATES.index(name))
        if name != NOT_MINE:
            return np.asarray(self.calls["is_disputed" if name == DISPUTED else "is_added"])
        is_open = np.ones(len(self.calls), bool)
        for call, said in self.verdicts.said.items():
            if reviewer in said and said[reviewer].verdict != UNREVIEWED:
                is_open[self.verdicts.rows[call]] = False
        return is_open

    def verdict_counts(self) -> dict[str, int]:
        counts = np.bincount(self.states()[self.is_listed()], minlength=len(STATES))
        return dict(zip(STATES, counts.tolist(), strict=True))

    def agreement(self) -> dict[str, int]:
        """The calls that several reviewers have judged, and those on which they agree."""
        is_compared = self.calls["votes"].to_numpy() > 1
        agreed = np.count_nonzero(is_compared & ~self.among(DISPUTED))
        return {"compared": int(is_compared.sum()), "agreed": int(agreed)}

    def other_labels(self) -> list[str]:
        """What reviewers have called rejected detections, the commonest first."""
        labels = Counter(filter(None, self.calls["other_label"].to_numpy()[self.among(REJECTED)]))
        return [label for label, _ in labels.most_common()]

    def judge(
        self, request_id: str, reviewer: str, changes: Sequence[Change], seen: Seen
    ) -> list[Outcome]:
        """Log the changes to calls that are as the tab has `seen` them, and refuse the others.

        A request that comes again, as its answer was lost, changes nothing and gets that answer.
        """
        outcomes, entries = [], dict[str, Entry]()
        for number, change in enumerate(changes):
            entry = change.place._replace(id=f"{request_id}-{number}", reviewer=reviewer)
            outcome, entry = self._checked(change, entry, seen)
            if entry.id in self._entry_ids:
                outcome = Outcome(outcome.id)
            elif outcome.id in entries:
                outcome = Outcome(outcome.id, "the request changes it twice")
            elif not outcome.refusal:
                entries[outcome.id] = entry
            outcomes.append(outcome)
        self._append(list(entries.values()))
        return outcomes

    def set_reviewer(self, name: str, *, adopts: bool) -> None:
        """Remember a name for this login. It `adopts` the verdicts that were given without one."""
        self.settings["reviewers"] = remembering(self.settings, name)
        self._store(reviewers=self.settings["reviewers"])
        self.reviewer, suffix = name, hashlib.sha256(name.encode()).hexdigest()[:6]
        if adopts:
            standing = review_log.standing_entries(self.verdicts.entries)
            unnamed = [entry for entry in standing if not entry.reviewer]
            named = [
                entry._replace(id=f"{entry.id}-{suffix}", replaces=entry.id, reviewer=name)
                for entry in unnamed
            ]
            self._store(named)
            self._take_scan(Verdicts(self.scan, [*self.verdicts.entries, *named]))
            self._try_to_write_tables()

    def look_for_recordings(self) -> None:
        self.missing = list(filter(self.audio.is_missing, self.calls["filename"].unique()))

    def refresh(self) -> None:
        """Take up a new scan, and write again what could not be written."""
        problem, is_new = self.problem, False
        try:
            latest = revision(self.folder)
            with suppress(InputError):  # The next verdict reports it.
                self._store()
            is_new = latest != self._revision
            if is_new:
                scan = read_scan(self.folder, self.settings.get("time_pattern"))
                self._take_scan(Verdicts(scan, self.verdicts.entries))
            self._revision, self._scan_problem = latest, ""
        except InputError as error:
            self._scan_problem = f"The earlier detections are still shown: {error}."
        if is_new or self._table_problem:
            self._try_to_write_tables()
        if self.problem not in ("", problem):
            _log.warning(f"Warning: {self.problem}")

    def _checked(self, change: Change, entry: Entry, seen: Seen) -> tuple[Outcome, Entry]:
        """Complete a change's entry from the present state, and say whether it may be logged."""
        name = self.verdicts.names.get(entry.filename)
        if name is None or not self.holds(name, entry.sound):
            return Outcome("", "a new scan has moved or removed its recording"), entry
        key = name, entry.channel, entry.start_ms, entry.end_ms, entry.label
        entry = entry.on(self.scan.recordings[name])._replace(
            species=self.verdicts.species_of(entry.label),
            logged_at=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        if entry.kind in (AUDIT, ABSENCE_AUDIT):
            return self._checked_stretch(key, entry._replace(verdict=change.verdict or UNREVIEWED))
        call = self.verdicts.find(key, is_box=entry.kind == BOX)
        now, then = self.verdicts.said.get(call, {}), seen.get(call, seen.get(call_id(key), {}))
        own, refusal = now.get(entry.reviewer, Opinion()), ""
        if change.note is not None:
            if own.note != then.get(entry.reviewer, Opinion()).note:
                refusal = f"another tab has changed your note to “{own.note}”"
            own = own._replace(note=change.note)
        if change.verdict is not None:
            if _votes(now) != _votes(then):
                refusal = f"another tab has made it {review_log.combined(now).verdict}"
            other_label = change.other_label if change.verdict == REJECTED else ""
            own = own._replace(verdict=change.verdict, other_label=other_label)
        row = self.verdicts.rows.get(call)
        is_flat = entry.start_ms == entry.end_ms or (
            entry.high_hz and entry.low_hz == entry.high_hz
        )
        if entry.kind == BOX and row is None and is_flat:
            refusal = "the box has no size"
        if row is not None and entry.kind != BOX:  # They outlast a rescan that drops the call.
            score, snr_db = (self.calls[name].iat[row] for name in ("score", "snr_db"))
        else:
            score = snr_db = np.nan
        standing = self.verdicts.standing.get(call, ())
        return Outcome(call, refusal), entry._replace(
            replaces=" ".join(old.id for old in standing if old.reviewer == entry.reviewer),
            score=None if np.isnan(score) else float(score),
            snr_db=None if np.isnan(snr_db) else float(snr_db),
            **own._asdict(),
        )

    def _checked_stretch(self, key: Key, entry: Entry) -> tuple[Outcome, Entry]:
        own = (key, entry.kind, entry.reviewer)
        earlier = [old.id for k, old in self.verdicts.audits if (k, old.kind, old.reviewer) == own]
        calls = self.calls[self.among(UNREVIEWED) & self.is_listed()]
        calls = calls[(calls["channel"] == entry.channel) & (calls["label"] == entry.label)]
        span_ms = recall.span_ms(self.verdicts, key)
        left = self.verdicts.centres_ms(calls).between(*span_ms, inclusive="left").sum()
        is_early = left and entry.verdict != UNREVIEWED
        refusal = f"first judge the {left:,} detection(s) left in this stretch" if is_early else ""
        return Outcome(call_id(key), refusal), entry._replace(replaces=" ".join(earlier))

    def _store(self, entries: Sequence[Entry] = (), **settings: Any) -> None:
        """Append to the log, with all that it has lost if it was deleted or replaced meanwhile."""
        if not review_log.holds(self.folder, self.verdicts.entries[-1:]):
            entries, settings = [*self.verdicts.entries, *entries], self.settings | settings
        if entries or settings:
            review_log.append(self.folder, entries, **settings)

    def _append(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        self._store(entries)
        self._entry_ids.update(entry.id for entry in entries)
        changed, table = self.verdicts.update(entries), self._tables[reviewed_table.REVIEWED_FILE]
        if self.verdicts.calls is self.calls:
            rows = [self.verdicts.rows[call] for call in changed if call in self.verdicts.rows]
            self._count_days(set(self.calls["day"].to_numpy()[rows]) - {NO_DAY})
        else:
            table.update(dict.fromkeys(keys_of(self.calls[len(self.scan.detections) :]), ()))
            self._take_calls()
        table.update(self.verdicts.table_rows(changed))
        self._try_to_write_tables()

    def _take_scan(self, verdicts: Verdicts) -> None:
        # Entries that knew only a name get the sound, so that they stay with it from now on.
        pinned = verdicts.pinned()
        if pinned:
            self._store(pinned)
            verdicts = Verdicts(verdicts.scan, [*verdicts.entries, *pinned])
        self.verdicts, self.scan = verdicts, verdicts.scan
        scan = self.scan
        self._entry_ids = {entry.id for entry in verdicts.entries}
        self.audio = ScanAudio(scan)
        self.examples = shown_examples(self.folder, scan)
        self.views = media.class_views(scan)
        self.calendar = Calendar.of(scan, self.settings.get("timezone"))
        self.rule = Rule.of(self.settings)
        self.days: list[Day] = []
        self._take_calls()
        rows = verdicts.table_rows(verdicts.standing) | verdicts.table_rows_elsewhere()
        self._tables[reviewed_table.REVIEWED_FILE].reset(rows)
        self.look_for_recordings()

    def _take_calls(self) -> None:
        self.calls = calls = self.verdicts.calls
        days, placed = self.calendar.place(calls)
        calls[["day", "moment_s"]] = placed[["day", "moment_s"]]
        if not days or days != self.days:
            self.days = days
            self.counter = daily.Presence(self.scan, self.calendar, days, self.rule)
        self.pager = Pager(calls)
        self.labels: list[str] = sorted(calls["label"].unique())
        self._is_reserve = calls["is_reserve"].eq(True).to_numpy()
        self.presence = self.counter.count(calls)
        self._tables[daily.PRESENCE_FILE].reset({})
        self._list_days(range(len(days)))

    def _count_days(self, changed: set[int]) -> None:
        """Count some days anew. A call at midnight may be one with a call of the day before."""
        numbers = {n for day in changed for n in (day, day + 1) if n < len(self.days)}
        is_near = np.isin(self.calls["day"], [n for day in numbers for n in (day - 1, day)])
        for label, days in self.counter.count(self.calls[is_near]).items():
            for number in numbers:
                self.presence[label][number] = days[number]
        self._list_days(numbers)

    def _list_days(self, numbers: Collection[int]) -> None:
        chosen = {label: [days[n] for n in numbers] for label, days in self.presence.items()}
        order = [(number, place) for number in numbers for place in range(len(chosen))]
        rows = dict(zip(order, daily.presence_rows(chosen), strict=True))
        self._tables[daily.PRESENCE_FILE].update(rows)

    def write_tables(self) -> None:
        for name, table in self._tables.items():
            # The table of an earlier `detect` in a search's folder would pass for a current one.
            is_wanted = name != daily.PRESENCE_FILE or self.scan.has_presence
            if is_wanted:
                table.write()
            else:
                table.remove()
        digests = {name: table.digest for name, table in self._tables.items() if table.digest}
        if not digests.items() <= self.settings.items():
            self._store((), **digests)
            self.settings |= digests

    def _try_to_write_tables(self) -> None:
        try:
            self.write_tables()
            self._table_problem = ""
        except InputError as error:
            self._table_problem = f"The tables are out of date: {error}."


def _votes(by_reviewer: Mapping[str, Opinion]) -> dict[str, tuple[str, str]]:
    given = review_log.given(by_reviewer)
    return {name: (said.verdict, said.other_label) for name, said in given.items()}
