"""Finding the scanned recordings again, also after they have moved."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from narw_tf.annotations.names import NameIndex
from narw_tf.errors import InputError
from narw_tf.recordings.reading import AudioInfo, probe
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.storage import exists, find_audio, open_bytes
from narw_tf.reviewing.store import STORE_FILE, Store

_SETTING = "moved_recordings"
_ROUNDING_S = 0.01
_COMPARED_BYTES = 2**18


class Locations:
    """The paths that `detect` noted, and those that the user has pointed to since."""

    def __init__(
        self, recordings: Mapping[str, Recording], durations_s: Mapping[str, float], store: Store
    ) -> None:
        self._recordings, self._durations_s, self._store = recordings, durations_s, store
        self._moved: dict[str, str] = store.setting(_SETTING, {})

    def missing(self) -> list[str]:
        return [name for name in self._recordings if self._path(name) is None]

    def open(self, filename: str) -> tuple[Path, AudioInfo]:
        """Find and probe a recording. Raises InputError if it is gone, or has been replaced."""
        path = self._path(filename)
        if path is None:
            raise InputError(f"{filename} is missing; point to the folder that now holds it")
        return path, self._checked(filename, path)

    def point_to(self, folder: Path) -> int:
        """Look for the recordings under a folder, and return how many are there."""
        found = find_audio(folder)
        matches = NameIndex(found).match(dict.fromkeys(self._recordings, str(folder)))
        moved, problem = {}, None
        for filename, name in matches.items():
            try:
                self._checked(filename, found[name])
                moved[self._origin(filename)] = str(found[name].absolute())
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

    def _origin(self, filename: str) -> str:
        """The key of a move: the path, as a later `detect` may give the name to another file."""
        return noted_path(self._recordings[filename]) or filename

    def _path(self, filename: str) -> Path | None:
        paths = (self._moved.get(self._origin(filename)), noted_path(self._recordings[filename]))
        return next((Path(path) for path in paths if path and exists(Path(path))), None)

    def _checked(self, filename: str, path: Path) -> AudioInfo:
        info, scanned_s = probe(path), self._durations_s.get(filename)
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


def refuse_namesakes(verdicts: pd.DataFrame, recordings: Mapping[str, Recording]) -> None:
    """Raise InputError if verdicts are about another file than the one now scanned by that name.

    Recorders on one schedule give their files the same names.
    """
    for name, judged in verdicts[["filename", "path"]].dropna().drop_duplicates().to_numpy():
        scanned = noted_path(recordings[name]) if name in recordings else None
        if scanned and scanned != judged and _differ(Path(scanned), Path(judged)):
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
