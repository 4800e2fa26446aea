"""Bringing the stored scores up to date with the recordings."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from narw_tf.detection.recordings import Recording, contiguous_pairs
from narw_tf.detection.runners import Pair, Runner
from narw_tf.detection.scores import Effort, Floats, audio_across
from narw_tf.detection.store import Store
from narw_tf.errors import InputError
from narw_tf.recordings.reading import open_audio

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scan:
    """Recordings whose scores are all in the store. The mappings are by name.

    Attributes:
        previous: For each file that is joined to an earlier one, that file; `following` likewise.
    """

    recordings: Sequence[Recording]
    store: Store
    efforts: dict[str, Effort]
    previous: dict[str, Recording]
    following: dict[str, Recording]

    def running_starts_s(self) -> dict[str, float]:
        """Where each file begins if all are played in order, from unrounded durations."""
        starts_s, elapsed_s = {}, 0.0
        for recording in self.recordings:
            starts_s[recording.name] = elapsed_s
            info = self.efforts[recording.name].info
            elapsed_s += info.duration_s if info else 0
        return starts_s


def complete_scan(recordings: Sequence[Recording], store: Store, runner: Runner) -> Scan:
    """Scan the files that are new or have changed, and then the joins that are."""
    with threadpool_limits(1, "blas"):  # The scan has a thread for each core already.
        return _complete_scan(recordings, store, runner)


def _complete_scan(recordings: Sequence[Recording], store: Store, runner: Runner) -> Scan:
    efforts = {each.name: effort for each in recordings if (effort := _still_valid(each, store))}
    new = [each for each in recordings if each.name not in efforts]
    if new:
        earlier = f"; {len(efforts):,} done earlier" if efforts else ""
        log.info("Scanning %s%s.", counted(len(new), "file"), earlier)
        efforts |= _scan(new, store, runner)
    infos = {name: e.info for name, e in efforts.items() if e.info and e.has_scores}
    pairs = [
        (earlier, later)
        for earlier, later in contiguous_pairs(recordings, infos)
        if efforts[earlier.name].grid == efforts[later.name].grid
    ]
    if unscored := [pair for pair in pairs if store.join_scores(*pair) is None]:
        scored = runner.score_joins(_audio_of_joins(unscored, store, efforts))
        for (earlier, later), scores in tqdm(
            scored, "Joins", len(unscored), False, delay=2, disable=None
        ):
            store.save_join(earlier, later, scores)
    previous = {later.name: earlier for earlier, later in pairs}
    following = {earlier.name: later for earlier, later in pairs}
    return Scan(recordings, store, efforts, previous, following)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _still_valid(recording: Recording, store: Store) -> Effort | None:
    effort = store.effort(recording)
    # Access or a network drive may have been the fault, and mending that changes no file.
    return None if effort and not effort.info and _is_readable(recording) else effort


def _is_readable(recording: Recording) -> bool:
    try:
        with open_audio(recording.path) as decoder:
            for _ in decoder.blocks():
                pass
    except InputError:
        return False
    return True


def _scan(recordings: Sequence[Recording], store: Store, runner: Runner) -> dict[str, Effort]:
    efforts: dict[str, Effort] = {}
    sizes_bytes = {each.path: each.size_bytes for each in recordings}
    left_bytes, lock = dict(sizes_bytes), threading.Lock()
    total = sum(sizes_bytes.values())
    bar = tqdm(desc="Scan", total=total, unit="B", unit_scale=True, leave=False, disable=None)

    def advance(path: Path, share: float) -> None:
        with lock:
            step = min(int(share * sizes_bytes[path]), left_bytes[path])
            left_bytes[path] -= step
            bar.update(step)

    with bar, closing(runner.scan(recordings, advance)) as results:
        for recording, scanned in results:
            store.save(recording, scanned)
            efforts[recording.name] = scanned.effort
            advance(recording.path, 1)
    return efforts


def _audio_of_joins(
    pairs: Sequence[Pair], store: Store, efforts: dict[str, Effort]
) -> Iterator[tuple[Pair, Floats]]:
    for earlier, later in pairs:
        tail, head = store.edges(earlier)[1], store.edges(later)[0]
        yield (earlier, later), audio_across(efforts[earlier.name], tail, head)
