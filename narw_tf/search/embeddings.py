"""What a model makes of the calls in a review: which model that is, and each call's embedding."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.labels import is_call_name
from narw_tf.errors import InputError
from narw_tf.models.convolution import Floats
from narw_tf.models.metadata import (
    BUNDLED,
    GENERAL,
    ModelMetadata,
    is_upcall,
    read_layers,
    read_metadata,
)
from narw_tf.models.sliding import SlidingModel, call_scores
from narw_tf.recordings.reading import read_spans
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.results import KEY, ScanResults
from narw_tf.search.likeness import FIRST_LIKENESS_LAYER

CACHE_FILE = "embeddings.sqlite"
CACHE_VERSION = 1

_SAMPLES_AT_ONCE = 2**24
_AVERAGED_WINDOWS = 2  # On each side of a window, as many as `call_scores` takes at most.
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


class Embedded(NamedTuple):
    """The window of a call that a model scores highest."""

    row: int
    embedding: Floats
    score: float


def model_of(scan: ScanResults, label: str) -> ModelMetadata:
    """Return the model that found a label.

    The bundled model stands in for another tool, and for the bundled model of an earlier release.

    Raises:
        InputError: If that model is gone or has changed, or does not hear the label's band.
    """
    sound = next((sound for sound in scan.classes if sound.label == label), scan.classes[0])
    if sound.model_file:
        return read_metadata(sound.model_file)
    if sound.model and not sound.model.startswith(BUNDLED):
        raise InputError(f"the scan's model, {sound.model}, is gone or has changed since the scan")
    model, (low_hz, high_hz) = read_metadata(BUNDLED), sound.bands_hz[0]
    if not model.band_hz[0] < (low_hz + high_hz) / 2 < model.band_hz[1]:
        raise InputError(f"the bundled model does not hear {low_hz:g} to {high_hz:g} Hz")
    return model


def search_origin(model: ModelMetadata) -> Floats | None:
    """Return the centre of a model's likeness to examples, or None if it was trained."""
    layers = (layer for layer in read_layers(model.source) if layer.name == FIRST_LIKENESS_LAYER)
    return next((layer.weights[0] for layer in layers), None)


def column_of(model: ModelMetadata, label: str) -> int | None:
    """The model's output for a label, if it has one. Other tools have other names for upcalls."""
    if label in model.class_names[1:]:
        return model.class_names.index(label, 1)
    codes = model.species_codes
    upcalls = (n for n, name in enumerate(model.class_names) if "RW_UPCALL" in codes.get(name, ()))
    return next(upcalls, None) if is_call_name(label) or is_upcall(label) else None


def verdict_ids(call_ids: Iterable[str], is_call: Iterable[bool]) -> list[str]:
    """What an adapted model remembers verdicts by."""
    return [f"{'-+'[bool(sign)]}{call_id}" for call_id, sign in zip(call_ids, is_call, strict=True)]


def learnt_verdicts(model: ModelMetadata) -> set[str]:
    """The `verdict_ids` that the model has been adapted to already."""
    layers = read_layers(model.source)
    return {id_ for layer in layers for id_ in layer.config.get("verdict_ids", "").split()}


class CallEmbedder:
    """Runs a model on the audio around calls, on the grid and with the context of a scan."""

    def __init__(self, model: ModelMetadata, scan: ScanResults) -> None:
        self._model, self._audio, self._sliding = model, ScanAudio(scan), SlidingModel(model)

    def embed(self, calls: pd.DataFrame) -> Iterator[Embedded]:
        """Yield the calls of one recording, known by their index. Silence gives nothing.

        Raises:
            InputError: If the recording is missing or unreadable, or is not the one scanned.
        """
        model = self._model
        path, info = self._audio.open(calls["filename"].iloc[0])
        if info.rate_hz < 2 * model.band_hz[1]:
            raise InputError(f"{path} is sampled at {info.rate_hz:,} Hz, too low for the model")
        # Spans begin where the scan renewed its background, so that they give the same windows.
        period = model.context_samples or model.step_samples
        margin = model.window_samples + model.context_samples
        samples = 2 * margin + period + model.step_samples
        centres = (calls["start_ms"] + calls["end_ms"]) * model.sample_rate_hz // 2000
        starts = (centres - margin) // period * period
        waiting = iter(
            sorted(zip(starts, centres, calls["channel"], calls["label"], calls.index, strict=True))
        )
        while batch := list(islice(waiting, _SAMPLES_AT_ONCE // (samples * info.channels) + 1)):
            firsts = [int(start) for start, *_ in batch]
            spans = read_spans(path, firsts, samples, model.sample_rate_hz, self._audio.neighbour)
            for (start, centre, channel, label, row), span in zip(batch, spans, strict=True):
                if channel <= info.channels and span[:, channel - 1].any():
                    yield Embedded(row, *self._best(span[:, channel - 1], centre - start, label))

    def _best(self, signal: Floats, centre: int, label: str) -> tuple[Floats, float]:
        model, sounding = self._model, np.flatnonzero(signal)
        clip, step, context = model.window_samples, model.step_samples, model.context_samples
        first = 0
        if model.backbone != GENERAL:  # Its background would take in the zeros beyond the ends.
            first = min(sounding[0], len(signal) - clip) // step * step
            signal = signal[first : max(sounding[-1] + 1, first + clip)]
        signal = np.ascontiguousarray(signal)
        away = np.abs(np.arange(0, len(signal) - clip + 1, step) + first + clip // 2 - centre)
        column = column_of(model, label)
        near = np.flatnonzero(away <= max(away.min(), clip / 2 - step / 2 if column else 0))
        if not context:
            signal, near = signal[near[0] * step : near[-1] * step + clip], near - near[0]
        windows = slice(max(near[0] - _AVERAGED_WINDOWS, 0), near[-1] + _AVERAGED_WINDOWS + 1)
        rows = self._sliding.side_by_side(signal, windows)
        probabilities, embeddings = np.split(rows, [len(model.class_names)], axis=1)
        scores = call_scores(model, lambda _: probabilities, signal)[:, (column or 1) - 1]
        best = near[scores[near - windows.start].argmax()] - windows.start
        return embeddings[best].astype(np.float32), float(scores[best])


def cached_embeddings(folder: Path, model: ModelMetadata, calls: pd.DataFrame) -> pd.Series:
    """The embeddings that are stored of the calls, as float16 bytes by their index."""
    query = f"SELECT {', '.join(KEY)}, score, embedding FROM embeddings WHERE model_sha256 = ?"
    rows = _execute(folder / CACHE_FILE, query, [(model.sha256,)])
    keys = zip(*(calls[name].tolist() for name in KEY), _scores(calls), strict=True)
    stored = {row[:-1]: row[-1] for row in rows}
    return pd.Series(list(map(stored.get, keys)), calls.index, object).dropna()


def cache_embeddings(
    folder: Path, model: ModelMetadata, calls: pd.DataFrame, embeddings: NDArray[np.float16]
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
