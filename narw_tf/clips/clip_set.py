"""Labelled clips in memory, what a user asks of them, and fitting audio to their length."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from narw_tf.errors import InputError

MIN_CLIP_SAMPLES = 256  # One frame of the spectrogram.
MAX_CLIP_S = 30
_LENGTH_TOLERANCE = 0.01  # Editors round a selection's ends differently.


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """Where clips come from and how they are read. The fields are the flags of the same names.

    Attributes:
        rate_hz: The model's sample rate, to which all audio is resampled.
        min_rate_hz: The lowest rate of a file that covers the model's band. Default: `rate_hz`.
        is_survey: Whether only a few clips will be read, so that the rest need no checking.
    """

    rate_hz: int
    min_rate_hz: float | None = None
    is_survey: bool = False
    data: tuple[str, ...] = ()
    test_data: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    label_column: str | None = None
    label_map: str | Mapping[str, str] | None = None
    timezone: str | None = None
    time_pattern: str | None = None
    unlisted_are_call_free: bool = False
    partial_annotations: bool = False
    channel: int | None = None
    clip_seconds: float | None = None
    multi_label: bool = False
    positive_class: str | None = None
    background_class: str | None = None

    @property
    def clip_samples(self) -> int | None:
        return None if self.clip_seconds is None else round(self.clip_seconds * self.rate_hz)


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
        targets: For a multi-label model, a column for each class but the background: 1 where the
            clip holds it, 0 where it does not, and -1 where nobody has said. `labels` is then the
            class that the clip was cut for.
    """

    waveforms: NDArray[np.float32]
    labels: NDArray[np.int64]
    filenames: NDArray[np.str_]
    class_names: tuple[str, ...]
    rate_hz: int
    simulated: bool = False
    targets: NDArray[np.float32] | None = None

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
            targets=None if self.targets is None else self.targets[indices],
        )

    def with_and_without(self, label: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which clips hold a class, and which are known to lack it, or else are background."""
        if self.targets is None:
            return self.labels == label, self.labels == 0
        is_call, is_absent = (self.targets[:, label - 1] == value for value in (1, 0))
        return is_call, is_absent if is_absent.any() else self.labels == 0

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels, minlength=len(self.class_names))
        return dict(zip(self.class_names, counts.tolist(), strict=True))

    def fingerprint(self) -> str:
        """A hash of the samples, labels and class names, which identifies a stored run's data."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        digest.update(self.waveforms.tobytes())
        digest.update(self.labels.tobytes())
        digest.update(b"" if self.targets is None else self.targets.tobytes())
        return digest.hexdigest()[:16]


def check_clip_length(clip_samples: int, rate_hz: int) -> None:
    if not MIN_CLIP_SAMPLES <= clip_samples <= MAX_CLIP_S * rate_hz:
        raise InputError(
            f"clips of {clip_samples / rate_hz:g} s cannot be used; cut them to between "
            f"{MIN_CLIP_SAMPLES / rate_hz:g} and {MAX_CLIP_S} s"
        )


def require_length(name: str, samples: int, clip_samples: int, rate_hz: int, *, crop: bool) -> None:
    """Refuse audio that is not a clip's length, unless it is longer and may be cropped."""
    excess, seconds, clip_s = samples - clip_samples, samples / rate_hz, clip_samples / rate_hz
    if abs(excess) > _LENGTH_TOLERANCE * clip_samples and not (crop and excess > 0):
        remedy = (
            f"pass --clip_seconds={clip_s:g} to keep the middle of longer clips"
            if excess > 0
            else "it may be cut off: replace or remove it, or train with "
            f"--clip_seconds={seconds:g}"
        )
        raise InputError(f"{name} lasts {seconds:g} s, not {clip_s:g} s; {remedy}")


def pad_or_crop(waveform: NDArray[np.float32], clip_samples: int) -> NDArray[np.float32]:
    """The middle `clip_samples` of a waveform. A shorter one is mirrored at its end."""
    excess = len(waveform) - clip_samples
    if excess < 0:
        return np.pad(waveform, (0, -excess), mode="reflect")
    return waveform[excess // 2 :][:clip_samples]
