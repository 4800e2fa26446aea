"""Giving each row its recording, and checking it against the audio."""

from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations.names import NameIndex, own_name, portable_names, table_stems
from narw_tf.annotations.parsing import Parsed
from narw_tf.annotations.table import shown
from narw_tf.annotations.timeline import Timeline
from narw_tf.errors import InputError
from narw_tf.recordings.clock import start_time
from narw_tf.recordings.reading import probe

_ROUNDING_S = 0.01
_DAY_S = 86_400


class Placer:
    """Places tables one by one, and gathers `notes` and the recordings `listed` on the way."""

    def __init__(
        self, recordings: Mapping[str, Path] | None, zone: tzinfo | None, pattern: str | None
    ) -> None:
        self.notes: list[str] = []
        self.listed: set[str] = set()
        self._recordings, self._pattern = recordings, pattern
        self._index = NameIndex(recordings or {})
        self._timeline = Timeline(recordings or (), self._duration_s, zone, pattern, self.notes)
        self._sizes: dict[str, tuple[float, float]] = {}

    def place(self, table: Parsed, *, is_only_table: bool) -> pd.DataFrame:
        """The rows with a `filename`, and a `fate`: kept, cut, outside or unmatched.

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
            rows = self._timeline.into_files(table, filenames)
        rows = rows.assign(filename=filenames, name=self._sought(table))
        if table.may_run_on:
            self._refuse_running_times(table, rows)
        if table.may_be_time_of_day:
            self._refuse_times_of_day(table, rows.dropna(subset="filename"))
        rows = self._checked(table, rows)
        self.listed.update(rows["filename"][rows["fate"].isin(["kept", "cut"])].unique())
        return rows

    def _sought(self, table: Parsed) -> pd.Series | str:
        if table.names_files:
            return table.rows["name"]
        return "" if table.on_clock else own_name(table.path)

    def _by_column(self, table: Parsed) -> pd.Series:
        names = table.rows["name"]
        if self._recordings is None:
            return names.map(portable_names(names.unique()))
        places = {name: f"{table.path}, row {row}" for row, name in names.drop_duplicates().items()}
        return names.map(self._index.match(places)).astype(object)

    def _by_clock(self, table: Parsed) -> pd.Series:
        if self._recordings is None:
            raise InputError(
                f"{table.path} has clock times and names no files; give the folder of recordings "
                "too, so that the times can be placed in them"
            )
        return self._timeline.recordings_at(table)

    def _by_table_name(self, table: Parsed, is_only_table: bool) -> str | None:
        if self._recordings is None:
            return own_name(table.path)
        for stem in table_stems(table.path):
            if key := self._index.find(str(table.path.absolute().parent / stem), str(table.path)):
                return key
        # A table that is named after another time is about another recording.
        is_paired = is_only_table and len(self._recordings) == 1 and not table.rows.empty
        if is_paired and start_time(table.path.name) is None:
            (key,) = self._recordings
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
            name: began.hour * 3600 + began.minute * 60 + began.second
            for name in rows["filename"].unique()
            if (began := start_time(name, self._pattern))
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
        sizes = {name: self._size(name) for name in filenames.dropna().unique()}
        duration_s = filenames.map({name: size[0] for name, size in sizes.items()}).astype(float)
        channels = filenames.map({name: size[1] for name, size in sizes.items()}).astype(float)
        if (absent := rows["channel"] > channels).any():
            row = absent.idxmax()
            raise InputError(
                f"{table.path}, row {row}: the call is on channel {rows['channel'][row]}, but "
                f"{filenames[row]} has only {channels[row]:.0f}; correct the channel, or give the "
                "recording that was annotated"
            )
        outside = (rows["start"] >= duration_s) | (rows["start"] < 0)
        fate = np.select(
            [filenames.isna(), outside, rows["end"] > duration_s + _ROUNDING_S],
            ["unmatched", "outside", "cut"],
            "kept",
        )
        return rows.assign(fate=fate, end=rows["end"].mask(rows["end"] > duration_s, duration_s))

    def _duration_s(self, filename: str) -> float:
        return self._size(filename)[0]

    def _size(self, filename: str) -> tuple[float, float]:
        """A recording's duration in seconds and its channels, or NaN where they are unknown."""
        if self._recordings is None:
            return np.nan, np.nan
        if filename not in self._sizes:
            try:
                audio = probe(self._recordings[filename])
                self._sizes[filename] = audio.duration_s, audio.channels
            except InputError:
                self.notes.append(f"{filename} is unreadable, so no row is checked against it.")
                self._sizes[filename] = np.nan, np.nan
        return self._sizes[filename]
