"""The audio that was searched: its recordings laid end to end, and the channels that count."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from narw_tf.annotations.names import NameIndex
from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.recordings import storage
from narw_tf.recordings.deployment import find_copies, joined_pairs
from narw_tf.recordings.reading import probe
from narw_tf.recordings.recording import Recording, list_recordings
from narw_tf.scan.results import ScanResults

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
    named = (
        replace(recording, name=storage.name_below(depth, recording.path)) for recording in listed
    )
    recordings = sorted(named, key=lambda recording: recording.name)
    infos, faults = {}, []
    for recording in tqdm(recordings, "Measuring", unit="file", delay=2, leave=False, disable=None):
        try:
            info = probe(recording.path)
            if info.frames:
                infos[recording.name] = info
        except storage.FetchError:
            raise
        except InputError as error:
            faults.append(str(error))
    if not infos:
        raise InputError(faults[0] if faults else "--data holds only empty files; give recordings")
    left_out = [recording.name for recording in recordings if recording.name not in infos]
    if left_out:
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
    return Effort(
        {recording.name: recording.path for recording in recordings}, infos, copies, files
    )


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
    unmarked = sorted(named - {*calls["channel"]})
    if len(calls) and unmarked:
        warnings.append(
            f"No call is annotated on channel {unmarked[0]}, so every detection there is false; "
            "if only one channel was annotated, name it with --channel."
        )
    return files


def warn_of_unscanned(
    scans: Iterable[ScanResults], effort: Effort, files: pd.DataFrame, warnings: list[str]
) -> None:
    """Say how much of `files` our own scans left out, if that matters."""
    spans_s: dict[str, list[tuple[float, float]]] = {}
    for scan in scans:
        names = dict.fromkeys(scan.effort_s, "the scan")
        for name, key in NameIndex(effort.paths, effort.copies).match(names).items():
            spans_s.setdefault(effort.copies.get(key, key), []).extend(scan.effort_s[name])
    scanned_s = pd.Series({name: _covered_s(spans) for name, spans in spans_s.items()}, dtype=float)
    scored_s = files["duration_s"][files["channels"] > 0]
    missed_s = (scored_s - scanned_s.reindex(scored_s.index, fill_value=0)).clip(lower=0).sum()
    if missed_s > _NOTABLE_SHARE * scored_s.sum():
        warnings.append(
            f"The scan left out {missed_s / 3600:.3g} h of --data, as silence "
            "or as other files. They count as searched, which lowers the false alarms per hour."
        )


def _covered_s(spans_s: Iterable[tuple[float, float]]) -> float:
    """The length of the union of some spans."""
    total_s = reached_s = 0.0
    for start_s, end_s in sorted(spans_s):
        total_s += max(end_s - max(start_s, reached_s), 0)
        reached_s = max(reached_s, end_s)
    return total_s
