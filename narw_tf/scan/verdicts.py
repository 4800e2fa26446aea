"""What a log comes to on a scan: which call each entry is about, and each call's verdict.

Nothing here is stored. It follows from the entries in any order, so a rescan or a merge can neither
double a call nor leave a verdict behind.
"""

import hashlib
from bisect import bisect, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from narw_tf.annotations.labels import name_key
from narw_tf.annotations.reviewed import CONFIRMED as CONFIRMED
from narw_tf.annotations.reviewed import REJECTED as REJECTED
from narw_tf.annotations.reviewed import UNSURE as UNSURE
from narw_tf.scan import reviewed_table
from narw_tf.scan.results import KEY, ScanResults
from narw_tf.scan.review_log import (
    BOX,
    DETECTION,
    STATES,
    Entry,
    Opinion,
    combined,
    given,
    is_disputed,
    opinions,
    printable,
    read_log,
    standing_entries,
)
from narw_tf.scan.review_log import UNREVIEWED as UNREVIEWED
from narw_tf.scan.review_log import read_settings as read_settings
from narw_tf.scan.review_migration import read_old_log

Key = tuple[str, int, int, int, str]  # The `KEY` of a call, in the names of the present scan.

_SAME_WINDOW_CLIPS = 0.25  # Windows whose centres are this near show the same sound.
_APART_MS = 10**9  # On the scan's one axis, between recordings that are not joined.


class _Mark(NamedTuple):
    centre_ms: float
    length_ms: float
    is_box: bool
    id: str


class Verdicts:
    """The calls of a scan, with what reviewers say of them.

    Attributes:
        calls: The scan's detections, and then the calls that only reviewers know: boxes, and
            detections that are gone. It adds the columns `id`, `is_added`, `verdict`,
            `other_label`, `votes` and `is_disputed`, and has a box's `low_hz` and `high_hz`.
            `judged_id` is the id that a call had when it was judged, as a rescan can move it. It
            changes in place, and is a new frame only when it has gained or lost a row.
        rows: The position in `calls` of each id.
        standing: The entries that nothing has replaced, by the id of their call.
        said: What each reviewer says in them, likewise.
        votes: How many of the `calls` each reviewer has judged.
        elsewhere: The standing entries on recordings that the scan does not hold, by call.
        audits: Those on audited stretches of the scan, each with its place.
    """

    def __init__(self, scan: ScanResults, entries: Iterable[Entry]) -> None:
        self.scan, self.entries = scan, list(entries)
        self.classes = {sound.label: sound for sound in scan.classes}
        self.names = {printable(name): name for name in scan.recordings}
        ids = list(map(call_id, keys_of(scan.detections)))
        self.rows = dict(zip(ids, range(len(ids)), strict=True))
        self.calls = _unjudged(scan.detections.assign(is_added=False), ids)
        self.standing: dict[str, list[Entry]] = {}
        self.said: dict[str, dict[str, Opinion]] = {}
        self.votes: Counter[str] = Counter()
        self.elsewhere: dict[tuple[object, ...], list[Entry]] = {}
        self.audits: list[tuple[Key, Entry]] = []
        self._detection_ids = ids
        self._names: dict[tuple[str, ...], str | None] = {}
        # The entries that are on no detection, the calls that they make, and where those lie.
        self._loose: list[tuple[Key, Entry]] = []
        self._loose_ids: set[str] = set()
        self._own_calls: list[tuple[object, ...]] = []
        self._own_marks: dict[tuple[int, str], list[_Mark]] = {}
        self._take(standing_entries(self.entries))

    def update(self, entries: Sequence[Entry]) -> set[str]:
        """Take entries that replace only those on their own calls. Returns the calls' ids."""
        self.entries += entries
        return self._take(entries)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        elsewhere = [said[0] for said in self.elsewhere.values() if given(opinions(said))]
        if elsewhere:
            warnings.append(
                f"{len(elsewhere):,} verdict(s) are about recordings that were not scanned this "
                f"time, such as the one that was named {elsewhere[0].filename}."
            )
        own = self.calls[len(self._detection_ids) :]
        labels = own["label"][~own["is_added"] & ~own["label"].isin(list(self.classes))]
        if len(labels):
            warnings.append(
                f"{len(labels):,} verdict(s) are about labels that are no class of this scan, such "
                f"as {labels.iloc[0]}."
            )
        return [f"{text} They stay in reviewed.csv, and count in no day." for text in warnings]

    def counted(self) -> pd.DataFrame:
        """Return the `calls`, and a confirmed one for each that is of another of the classes."""
        renamed = self.calls[self.calls["other_label"].isin(list(self.classes))]
        renamed = renamed.assign(label=renamed["other_label"], score=np.nan, is_added=True)
        renamed.loc[:, ["verdict", "other_label"]] = CONFIRMED, ""
        return pd.concat([self.calls, renamed], ignore_index=True)

    def table(self) -> pd.DataFrame:
        """Return the content of `reviewed.csv`."""
        rows = self.table_rows(self.standing) | self.table_rows_elsewhere()
        cells = [row for _, row in sorted(rows.items()) if row]
        return pd.DataFrame(cells, columns=reviewed_table.HEADER)

    def table_rows(self, ids: Iterable[str]) -> dict[tuple[object, ...], tuple[object, ...]]:
        """Return these calls' rows of `reviewed.csv`, empty without a verdict, by their order."""
        calls = self.calls.iloc[[self.rows[call] for call in ids if call in self.rows]]
        names = ["id", "is_added", "low_hz", "high_hz", "score", "snr_db"]
        columns = (calls[name].tolist() for name in names)
        rows: dict[tuple[object, ...], tuple[object, ...]] = {}
        for key, call, *details in zip(keys_of(calls), *columns, strict=True):
            recording = self.scan.recordings[key[0]]
            rows[key] = reviewed_table.cells(key, self.said[call], recording, *details)
        return rows

    def table_rows_elsewhere(self) -> dict[tuple[object, ...], tuple[object, ...]]:
        """Return `table_rows` for the calls in recordings that the scan does not hold."""
        rows: dict[tuple[object, ...], tuple[object, ...]] = {}
        for standing in self.elsewhere.values():
            entry = min(standing, key=lambda entry: entry.id)
            # A reader of the table goes by the name, and must not take other audio for this.
            filename = entry.filename + " (replaced)" * (entry.filename in self.names)
            key = filename, entry.channel, entry.start_ms, entry.end_ms, entry.label
            details = entry.kind == BOX, entry.low_hz, entry.high_hz, entry.score, entry.snr_db
            rows[*key, entry.sound] = reviewed_table.cells(key, opinions(standing), None, *details)
        return rows

    def from_table(self, row: Entry) -> Entry:
        """Make an entry of a row of a `reviewed.csv`, which knows its recording by name only."""
        if row.filename in self.names:
            row = row.on(self.scan.recordings[self.names[row.filename]])
        if row.kind == DETECTION and row.label not in self.classes:  # A spreadsheet's spelling.
            same = (label for label in self.classes if name_key(label) == name_key(row.label))
            row = row._replace(label=next(same, row.label))
        return row._replace(id=reviewed_table.row_id(row), species=self.species_of(row.label))

    def pinned(self) -> list[Entry]:
        """Return copies, with the sound, of the entries that knew a recording only by its name."""
        with_sound = {entry.id for entry in self.entries if entry.sound}
        unknown = (entry for entry in self.entries if entry.id not in with_sound)
        placed = ((entry, self.key_of(entry)) for entry in unknown)
        copies = (entry.on(self.scan.recordings[key[0]]) for entry, key in placed if key)
        return [entry for entry in copies if entry.sound]

    def species_of(self, label: str) -> str:
        """Return what an entry notes of its label's class."""
        sound = self.classes.get(label)
        is_stated = sound and sound.species and sound.call_type
        return f"{sound.species}/{sound.call_type}" if sound and is_stated else ""

    def key_of(self, entry: Entry) -> Key | None:
        """Return an entry's place in this scan, or None if that does not hold its recording."""
        identity = entry.sound, entry.recording_start, entry.recorder, entry.filename
        if identity not in self._names:
            self._names[identity] = self._name_of(*identity)
        name, label = self._names[identity], entry.label
        if entry.species and label not in self.classes:
            label = next((c for c in self.classes if self.species_of(c) == entry.species), label)
        return None if name is None else (name, entry.channel, entry.start_ms, entry.end_ms, label)

    def find(self, key: Key, *, is_box: bool = False) -> str:
        """Return the id of the call at a place, which is a new one if there is no call yet."""
        return self._find_detection(key, is_box) or self._find_own(key, is_box)

    @cached_property
    def offsets_ms(self) -> dict[str, int]:
        """Each recording's start on one axis, on which only joined recordings lie side by side."""
        following, offsets_ms, at_ms = self.scan.joins, {}, 0
        for first in sorted(self.scan.recordings.keys() - following.values()):
            name: str | None = first
            while name is not None:
                offsets_ms[name] = at_ms
                at_ms += round(self.scan.durations_s.get(name, 0) * 1000)
                name = following.get(name)
            at_ms += _APART_MS
        return offsets_ms

    def centres_ms(self, calls: pd.DataFrame) -> pd.Series:
        """Return where calls lie on the axis of `offsets_ms`."""
        offsets_ms = calls["filename"].map(self.offsets_ms).astype(float)
        return offsets_ms + (calls["start_ms"] + calls["end_ms"]) / 2

    def _take(self, entries: Sequence[Entry]) -> set[str]:
        replaced = {old for entry in entries for old in entry.replaces.split()}
        self.audits = [(key, old) for key, old in self.audits if old.id not in replaced]
        changed, loose = set(), []
        for entry in entries:
            key = self.key_of(entry)
            if entry.kind not in (DETECTION, BOX):
                self.audits += [(key, entry)] if key else []
            elif key is None:
                place = entry.sound, entry.filename, entry.channel, entry.start_ms, entry.end_ms
                self.elsewhere.setdefault((*place, entry.label), []).append(entry)
            else:
                call = self._find_detection(key, entry.kind == BOX)
                if call is None:
                    loose.append((key, entry))
                    continue
                kept = [old for old in self.standing.get(call, ()) if old.id not in replaced]
                self.standing[call] = [*kept, entry]
                changed.add(call)
        for call in self.said.keys() & (changed | self._loose_ids if loose else changed):
            self.votes.subtract(list(given(self.said[call])))
        if loose:
            self._loose = [(k, old) for k, old in self._loose if old.id not in replaced] + loose
            self._group_loose()
            changed |= self._loose_ids
        self._count(changed)
        return changed

    def _group_loose(self) -> None:
        """Make calls anew of all the entries that are on no detection."""
        for call in self._loose_ids:
            del self.standing[call], self.said[call]
            self.rows.pop(call, None)
        self._loose_ids, self._own_marks = set(), defaultdict(list)
        first_row, own_calls = len(self._detection_ids), list[tuple[object, ...]]()
        # In an order that depends on the entries alone, as the first gives a call its place.
        self._loose.sort(key=lambda pair: (pair[1].verdict == UNREVIEWED, pair[0], pair[1].id))
        for key, entry in self._loose:
            is_box = entry.kind == BOX
            call = self._find_own(key, is_box)
            if call not in self.rows and entry.verdict != UNREVIEWED:
                self.rows[call] = first_row + len(own_calls)
                measured = entry.score, entry.low_hz, entry.high_hz, entry.snr_db
                own_calls.append((*key, *measured, is_box, call))
                insort(self._own_marks[key[1], key[4]], self._mark(key, is_box, call))
            self.standing.setdefault(call, []).append(entry)
            self._loose_ids.add(call)
        if own_calls != self._own_calls:
            columns = [*KEY, "score", "low_hz", "high_hz", "snr_db", "is_added", "id"]
            own = pd.DataFrame(own_calls, columns=columns, dtype=object)
            own = _unjudged(own.astype(self.calls.dtypes[columns]), own["id"].tolist())
            self.calls = pd.concat([self.calls.iloc[:first_row], own], ignore_index=True)
            self._own_calls = own_calls

    def _count(self, ids: Collection[str]) -> None:
        results, moved = {}, {}
        for call in ids:
            standing = self.standing[call]
            self.said[call] = said = opinions(standing)
            voters, result = given(said), combined(said)
            for reviewer in voters:
                self.votes[reviewer] += 1
            if call in self.rows:
                is_split = len(standing) > 1 and is_disputed(standing)
                results[self.rows[call]] = result.verdict, result.other_label, len(voters), is_split
                places = [call_id(key) for key in map(self.key_of, standing) if key]
                if call not in places:
                    moved[self.rows[call]] = min(places)
        if moved:
            self.calls.loc[list(moved), "judged_id"] = list(moved.values())
        rows = np.array(list(results))
        columns = ("verdict", "other_label", "votes", "is_disputed")
        for name, values in zip(columns, zip(*results.values(), strict=True), strict=False):
            self.calls.loc[rows, name] = list(values)

    def _find_detection(self, key: Key, is_box: bool) -> str | None:
        own_id = call_id(key)
        if self.rows.get(own_id, np.inf) < len(self._detection_ids):
            return own_id
        mark = self._mark(key, is_box, own_id)
        centres_ms, lengths_ms, rows = self._lanes.get((key[1], key[4]), np.empty((3, 0)))
        after = int(np.searchsorted(centres_ms, mark.centre_ms))
        near = [
            _Mark(centres_ms[n], lengths_ms[n], False, self._detection_ids[int(rows[n])])
            for n in range(max(after - 1, 0), min(after + 1, len(rows)))
        ]
        return self._same_call(mark, near, key[4])

    def _find_own(self, key: Key, is_box: bool) -> str:
        mark = self._mark(key, is_box, call_id(key))
        if mark.id in self.rows:
            return mark.id
        marks = self._own_marks.get((key[1], key[4]), [])
        after = bisect(marks, mark)
        return self._same_call(mark, marks[max(after - 1, 0) : after + 1], key[4]) or mark.id

    def _same_call(self, mark: _Mark, near: Iterable[_Mark], label: str) -> str | None:
        """The nearest mark that is of the same call. This alone decides what is one call.

        Two windows are if their centres are near, and a box and another mark are if the centre of
        either lies within the other.
        """
        sound = self.classes.get(label) or self.scan.classes[0]
        for other in sorted(near, key=lambda other: abs(other.centre_ms - mark.centre_ms)):
            reach_ms = _SAME_WINDOW_CLIPS * sound.clip_s * 1000
            if mark.is_box or other.is_box:
                reach_ms = max(mark.length_ms, other.length_ms) / 2
            if abs(other.centre_ms - mark.centre_ms) <= reach_ms:
                return other.id
        return None

    @cached_property
    def _lanes(self) -> dict[Any, np.ndarray]:
        """The centres, lengths and rows of the detections of each channel and label, in order."""
        found = self.scan.detections
        lengths_ms = found["end_ms"] - found["start_ms"]
        marks = np.stack([self.centres_ms(found), lengths_ms, np.arange(len(found))])
        lanes = found.groupby(["channel", "label"]).indices.items()
        return {lane: marks[:, rows[marks[0, rows].argsort(kind="stable")]] for lane, rows in lanes}

    def _mark(self, key: Key, is_box: bool, call: str) -> _Mark:
        name, _, start_ms, end_ms, _ = key
        centre_ms = self.offsets_ms[name] + (start_ms + end_ms) / 2
        return _Mark(centre_ms, end_ms - start_ms, is_box, call)

    def _name_of(self, sound: str, start: str, recorder: str, filename: str) -> str | None:
        namesake = self.scan.recordings.get(self.names.get(filename, ""))
        if namesake and namesake.name not in self.scan.copies:
            now = Entry().on(namesake)
            if (now.sound, now.recording_start, now.recorder) == (sound, start, recorder):
                return namesake.name
        if sound:
            moment = None
            with suppress(ValueError):
                moment = datetime.fromisoformat(start)
            recording = self.scan.find_recording(sound, moment, recorder)
            if recording:
                return recording.name
        # The name is all there is to go by where the audio was gone before it had a digest.
        return namesake.name if namesake and not (sound and namesake.sound) else None


def read_verdicts(folder: Path, scan: ScanResults) -> Verdicts:
    """Return a scan's calls with their verdicts, without changing its folder.

    A folder whose log is empty takes them from its `reviewed.csv`, if it has one.

    Raises:
        InputError: If the log or that table is damaged.
    """
    entries = read_old_log(folder, scan) or read_log(folder)
    path = folder / reviewed_table.REVIEWED_FILE
    if not entries and path.exists():
        unjudged = Verdicts(scan, ())
        entries = [unjudged.from_table(row) for row in reviewed_table.read_reviewed(path)]
    return Verdicts(scan, entries)


def call_id(key: Key) -> str:
    return hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()


def _unjudged(calls: pd.DataFrame, ids: Sequence[str]) -> pd.DataFrame:
    return calls.reset_index(drop=True).assign(
        id=pd.Series(ids, dtype=object),
        judged_id=pd.Series(ids, dtype=object, copy=True),
        verdict=pd.Categorical.from_codes(np.zeros(len(calls), np.int8), STATES),
        other_label=pd.Series([""] * len(calls), dtype=object),
        votes=0,
        is_disputed=False,
    )


def keys_of(calls: pd.DataFrame) -> list[Key]:
    return list(zip(*(np.asarray(calls[name]).tolist() for name in KEY), strict=True))
