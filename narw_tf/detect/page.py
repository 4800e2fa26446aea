"""The self-contained page about a scan.

Its charts are SVG from the template: importing the plotting stack would take a tenth of the time
that a day's scan does, and most of the time of a new threshold.
"""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.outputs import write_text
from narw_tf.recordings import storage
from narw_tf.recordings.reading import Neighbour, probe, read_spans
from narw_tf.recordings.recording import Recording

_MARGIN_SHARE = 0.75  # Of a detection, shown on either side of it.
_FRAMES = 200
_MIN_RANGE_DB = 15  # Else the picture of mere noise is stretched until it looks like something.


class Example(Protocol):
    """What a picture needs of a detection."""

    @property
    def recording(self) -> Recording: ...
    @property
    def channel(self) -> int: ...
    @property
    def label(self) -> str: ...
    @property
    def start_s(self) -> float: ...
    @property
    def end_s(self) -> float: ...


def write_scan_report(
    path: Path,
    galleries: Mapping[str, Sequence[Example]],
    rates_hz: Mapping[str, int],
    neighbours: Callable[[Recording], Neighbour],
    **content: Any,
) -> None:
    """Write the page. `content` has the other names that `scan_report.html` uses."""
    examples = [each for gallery in galleries.values() for each in gallery]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("narw_tf.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("scan_report.html").render(
        galleries=galleries,
        pictures=_pictures(examples, rates_hz, neighbours),
        **content,
    )
    write_text(path, page)


def _pictures(
    examples: Sequence[Example],
    rates_hz: Mapping[str, int],
    neighbours: Callable[[Recording], Neighbour],
) -> dict[Example, dict[str, Any]]:
    """Draw the spectrograms file by file, as a lossy one has to be decoded from its start."""

    def draw(own: list[Example]) -> dict[Example, dict[str, Any]]:
        path, rate_hz = own[0].recording.audio, rates_hz[own[0].label]
        neighbour = neighbours(own[0].recording)
        longest_s = max(each.end_s - each.start_s for each in own)
        samples = round(longest_s * (1 + 2 * _MARGIN_SHARE) * rate_hz)
        wanted = [round((each.start_s - longest_s * _MARGIN_SHARE) * rate_hz) for each in own]
        with storage.skipping_faults():
            first = -samples if neighbour(path, -1) else 0
            end = probe(path).samples_at(rate_hz) + (samples if neighbour(path, 1) else 0)
            samples = min(samples, end - first)
            starts = np.clip(wanted, first, end - samples).tolist()
            spans = read_spans(path, starts, samples, rate_hz, neighbour)
            return {
                example: {
                    "url": _spectrogram_url(audio[:, example.channel - 1]),
                    "start_s": start / rate_hz,
                    "top_hz": rate_hz / 2,
                    "seconds": samples / rate_hz,
                }
                for example, start, audio in zip(own, starts, spans, strict=True)
            }
        return {}  # The file has gone or changed since its scan. The page says so.

    ordered = sorted(examples, key=lambda each: (each.recording.name, each.label, each.start_s))
    groups = (list(own) for _, own in groupby(ordered, lambda e: (e.recording.name, e.label)))
    drawn = storage.read_ahead(draw, groups, lambda own: own[0].recording.audio)
    return {example: picture for some in drawn for example, picture in some.items()}


def _spectrogram_url(signal: NDArray[np.float32]) -> str:
    """Dark on white, as analysts are used to, and relative to each band's usual level."""
    frame_samples = 2 ** min(max(round(np.log2(len(signal) / 20)), 5), 9)
    padded = np.pad(signal - signal.mean(), frame_samples // 2, "reflect")
    power = power_spectrogram(padded, np.hanning(frame_samples), max(len(signal) // _FRAMES, 1))
    decibels = 10 * np.log10(power + POWER_FLOOR)
    # Bands that the recorder filtered out stay pale.
    usual = np.median(decibels, axis=0)
    excess = decibels - np.maximum(usual, np.median(usual) - 10)
    darkness = np.clip(excess / max(np.percentile(excess, 99.8), _MIN_RANGE_DB), 0, 1)
    buffer = io.BytesIO()
    Image.fromarray((255 * (1 - darkness.T[::-1])).astype(np.uint8)).save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
