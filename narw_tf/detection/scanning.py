"""Bringing the stored scores up to date with the recordings."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from narw_tf.audio.decoder import AudioInfo
from narw_tf.detection.scores import Coverage, ScannedFile, Scorer
from narw_tf.detection.store import Store
from narw_tf.detection.streaming import scan_files
from narw_tf.errors import InputError
from narw_tf.recordings.deployment import Pair, find_copies, joined_pairs
from narw_tf.recordings.reading import open_audio, probe
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.storage import size_and_version

log = logging.getLogger(__name__)

# Scans files on other machines, and yields their results in any order.
RemoteScan = Callable[[Sequence[Path]], Generator[tuple[Path, ScannedFile], None, None]]


@dataclass(frozen=True)
class Scan:
    """Recordings whose scores are all in the store. The mappings are by name.

    Attributes:
        channels: Those that were asked for, or None for all.
        infos: Of the files that count: those with scores that are no copies.
        copies: For each copy, the recording that counts in its place.
        previous: For each file that is joined to an earlier one, that file; `following` likewise.
    """

    recordings: Sequence[Recording]
    channels: Sequence[int] | None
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


def complete_scan(
    recordings: Sequence[Recording],
    channels: Sequence[int] | None,
    store: Store,
    make_scorer: Callable[[], Scorer],
    remote: RemoteScan | None = None,
) -> Scan:
    """Scan the files that are new or have changed, and then the joins that are.

    Args:
        make_scorer: Called only if there is something to score on this machine.
    """
    scorer = cache(make_scorer)
    stats = {each.name: size_and_version(each.path) for each in recordings}
    versions = {name: version for name, (_, version) in stats.items()}
    coverage = {
        each.name: stored
        for each in recordings
        if (stored := store.coverage(each, versions[each.name]))
        # Access or a network drive may have been the fault, and mending that changes no file.
        and (stored.info or not _is_readable(each.path, stored.grid.rate_hz))
    }
    with threadpool_limits(1, "blas"):  # The scan has a thread for each core already.
        if new := {each.path: each for each in recordings if each.name not in coverage}:
            earlier_note = f"; {len(coverage):,} done earlier" if coverage else ""
            log.info("Scanning %s%s.", counted(len(new), "file"), earlier_note)
            bar = _Progress({path: stats[each.name][0] for path, each in new.items()})
            results = (
                remote(list(new)) if remote else scan_files(new, scorer(), channels, bar.advance)
            )
            with closing(bar), closing(results):
                for path, scanned in results:
                    store.save(new[path], versions[new[path].name], scanned)
                    coverage[new[path].name] = scanned.coverage
                    bar.advance(path, 1)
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
            _score_join(pair, coverage[pair[0].name], store, scorer())
    previous = {later.name: earlier for earlier, later in pairs}
    following = {earlier.name: later for earlier, later in pairs}
    return Scan(recordings, channels, store, versions, coverage, infos, copies, previous, following)


def require_channels(recordings: Sequence[Recording], channels: Sequence[int] | None) -> None:
    """Refuse a channel that no file has. Usually the first file settles it."""
    if not channels:
        return
    most = 0
    for recording in recordings:
        with suppress(InputError):
            if (most := max(most, probe(recording.path).channels)) >= channels[-1]:
                return
    if most:
        raise InputError(
            f"--channels asks for channel {channels[-1]}, but no file has more than {most}; "
            "choose among those"
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _score_join(pair: Pair, earlier: Coverage, store: Store, scorer: Scorer) -> None:
    """Score the windows that begin in one file and end in the next."""
    tail, head = store.edges(pair[0])[1], store.edges(pair[1])[0]
    unused = earlier.samples - earlier.grid.windows(earlier.samples) * earlier.grid.step_samples
    audio = np.concatenate([tail[len(tail) - unused :], head[:-1]])
    store.save_join(*pair, scorer.score_channels(audio))


def _is_readable(path: Path, rate_hz: int) -> bool:
    try:
        with open_audio(path, rate_hz) as decoder:
            for _ in decoder.blocks():
                pass
    except InputError:
        return False
    return True


class _Progress:
    """A bar that counts bytes, from shares of files that any thread reports."""

    def __init__(self, sizes_bytes: dict[Path, int]) -> None:
        self._sizes_bytes, self._left_bytes = sizes_bytes, dict(sizes_bytes)
        self._lock = threading.Lock()
        total = sum(sizes_bytes.values())
        self._bar = tqdm(None, "Scan", total, leave=False, unit="B", unit_scale=True, disable=None)
        self.close = self._bar.close

    def advance(self, path: Path, share: float) -> None:
        with self._lock:
            step = min(int(share * self._sizes_bytes[path]), self._left_bytes[path])
            self._left_bytes[path] -= step
            self._bar.update(step)
