"""Placing clock times in recordings, whose names say when they began."""

from collections.abc import Callable, Iterable
from datetime import tzinfo

import numpy as np
import pandas as pd

from narw_tf.annotations.parsing import Parsed
from narw_tf.errors import InputError
from narw_tf.recordings.clock import in_zone, start_time

# Names are rounded to a second, so one recording may seem to run a little into the next.
_OVERLAP_S = 2.0
_PATTERN_REMEDY = "describe the names with --time_pattern, such as --time_pattern=%y%m%d-%H%M%S"


class Timeline:
    def __init__(
        self,
        names: Iterable[str],
        duration_s: Callable[[str], float],
        zone: tzinfo | None,
        pattern: str | None,
        notes: list[str],
    ) -> None:
        self._names, self._duration_s, self._notes = list(names), duration_s, notes
        self._zone, self._pattern = zone, pattern
        self._spans: pd.DataFrame | None = None

    def into_files(self, table: Parsed, filenames: pd.Series) -> pd.DataFrame:
        """The table's rows, with times counted from the start of each row's file."""
        began_s = {}
        for row, name in filenames.dropna().drop_duplicates().items():
            began_s[name] = self._began_s(table, name)
            if began_s[name] is None:
                raise InputError(
                    f"{table.path}, row {row}: the table has clock times, but the name {name} "
                    f"does not say when the recording began; {_PATTERN_REMEDY}"
                )
        origin_s = filenames.map(began_s).astype(float)
        # Seconds since 1970 are exact to a microsecond, and no further.
        return table.rows.assign(
            start=(table.rows["start"] - origin_s).round(6),
            end=(table.rows["end"] - origin_s).round(6),
        )

    def recordings_at(self, table: Parsed) -> pd.Series:
        """The recording that was running at each row's start, or null."""
        if self._spans is None:
            self._spans = self._find_spans(table)
        names, starts_s, ends_s = (self._spans[c].to_numpy() for c in ("name", "start", "end"))
        moments_s = table.rows["start"].to_numpy()
        latest = np.searchsorted(starts_s, moments_s, side="right") - 1
        # Of the recordings that began before the latest, the one that ends last, and then the next.
        longest, runner_up = _last_to_end(ends_s)
        ends_s = np.append(ends_s, -np.inf)  # Position -1 is no recording.
        earlier = np.append(longest, -1)[latest]
        in_latest = moments_s < ends_s[latest]
        chosen = np.where(in_latest, latest, earlier)
        rival = np.where(in_latest, earlier, np.append(runner_up, -1)[latest])
        clashes = np.flatnonzero(moments_s + _OVERLAP_S < ends_s[rival])
        if clashes.size:
            first = clashes[0]
            raise InputError(
                f"{table.path}, row {table.rows.index[first]}: both {names[rival[first]]} and "
                f"{names[chosen[first]]} were recording at that time; add a filename column, or "
                "give one recorder's folder"
            )
        found = pd.Series(names[chosen], index=table.rows.index, dtype=object)
        return found.where(moments_s < ends_s[chosen])

    def _find_spans(self, table: Parsed) -> pd.DataFrame:
        began_s = {name: self._began_s(table, name) for name in self._names}
        undated = [name for name, moment_s in began_s.items() if moment_s is None]
        if len(undated) == len(began_s):
            raise InputError(
                f"{table.path} has clock times, but no recording's name says when it began; "
                + _PATTERN_REMEDY
            )
        if undated:
            self._notes.append(
                f"{len(undated):,} of the recordings, such as {undated[0]}, have no time in their "
                "names, so no clock time is matched to them."
            )
        spans = [
            (name, moment_s, moment_s + np.nan_to_num(self._duration_s(name)))
            for name, moment_s in began_s.items()
            if moment_s is not None
        ]
        return pd.DataFrame(spans, columns=["name", "start", "end"]).sort_values("start")

    def _began_s(self, table: Parsed, name: str) -> float | None:
        moment = start_time(name, self._pattern)
        if moment is None:
            return None
        zone = moment.tzinfo or self._zone
        if zone is None:
            raise InputError(
                f"{table.path} has clock times, but the name {name} does not state its time zone; "
                "give the zone of the names with --timezone, such as --timezone=-05:00"
            )
        placed = in_zone(moment, zone)
        if placed is None:
            raise InputError(
                f"{name}: daylight saving repeats or skips this time in {zone}; give the "
                "recorder's offset from UTC, such as --timezone=-05:00"
            )
        if self._zone and placed.utcoffset() != placed.astimezone(self._zone).utcoffset():
            self._notes.append(f"Names that state the zone {zone} are read in it, not --timezone.")
        return placed.timestamp()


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
