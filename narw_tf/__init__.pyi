from . import layers as layers
from . import losses as losses
from .annotations.reading import read_annotations as read_annotations
from .data.batches import stratified_batches as stratified_batches
from .data.clusters import cluster_within_classes as cluster_within_classes
from .detection.config import DetectConfig as DetectConfig
from .detection.job import scan_recordings as scan_recordings
from .errors import InputError as InputError
from .evaluation.config import EvaluateEventsConfig as EvaluateEventsConfig
from .evaluation.job import evaluate_events as evaluate_events
from .exports.config import ExportConfig as ExportConfig
from .exports.job import export_model as export_model
from .models.classifier import load_model as load_model
from .outputs import Result as Result
from .recordings.reading import stream_audio as stream_audio
from .retrieval.config import SearchConfig as SearchConfig
from .retrieval.job import search_recordings as search_recordings
from .reviewing.adapt_config import AdaptConfig as AdaptConfig
from .reviewing.adapting import adapt_model as adapt_model
from .reviewing.config import ReviewConfig as ReviewConfig
from .reviewing.job import serve_review as serve_review
from .training.config import EvaluateConfig as EvaluateConfig
from .training.config import RunConfig as RunConfig
from .training.job import evaluate_clips as evaluate_clips
from .training.job import train as train

__version__: str
