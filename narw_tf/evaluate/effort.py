"""The audio that was searched: its recordings laid end to end, and the channels that count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from narw_tf.annotations.labels import without_formula_guard
from narw_tf.annotations.names import NameIndex
from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.recordings import storage
from narw_tf.recordings.deployment import find_copies, joined_pairs
from narw_tf.recordings.reading import probe
from narw_tf.recordings.recording import Recording, list_recordings

_NOTABLE_SHARE = 0.01


@dataclass(frozen=True)
class Effort:
    """The recordings that were searched, by name.

    Attributes:
        infos: The headers of those that hold audio.
        copies: For each copy, the name of the recording that counts.
        files: The `duration_s`, `channels`, `offset_s` and `track` of those that count. An offset
            is the audio before a file. Files that join share a track, so that a call at the join
            is found from either side.
    """

    paths: dict[str, Path]
    infos: dict[str, AudioInfo]
    copies: dict[str, str]
    files: pd.DataFrame


def measure_effort(
    roots: Sequence[Path], timezone: str | None, time_pattern: str | None, warnings: list[str]
) -> Effort:
    """List and measure the recordings, named from the folder that holds all the roots."""
    depth = storage.shared_depth(
        p if p.is_dir() else p.parent for p in map(storage.absolute, roots)
    )
    listed = list_recordings(roots, timezone, time_pattern)
    named = (replace(each, name=storage.name_below(depth, each.path)) for each in listed)
    recordings = sorted(named, key=lambda each: each.name)
    infos, faults = {}, []
    for each in tqdm(recordings, "Measuring", unit="file", delay=2, leave=False, disable=None):
        try:
            if (info := probe(each.path)).frames:
                infos[each.name] = info
        except storage.FetchError:
            raise
        except InputError as error:
            faults.append(str(error))
    if not infos:
        raise InputError(faults[0] if faults else "--data holds only empty files; give recordings")
    if left_out := [each.name for each in recordings if each.name not in infos]:
        warnings.append(
            f"{len(left_out):,} recording(s), such as {left_out[0]}, are empty or unreadable, and "
            "are left out with their rows."
        )
    copies = {name: original.name for name, original in find_copies(recordings, infos).items()}
    if copies:
        warnings.append(
            f"{len(copies):,} recording(s), such as {min(copies)}, are copies of others, and "
            "count once."
        )
    files = _end_to_end(recordings, {n: info for n, info in infos.items() if n not in copies})
    return Effort({each.name: each.path for each in recordings}, infos, copies, files)


def _end_to_end(recordings: Sequence[Recording], infos: Mapping[str, AudioInfo]) -> pd.DataFrame:
    following = {earlier.name: later.name for earlier, later in joined_pairs(recordings, infos)}
    tracks = {}
    for track, name in enumerate(sorted(infos.keys() - following.values())):
        tracks[name] = track
        while name in following:
            name = following[name]
            tracks[name] = track
    durations_s = pd.Series({name: infos[name].duration_s for name in tracks})
    return pd.DataFrame(
        {
            "duration_s": durations_s,
            "channels": [infos[name].channels for name in tracks],
            "offset_s": durations_s.cumsum() - durations_s,
            "track": list(tracks.values()),
        }
    )


def with_scored_channels(
    files: pd.DataFrame,
    calls: pd.DataFrame,
    detections: pd.DataFrame,
    channel: int | None,
    warnings: list[str],
) -> pd.DataFrame:
    """A table cannot say that a channel was searched in vain, so one without rows is left out."""
    named = {channel} if channel else {*calls["channel"], *detections["channel"]} or {1}
    files = files.assign(channels=sum(files["channels"] >= number for number in named))
    if not files["channels"].any():
        raise InputError(f"no recording has channel {channel}; change --channel")
    if len(calls) and (unmarked := sorted(named - {*calls["channel"]})):
        warnings.append(
            f"No call is annotated on channel {unmarked[0]}, so every detection there is false; "
            "if only one channel was annotated, name it with --channel."
        )
    return files


def warn_of_unscanned(
    detections: Sequence[Path], effort: Effort, files: pd.DataFrame, warnings: list[str]
) -> None:
    """Say how much of `files` our own scans did not hear, if that is known and matters."""
    folders = {path.parent if path.name == "detections.csv" else path for path in detections}
    try:
        scans = pd.concat(pd.read_csv(folder / "effort.csv", dtype=str) for folder in folders)
        names = scans["filename"].fillna("").map(without_formula_guard)
        found = NameIndex(effort.paths, effort.copies).match(dict.fromkeys(names, "effort.csv"))
        names = names.map({name: effort.copies.get(key, key) for name, key in found.items()})
        heard_s = scans["seconds_scanned"].astype(float).groupby(names.to_numpy()).max()
    except (OSError, ValueError, KeyError):  # Another tool's detections.
        return
    scored_s = files["duration_s"][files["channels"] > 0]
    missed_s = (scored_s - heard_s.reindex(scored_s.index, fill_value=0)).clip(lower=0).sum()
    if missed_s > _NOTABLE_SHARE * scored_s.sum():
        warnings.append(
            f"By its effort.csv, the scan left out {missed_s / 3600:.3g} h of --data, as silence "
            "or as other files. They count as searched, which lowers the false alarms per hour."
        )
