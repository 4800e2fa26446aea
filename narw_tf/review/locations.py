"""Finding the scanned recordings again, also after they have moved."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from narw_tf.annotations.names import NameIndex, name_stem
from narw_tf.errors import InputError
from narw_tf.recordings import kept
from narw_tf.recordings.deployment import joined_pairs
from narw_tf.recordings.reading import AudioInfo, probe, read_spans
from narw_tf.recordings.recording import Recording, steady
from narw_tf.recordings.storage import as_path, exists, find_audio, open_bytes
from narw_tf.review.store import STORE_FILE, Store, Verdict
from narw_tf.scan import store as scores
from narw_tf.scan.results import ScanResults

_SETTING = "moved_recordings"
_ROUNDING_S = 0.01
_COMPARED_BYTES = 2**18
_SAME_AUDIO = 0.8  # The least correlation with what was scanned. A lossy copy reaches it too.


class Locations:
    """The paths that `detect` noted, and those that the user has pointed to since.

    Args:
        needed: The recordings that hold detections.
    """

    def __init__(self, folder: Path, scan: ScanResults, needed: list[str], store: Store) -> None:
        self._folder, self._scan, self._needed, self._store = folder, scan, needed, store
        self._recordings = scan.recordings
        self._moved: dict[str, str] = store.setting(_SETTING, {})
        self._names: dict[Path, str] = {}  # Of the files that have been opened.

    def missing(self) -> list[str]:
        return [name for name in self._needed if not (self._path(name) or self._clips(name))]

    def is_whole(self, filename: str) -> bool:
        """False if the recording is gone, and only the clips around its detections were kept."""
        return self.open(filename)[0] != self._clips(filename)

    def open(self, filename: str) -> tuple[Path, AudioInfo]:
        """Find and probe a recording. Raises InputError if it is gone, or has been replaced."""
        path = self._path(filename)
        path = kept.audio_path(self._folder, path) if path else self._clips(filename)
        if path is None:
            raise InputError(f"{filename} is missing; point to the folder that now holds it")
        self._names[path] = filename
        return path, self._checked(filename, path)

    def joined(self, filename: str, step: int) -> str | None:
        """The recording that ends as this begins (−1), or begins as it ends (1), if it is there."""
        if other := self._next.get((filename, step)):
            with suppress(InputError):
                infos = {name: self.open(name)[1] for name in (filename, other)}
                if joined_pairs(map(self._recordings.__getitem__, infos), infos):
                    return other
        return None

    def neighbour(self, path: Path, step: int) -> Path | None:
        """`joined` as `read_spans` takes it, for a path from `open`."""
        other = self.joined(self._names[path], step)
        return self.open(other)[0] if other else None

    def point_to(self, folder: Path) -> int:
        """Look for the recordings under a folder, and return how many are there."""
        found = find_audio(folder)
        moved, problem = {}, None
        for filename, paths, is_named in self._candidates(found, str(folder)):
            for path in paths:
                try:
                    self._checked(filename, path)
                    is_same = self._sounds_as_scanned(filename, path)
                    if is_same is False:
                        raise InputError(
                            f"{path} holds other sound than the {filename} that was scanned, as "
                            "another recorder's file would; point to the folder that holds that one"
                        )
                    if is_same or is_named:
                        moved[self._origin(filename)] = str(path.absolute())
                        break
                except InputError as error:
                    problem = error
        if self._recordings and not moved:
            raise problem or InputError(
                f"{folder} holds none of the recordings, such as {next(iter(self._recordings))}; "
                "give the folder that does"
            )
        self._store.remember(_SETTING, self._moved | moved)
        self._moved |= moved
        return len(moved)

    def _candidates(
        self, found: Mapping[str, Path], place: str
    ) -> Iterable[tuple[str, list[Path], bool]]:
        """Each recording's namesakes, and whether the name is proof enough without the sound.

        Folders may have been renamed, so only the file's own name must be the same.
        """
        by_stem = defaultdict(list)
        for name, path in found.items():
            by_stem[name_stem(name)].append(path)
        stems = Counter(map(name_stem, self._recordings))
        matches = {}
        with suppress(InputError):  # Names that could be several recordings.
            matches = NameIndex(found).match(dict.fromkeys(self._recordings, place))
        for filename in self._recordings:
            paths = by_stem[stem := name_stem(filename)]
            yield filename, paths, len(paths) == stems[stem] == 1
            if filename in matches and len(paths) * stems[stem] > 1:
                yield filename, [found[matches[filename]]], True

    def _sounds_as_scanned(self, filename: str, path: Path) -> bool | None:
        """Compare a file's ends with those that the scan keeps. None if those tell nothing."""
        address = (self._folder / scores.STORE_FILE).absolute().as_uri()
        try:  # As immutable, so that a scan in progress is neither waited for nor held up.
            with closing(sqlite3.connect(f"{address}?mode=ro&immutable=1", uri=True)) as database:
                edges = scores.Store(database).edges(self._recordings[filename])
        except sqlite3.DatabaseError:
            return None
        rate_hz, samples = self._scan.sample_rate_hz, edges.shape[1]
        last = probe(path).samples_at(rate_hz) - samples
        if not edges.size or last < 0:
            return None
        ends = read_spans(path, [0, last], samples, rate_hz, lambda *_: None)
        # Differences leave out offsets and rumble, in which recorders may be alike.
        likenesses = [
            max((np.corrcoef(then, now)[0, 1] for now in np.diff(end.T) if now.any()), default=0)
            for edge, end in zip(edges, ends, strict=True)
            for then in np.diff(edge.T)
            if then.any()
        ]
        return bool(np.mean(likenesses) >= _SAME_AUDIO) if likenesses else None

    @cached_property
    def _next(self) -> dict[tuple[str, int], str]:
        """Each recording's neighbours in time on its recorder."""
        timed = sorted(
            (each.recorder, steady(each.start).replace(tzinfo=None), name)
            for name, each in self._recordings.items()
            if each.start and name not in self._scan.copies
        )
        pairs = [(a[2], b[2]) for a, b in pairwise(timed) if a[0] == b[0]]
        return {(a, 1): b for a, b in pairs} | {(b, -1): a for a, b in pairs}

    def _origin(self, filename: str) -> str:
        """The key of a move: the path, as a later `detect` may give the name to another file."""
        return noted_path(self._recordings[filename]) or filename

    def _path(self, filename: str) -> Path | None:
        paths = (self._moved.get(self._origin(filename)), noted_path(self._recordings[filename]))
        return next(filter(exists, map(as_path, filter(None, paths))), None)

    def _clips(self, filename: str) -> Path | None:
        clips = kept.clips_path(self._folder, self._recordings[filename].path)
        return clips if clips.is_file() else None

    def _checked(self, filename: str, path: Path) -> AudioInfo:
        info, scanned_s = probe(path), self._scan.durations_s.get(filename)
        # A file may have grown since, if it was still being recorded or copied.
        has_grown = path == self._recordings[filename].path and info.duration_s > (scanned_s or 0)
        if scanned_s and abs(info.duration_s - scanned_s) > _ROUNDING_S and not has_grown:
            raise InputError(
                f"{path} lasts {info.duration_s:g} s, but the {filename} that was scanned lasted "
                f"{scanned_s:g} s; point to the folder that holds that one"
            )
        return info


def noted_path(recording: Recording) -> str | None:
    """Where a recording was when it was scanned, if the scan says."""
    return None if recording.path == Path(recording.name) else str(recording.path)


def namesakes(
    verdicts: Collection[Verdict], recordings: Mapping[str, Recording]
) -> Iterable[tuple[str, str, str]]:
    """The name, the judged file and the scanned file, wherever these two hold different sound.

    Recorders on one schedule give their files the same names.
    """
    for name, judged in dict.fromkeys((each.filename, each.path) for each in verdicts):
        scanned = noted_path(recordings[name]) if name in recordings else None
        if judged and scanned and scanned != judged and _differ(as_path(scanned), as_path(judged)):
            yield name, judged, scanned


def refuse_namesakes(verdicts: Collection[Verdict], recordings: Mapping[str, Recording]) -> None:
    for name, judged, scanned in namesakes(verdicts, recordings):
        raise InputError(
            f"the verdicts on {name} are about {judged}, but {scanned} was scanned; give each "
            f"its own --output_dir, or if both hold the same sound, move {STORE_FILE} away"
        )


def _differ(first: Path, second: Path) -> bool:
    try:
        with open_bytes(first) as one, open_bytes(second) as other:
            return one.read(_COMPARED_BYTES) != other.read(_COMPARED_BYTES)
    except InputError:
        return False  # A recording that has moved is at one place only.
