"""Reading a scan's recordings across their joins, and never other audio in their place."""

import os
from contextlib import suppress
from pathlib import Path

from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.recordings import storage
from narw_tf.recordings.reading import open_audio
from narw_tf.recordings.sound import sound_digest
from narw_tf.scan.results import ScanResults

_ROUNDING_S = 0.01


class ScanAudio:
    """Opens the recordings of a scan by their names. Any thread may use it."""

    def __init__(self, scan: ScanResults) -> None:
        self._scan = scan
        pairs = scan.joins.items()
        self._joined = {(a, 1): b for a, b in pairs} | {(b, -1): a for a, b in pairs}
        self._names: dict[Path, str] = {}
        self._checked: dict[str, tuple[object, AudioInfo]] = {}

    def is_missing(self, filename: str) -> bool:
        return not storage.exists(self._scan.recordings[filename].audio)

    def open(self, filename: str) -> tuple[Path, AudioInfo]:
        """Return the file to read and its format.

        Raises:
            InputError: If it is gone, or holds other sound than was scanned.
        """
        path = self._scan.recordings[filename].audio
        if self.is_missing(filename):
            raise InputError(f"{filename} is missing; point to the folder that now holds it")
        # Files that trade names may have one size and one time, but they keep their inodes.
        stamp = (storage.stat(path), os.stat(path).st_ino) if isinstance(path, Path) else None
        if filename not in self._checked or self._checked[filename][0] != stamp:
            self._checked[filename] = stamp, self._check(filename)
        self._names[path] = filename
        return path, self._checked[filename][1]

    def joined(self, filename: str, step: int) -> str | None:
        """The recording that ends as this begins (−1), or begins as it ends (1), if it is there."""
        other = self._joined.get((filename, step))
        if other:
            with suppress(InputError):
                if self.open(other)[1].channels == self.open(filename)[1].channels:
                    return other
        return None

    def neighbour(self, path: Path, step: int) -> Path | None:
        """`joined` as `read_spans` takes it, for a path from `open`."""
        other = self.joined(self._names[path], step)
        return self.open(other)[0] if other else None

    def _check(self, filename: str) -> AudioInfo:
        recording = self._scan.recordings[filename]
        with open_audio(recording.audio) as decoder:
            if recording.sound and not recording.kept_clips:
                is_same = sound_digest(decoder) == recording.sound
            else:
                scanned_s = self._scan.durations_s.get(filename, decoder.info.duration_s)
                is_same = abs(decoder.info.duration_s - scanned_s) <= _ROUNDING_S
            if not is_same:
                raise InputError(
                    f"{recording.audio} holds other sound than the {filename} that was scanned; "
                    "run detect again, or point to the folder that holds that one"
                )
            return decoder.info
