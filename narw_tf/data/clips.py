"""Labelled clips in memory."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """Where clips come from and how they are read. The fields are the flags of the same names.

    Attributes:
        rate_hz: The model's sample rate, to which all audio is resampled.
        clip_samples: `--clip_seconds` at that rate, or None to take the length from the data.
    """

    rate_hz: int
    data: tuple[str, ...] = ()
    test_data: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    label_column: str | None = None
    label_map: str | None = None
    timezone: str | None = None
    time_pattern: str | None = None
    unlisted_are_call_free: bool = False
    partial_annotations: bool = False
    channel: int | None = None
    clip_samples: int | None = None
    positive_class: str | None = None
    background_class: str | None = None


@dataclass(frozen=True, kw_only=True)
class ClipCounts:
    """How many clips to train and validate on. Only the defaults give way if there are fewer.

    Attributes:
        positives: `--positives`, for each class but the background.
        negatives: `--negatives`, for the background.
        default_negatives: None for as many as there are positives.
    """

    positives: int | None
    negatives: int | None
    default_positives: int
    default_negatives: int | None


@dataclass(frozen=True)
class Clips:
    """Waveforms of one length and one sample rate.

    Attributes:
        waveforms: Shape `(clips, samples)`.
        labels: Indices into `class_names`.
        filenames: Where each clip came from, relative to the folder that the user gave.
        class_names: The background, the class of interest, then any others.
    """

    waveforms: NDArray[np.float32]
    labels: NDArray[np.int64]
    filenames: NDArray[np.str_]
    class_names: tuple[str, ...]
    rate_hz: int
    simulated: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def clip_samples(self) -> int:
        return int(self.waveforms.shape[1])

    def take(self, indices: NDArray[np.integer] | NDArray[np.bool_]) -> "Clips":
        return replace(
            self,
            waveforms=self.waveforms[indices],
            labels=self.labels[indices],
            filenames=self.filenames[indices],
        )

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels, minlength=len(self.class_names))
        return dict(zip(self.class_names, counts.tolist(), strict=True))

    def fingerprint(self) -> str:
        """Changes when any sample, label or class does."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        digest.update(self.waveforms.tobytes())
        digest.update(self.labels.tobytes())
        return digest.hexdigest()[:16]
