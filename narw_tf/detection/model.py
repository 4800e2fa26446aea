"""The model of a scan. TensorFlow is loaded only to score with a model that needs it."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from narw_tf.detection.dense import DenseNetwork, dense_network
from narw_tf.detection.saved_layers import read_chain
from narw_tf.detection.scores import Floats, Grid, Scorer, Scores, rounded_scores
from narw_tf.errors import InputError
from narw_tf.models.metadata import BUNDLED, model_file
from narw_tf.runtime import start_tensorflow
from narw_tf.settings import PathLike

if TYPE_CHECKING:
    from narw_tf.models.sliding import SlidingModel

_HIGHEST_FLOOR = 0.01
_MAX_THREADS = 16  # Between them, NumPy's calls hold Python's lock.


@dataclass(frozen=True)
class ScanModel:
    """A model's identity and facts, which are small enough to send to a worker.

    Attributes:
        source: An absolute path, or `bundled`, which each installation finds for itself.
    """

    source: str
    sha256: str
    class_names: tuple[str, ...]
    detection_threshold: float
    detection_false_per_hour: float
    simulated: bool

    @property
    def floor(self) -> float:
        """Lower scores are stored as 0."""
        return min(_HIGHEST_FLOOR, self.detection_threshold / 10)

    def load(self) -> "SlidingModel":
        self._require_same_file()
        start_tensorflow()
        from narw_tf.models.classifier import load_model
        from narw_tf.models.sliding import SlidingModel

        return SlidingModel(load_model(self.source))

    def scorer(self) -> Scorer:
        """Scores every class but the background."""
        if dense := self._without_tensorflow():
            return Scorer(dense.grid, partial(self._score, dense.probabilities), _usable_cores())
        sliding = self.load()
        grid = Grid(sliding.window_samples, sliding.step_samples)
        return Scorer(grid, partial(self._score, sliding.probabilities))

    def _score(self, probabilities: Callable[[Floats], Floats], signal: Floats) -> Scores:
        # In float32 a confident score is 1, but the other classes' keep their digits. Dividing by
        # the sum in float64 brings those back.
        shares = probabilities(signal).astype(np.float64)
        calls = shares[:, 1:] / shares.sum(axis=1, keepdims=True)
        return np.where(calls >= self.floor, calls, 0)

    def _without_tensorflow(self) -> DenseNetwork | None:
        self._require_same_file()
        try:
            return dense_network(read_chain(model_file(self.source)))
        except (zipfile.BadZipFile, zlib.error, OSError, LookupError, TypeError, ValueError):
            return None  # Keras then opens it, or says why it cannot.

    def _require_same_file(self) -> None:
        if describe_model(self.source).sha256 != self.sha256:
            raise InputError(
                f"{model_file(self.source)} is not the model that the scan began with; give every "
                "machine the same model and the same narw_tf"
            )


def describe_model(path: PathLike) -> ScanModel:
    file = model_file(path)
    try:
        with file.open("rb") as content, zipfile.ZipFile(content) as archive:
            facts = json.loads(archive.read("config.json"))["config"]["facts"]
            content.seek(0)
            return ScanModel(
                BUNDLED if path == BUNDLED else str(file.absolute()),
                hashlib.file_digest(content, "sha256").hexdigest(),
                tuple(facts["class_names"]),
                float(rounded_scores(np.float64(facts["detection_threshold"]))),
                float(facts["detection_false_per_hour"]),
                bool(facts["simulated"]),
            )
    except (zipfile.BadZipFile, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} is damaged or is not a narw_tf model ({type(error).__name__}); "
            "give the model.keras of a finished run"
        ) from None


def _usable_cores() -> int:
    """A batch system gives a job only some of a machine's cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
