"""`clips/`: the audio and a picture of each confirmed call, for a second opinion."""

import hashlib
import io
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from tqdm import tqdm

from narw_tf.annotations.reviewed import CONFIRMED
from narw_tf.errors import InputError
from narw_tf.html.figures import report_style
from narw_tf.html.pages import write_page
from narw_tf.outputs import OwnFiles, replaced_atomically, write_csv
from narw_tf.presence.draft import clock_time
from narw_tf.presence.record import Record
from narw_tf.recordings.reading import read_spans
from narw_tf.report.figures import CallFigure
from narw_tf.scan.excerpts import ScanAudio

CLIPS_FOLDER = "clips"
CLIPS_PAGE, CLIPS_TABLE = f"{CLIPS_FOLDER}/index.html", f"{CLIPS_FOLDER}/calls.csv"

_HEADER = ("clip", "recorder", "time", "label", "filename", "channel", "start", "end", "margin_s")
_MARGIN_CLIPS = 2  # On either side, as the context tells an upcall from a humpback's song.
_LOWEST_PLAYED_HZ = 8000  # Browsers refuse lower rates.
_PEAK = 0.7


class Clip(NamedTuple):
    """One confirmed call. `name` is that of its files, without their endings."""

    name: str
    record: Record
    time: str
    filename: str
    channel: int
    start_s: float
    end_s: float

    @property
    def margin_s(self) -> float:
        return _MARGIN_CLIPS * self.record.sound.clip_s

    @property
    def files(self) -> tuple[str, str]:
        return f"{CLIPS_FOLDER}/{self.name}.wav", f"{CLIPS_FOLDER}/{self.name}.png"


def confirmed_clips(records: Sequence[Record]) -> Iterator[Clip]:
    """Yield the confirmed calls, by record and time. A name changes if its content would."""
    for record in records:
        calls = record.calls[record.calls["verdict"] == CONFIRMED].sort_values("moment_s")
        for call in calls.itertuples():
            time, recording = (
                clock_time(record, call.moment_s),
                record.scan.recordings[call.filename],
            )
            place = (call.filename, int(call.channel), call.start_ms / 1000, call.end_ms / 1000)
            text = time.isoformat(timespec="milliseconds")
            content = ascii((record.name, record.sound.label, recording.sound, text, place))
            words = (record.name, f"{time:%Y%m%dT%H%M%S}", record.sound.label)
            digest = hashlib.sha256(content.encode()).hexdigest()[:8]
            yield Clip(f"{file_stem(*words)}_{digest}", record, text, *place)


def file_stem(*words: str) -> str:
    """Return words as a name that any file system takes."""
    return "_".join(re.sub(r"\W+", "-", word)[-25:] for word in words)


def write_clips(own_files: OwnFiles, clips: Sequence[Clip]) -> list[str]:
    """Write those that are not there yet, with their table and page, and return warnings."""
    folder, wanted = own_files.folder, [name for clip in clips for name in clip.files]
    own_files.remove(f"{CLIPS_FOLDER}/", keep=wanted)
    own_files.add([*wanted, CLIPS_PAGE, CLIPS_TABLE])
    scans = {id(clip.record.scan): clip.record.scan for clip in clips}
    audio_of = cache(lambda key: ScanAudio(scans[key]))
    written, problems = [], []
    with report_style():
        figure = CallFigure()
        for clip in tqdm(clips, "Clips", leave=False, delay=2, disable=None):
            try:
                if not all((folder / name).exists() for name in clip.files):
                    _write_clip(folder, clip, audio_of(id(clip.record.scan)), figure)
                written.append(clip)
            except InputError as error:
                problems.append(str(error))
    rows = [
        (c.name, c.record.name, c.time, c.record.sound.label, *c[3:], c.margin_s) for c in written
    ]
    write_csv(folder / CLIPS_TABLE, _HEADER, rows)
    write_page(folder / CLIPS_PAGE, "clips_page.html", clips=written)
    if not problems:
        return []
    return [
        f"{len(problems):,} confirmed call(s) have no clip, as their audio cannot be read: "
        f"{problems[0]} (review --recordings)."
    ]


def _write_clip(folder: Path, clip: Clip, audio: ScanAudio, figure: CallFigure) -> None:
    path, info = audio.open(clip.filename)
    sound, span_s = clip.record.sound, clip.end_s - clip.start_s + 2 * clip.margin_s

    def excerpt(rate_hz: int) -> np.ndarray:
        first = round((clip.start_s - clip.margin_s) * rate_hz)
        (samples,) = read_spans(path, [first], round(span_s * rate_hz), rate_hz, audio.neighbour)
        signal = np.nan_to_num(samples[:, clip.channel - 1])
        is_recorded = signal != 0  # An offset would make a step at the audio's edge.
        return np.asarray(signal - is_recorded * signal.sum() / max(is_recorded.sum(), 1))

    rate_hz = info.rate_hz * math.ceil(_LOWEST_PLAYED_HZ / info.rate_hz)
    signal, wave = excerpt(rate_hz), io.BytesIO()
    soundfile.write(
        wave, signal * _PEAK / (abs(signal).max() or 1), rate_hz, "PCM_16", format="WAV"
    )
    title = f"{clip.record.name}, channel {clip.channel}: {sound.label} at {clip.time}"
    figure.show(excerpt(sound.sample_rate_hz), sound, clip.margin_s, title)
    for name, content in zip(clip.files, (wave.getvalue(), figure.png()), strict=True):
        with replaced_atomically(folder / name) as scratch:
            scratch.write_bytes(content)
