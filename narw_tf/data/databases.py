"""Ketos HDF5 databases of waveforms."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import soxr
from numpy.typing import NDArray

from narw_tf.annotations.labels import final_labels, parse_label_map
from narw_tf.annotations.names import name_stem
from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.audio.decoder import MAX_RATE_HZ
from narw_tf.data.candidates import RECORDING_SPACING, Candidates, Kind, candidate_rows, clip_name
from narw_tf.data.clips import DataRequest
from narw_tf.data.decoding import fitted
from narw_tf.data.ketos_attributes import sample_rate_hz
from narw_tf.data.recordings import ORIGIN_COLUMNS, clock_keys
from narw_tf.errors import InputError

DATABASE_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_ROWS = 5_000_000

_REBUILD = (
    "give the recordings and their table with --data and --annotations, or make the database "
    "again with the audio representation Waveform"
)


@dataclass(frozen=True)
class Table:
    """One table of a database, with the `label`, `filename` and `offset` of its `rows`."""

    path: Path
    name: str
    field: str
    rate_hz: float
    samples: int  # At the models' rate.
    rows: pd.DataFrame
    split: str | None

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


def find_tables(path: Path, label_map: str | None) -> list[Table]:
    """Describe every table of clips, without reading their audio."""
    with _opened(path) as file:
        names: list[str] = []
        file.visit(names.append)
        datasets = [file[name] for name in names if isinstance(file[name], h5py.Dataset)]
        tables = [
            _table(path, each, label_map) for each in datasets if _array_fields(each) and len(each)
        ]
    if not tables:
        raise InputError(f"{path} holds no Ketos table of clips; {_REBUILD}")
    return tables


def table_candidates(
    table: Table,
    labels: Mapping[str, int],
    clip_samples: int,
    recordings: Mapping[str, str],
    request: DataRequest,
) -> Candidates:
    """The rows whose label is in `labels`. `recordings` identifies files by their stems."""
    crop = request.clip_samples is not None
    fitted(str(table), np.zeros(table.samples, np.float32), clip_samples, crop)
    rows = table.rows[table.rows["label"].isin(list(labels))]
    start = (rows["offset"].fillna(0) * SAMPLE_RATE_HZ).clip(0, RECORDING_SPACING // 2).round()
    start = start.to_numpy(np.int64) + max(table.samples - clip_samples, 0) // 2
    origin = {}
    names = [f"{table.path.name}:{table.name}[{index}]" for index in rows.index]
    # One place for every row is a filler, and says nothing about where they are from.
    if len(rows[["filename", "offset"]].drop_duplicates()) > 1:
        keys = {
            name: clock_keys(
                name,
                recordings.get(name_stem(name), name_stem(name) or str(table)),
                request.time_pattern,
            )
            | {"recording": name or str(table)}
            for name in set(rows["filename"])
        }
        origin = {
            column: [keys[name][column] for name in rows["filename"]] for column in ORIGIN_COLUMNS
        }
        places = zip(names, rows["filename"], start, strict=True)
        names = [f"{name} {clip_name(source, first)}" for name, source, first in places]
    candidates = candidate_rows(
        filename=names,
        label=[labels[label] for label in rows["label"]],
        kind=Kind.DATABASE,
        is_test=table.split == "test",
        item=rows.index.to_numpy(),
        start=start,
        **origin,
    )
    return Candidates(candidates, lambda some: _read(table, some["item"], clip_samples))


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


def _table(path: Path, dataset: h5py.Dataset, label_map: str | None) -> Table:
    where, fields = f"{path}:{dataset.name}", _array_fields(dataset)
    lengths = {name: max(shape) for name, shape in fields.items() if np.prod(shape) == max(shape)}
    if not lengths:
        raise InputError(f"{where} holds spectrograms, and training needs waveforms; {_REBUILD}")
    if "label" not in dataset.dtype.names or dataset.dtype["label"].shape:
        raise InputError(f"{where} does not give each clip one label; {_REBUILD}, and with labels")
    if len(dataset) > MAX_ROWS:
        raise InputError(f"{where} has over {MAX_ROWS:,} rows; make a smaller database")
    rate_hz = sample_rate_hz(dataset.attrs)
    if rate_hz is None or not SAMPLE_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"{where} states no sample rate from {SAMPLE_RATE_HZ:,} to {MAX_RATE_HZ:,} Hz; "
            f"{_REBUILD}"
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
    rows["label"] = final_labels(rows["label"], parse_label_map(label_map), notes=[])
    rows["filename"] = rows["filename"].str.replace("\\", "/")
    field = max(lengths, key=lambda name: lengths[name])
    groups = dataset.name.lower().split("/")
    split = "test" if "test" in groups else "train" if {"train", "val"} & set(groups) else None
    samples = int(lengths[field] * SAMPLE_RATE_HZ / rate_hz + 0.5)
    return Table(path, dataset.name, field, rate_hz, samples, rows, split)


def _texts(values: NDArray[np.generic]) -> list[str]:
    return [
        value.decode(errors="replace").strip() if isinstance(value, bytes) else f"{value:.15g}"
        for value in values.tolist()
    ]


def _read(table: Table, indices: pd.Series, clip_samples: int) -> NDArray[np.float32]:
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
            if table.rate_hz != SAMPLE_RATE_HZ:
                waveform = soxr.resample(waveform, table.rate_hz, SAMPLE_RATE_HZ)
            waveforms[position] = fitted(str(table), waveform, clip_samples, crop=True)
    return waveforms
