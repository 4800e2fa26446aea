"""Ketos HDF5 databases of waveforms."""

import pickletools
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import soxr
from numpy.typing import NDArray

from narw_tf.annotations.labels import final_labels
from narw_tf.annotations.names import name_stem
from narw_tf.audio.decoder import MAX_RATE_HZ, MIN_RATE_HZ
from narw_tf.clips.catalogue import (
    RECORDING_SPACING,
    Candidates,
    Kind,
    candidate_rows,
    clip_name,
    clock_columns,
)
from narw_tf.clips.clip_set import DataRequest, pad_or_crop, require_length
from narw_tf.errors import InputError
from narw_tf.recordings.recording import describe_recordings

DATABASE_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_ROWS = 5_000_000

_REBUILD = (
    "give the recordings and their table with --data and --annotations, or make the database "
    "again with the audio representation Waveform"
)
_CLASS = object()  # Stands for any class or function that a pickle names.


@dataclass(frozen=True)
class DatabaseTable:
    """One table of a database, with the `label`, `filename` and `offset` of its `rows`."""

    path: Path
    name: str
    field: str
    rate_hz: float
    samples: int
    rows: pd.DataFrame
    has_places: bool
    split: str

    def samples_at(self, rate_hz: int) -> int:
        return int(self.samples * rate_hz / self.rate_hz + 0.5)

    def row_names(self) -> pd.Series:
        """What the results and `clips.csv` call each row."""
        names = [f"{self.path.name}:{self.name}[{index}]" for index in self.rows.index]
        return pd.Series(names, self.rows.index, object)

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


def find_tables(path: Path, renames: Mapping[str, str]) -> list[DatabaseTable]:
    """Describe every table of clips, without reading their audio."""
    with _opened(path) as file:
        names: list[str] = []
        file.visit(names.append)
        datasets = [file[name] for name in names if isinstance(file[name], h5py.Dataset)]
        tables = [
            _table(path, dataset, renames)
            for dataset in datasets
            if _array_fields(dataset) and len(dataset)
        ]
    if not tables:
        raise InputError(f"{path} holds no Ketos table of clips; {_REBUILD}")
    return tables


def table_candidates(
    table: DatabaseTable,
    labels: Mapping[str, int],
    clip_samples: int,
    recordings: Mapping[str, str],
    request: DataRequest,
) -> Candidates:
    """The rows whose label is in `labels`. `recordings` has the paths on disk, by file stem."""
    rate_hz, crop = request.rate_hz, request.clip_samples is not None
    min_rate_hz = request.min_rate_hz or rate_hz
    if table.rate_hz < min_rate_hz:
        raise InputError(
            f"{table} is sampled at {table.rate_hz:,.0f} Hz; make it at {min_rate_hz:,.0f} Hz or "
            "more, or lower --band_hz"
        )
    samples = table.samples_at(rate_hz)
    if not request.is_survey:
        require_length(str(table), samples, clip_samples, rate_hz, crop=crop)
    rows = table.rows[table.rows["label"].isin(list(labels))]
    start = (rows["offset"].fillna(0) * rate_hz).clip(0, RECORDING_SPACING // 2).round()
    start = start.to_numpy(np.int64) + max(samples - clip_samples, 0) // 2
    names = filenames = table.row_names()[rows.index].tolist()
    places: dict[str, Any] = {}
    if table.has_places:
        numbers, sources = pd.factorize(rows["filename"])
        stems = np.array([name_stem(source) or str(table) for source in sources], object)
        paths = {source: Path(source or "unnamed") for source in sources}
        described = describe_recordings(paths, request.timezone, request.time_pattern, headers={})
        places = {
            "start": start,
            "file": [recordings.get(stem, stem) for stem in stems[numbers]],
            "stem": stems[numbers],
            **clock_columns(described, numbers, start / rate_hz),
        }
        filenames = [
            f"{name} {clip_name(source, start_s)}"
            for name, source, start_s in zip(names, rows["filename"], start / rate_hz, strict=True)
        ]
    candidates = candidate_rows(
        filenames,
        name=names,
        channel=1,
        label=[labels[label] for label in rows["label"]],
        kind=Kind.DATABASE,
        split=table.split,
        item=rows.index.to_numpy(),
        **places,
    )
    return Candidates(candidates, lambda some: _read(table, some["item"], clip_samples, rate_hz))


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    try:
        # Locking fails on read-only and network drives.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable HDF5 database ({error}); replace it") from None


def _array_fields(dataset: h5py.Dataset) -> dict[str, tuple[int, ...]]:
    fields = {name: dataset.dtype[name] for name in dataset.dtype.names or ()}
    arrays = {name: kind.shape for name, kind in fields.items() if kind.base.kind in "fi"}
    return {name: shape for name, shape in arrays.items() if shape and dataset.ndim == 1}


def _table(path: Path, dataset: h5py.Dataset, renames: Mapping[str, str]) -> DatabaseTable:
    where, fields = f"{path}:{dataset.name}", _array_fields(dataset)
    lengths = {name: max(shape) for name, shape in fields.items() if np.prod(shape) == max(shape)}
    if not lengths:
        raise InputError(f"{where} holds spectrograms, and training needs waveforms; {_REBUILD}")
    if "label" not in dataset.dtype.names or dataset.dtype["label"].shape:
        raise InputError(f"{where} does not give each clip one label; {_REBUILD}, and with labels")
    if len(dataset) > MAX_ROWS:
        raise InputError(f"{where} has over {MAX_ROWS:,} rows; make a smaller database")
    rate_hz = stated_rate_hz(dataset.attrs)
    if rate_hz is None or not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"{where} states no sample rate from {MIN_RATE_HZ:,} to {MAX_RATE_HZ:,} Hz; {_REBUILD}"
        )
    present = [name for name in ("label", "filename", "offset") if name in dataset.dtype.names]
    values = dataset.fields(present)[:]
    rows = pd.DataFrame(
        {
            "label": _texts(values["label"]),
            "filename": _texts(values["filename"]) if "filename" in present else "",
            "offset": values["offset"].astype(float) if "offset" in present else 0.0,
        }
    )
    if values["label"].dtype == np.uint8:  # As Ketos stores labels, so that its -1 wraps round.
        rows["label"] = rows["label"].replace("255", "-1")
    rows["label"] = final_labels(rows["label"], renames, notes=[])
    rows["filename"] = rows["filename"].str.replace("\\", "/")
    field = max(lengths, key=lambda name: lengths[name])
    groups = dataset.name.lower().split("/")
    split = "test" if "test" in groups else "train" if {"train", "val"} & set(groups) else ""
    # One place for every row is a filler, and says nothing about where they are from.
    has_places = len(rows[["filename", "offset"]].drop_duplicates()) > 1
    return DatabaseTable(
        path, dataset.name, field, rate_hz, lengths[field], rows, has_places, split
    )


def _texts(values: NDArray[np.generic]) -> list[str]:
    return [
        value.decode(errors="replace").strip() if isinstance(value, bytes) else f"{value:.15g}"
        for value in values.tolist()
    ]


def _read(
    table: DatabaseTable, indices: pd.Series, clip_samples: int, model_rate_hz: int
) -> NDArray[np.float32]:
    waveforms = np.empty((len(indices), clip_samples), np.float32)
    with _opened(table.path) as file:
        column = file[table.name].fields(table.field)
        for position in np.argsort(indices.to_numpy()):
            index = indices.iloc[position]
            waveform = np.asarray(column[index], np.float32).ravel()
            if not np.isfinite(waveform).all():
                raise InputError(
                    f"row {index} of {table} holds samples that are NaN or infinite; remove it"
                )
            if table.rate_hz != model_rate_hz:
                waveform = soxr.resample(waveform, table.rate_hz, model_rate_hz)
            waveforms[position] = pad_or_crop(waveform, clip_samples)
    return waveforms


def stated_rate_hz(attributes: Mapping[str, Any]) -> float | None:
    """A table's sample rate, or None if it states none or several.

    Ketos keeps it in a pickled dictionary. Unpickling can run any code, so `pickletools` only
    lists the pickle's instructions.
    """
    rate_hz = attributes.get("rate")
    if isinstance(rate_hz, Real):
        return float(rate_hz)
    pickled = attributes.get("audio_repres")
    if isinstance(pickled, np.void):
        pickled = pickled.tobytes()
    if not isinstance(pickled, bytes):
        return None
    try:
        values = list(_literals(pickled))
    except ValueError:
        return None
    keys = [index for index, value in enumerate(values) if value == "rate"]
    rates_hz = {_number(values[index + 1 :]) for index in keys}
    return rates_hz.pop() if len(rates_hz) == 1 else None


def _literals(pickled: bytes) -> Iterator[Any]:
    """A pickle's texts and numbers in order, with references to earlier ones filled in."""
    memo: dict[Any, Any] = {}
    latest = None
    for code, argument, _ in pickletools.genops(pickled):
        if code.name.endswith("PUT") or code.name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = latest
            continue
        latest = memo.get(argument) if code.name.endswith("GET") else argument
        if code.name.endswith("GLOBAL"):
            latest = _CLASS
        if code.name == "NONE" or latest is not None:
            yield latest


def _number(values: list[Any]) -> float | None:
    """The number that `values` start with. NumPy's are eight bytes, after their class."""
    first = values[0] if values else None
    if isinstance(first, int | float):
        return float(first)
    if _CLASS not in values[:3]:  # Its name may come first, in two parts.
        return None
    for value in values:
        raw = value.encode("latin1", "replace") if isinstance(value, str) else value
        if isinstance(raw, bytes) and len(raw) == 8:
            is_integer = raw[7] == 0  # That byte holds a float's exponent.
            return float(struct.unpack("<q" if is_integer else "<d", raw)[0])
    return None
