"""The model of a scan. What it is can be read without TensorFlow; only scoring loads that."""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from narw_tf.detection.scores import Floats, Grid, Scorer
from narw_tf.errors import InputError
from narw_tf.models.locating import BUNDLED, model_file
from narw_tf.runtime import start_tensorflow
from narw_tf.settings import PathLike

if TYPE_CHECKING:
    from narw_tf.models.sliding import SlidingModel

_HIGHEST_FLOOR = 0.01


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
        if describe_model(self.source).sha256 != self.sha256:
            raise InputError(
                f"{model_file(self.source)} is not the model that the scan began with; give every "
                "machine the same model and the same narw_tf"
            )
        start_tensorflow()
        from narw_tf.models.classifier import load_model
        from narw_tf.models.sliding import SlidingModel

        return SlidingModel(load_model(self.source))

    def scorer(self) -> Scorer:
        """Scores every class but the background."""
        sliding, floor = self.load(), self.floor

        def score(signal: Floats) -> Floats:
            calls = sliding.probabilities(signal)[:, 1:]
            return np.where(calls >= floor, calls, np.float32(0))

        return Scorer(Grid(sliding.window_samples, sliding.step_samples), score)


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
                float(facts["detection_threshold"]),
                float(facts["detection_false_per_hour"]),
                bool(facts["simulated"]),
            )
    except (zipfile.BadZipFile, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} is damaged or is not a narw_tf model ({type(error).__name__}); "
            "give the model.keras of a finished run"
        ) from None
