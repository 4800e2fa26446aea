"""The self-contained page about a scan.

Its charts are SVG from the template: importing the plotting stack would take a tenth of the time
that a day's scan does, and most of the time of a new threshold.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.errors import InputError
from narw_tf.outputs import write_text
from narw_tf.recordings.reading import probe, read_excerpts
from narw_tf.reports.scan_timeline import Timeline

_MARGIN_S = 1.5
_FRAME_SAMPLES, _HOP_SAMPLES = 256, 25
_MIN_RANGE_DB = 15  # Else the picture of mere noise is stretched until it looks like something.


@dataclass(frozen=True)
class Example:
    """A detection to be shown."""

    path: Path
    filename: str
    channel: int
    start_s: float
    end_s: float
    label: str
    score: float
    clock_time: str


def write_scan_report(
    path: Path,
    *,
    metrics: Mapping[str, Any],
    timeline: Timeline | None,
    galleries: Mapping[str, Sequence[Example]],
    problems: Sequence[Mapping[str, Any]],
    notes: Sequence[str],
    settings: Mapping[str, Any],
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("narw_tf.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("scan_report.html").render(
        metrics=metrics,
        timeline=timeline,
        galleries=galleries,
        pictures=_pictures([each for examples in galleries.values() for each in examples]),
        problems=problems,
        notes=notes,
        settings=settings,
    )
    write_text(path, page)


def _pictures(examples: Sequence[Example]) -> dict[Example, dict[str, Any]]:
    """File by file, as a lossy one has to be decoded from its start."""
    pictures = {}
    for path in {example.path for example in examples}:
        own = sorted((each for each in examples if each.path == path), key=lambda e: e.start_s)
        longest_s = max(each.end_s - each.start_s for each in own)
        try:
            available = probe(path).samples
            samples = min(round((longest_s + 2 * _MARGIN_S) * SAMPLE_RATE_HZ), available)
            wanted = [round((each.start_s - _MARGIN_S) * SAMPLE_RATE_HZ) for each in own]
            starts = [min(max(start, 0), available - samples) for start in wanted]
            excerpts = list(read_excerpts(path, starts, samples))
        except InputError:  # The file has gone or changed since its scan. The page says so.
            continue
        for example, start, audio in zip(own, starts, excerpts, strict=True):
            pictures[example] = {
                "url": _spectrogram_url(audio[:, example.channel - 1]),
                "start_s": start / SAMPLE_RATE_HZ,
                "seconds": samples / SAMPLE_RATE_HZ,
            }
    return pictures


def _spectrogram_url(signal: NDArray[np.float32]) -> str:
    """Dark on white, as analysts are used to, and relative to each band's usual level."""
    padded = np.pad(signal - signal.mean(), _FRAME_SAMPLES // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME_SAMPLES)[::_HOP_SAMPLES]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES))) + 1e-12)
    # Bands that the recorder filtered out stay pale.
    usual = np.median(decibels, axis=0)
    excess = decibels - np.maximum(usual, np.median(usual) - 10)
    darkness = np.clip(excess / max(np.percentile(excess, 99.8), _MIN_RANGE_DB), 0, 1)
    buffer = io.BytesIO()
    Image.fromarray((255 * (1 - darkness.T[::-1])).astype(np.uint8)).save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
