"""What a model makes of the calls in a review: which model that is, and each call's embedding."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from narw_tf.clips.classes import is_call_name
from narw_tf.errors import InputError
from narw_tf.models.convolution import Floats
from narw_tf.models.metadata import (
    BUNDLED,
    BUNDLED_1,
    ModelMetadata,
    is_upcall,
    read_layers,
    read_metadata,
)
from narw_tf.models.sliding import SlidingModel, call_scores
from narw_tf.recordings.reading import read_spans
from narw_tf.review.locations import Locations
from narw_tf.scan.results import KEY, ScanResults

CACHE_FILE = "embeddings.sqlite"
CACHE_VERSION = 1

_SAMPLES_AT_ONCE = 2**24
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
# A call is known by its score too, as another score shows that the audio is not what it was.
_NEW_CACHE = f"""
    DROP TABLE IF EXISTS embeddings;
    CREATE TABLE embeddings (
        model_sha256 TEXT, filename TEXT, channel INTEGER, start_ms INTEGER, end_ms INTEGER,
        label TEXT, score REAL, embedding BLOB NOT NULL
    );
    PRAGMA user_version = {CACHE_VERSION};
"""


class Heard(NamedTuple):
    """The window of a call that a model scores highest."""

    row: int
    embedding: Floats
    score: float


def model_of(scan: ScanResults, label: str) -> ModelMetadata:
    """Return the model that found a label, or the bundled one for another tool's detections.

    Raises:
        InputError: If that model is gone or has changed, or does not hear the label's band.
    """
    classes: list[dict[str, Any]] = scan.config.get("classes") or [scan.config]
    entry = next((each for each in classes if each.get("label") == label), classes[0])
    if not entry.get("model"):
        model = read_metadata(BUNDLED)
        low_hz, high_hz = entry.get("band_hz") or model.band_hz
        if not model.band_hz[0] < (low_hz + high_hz) / 2 < model.band_hz[1]:
            raise InputError(f"the bundled model does not hear {low_hz:g} to {high_hz:g} Hz")
        return model
    source, sha256 = str(entry["model"]), entry.get("model_sha256", scan.config.get("model_sha256"))
    if source not in (BUNDLED, BUNDLED_1) and not Path(source).exists():
        raise InputError(f"the scan's model, {source}, is gone")
    for name in (source, BUNDLED_1) if source == BUNDLED else (source,):
        if sha256 in (None, (model := read_metadata(name)).sha256):
            return model
    raise InputError(f"the scan's model, {source}, has changed since the scan")


def column_of(model: ModelMetadata, label: str) -> int | None:
    """The model's output for a label, if it has one. Other tools have other names for upcalls."""
    for column, name in enumerate(model.class_names[1:], 1):
        if name == label:
            return column
    upcalls = (n for n, name in enumerate(model.class_names) if n and is_upcall(name))
    return next(upcalls, None) if is_call_name(label) or is_upcall(label) else None


def verdict_ids(call_ids: Iterable[str], is_call: Iterable[bool]) -> list[str]:
    """What an adapted model remembers verdicts by."""
    return [f"{'-+'[bool(sign)]}{call_id}" for call_id, sign in zip(call_ids, is_call, strict=True)]


def learnt_verdicts(model: ModelMetadata) -> set[str]:
    """The `verdict_ids` that the model has been adapted to already."""
    layers = read_layers(model.source)
    return {each for layer in layers for each in layer.config.get("verdict_ids", "").split()}


class Listener:
    """Runs a model on the audio around calls, on the grid and with the context of a scan."""

    def __init__(self, model: ModelMetadata, locations: Locations) -> None:
        self._model, self._locations, self._sliding = model, locations, SlidingModel(model)

    def hear(self, calls: pd.DataFrame) -> Iterator[Heard]:
        """Yield what it hears of calls in one recording, by their index. Silence gives nothing.

        Raises:
            InputError: If the recording is missing or unreadable, or is not the one scanned.
        """
        model = self._model
        path, info = self._locations.open(calls["filename"].iloc[0])
        if info.rate_hz < 2 * model.band_hz[1]:
            raise InputError(f"{path} is sampled at {info.rate_hz:,} Hz, too low for the model")
        # Spans begin where the scan renewed its background, so that they give the same windows.
        period = model.context_samples or model.step_samples
        margin = model.clip_samples + model.context_samples
        samples = 2 * margin + period + model.step_samples
        centres = (calls["start_ms"] + calls["end_ms"]) * model.sample_rate_hz // 2000
        starts = (centres - margin) // period * period
        waiting = iter(
            sorted(zip(starts, centres, calls["channel"], calls["label"], calls.index, strict=True))
        )
        while batch := list(islice(waiting, _SAMPLES_AT_ONCE // (samples * info.channels) + 1)):
            firsts = [int(each[0]) for each in batch]
            spans = read_spans(
                path, firsts, samples, model.sample_rate_hz, self._locations.neighbour
            )
            for (start, centre, channel, label, row), span in zip(batch, spans, strict=True):
                if channel <= info.channels and span[:, channel - 1].any():
                    yield Heard(row, *self._best(span[:, channel - 1], centre - start, label))

    def _best(self, signal: Floats, centre: int, label: str) -> tuple[Floats, float]:
        model, sounding = self._model, np.flatnonzero(signal)
        clip, step, context = model.clip_samples, model.step_samples, model.context_samples
        # The zeros beyond a recording's ends would pass for a very quiet background.
        first = min(sounding[0], len(signal) - clip) // step * step
        signal = np.ascontiguousarray(signal[first : max(sounding[-1] + 1, first + clip)])
        away = np.abs(np.arange(0, len(signal) - clip + 1, step) + first + clip // 2 - centre)
        column = column_of(model, label)
        near = np.flatnonzero(away <= max(away.min(), clip / 2 - step / 2 if column else 0))
        if not context:
            signal, near = signal[near[0] * step : near[-1] * step + clip], near - near[0]
        scores = call_scores(model, self._sliding.probabilities, signal)[near, (column or 1) - 1]
        best = int(scores.argmax())
        return self._sliding.embeddings(signal)[near[best]], float(scores[best])


def cached_embeddings(folder: Path, model: ModelMetadata, calls: pd.DataFrame) -> pd.Series:
    """The embeddings that are stored of the calls, as float16 bytes by their index."""
    query = f"SELECT {', '.join(KEY)}, score, embedding FROM embeddings WHERE model_sha256 = ?"
    rows = _execute(folder / CACHE_FILE, query, [(model.sha256,)])
    keys = zip(*(calls[name].tolist() for name in KEY), _scores(calls), strict=True)
    stored = {row[:-1]: row[-1] for row in rows}
    return pd.Series(list(map(stored.get, keys)), calls.index, object).dropna()


def cache_embeddings(
    folder: Path, model: ModelMetadata, calls: pd.DataFrame, embeddings: Floats
) -> None:
    columns = [*(calls[name].tolist() for name in KEY), _scores(calls)]
    rows = zip(*columns, map(np.ndarray.tobytes, embeddings.astype("<f2")), strict=True)
    statement = "INSERT INTO embeddings VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    _execute(folder / CACHE_FILE, statement, [(model.sha256, *row) for row in rows])


def _scores(calls: pd.DataFrame) -> list[float]:
    return list(calls["score"].fillna(-1.0).tolist())  # NaN equals nothing.


def _execute(path: Path, statement: str, rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """The cache only saves time, so one that is damaged or of another version is begun anew."""
    try:
        with closing(sqlite3.connect(path)) as database, database:
            if database.execute("PRAGMA user_version").fetchone()[0] != CACHE_VERSION:
                database.executescript(_NEW_CACHE)
            return [found for row in rows for found in database.execute(statement, row)]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(_DAMAGE):
            with suppress(OSError):
                path.unlink()
        return []
