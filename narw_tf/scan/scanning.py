"""Bringing the stored scores up to date with the recordings."""

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.recordings import storage
from narw_tf.recordings.deployment import Pair, find_copies, joined_pairs
from narw_tf.recordings.reading import open_audio, probe
from narw_tf.recordings.recording import Recording
from narw_tf.scan.scores import NOT_FETCHED, REMOVED, Coverage, Grid, ScannedFile, Scorer
from narw_tf.scan.store import Store
from narw_tf.scan.streaming import scan_files

log = logging.getLogger(__name__)

# Scans files on other machines, each with the detectors of the given numbers, in any order.
RemoteScan = Callable[
    [Mapping[Path, Sequence[int]]], Generator[tuple[Path, list[ScannedFile]], None, None]
]

_NO_GRID = Grid(1, 1, 1)
_GONE = Coverage(
    _NO_GRID, None, error="the file was removed before a model read it", failure=REMOVED
)
_UNFETCHED = Coverage(_NO_GRID, None, error="the file is tried again", failure=NOT_FETCHED)


class Detector(NamedTuple):
    """One model of a scan. `make_scorer` is called only if this machine has to score."""

    labels: Sequence[str]
    store: Store
    make_scorer: Callable[[], Scorer]


@dataclass(frozen=True)
class Scan:
    """Recordings whose scores by one model are all in its store. The mappings are by name.

    Attributes:
        channels: Those that were asked for, or None for all.
        infos: Of the files that count: those with scores that are no copies.
        copies: For each copy, the recording that counts in its place.
        previous: For each file that is joined to an earlier one, that file; `following` likewise.
    """

    recordings: Sequence[Recording]
    channels: Sequence[int] | None
    labels: Sequence[str]
    store: Store
    versions: dict[str, str]
    coverage: dict[str, Coverage]
    infos: dict[str, AudioInfo]
    copies: dict[str, Recording]
    previous: dict[str, Recording]
    following: dict[str, Recording]

    def running_starts_s(self) -> dict[str, float]:
        """Return where each file begins if all are played in order."""
        starts_s, elapsed_s = {}, 0.0
        for recording in self.recordings:
            starts_s[recording.name] = elapsed_s
            info = self.coverage[recording.name].info
            elapsed_s += info.duration_s if info else 0
        return starts_s


def complete_scans(
    recordings: Sequence[Recording],
    channels: Sequence[int] | None,
    detectors: Sequence[Detector],
    remote: RemoteScan | None = None,
    stats: Mapping[Path, storage.Stat] | None = None,
    *,
    read_audio: bool = True,
    report_progress: bool = True,
) -> list[Scan]:
    """Scan the files that are new to each detector or have changed, and then the joins that are.

    Args:
        stats: The state of each file. Default: its present one.
        read_audio: If False, the result is made of what the stores hold.
    """
    detectors = [each._replace(make_scorer=cache(each.make_scorer)) for each in detectors]
    stats = stats or {each.path: storage.stat(each.path) for each in recordings}
    versions = {each.name: stats[each.path].version for each in recordings}
    coverages = [_still_valid(recordings, versions, each.store, read_audio) for each in detectors]
    by_path = {each.path: each for each in recordings}
    work = {
        path: numbers
        for path, each in by_path.items()
        if read_audio and not each.kept_clips
        if (numbers := [n for n, done in enumerate(coverages) if each.name not in done])
    }
    # The scan has a thread for each core already.
    with threadpool_limits(1, "blas") if read_audio else nullcontext():
        if work:
            done_earlier = len(recordings) - len(work)
            earlier_note = f"; {done_earlier:,} done earlier" if done_earlier else ""
            if report_progress:
                log.info("Scanning %s%s.", counted(len(work), "file"), earlier_note)
            bar = _Progress({path: stats[path].size_bytes for path in work}, report_progress)
            if remote:
                results = remote(work)
            else:
                scorers = {p: [detectors[n].make_scorer() for n in work[p]] for p in work}
                results = scan_files(scorers, channels, bar.advance)
            with closing(bar), closing(results):
                for path, scanned in results:
                    recording = by_path[path]
                    if is_unfetched := scanned[0].coverage.failure == NOT_FETCHED:
                        storage.require_server(path)  # Else every file would wait for its retries.
                    for n, each in zip(work[path], scanned, strict=True):
                        if not is_unfetched:
                            detectors[n].store.save(recording, versions[recording.name], each)
                        coverages[n][recording.name] = each.coverage
                    bar.advance(path, 1)
        unread = {each.name: _GONE if each.kept_clips else _UNFETCHED for each in recordings}
        return [
            _joined(recordings, channels, detector, versions, unread | coverage)
            for detector, coverage in zip(detectors, coverages, strict=True)
        ]


def require_channels(files: Iterable[Path], channels: Sequence[int] | None) -> None:
    """Refuse a channel that no file has. Usually the first file settles it."""
    if not channels:
        return
    most = 0
    for path in files:
        with storage.skipping_faults():
            if (most := max(most, probe(path).channels)) >= channels[-1]:
                return
    if most:
        raise InputError(
            f"--channels asks for channel {channels[-1]}, but no file has more than {most}; "
            "choose among those"
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _still_valid(
    recordings: Sequence[Recording], versions: Mapping[str, str], store: Store, retry: bool
) -> dict[str, Coverage]:
    return {
        each.name: stored
        for each in recordings
        if (stored := store.coverage(each, versions[each.name]))
        # Access or a network drive may have been the fault, and mending that changes no file.
        and (stored.info or not retry or not _is_readable(each.path))
    }


def _joined(
    recordings: Sequence[Recording],
    channels: Sequence[int] | None,
    detector: Detector,
    versions: dict[str, str],
    coverage: dict[str, Coverage],
) -> Scan:
    """Leave out the copies, and score the joins that are new."""
    labels, store, make_scorer = detector
    infos = {name: c.info for name, c in coverage.items() if c.info and c.has_scores}
    copies = find_copies(recordings, infos, lambda each: store.edges(each)[0])
    infos = {name: info for name, info in infos.items() if name not in copies}
    pairs = [
        (earlier, later)
        for earlier, later in joined_pairs(recordings, infos)
        if coverage[earlier.name].grid == coverage[later.name].grid
    ]
    unscored = [pair for pair in pairs if store.join_scores(*pair) is None]
    for pair in tqdm(unscored, "Joins", leave=False, delay=2, disable=None):
        _score_join(pair, coverage[pair[0].name], store, make_scorer())
    previous = {later.name: earlier for earlier, later in pairs}
    following = {earlier.name: later for earlier, later in pairs}
    return Scan(
        recordings, channels, labels, store, versions, coverage, infos, copies, previous, following
    )


def _score_join(pair: Pair, earlier: Coverage, store: Store, scorer: Scorer) -> None:
    """Score the windows that begin in one file and end in the next."""
    tail, head, grid = store.edges(pair[0])[1], store.edges(pair[1])[0], earlier.grid
    unused = earlier.samples - grid.windows(earlier.samples) * grid.step_samples
    lead, skipped = divmod(len(tail) - unused, grid.step_samples)
    scores = scorer.score_channels(np.concatenate([tail[skipped:], head]))
    store.save_join(*pair, scores[:, lead:][:, : grid.windows(unused + grid.window_samples - 1)])


def _is_readable(path: Path) -> bool:
    try:
        with open_audio(path, whole=True) as decoder:
            for _ in decoder.blocks():
                pass
    except InputError:
        return False
    return True


class _Progress:
    """A bar that counts bytes, from shares of files that any thread reports."""

    def __init__(self, sizes_bytes: dict[Path, int], is_shown: bool) -> None:
        self._sizes_bytes, self._left_bytes = sizes_bytes, dict(sizes_bytes)
        self._lock = threading.Lock()
        total, disable = sum(sizes_bytes.values()), None if is_shown else True
        self._bar = tqdm(
            None, "Scan", total, leave=False, unit="B", unit_scale=True, disable=disable
        )
        self.close = self._bar.close

    def advance(self, path: Path, share: float) -> None:
        with self._lock:
            step = min(int(share * self._sizes_bytes[path]), self._left_bytes[path])
            self._left_bytes[path] -= step
            self._bar.update(step)
