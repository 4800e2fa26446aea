from . import layers as layers
from . import losses as losses
from .annotations.reading import read_annotations as read_annotations
from .audio.reading import stream_audio as stream_audio
from .data.batches import stratified_batches as stratified_batches
from .data.clusters import cluster_within_classes as cluster_within_classes
from .detection.config import DetectConfig as DetectConfig
from .detection.job import scan_recordings as scan_recordings
from .errors import InputError as InputError
from .events.config import EvaluateEventsConfig as EvaluateEventsConfig
from .events.job import evaluate_events as evaluate_events
from .exports.config import ExportConfig as ExportConfig
from .exports.job import export_model as export_model
from .models.classifier import load_model as load_model
from .result import Result as Result
from .retrieval.config import SearchConfig as SearchConfig
from .retrieval.job import search_recordings as search_recordings
from .training.config import EvaluateConfig as EvaluateConfig
from .training.config import RunConfig as RunConfig
from .training.evaluation import evaluate_clips as evaluate_clips
from .training.job import train as train
from .verification.config import ReviewConfig as ReviewConfig
from .verification.job import serve_review as serve_review

__version__: str
