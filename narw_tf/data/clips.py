"""Labelled clips in memory."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Clips:
    """Waveforms of one length at the models' sample rate.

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
