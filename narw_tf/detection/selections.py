"""Detections for other programs: one Raven table over all files, and Audacity labels for each."""

import re
import shutil
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.detection.detections import SCORE_DECIMALS, Detection
from narw_tf.detection.scanning import Scan
from narw_tf.files import replaced_atomically, write_text

RAVEN_FILE, AUDACITY_FOLDER = "detections.selections.txt", "audacity"

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "File Offset (s)", "Label", "Score"),
)


def write_raven(path: Path, scan: Scan, detections: Iterable[Detection]) -> None:
    """Times run on over the readable files in the order of their names, as in a file sequence.

    A sound selection table is placed by Begin Path and File Offset instead.
    """
    offsets_s, elapsed_s = {}, 0.0
    for recording in scan.recordings:
        offsets_s[recording.name] = elapsed_s
        info = scan.efforts[recording.name].info
        elapsed_s += info.duration_s if info else 0
    with (
        replaced_atomically(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        print(*_RAVEN_COLUMNS, sep="\t", file=file)
        for number, (recording, channel, start_s, end_s, label, score) in enumerate(detections, 1):
            offset_s = offsets_s[recording.name]
            file.write(
                f"{number}\tSpectrogram 1\t{channel}\t{offset_s + start_s:.6f}\t"
                f"{offset_s + end_s:.6f}\t0.0\t{SAMPLE_RATE_HZ / 2}\t{_cell(str(recording.path))}\t"
                f"{start_s:.3f}\t{_cell(label)}\t{score:.{SCORE_DECIMALS}f}\n"
            )


def write_audacity(folder: Path, scan: Scan, detections: Iterable[Detection]) -> None:
    """One file for each recording and channel that has detections: labels know no channel."""
    if folder.is_dir():
        shutil.rmtree(folder)
    folder.mkdir()
    for (recording, channel), own in groupby(detections, lambda d: (d.recording, d.channel)):
        info = scan.efforts[recording.name].info
        ending = f".channel{channel}" if info and info.channels > 1 else ""
        path = folder / f"{recording.name}{ending}.labels.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (f"{d.start_s:.6f}\t{d.end_s:.6f}\t{_cell(d.label)}\n" for d in own)
        write_text(path, "".join(lines))


def _cell(text: str) -> str:
    """Neither format can quote, and both get opened in spreadsheets."""
    text = re.sub(r"[\t\r\n]", " ", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
