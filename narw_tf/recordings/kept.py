"""Clips that outlive their recording.

They are one audio file as long as the recording, which is silent between the clips. Silence takes
next to no room, and every reader finds a detection at its usual time.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile

from narw_tf.audio.decoder import Samples
from narw_tf.outputs import replaced_atomically
from narw_tf.recordings.storage import KEPT_ENDING, is_remote

KEPT_FOLDER = "kept"

_MAX_FLAC_CHANNELS = 8
_BLOCK_SAMPLES = 2**16


def audio_path(folder: Path, path: Path) -> Path:
    """Return where a scan's recording can be read: its own path, or that of its kept clips.

    Args:
        folder: The scan's output folder.
    """
    if not is_remote(path) and os.path.isfile(path):
        return path
    clips = clips_path(folder, path)
    if not clips.is_file() or (is_remote(path) and path.exists()):
        return path
    return clips


def clips_path(folder: Path, path: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    stem = os.fsencode(path.stem)[:100].decode(errors="ignore")
    return folder / KEPT_FOLDER / f"{stem}.{digest}{KEPT_ENDING}"


def write_clips(
    path: Path, clips: Iterable[tuple[int, Samples]], samples: int, channels: int, rate_hz: int
) -> None:
    """Write a file of `samples` that holds each clip at its position. They ascend and lie apart."""
    path.parent.mkdir(exist_ok=True)
    is_flac = channels <= _MAX_FLAC_CHANNELS  # Readers go by a file's content, not by its name.
    kind = {"format": "FLAC" if is_flac else "W64", "subtype": "PCM_24" if is_flac else "FLOAT"}
    clips = list(clips)
    peak = max((np.abs(clip).max(initial=1) for _, clip in clips if is_flac), default=1)
    silence = np.zeros((_BLOCK_SAMPLES, channels), np.float32)
    with (
        replaced_atomically(path) as scratch,
        scratch.open("wb") as raw,
        soundfile.SoundFile(raw.fileno(), "w", rate_hz, channels, closefd=False, **kind) as file,
    ):
        position = 0
        try:
            for start, clip in [*clips, (samples, silence[:0])]:
                for at in range(position, start, _BLOCK_SAMPLES):
                    file.write(silence[: start - at])
                file.write(clip / peak)
                position = start + len(clip)
        except (soundfile.LibsndfileError, AssertionError):  # The latter is a short write.
            raise OSError(f"{path} was cut short") from None
