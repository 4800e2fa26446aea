"""How recordings stand to each other: joins, copies, overlaps and clocks that were reset."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from typing import cast

from narw_tf.audio.decoder import AudioInfo
from narw_tf.recordings.recording import Recording, steady
from narw_tf.recordings.sound import begin_alike, is_distinctive, read_digest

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
    recordings: Iterable[Recording], infos: Mapping[str, AudioInfo]
) -> dict[str, Recording]:
    """Map the name of each copy, among the files in `infos`, to the recording that counts.

    A copy has another file's very sound, and no other start, as in a backup. Or it has another's
    recorder and start and sounds like it, as after a conversion. The longest file counts, then
    a lossless one, then that with the highest rate.
    Recordings whose `sound` is not known yet are read only if their names are alike.
    """

    def preference(recording: Recording) -> tuple[object, ...]:
        info, name = infos[recording.name], recording.name
        quality = -round(info.duration_s), info.bit_depth is None, -info.rate_hz
        return *quality, recording.start is None, len(name), name

    def name_and_size(recording: Recording) -> Hashable:
        info = infos[recording.name]
        return _wall(recording) or recording.path.stem, info.frames, info.rate_hz, info.channels

    files = sorted((file for file in recordings if file.name in infos), key=preference)
    copies: dict[str, Recording] = {}
    dated = [file for file in files if file.start]
    for group in _groups(dated, lambda f: (f.recorder, _start(f), infos[f.name].channels)):
        for index, file in enumerate(group):
            originals = (other for other in group[:index] if other.name not in copies)
            if original := next((other for other in originals if _is_alike(file, other)), None):
                copies[file.name] = original

    files = [file for file in files if file.name not in copies]
    sounds = {file.name: file.sound for file in files}
    for group in _groups([file for file in files if not file.sound], name_and_size):
        sounds |= {file.name: read_digest(file.path) for file in group}
    audible = [file for file in files if is_distinctive(sounds[file.name])]
    for group in _groups(audible, lambda file: sounds[file.name]):
        by_start: dict[datetime | None, Recording] = {None: group[0]}
        for file in group:
            original = by_start.setdefault(_wall(file), file)
            if original is not file:
                copies[file.name] = original
    return {name: copies.get(original.name, original) for name, original in copies.items()}


def stray_clocks(recordings: Iterable[Recording]) -> list[Recording]:
    """Return the files whose clock seems to have been reset.

    They are stamped at a clock's zero, or over a year away from most of their recorder's files.
    """
    walls = {file: file.start.replace(tzinfo=None) for file in recordings if file.start}
    strays = {file for file, wall in walls.items() if (wall.year, wall.month) in _RESET_MONTHS}
    ordered = sorted(walls.keys() - strays, key=walls.__getitem__)
    for files in _groups(ordered, lambda file: file.recorder):
        periods = [files[:1]]
        for earlier, later in pairwise(files):
            if walls[later] - walls[earlier] > LONGEST_PAUSE:
                periods.append([])
            periods[-1].append(later)
        longest = max(reversed(periods), key=len)
        strays |= set(files) - set(longest)
    return [file for file in walls if file in strays]


def _neighbours(
    recordings: Iterable[Recording], infos: Mapping[str, AudioInfo]
) -> Iterator[tuple[Recording, Recording, float]]:
    """Yield each file with its recorder's next, and the seconds between them."""

    def series(file: Recording) -> Hashable:
        info = infos[file.name]
        return file.recorder, _start(file).tzinfo, info.rate_hz, info.channels

    for files in _groups(
        [file for file in recordings if file.start and file.name in infos], series
    ):
        for earlier, later in pairwise(sorted(files, key=lambda file: (_start(file), file.name))):
            end = cast(datetime, earlier.time_at(infos[earlier.name].duration_s, is_end=True))
            if _start(later) > _start(earlier):
                yield earlier, later, (_start(later) - steady(end)).total_seconds()


def _groups(files: list[Recording], key: Callable[[Recording], Hashable]) -> list[list[Recording]]:
    """Return the groups of two or more files with one key."""
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _start(recording: Recording) -> datetime:
    return steady(cast(datetime, recording.start))


def _wall(recording: Recording) -> datetime | None:
    return recording.start and recording.start.replace(tzinfo=None)


def _is_alike(first: Recording, second: Recording) -> bool:
    if first.sound and first.sound == second.sound:
        return True
    return begin_alike(first.audio, second.audio, (first.sound, second.sound))
