"""The recordings that were searched, laid end to end."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from narw_tf.annotations.labels import without_formula_guard
from narw_tf.annotations.names import NameIndex
from narw_tf.errors import InputError
from narw_tf.recordings.clock import start_time
from narw_tf.recordings.reading import probe
from narw_tf.recordings.storage import find_recordings

_JOIN_S = 1.0  # Names are rounded to a second.
_NOTABLE_SHARE = 0.01


def find_searched(roots: Sequence[Path]) -> dict[str, Path]:
    """Each recording once, by its name relative to the folder that holds all the roots."""
    roots = [Path(os.path.abspath(root)) for root in roots]
    found = [path for root in roots for path in find_recordings(root).values()]
    top = os.path.commonpath([root if root.is_dir() else root.parent for root in roots])
    distinct = {path.resolve(): path for path in reversed(found)}
    return dict(sorted((path.relative_to(top).as_posix(), path) for path in distinct.values()))


def measure(
    recordings: Mapping[str, Path], time_pattern: str | None, warnings: list[str]
) -> pd.DataFrame:
    """The `duration_s`, `channels`, `offset_s` and `track` of each recording that holds audio.

    The offsets count the audio before a file. Files that follow each other on the clock share a
    track, so that a call at their join is found from either side.
    """
    infos, faults = {}, []
    for name in tqdm(recordings, "Measuring", unit="file", delay=2, leave=False, disable=None):
        try:
            infos[name] = probe(recordings[name])
        except InputError as error:
            faults.append(str(error))
    infos = {name: info for name, info in infos.items() if info.frames}
    if not infos:
        raise InputError(faults[0] if faults else "--data holds only empty files; give recordings")
    if left_out := [name for name in recordings if name not in infos]:
        warnings.append(
            f"{len(left_out):,} recording(s), such as {left_out[0]}, are empty or unreadable, and "
            "are left out with their rows."
        )
    names = list(infos)
    durations_s = np.array([info.duration_s for info in infos.values()])
    joins = map(_joins, names, names[1:], durations_s, [time_pattern] * len(names))
    return pd.DataFrame(
        {
            "duration_s": durations_s,
            "channels": [info.channels for info in infos.values()],
            "offset_s": durations_s.cumsum() - durations_s,
            "track": np.cumsum([0, *(not is_joined for is_joined in joins)]),
        },
        index=names,
    )


def unscanned_hours(
    detections: Sequence[Path], recordings: Mapping[str, Path], files: pd.DataFrame
) -> float | None:
    """How much of the recordings our own scans did not hear, if that is known and matters."""
    folders = {path.parent if path.name == "detections.csv" else path for path in detections}
    try:
        effort = pd.concat(pd.read_csv(folder / "effort.csv", dtype=str) for folder in folders)
        names = effort["filename"].fillna("").map(without_formula_guard)
        found = names.map(NameIndex(recordings).match(dict.fromkeys(names, "effort.csv")))
        heard_s = effort["seconds_scanned"].astype(float).groupby(found.to_numpy()).max()
    except (OSError, ValueError, KeyError):  # Another tool's detections.
        return None
    scored_s = files["duration_s"][files["channels"] > 0]
    missed_s = (scored_s - heard_s.reindex(scored_s.index, fill_value=0)).clip(lower=0).sum()
    return float(missed_s / 3600) if missed_s > _NOTABLE_SHARE * scored_s.sum() else None


def _joins(first: str, second: str, first_s: float, time_pattern: str | None) -> bool:
    began, next_began = start_time(first, time_pattern), start_time(second, time_pattern)
    if not began or not next_began or (began.tzinfo is None) != (next_began.tzinfo is None):
        return False
    is_one_folder = Path(first).parent == Path(second).parent
    return is_one_folder and abs((next_began - began).total_seconds() - first_s) <= _JOIN_S
