"""Seeded, nested choices of clips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from narw_tf.data.clips import Clips

HELD_OUT_EVERY = 5  # A fifth of the clips.


@dataclass(frozen=True)
class Splits:
    train: Clips
    validation: Clips
    test: Clips

    def by_name(self) -> dict[str, Clips]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def first_of_each_class(clips: Clips, counts: Sequence[int]) -> Clips:
    """At most `counts[label]` clips of each class, so that a smaller choice lies in a larger."""
    return clips.take(_rank_in_class(clips) < np.asarray(counts)[clips.labels])


def hold_out(clips: Clips) -> tuple[Clips, Clips]:
    """Split off the second of every five clips of each class.

    A clip is then on the same side however many follow it, and two clips are enough.
    """
    is_held_out = _rank_in_class(clips) % HELD_OUT_EVERY == 1
    return clips.take(~is_held_out), clips.take(is_held_out)


def count_copies(clips: Clips, of: Sequence[Clips]) -> int:
    """How many of `clips` also occur, sample for sample, in `of`."""
    seen = {waveform.tobytes() for others in of for waveform in others.waveforms}
    return sum(waveform.tobytes() in seen for waveform in clips.waveforms)


def _rank_in_class(clips: Clips) -> np.ndarray:
    ranks = np.zeros(len(clips), np.int64)
    for label in range(len(clips.class_names)):
        members = clips.labels == label
        ranks[members] = np.arange(members.sum())
    return ranks
