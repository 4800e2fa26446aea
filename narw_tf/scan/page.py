"""The self-contained page about a scan.

Its charts are SVG from the template: importing the plotting stack would take a tenth of the time
that a day's scan does, and most of the time of a new threshold.
"""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from narw_tf.audio.headers import OK
from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.errors import InputError
from narw_tf.html.pages import write_page
from narw_tf.models.metadata import read_metadata
from narw_tf.recordings import storage
from narw_tf.recordings.reading import probe, read_spans
from narw_tf.recordings.recording import Recording
from narw_tf.scan.results import ScanResults
from narw_tf.scan.timeline import timeline_of

REPORT_FILE = "report.html"

_EXAMPLES = 12
_MARGIN_SHARE = 0.75  # Of a detection, shown on either side of it.
_FRAMES = 200
_MIN_RANGE_DB = 15  # Else the picture of mere noise is stretched until it looks like something.


class _Example(NamedTuple):
    recording: Recording
    channel: int
    start_s: float
    end_s: float
    label: str
    score: float


def write_report(folder: Path, results: ScanResults, metrics: Mapping[str, Any]) -> None:
    ranked = results.detections.sort_values("score", ascending=False, kind="stable")
    # With few detections, the better half are the best and the rest are doubtful.
    best, doubtful = (min(count // 2, _EXAMPLES) for count in (len(ranked) + 1, len(ranked)))
    galleries = {
        title: [
            _Example(results.recordings[name], channel, start / 1000, end / 1000, label, score)
            for name, channel, start, end, label, score, *_ in rows.itertuples(index=False)
        ]
        for title, rows in (
            ("The best", ranked[:best]),
            ("The most doubtful", ranked[::-1][:doubtful]),
        )
    }
    write_page(
        folder / REPORT_FILE,
        "scan_report.html",
        galleries=galleries,
        pictures=_pictures([example for own in galleries.values() for example in own], results),
        metrics=metrics,
        timeline=timeline_of(results),
        problems=[row for row in results.effort if row.status != OK],
        false_alarms=list(_false_alarm_notes(results)),
        settings=results.config,
    )


def _false_alarm_notes(results: ScanResults) -> Iterator[str]:
    """What a model measured holds only at its own threshold."""
    for sound in results.classes:
        if sound.own_threshold is not None and sound.threshold != sound.own_threshold:
            yield (
                f"The threshold for {sound.label} is not the model's own, {sound.own_threshold:g}, "
                "so its false alarms have not been measured."
            )
        elif sound.model_file:
            with suppress(InputError):
                model = read_metadata(sound.model_file)
                notes = dict(zip(model.class_names[1:], model.false_alarm_notes, strict=False))
                yield notes.get(sound.label) or (
                    f"The threshold for {sound.label} was chosen for about "
                    f"{model.detection_false_per_hour:.3g} false alarms an hour on the model's "
                    "validation data."
                )


def _pictures(examples: Sequence[_Example], results: ScanResults) -> dict[_Example, dict[str, Any]]:
    """Draw the spectrograms file by file, as a lossy one has to be decoded from its start."""
    rates_hz = {sound.label: sound.sample_rate_hz for sound in results.classes}

    def draw(own: list[_Example]) -> dict[_Example, dict[str, Any]]:
        path, rate_hz = own[0].recording.audio, rates_hz[own[0].label]
        neighbour = results.neighbours_of(own[0].recording)
        longest_s = max(example.end_s - example.start_s for example in own)
        samples = round(longest_s * (1 + 2 * _MARGIN_SHARE) * rate_hz)
        wanted = [round((example.start_s - longest_s * _MARGIN_SHARE) * rate_hz) for example in own]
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

    ordered = sorted(
        examples, key=lambda example: (example.recording.name, example.label, example.start_s)
    )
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
