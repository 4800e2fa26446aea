"""The recordings that a watch has taken in, indexed so that neighbours are quick to find."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from narw_tf.recordings.recording import Recording, steady
from narw_tf.recordings.storage import Stat


class Archive:
    """Recordings by path, each with the state in which it was scanned."""

    def __init__(self) -> None:
        self.recordings: dict[Path, Recording] = {}
        self.stats: dict[Path, Stat] = {}
        self.paths_by_name: dict[str, Path] = {}
        self._series: dict[str, list[Recording]] = defaultdict(list)  # By recorder, in order.
        self._alike: dict[Hashable, tuple[Path, ...]] = {}

    def put(self, recording: Recording, stat: Stat) -> None:
        self.drop(path := recording.path)
        self.recordings[path], self.stats[path] = recording, stat
        self.paths_by_name[recording.name] = path
        insort(self._series[recording.recorder], recording, key=_order)
        self._alike[_likeness(recording)] = (*self._alike.get(_likeness(recording), ()), path)

    def drop(self, path: Path) -> None:
        if recording := self.recordings.pop(path, None):
            del self.stats[path], self.paths_by_name[recording.name]
            series, likeness = self._series[recording.recorder], _likeness(recording)
            del series[bisect_left(series, _order(recording), key=_order)]
            self._alike[likeness] = tuple(each for each in self._alike[likeness] if each != path)

    def in_order(self) -> list[Recording]:
        return sorted(self.recordings.values(), key=lambda each: each.name)

    def newest(self) -> dict[str, Recording]:
        """Return each recorder's last file."""
        return {recorder: series[-1] for recorder, series in self._series.items() if series}

    def step_s(self, recorder: str) -> float:
        """Return the usual time between the names of a recorder's last files, or 0."""
        starts_s = sorted({_order(each)[0] for each in self._series[recorder][-10:]})
        steps_s = sorted(later - earlier for earlier, later in pairwise(starts_s))
        return steps_s[len(steps_s) // 2] if steps_s else 0

    def around(self, recordings: Iterable[Recording], reach_s: float) -> set[Path]:
        """Return these files, any that could be their copies, and all with audio within reach."""
        found: set[Path] = set()
        for recording in recordings:
            found.update(self._alike.get(_likeness(recording), ()))
            if recording.start is None:
                continue
            series, start_s = self._series[recording.recorder], _order(recording)[0]
            # A file lasts until the next begins, for all that the names say.
            before = bisect_left(series, start_s - reach_s, key=_start_s) - 1
            after = bisect_right(series, start_s, key=_start_s)
            first = bisect_left(series, _start_s(series[before]), key=_start_s) if before > 0 else 0
            if after < len(series):
                after = bisect_right(series, _start_s(series[after]) + reach_s, key=_start_s)
            found.update(each.path for each in series[first:after] if each.start)
        return found


def _start_s(recording: Recording) -> float:
    start = steady(recording.start) if recording.start else datetime.min
    return (start.replace(tzinfo=None) - datetime.min).total_seconds()


def _order(recording: Recording) -> tuple[float, str]:
    return _start_s(recording), recording.name


def _likeness(recording: Recording) -> Hashable:
    """What a copy in another folder shares with its original."""
    return recording.start.replace(tzinfo=None) if recording.start else recording.path.stem
