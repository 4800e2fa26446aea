from . import layers as layers
from . import losses as losses
from .annotations.reading import read_annotations as read_annotations
from .audio.reading import stream_audio as stream_audio
from .data.batches import stratified_batches as stratified_batches
from .data.clusters import cluster_within_classes as cluster_within_classes
from .errors import InputError as InputError
from .models.classifier import load_model as load_model
from .result import Result as Result
from .training.config import EvaluateConfig as EvaluateConfig
from .training.config import RunConfig as RunConfig
from .training.evaluation import evaluate_clips as evaluate_clips
from .training.job import train as train

__version__: str
