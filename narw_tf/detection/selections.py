"""Detections for other programs: one Raven table over all files, and Audacity labels for each.

Both writers hand the detections on, so that one pass feeds every output.
"""

import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.detection.detections import Detection
from narw_tf.detection.scanning import Scan
from narw_tf.outputs import replaced_atomically

RAVEN_FILE, AUDACITY_FOLDER = "detections.selections.txt", "audacity"

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "File Offset (s)", "Label", "Score"),
)
_MAX_NAME_BYTES = 255


def writing_raven(path: Path, scan: Scan, detections: Iterable[Detection]) -> Iterator[Detection]:
    """Times run on over the readable files in the order of their names, as in a file sequence.

    A sound selection table is placed by Begin Path and File Offset instead.
    """
    offsets_s = scan.running_starts_s()
    with (
        replaced_atomically(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        print(*_RAVEN_COLUMNS, sep="\t", file=file)
        for number, detection in enumerate(detections, 1):
            recording, channel, start_s, end_s, label, _ = detection
            offset_s = offsets_s[recording.name]
            file.write(
                f"{number}\tSpectrogram 1\t{channel}\t{offset_s + start_s:.6f}\t"
                f"{offset_s + end_s:.6f}\t0.0\t{SAMPLE_RATE_HZ / 2}\t{_cell(str(recording.path))}\t"
                f"{start_s:.3f}\t{_cell(label)}\t{detection.score_text}\n"
            )
            yield detection


def writing_audacity(
    folder: Path, scan: Scan, detections: Iterable[Detection]
) -> Iterator[Detection]:
    """One file for each recording and channel that has detections: labels know no channel."""
    if folder.is_dir():
        shutil.rmtree(folder)
    folder.mkdir()
    for (recording, channel), own in groupby(detections, lambda d: (d.recording, d.channel)):
        info = scan.efforts[recording.name].info
        ending = f".channel{channel}" if info and info.channels > 1 else ""
        path = _with_ending(folder / recording.name, f"{ending}.labels.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            for each in own:
                file.write(f"{each.start_s:.6f}\t{each.end_s:.6f}\t{_cell(each.label)}\n")
                yield each


def _with_ending(path: Path, ending: str) -> Path:
    """A name that would be too long for the file system is cut, and kept unique by a digest."""
    name = os.fsencode(path.name)
    if len(name) + len(ending) > _MAX_NAME_BYTES:
        name = name[:200].decode(errors="ignore").encode() + b"~%08x" % zlib.crc32(name)
    return path.with_name(os.fsdecode(name) + ending)


def _cell(text: str) -> str:
    """Neither format can quote, and both get opened in spreadsheets."""
    text = re.sub(r"[\t\r\n]", " ", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
