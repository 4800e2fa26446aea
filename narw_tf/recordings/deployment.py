"""How recordings stand to each other: joins, copies, overlaps and clocks that were reset."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from typing import cast

import numpy as np

from narw_tf.audio.decoder import AudioInfo, Samples
from narw_tf.recordings import storage
from narw_tf.recordings.reading import open_audio
from narw_tf.recordings.recording import Recording, steady

Pair = tuple[Recording, Recording]

JOIN_TOLERANCE_S = 2.001  # One name may be stamped a second early, and the next a second late.
LONGEST_PAUSE = timedelta(days=366)  # Files farther apart are not of one deployment.

_RESET_MONTHS = {(1969, 12), (1970, 1), (1980, 1), (2000, 1)}  # Where clocks begin to count.


def joined_pairs(recordings: Iterable[Recording], infos: Mapping[str, AudioInfo]) -> list[Pair]:
    """Return the files of one recorder that end as the next begins, among those in `infos`."""
    pairs = []
    for earlier, later, gap_s in _neighbours(recordings, infos):
        # Between very short files, such a gap is a missing file.
        shortest_s = min(infos[earlier.name].duration_s, infos[later.name].duration_s)
        if abs(gap_s) <= min(JOIN_TOLERANCE_S, max(shortest_s / 2, 0.999)):
            pairs.append((earlier, later))
    return pairs


def overlapping_pairs(
    recordings: Iterable[Recording], infos: Mapping[str, AudioInfo]
) -> list[Pair]:
    """Return the files of one recorder that begin before the last has ended."""
    return [(a, b) for a, b, gap_s in _neighbours(recordings, infos) if gap_s < -JOIN_TOLERANCE_S]


def find_copies(
    recordings: Iterable[Recording],
    infos: Mapping[str, AudioInfo],
    opening: Callable[[Recording], Samples] | None = None,
) -> dict[str, Recording]:
    """Map the name of each copy, among the files in `infos`, to the recording that counts.

    A copy has another file's recorder and start, as after a conversion. Or it has another's start
    (without one, its name), length and first samples, as in a backup. The longest file counts.

    Args:
        opening: Gives a recording's first samples. Default: they are read from the file.
    """

    def preference(each: Recording) -> tuple[object, ...]:
        info = infos[each.name]
        return -round(info.duration_s), -info.rate_hz, len(each.name), each.name

    def label(each: Recording) -> Hashable:
        info, wall = infos[each.name], each.start and each.start.replace(tzinfo=None)
        return wall or each.path.stem, info.frames, info.rate_hz, info.channels

    def sound(each: Recording) -> Hashable:
        with storage.skipping_faults():
            samples = (opening or _opening)(each)
            if samples.size and np.ptp(samples, axis=0).any():  # All silence is alike.
                return samples.tobytes()
        return each.name

    files = sorted((each for each in recordings if each.name in infos), key=preference)
    dated = [each for each in files if each.start]
    groups = _groups(dated, lambda each: (each.recorder, _start(each), infos[each.name].channels))
    copies = {each.name: group[0] for group in groups for each in group[1:]}
    for alike in _groups([each for each in files if each.name not in copies], label):
        copies |= {each.name: group[0] for group in _groups(alike, sound) for each in group[1:]}
    return copies


def stray_clocks(recordings: Iterable[Recording]) -> list[Recording]:
    """Return the files whose clock seems to have been reset.

    They are stamped at a clock's zero, or over a year away from most of their recorder's files.
    """
    walls = {each: each.start.replace(tzinfo=None) for each in recordings if each.start}
    strays = {each for each, wall in walls.items() if (wall.year, wall.month) in _RESET_MONTHS}
    ordered = sorted(walls.keys() - strays, key=walls.__getitem__)
    for files in _groups(ordered, lambda each: each.recorder):
        periods = [files[:1]]
        for earlier, later in pairwise(files):
            if walls[later] - walls[earlier] > LONGEST_PAUSE:
                periods.append([])
            periods[-1].append(later)
        longest = max(reversed(periods), key=len)
        strays |= set(files) - set(longest)
    return [each for each in walls if each in strays]


def _neighbours(
    recordings: Iterable[Recording], infos: Mapping[str, AudioInfo]
) -> Iterator[tuple[Recording, Recording, float]]:
    """Yield each file with its recorder's next, and the seconds between them."""

    def series(each: Recording) -> Hashable:
        info = infos[each.name]
        return each.recorder, _start(each).tzinfo, info.rate_hz, info.channels

    for files in _groups(
        [each for each in recordings if each.start and each.name in infos], series
    ):
        for earlier, later in pairwise(sorted(files, key=lambda each: (_start(each), each.name))):
            end = cast(datetime, earlier.time_at(infos[earlier.name].duration_s, is_end=True))
            if _start(later) > _start(earlier):
                yield earlier, later, (_start(later) - steady(end)).total_seconds()


def _groups(files: list[Recording], key: Callable[[Recording], Hashable]) -> list[list[Recording]]:
    """Return the groups of two or more files with one key."""
    groups = defaultdict(list)
    for each in files:
        groups[key(each)].append(each)
    return [group for group in groups.values() if len(group) > 1]


def _start(recording: Recording) -> datetime:
    return steady(cast(datetime, recording.start))


def _opening(recording: Recording) -> Samples:
    with open_audio(recording.path) as decoder:
        return next(decoder.blocks(), np.empty((0, 1), np.float32))
