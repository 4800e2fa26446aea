"""Giving each row its recording and its time in that file, and checking it against the audio."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations.names import NameIndex, own_name, portable_names, table_stems
from narw_tf.annotations.parsing import Parsed
from narw_tf.annotations.table import shown
from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.recordings.clock import parse_zone, start_time
from narw_tf.recordings.deployment import JOIN_TOLERANCE_S, find_copies
from narw_tf.recordings.reading import probe
from narw_tf.recordings.recording import Recording, clock_warnings, describe_recordings

_ROUNDING_S = 0.01
_DAY_S = 86_400
_PATTERN_REMEDY = "describe the names with --time_pattern, such as --time_pattern=%y%m%d-%H%M%S"


class Placer:
    """Places tables one by one, and gathers `notes` and the recordings `listed` on the way.

    Args:
        paths: The recordings by name. Without them, the names in the tables go unchecked.
        infos: Their headers, where they have been read already.
        copies: For each known copy, the name of the recording that counts.
    """

    def __init__(
        self,
        paths: Mapping[str, Path] | None,
        timezone: str | None,
        time_pattern: str | None,
        infos: Mapping[str, AudioInfo] | None = None,
        copies: Mapping[str, str] | None = None,
    ) -> None:
        self.notes: list[str] = []
        self.listed: set[str] = set()
        self.zone = parse_zone(timezone) if timezone else None
        self._paths, self._timezone, self._pattern = paths, timezone, time_pattern
        self._index = NameIndex(paths or {}, copies)
        self._infos: dict[str, AudioInfo | None] = dict(infos or {})
        self._stretches: pd.DataFrame | None = None

    def place(self, table: Parsed, *, is_only_table: bool) -> pd.DataFrame:
        """The rows with a `filename`, and a `placement`: kept, cut, outside or unmatched.

        An unmatched row's `name` says what was looked for.
        """
        rows = table.rows
        if table.names_files:
            filenames = self._by_column(table)
        elif table.on_clock:
            filenames = self._by_clock(table)
        else:
            filename = self._by_table_name(table, is_only_table)
            filenames = pd.Series(filename, index=rows.index, dtype=object)
            if rows.empty and filename:
                self.listed.add(filename)
            elif rows.empty:
                self.notes.append(f"{table.path} has no rows and matches no recording.")
        if table.on_clock:
            rows = self._from_file_starts(table, filenames)
        rows = rows.assign(filename=filenames, name=self._sought(table))
        if table.may_run_on:
            self._refuse_running_times(table, rows)
        if table.may_be_time_of_day:
            self._refuse_times_of_day(table, rows.dropna(subset="filename"))
        rows = self._checked(table, rows)
        self.listed.update(rows["filename"][is_inside(rows)].unique())
        return rows

    def _sought(self, table: Parsed) -> pd.Series | str:
        if table.names_files:
            return table.rows["name"]
        return "" if table.on_clock else own_name(table.path)

    def _by_column(self, table: Parsed) -> pd.Series:
        names = table.rows["name"]
        if self._paths is None:
            return names.map(portable_names(names.unique()))
        places = {name: f"{table.path}, row {row}" for row, name in names.drop_duplicates().items()}
        return names.map(self._index.match(places)).astype(object)

    def _by_clock(self, table: Parsed) -> pd.Series:
        if self._paths is None:
            raise InputError(
                f"{table.path} has clock times and names no files; give the folder of recordings "
                "too, so that the times can be placed in them"
            )
        if self._stretches is None:
            self._stretches = self._all_stretches(table)
        return _running_at(table, self._stretches)

    def _by_table_name(self, table: Parsed, is_only_table: bool) -> str | None:
        if self._paths is None:
            return own_name(table.path)
        for stem in table_stems(table.path):
            key = self._index.find(str(table.path.absolute().parent / stem), str(table.path))
            if key:
                return key
        # A table that is named after another time is about another recording.
        is_paired = is_only_table and len(self._paths) == 1 and not table.rows.empty
        if is_paired and start_time(table.path.name) is None:
            (key,) = self._paths
            self.notes.append(f"{table.path} is taken to describe the only recording, {key}.")
            return key
        return None

    def _refuse_running_times(self, table: Parsed, rows: pd.DataFrame) -> None:
        """Times count from each file's start only if they could not be running on."""
        by_file = rows.groupby("name")
        starts_s = by_file["start"].min().sort_values()
        if len(starts_s) < 2:
            return
        known_s = by_file["filename"].first().dropna().map(self._duration_s).astype(float)
        least_s = known_s.reindex(starts_s.index).fillna(by_file["start"].max())
        if (starts_s >= least_s.cumsum().shift(fill_value=0) - _ROUNDING_S).all():
            row = (rows["name"] == starts_s.index[1]).idxmax()
            raise InputError(
                f"{table.path}, row {row}: the times may run on from file to file, so the time "
                f"into {shown(starts_s.index[1])} is unknown; in Raven, add the measurement "
                "File Offset (s)"
            )

    def _refuse_times_of_day(self, table: Parsed, rows: pd.DataFrame) -> None:
        """00:17:08 counts from a file's start only if fewer rows fit as times of day."""
        began_s = {
            recording.name: recording.start.hour * 3600
            + recording.start.minute * 60
            + recording.start.second
            for recording in self._described(rows["filename"].unique())
            if recording.start
        }
        rows = rows[rows["filename"].isin(list(began_s))]
        origin_s = rows["filename"].map(began_s).astype(float)
        # A recording of unknown length is taken to end by midnight.
        duration_s = rows["filename"].map(self._duration_s).astype(float).fillna(_DAY_S - origin_s)
        by_clock_s = (rows["start"] - origin_s) % _DAY_S
        fits_clock = (by_clock_s < duration_s) & (rows["start"] < _DAY_S)
        differs = fits_clock & (origin_s > 0)
        if differs.any() and fits_clock.sum() >= (rows["start"] < duration_s).sum():
            row = differs.idxmax()
            raise InputError(
                f"{table.path}, row {row}: the time is {rows['start'][row]:g} s into "
                f"{rows['filename'][row]}, or {by_clock_s[row]:g} s if it is a time of day; write "
                "seconds from the file's start, or dates with the times"
            )

    def _checked(self, table: Parsed, rows: pd.DataFrame) -> pd.DataFrame:
        filenames = rows["filename"]
        infos = self._readable(filenames.dropna().unique())
        duration_s = filenames.map({name: i.duration_s for name, i in infos.items()}).astype(float)
        channels = filenames.map({name: i.channels for name, i in infos.items()}).astype(float)
        absent = rows["channel"] > channels
        if absent.any():
            row = absent.idxmax()
            raise InputError(
                f"{table.path}, row {row}: the call is on channel {rows['channel'][row]}, but "
                f"{filenames[row]} has only {channels[row]:.0f}; correct the channel, or give the "
                "recording that was annotated"
            )
        outside = (rows["start"] >= duration_s) | (rows["start"] < 0)
        placement = np.select(
            [filenames.isna(), outside, rows["end"] > duration_s + _ROUNDING_S],
            ["unmatched", "outside", "cut"],
            "kept",
        )
        return rows.assign(
            placement=placement, end=rows["end"].mask(rows["end"] > duration_s, duration_s)
        )

    def _from_file_starts(self, table: Parsed, filenames: pd.Series) -> pd.DataFrame:
        """The rows, with their clock times as seconds into their files."""
        times_s = table.rows[["start", "end"]].to_numpy(float, copy=True)
        positions = filenames.groupby(filenames).indices
        for recording in self._described(filenames.dropna().unique()):
            own = positions[recording.name]
            if recording.start is None:
                raise InputError(
                    f"{table.path}, row {filenames.index[own[0]]}: the table has clock times, but "
                    f"the name {recording.name} does not say when the recording began; "
                    + _PATTERN_REMEDY
                )
            began_s, starts_s, ends_s = np.array(self._on_clock(table, recording, np.inf)).T
            at = np.searchsorted(began_s[1:], times_s[own, 0], side="right")
            offsets_s = times_s[own] - began_s[at, None] + starts_s[at, None]
            offsets_s[offsets_s[:, 0] >= ends_s[at]] = -np.inf  # In a pause of a duty cycle.
            times_s[own] = np.minimum(offsets_s, ends_s[at, None])
        # Seconds since 1970 are exact to a microsecond, and no further.
        return table.rows.assign(start=times_s[:, 0].round(6), end=times_s[:, 1].round(6))

    def _all_stretches(self, table: Parsed) -> pd.DataFrame:
        """When each recording was running, in seconds since 1970."""
        dated = [recording for recording in self._recordings.values() if recording.start]
        if not dated:
            raise InputError(
                f"{table.path} has clock times, but no recording's name says when it began; "
                + _PATTERN_REMEDY
            )
        undated = [name for name, recording in self._recordings.items() if not recording.start]
        if undated:
            self.notes.append(
                f"{len(undated):,} of the recordings, such as {undated[0]}, have no time in their "
                "names, so no clock time is matched to them."
            )
        infos = self._readable(recording.name for recording in dated)
        copies = find_copies(dated, infos)
        stretches = [
            (recording.name, began_s, began_s + end_s - start_s)
            for recording in dated
            if recording.name not in copies
            for began_s, start_s, end_s in self._on_clock(
                table, recording, np.nan_to_num(self._duration_s(recording.name))
            )
        ]
        return pd.DataFrame(stretches, columns=["name", "start", "end"]).sort_values("start")

    def _on_clock(
        self, table: Parsed, recording: Recording, duration_s: float
    ) -> list[tuple[float, float, float]]:
        """For each stretch, when it began in seconds since 1970, and its place in the file."""
        start = recording.start
        if start is None or start.tzinfo is None:
            raise InputError(
                f"{recording.name}: daylight saving repeats or skips this time in {self.zone}; "
                "give the recorder's offset from UTC, such as --timezone=-05:00"
                if self.zone
                else f"{table.path} has clock times, but the name {recording.name} does not state "
                "its time zone; give the names' zone with --timezone, such as --timezone=-05:00"
            )
        if self.zone and start.utcoffset() != start.astimezone(self.zone).utcoffset():
            self.notes.append(
                f"Names that state the zone {start.tzinfo} are read in it, not --timezone."
            )
        stretches = recording.stretches(duration_s)
        return [(time.timestamp(), start_s, end_s) for start_s, end_s, time in stretches if time]

    @cached_property
    def _recordings(self) -> dict[str, Recording]:
        described = describe_recordings(self._paths or {}, self._timezone, self._pattern)
        self.notes += clock_warnings(described)
        return {recording.name: recording for recording in described}

    def _described(self, names: Iterable[str]) -> list[Recording]:
        if self._paths is not None:
            return [self._recordings[name] for name in names]
        paths = {name: Path(name) for name in names}
        return describe_recordings(paths, self._timezone, self._pattern, headers={})

    def _duration_s(self, name: str) -> float:
        info = self._info(name)
        return info.duration_s if info else np.nan

    def _readable(self, names: Iterable[str]) -> dict[str, AudioInfo]:
        infos = {name: self._info(name) for name in names}
        return {name: info for name, info in infos.items() if info}

    def _info(self, name: str) -> AudioInfo | None:
        if self._paths is not None and name not in self._infos:
            try:
                self._infos[name] = probe(self._paths[name])
            except InputError:
                self.notes.append(f"{name} is unreadable, so no row is checked against it.")
                self._infos[name] = None
        return self._infos.get(name)


def is_inside(rows: pd.DataFrame) -> pd.Series:
    """Which of the placed rows begin within a recording."""
    return rows["placement"].isin(["kept", "cut"])


def _running_at(table: Parsed, stretches: pd.DataFrame) -> pd.Series:
    """The recording that was running at each row's start, or null."""
    names, starts_s, ends_s = (stretches[c].to_numpy() for c in ("name", "start", "end"))
    moments_s = table.rows["start"].to_numpy()
    latest = np.searchsorted(starts_s, moments_s, side="right") - 1
    # Of the recordings that began before the latest, the one that ends last, and then the next.
    longest, runner_up = _last_to_end(ends_s)
    ends_s = np.append(ends_s, -np.inf)  # Position -1 is no recording.
    earlier = np.append(longest, -1)[latest]
    in_latest = moments_s < ends_s[latest]
    chosen = np.where(in_latest, latest, earlier)
    rival = np.where(in_latest, earlier, np.append(runner_up, -1)[latest])
    clashes = np.flatnonzero(moments_s + JOIN_TOLERANCE_S < ends_s[rival])
    if clashes.size:
        first = clashes[0]
        raise InputError(
            f"{table.path}, row {table.rows.index[first]}: both {names[rival[first]]} and "
            f"{names[chosen[first]]} were recording at that time; add a filename column, or "
            "give one recorder's folder"
        )
    found = pd.Series(names[chosen], index=table.rows.index, dtype=object)
    return found.where(moments_s < ends_s[chosen])


def _last_to_end(ends_s: np.ndarray) -> tuple[list[int], list[int]]:
    """For each position, the two earlier positions with the latest ends, or -1."""
    leaders: list[int] = []
    firsts, seconds = [], []
    for position in range(len(ends_s)):
        first, second = [*leaders, -1, -1][:2]
        firsts.append(first)
        seconds.append(second)
        leaders = sorted([*leaders, position], key=lambda index: -ends_s[index])[:2]
    return firsts, seconds
