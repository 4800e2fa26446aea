"""Which recordings a scan holds: knowing each by its sound, as files come, change, move and go."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from narw_tf.audio.decoder import open_decoder
from narw_tf.errors import InputError
from narw_tf.recordings import storage
from narw_tf.recordings.reading import open_audio
from narw_tf.recordings.recording import (
    read_header,
)
from narw_tf.recordings.selection import Selection
from narw_tf.recordings.sound import is_distinctive, read_opening, sound_digests, sounds_like
from narw_tf.recordings.storage import FetchError, Stat
from narw_tf.scan.database import (
    NOT_FETCHED,
    UNREADABLE,
    Entry,
    Scan,
    checksum,
)

Files = Mapping[Path, Stat | None]  # None says that the file is gone.

_FILES_PER_SAVE = 1000


def identify(path: Path, stat: Stat) -> Entry:
    """Open a file, and return an entry for it that has no id yet. A bad file's says why."""
    entry = Entry(0, path, stat.version)
    try:
        with storage.open_bytes(path) as file:
            header = read_header(file, path.name)
            with open_decoder(file, str(path)) as decoder:
                sound, opening = sound_digests(decoder)
    except InputError as error:
        return failed(entry, error)
    stamp = checksum(sound, stat.version)
    return entry._replace(
        info=decoder.info, sound=sound, opening=opening, stamp=stamp, header=header
    )


def failed(entry: Entry, error: InputError) -> Entry:
    """Return the entry of a file that could not be read. Raises if its whole server is away."""
    if isinstance(error, FetchError):
        storage.require_server(entry.path)  # Else every file would wait for its retries.
    failure = NOT_FETCHED if isinstance(error, FetchError) else UNREADABLE
    return entry._replace(info=None, failure=failure, error=str(error))


def identify_all(files: Iterable[tuple[Path, Stat]]) -> Iterator[Entry]:
    return storage.read_ahead(lambda file: identify(*file), files, lambda file: file[0])


def changes(scan: Scan, selection: Selection, listed: Sequence[Path]) -> Files:
    """Return what a whole listing says of the scan's files, and of the new ones that are chosen.

    The span of dates chooses only among new files. Those that the scan has had stay, also where
    they have moved.
    """
    known = {entry.path for entry in scan.entries.values() if entry.version}
    moved = {path.name for path in known - set(listed)}
    new = [path for path in listed if path not in known and path.name not in moved]
    left_out = set(new) - set(selection.in_span(new))
    files: dict[Path, Stat | None] = {e.path: None for e in scan.entries.values() if e.is_present}
    return files | {path: storage.stat(path) for path in listed if path not in left_out}


def take_in(scan: Scan, files: Files) -> None:
    """Note which files have come, changed, moved or gone."""
    at_path = {entry.path: entry for entry in scan.entries.values() if entry.is_present}
    scanned = {entry.path for entry in scan.entries.values() if entry.info}
    # A dead link, or a file that has been emptied, is as good as gone.
    emptied = [path for path, stat in files.items() if stat and not stat.size_bytes]
    keeps = scan.settings.get("keep_removed")
    files = {
        **files,
        **{
            path: None
            for path in emptied
            if path in scanned and (keeps or not storage.exists(path))
        },
    }
    left = [at_path[path] for path, stat in files.items() if _has_left(at_path.get(path), stat)]
    leaving = {entry.id for entry in left}
    absent = _Absent([*left, *(e for e in scan.entries.values() if not e.is_present)], leaving)
    new = {
        path: stat
        for path, stat in files.items()
        if stat and (path not in at_path or at_path[path].id in leaving)
    }
    identified, moves = identify_all(new.items()), {}
    next_id = max(scan.entries, default=0) + 1
    while batch := list(islice(identified, _FILES_PER_SAVE)):
        with scan.changing():
            for found in batch:
                known = absent.take(found)
                if known:
                    moves[known.path] = found.path
                    scan.save_entries([_continued(scan, known, found)])
                    leaving.discard(known.id)
                else:
                    scan.save_entries([found._replace(id=next_id)])
                    next_id += 1
                displaced = at_path.get(found.path)
                if displaced and displaced.id in leaving:
                    scan.save_entries([scan.entries[displaced.id]._replace(is_present=False)])
    unchanged = [at_path[path] for path in files.keys() - new.keys() if files[path]]
    looked_at = list(
        storage.read_ahead(_read_again, filter(_needs_a_look, unchanged), lambda entry: entry.path)
    )
    # The others leave only now that all files have been seen, so that a kill loses no move.
    with scan.changing():
        scan.save_entries([scan.entries[id_]._replace(is_present=False) for id_ in leaving])
        stayed = [e.path for e in at_path.values() if e.id not in leaving and e.path not in moves]
        scan.save_entries(_moved_along(scan.entries.values(), moves, stayed))
        for entry in looked_at:
            stored = scan.entries[entry.id].info
            if stored and entry.info and stored != entry.info:  # An earlier release misread it.
                scan.forget_scores(entry)
        scan.save_entries(looked_at)


def relocate(scan: Scan, root: Path) -> int:
    """Look for a scan's recordings under another folder, and return how many are there.

    Raises:
        InputError: If it holds none of them.
    """
    shown = [entry for entry, _ in scan.shown() if entry.info]
    wanted = _Absent(shown, {entry.id for entry in shown})
    files = list(storage.find_audio(storage.absolute(root)).values())
    stems = {entry.path.stem for entry in shown}
    files.sort(key=lambda path: path.stem not in stems)  # These usually settle it.
    moved = []
    for found in identify_all((path, storage.stat(path)) for path in files):
        known = wanted.take(found, by_sound_alone=True)
        if known and known.recording:
            recording = replace(known.recording, path=found.path, sound=found.sound)
            moved.append(with_file(known, found)._replace(recording=recording))
        if len(moved) == len(shown):
            break
    if shown and not moved:
        raise InputError(
            f"{root} holds none of the recordings that were scanned, such as "
            f"{shown[0].path.name}, or its files of those names hold other sound; give the "
            "folder that does"
        )
    with scan.changing():
        scan.save_entries(moved)
    return len(moved)


def count_found(entries: Sequence[Entry], files: Iterable[Path], enough: int) -> int:
    """Return how many of the entries are in these files, which are read until `enough` are."""
    absent, count = _Absent(entries, {entry.id for entry in entries}), 0
    names = {entry.path.name for entry in entries}
    likeliest_first = sorted(files, key=lambda path: path.name not in names)
    for found in identify_all((path, storage.stat(path)) for path in likeliest_first):
        count += absent.take(found, by_sound_alone=True) is not None
        if count == enough:
            break
    return count


class _Absent:
    """Recordings that have no file, each of which a new file may turn out to be.

    Args:
        just_left: The ids of those that had one until now.
    """

    def __init__(self, entries: Iterable[Entry], just_left: set[int]) -> None:
        self._just_left = set(just_left)
        self._by_sound: dict[str, dict[int, Entry]] = defaultdict(dict)
        self._by_stem: dict[str, dict[int, Entry]] = defaultdict(dict)
        for entry in entries:
            self._by_sound[entry.sound][entry.id] = entry
            self._by_stem[entry.path.stem][entry.id] = entry

    def take(self, found: Entry, *, by_sound_alone: bool = False) -> Entry | None:
        """Return the recording that a file holds, if any. It is then no longer absent."""
        namesakes = list(self._by_stem[found.path.stem].values())
        candidates = [entry for entry in namesakes if has_same_sound(entry, found)]
        if not candidates and is_distinctive(found.sound):  # It was renamed.
            alike = self._by_sound[found.sound].values()
            candidates = [entry for entry in alike if entry.id in self._just_left]
        if not candidates and not by_sound_alone:
            candidates = [entry for entry in namesakes if _is_new_state(entry, found)]
        if not candidates:
            return None
        known = max(candidates, key=lambda entry: _shared_ending(entry.path, found.path))
        del self._by_sound[known.sound][known.id], self._by_stem[known.path.stem][known.id]
        return known


def _has_left(entry: Entry | None, stat: Stat | None) -> bool:
    return entry is not None and (stat is None or stat.version != entry.version)


def has_same_sound(known: Entry, found: Entry) -> bool:
    """Whether a file holds a known recording. One of an older folder may have no digest yet."""
    if not (known.info and found.info):
        return False
    if known.sound:
        return known.sound == found.sound
    lengths_differ = abs(known.info.duration_s - found.info.duration_s) > 0.002
    if lengths_differ or known.info.channels != found.info.channels:
        return False
    if known.version == found.version or not known.older_opening:
        return True
    rate_hz, samples = known.older_opening
    with storage.skipping_faults():
        opening = read_opening(found.path, rate_hz, len(samples))
        return any(sounds_like(np.array(samples), channel) for channel in opening.T)
    return False


def _is_new_state(known: Entry, found: Entry) -> bool:
    """Whether a file has grown or been mended in its place, rather than been replaced."""
    if known.path != found.path:
        return False
    if not (known.info and found.info):
        return not known.sound or not found.info
    return known.opening == found.opening and found.info.frames > known.info.frames


def _continued(scan: Scan, known: Entry, found: Entry) -> Entry:
    """Return a known recording with its new file. Its scores stay if the audio has."""
    if not found.info:  # They may be of use again, once the file can be read.
        return known._replace(
            version=found.version,
            is_present=True,
            info=None,
            failure=found.failure,
            error=found.error,
        )
    # A digest takes in only a few places, so a file that was written to is scanned again.
    was_written_to = known.is_present and known.path == found.path
    if known.sound in ("", found.sound) and known.info and not was_written_to:
        return with_file(known, found)
    scan.forget_scores(known)
    earlier = {known.sound, *known.earlier_sounds} - {"", found.sound}
    return found._replace(id=known.id, earlier_sounds=tuple(sorted(earlier)))


def with_file(known: Entry, found: Entry) -> Entry:
    """Return a known recording with what has been found out about its file."""
    fields = [
        "path",
        "version",
        "is_present",
        "info",
        "header",
        "sound",
        "opening",
        "older_opening",
    ]
    return known._replace(
        **{name: getattr(found, name) for name in fields}, is_replaced=None, successor=None
    )


def _needs_a_look(entry: Entry) -> bool:
    return bool(entry.failure) or not entry.sound or entry.header is None


def _read_again(entry: Entry) -> Entry:
    """Open a file that has not changed. Access or a network drive may have been its fault."""
    found = identify(entry.path, Stat(0, entry.version))
    if not found.info:
        return entry._replace(failure=found.failure, error=found.error) if entry.failure else entry
    if entry.failure == UNREADABLE and entry.sound:  # The damage lay beyond what `identify` reads.
        try:
            with open_audio(entry.path, whole=True) as decoder:
                for _ in decoder.blocks():
                    pass
        except InputError:
            return entry
    return with_file(entry, found)._replace(failure="", error="", stamp=entry.stamp or found.stamp)


def _shared_ending(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _moved_along(
    entries: Iterable[Entry], moves: Mapping[Path, Path], stayed: Sequence[Path]
) -> list[Entry]:
    """Return removed files at the paths that they would have, where their folder has moved.

    A folder has moved if none of its files has `stayed`, and its new place held none before.
    """
    folders = {}
    for old, new in moves.items():
        levels = min(_shared_ending(old, new), len(old.parents), len(new.parents))
        if levels and old != new:
            folders[old.parents[levels - 1]] = new.parents[levels - 1]
    occupied = {parent for path in stayed for parent in path.parents} if folders else set()
    folders = {old: new for old, new in folders.items() if not {old, new} & occupied}
    moved = []
    for entry in entries if folders else ():
        old_folder = next((parent for parent in entry.path.parents if parent in folders), None)
        if old_folder and not entry.is_present and not _is_on_disk(entry.path):
            new_folder = folders[old_folder]
            # A file that was already there stays, as when its siblings went into a sub-folder.
            if not entry.path.is_relative_to(new_folder):
                moved.append(entry._replace(path=new_folder / entry.path.relative_to(old_folder)))
    return moved


def _is_on_disk(path: Path) -> bool:
    return not storage.is_remote(path) and os.path.isfile(path)
