"""The examples of a search: the window that stands for each, and the likeness to those."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narw_tf.errors import InputError
from narw_tf.models.convolution import Floats
from narw_tf.models.dense import unit_length
from narw_tf.models.metadata import ModelMetadata
from narw_tf.models.sliding import SlidingModel
from narw_tf.models.windows import Grid, pick_peaks
from narw_tf.recordings.reading import probe, read_audio
from narw_tf.recordings.storage import as_path, find_audio
from narw_tf.scan.scorer import Scorer

log = logging.getLogger(__name__)

MIN_QUERY_S, MAX_QUERY_S = 0.25, 60
MAX_QUERIES = 1000

_LIKELY_CALL = 0.5
_NOISE_WINDOWS = 30


@dataclass(frozen=True)
class Query:
    """`samples` has the shape `(samples, channels)`, at the model's rate."""

    path: Path
    samples: Floats


class _Peak(NamedTuple):
    score: float
    column: int
    centre: int


def read_queries(paths: Sequence[str], model: ModelMetadata) -> list[Query]:
    """Read each file under the paths once."""
    roots = [as_path(path) for path in paths]
    files = {file.resolve(): file for root in roots for file in find_audio(root).values()}
    if len(files) > MAX_QUERIES:
        raise InputError(
            f"--query has {len(files):,} files, and the limit is {MAX_QUERIES:,}; with so many "
            "examples, train a model with narw_tf.run"
        )
    return [Query(file, _read(file, model)) for file in files.values()]


def fingerprint(queries: Sequence[Query]) -> str:
    """Of the sounds, whatever their names and order."""
    digests = sorted({hashlib.sha256(query.samples.tobytes()).digest() for query in queries})
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def similarity_scorer(model: ModelMetadata, queries: Sequence[Query]) -> Scorer:
    """Score (1 + cosine) / 2 between a window's embedding and the nearest example's.

    Angles are taken from the embedding of white noise. Seen from zero, a faint call is more like
    the background than like a loud call.
    """
    sliding = SlidingModel(model)
    noise = np.random.default_rng(0).normal(0, 0.1, _NOISE_WINDOWS * model.clip_samples)
    origin = sliding.embeddings(noise.astype(np.float32)).mean(axis=0)
    # A tone is known by its length, so it is taken out before the window is cut.
    queries = [Query(q.path, np.apply_along_axis(sliding.heard, 0, q.samples)) for q in queries]
    windows = [query_window(query, sliding, Grid.of(model), origin) for query in queries]
    examples = unit_length(np.concatenate([sliding.embeddings(each) for each in windows]) - origin)

    def score(signal: Floats) -> Floats:
        cosines = unit_length(sliding.embeddings(signal) - origin) @ examples.T
        return np.asarray(np.minimum((1 + cosines.max(axis=1, keepdims=True)) / 2, 1))

    return Scorer(score)


def query_window(query: Query, model: SlidingModel, grid: Grid, origin: Floats) -> Floats:
    """The window around the model's likeliest call, or else the one farthest from `origin`."""
    signals = [_filled(signal, grid.window_samples) for signal in query.samples.T]
    length = len(signals[0])
    if grid.windows(length) == 1 and len(signals) == 1:
        return signals[0][(length - grid.window_samples) // 2 :][: grid.window_samples]
    best = _best_peak(signals, grid, lambda signal: 1 - model.probabilities(signal)[:, 0])
    if best.score <= _LIKELY_CALL:
        best = _best_peak(
            signals, grid, lambda signal: np.linalg.norm(model.embeddings(signal) - origin, axis=1)
        )
    if not best.score:
        raise InputError(f"{query.path} is nearly all digital silence; cut it down to the sound")
    middle_s = (best.centre - (length - len(query.samples)) // 2) / grid.rate_hz
    where = f" of channel {best.column + 1}" if len(signals) > 1 else ""
    log.info("The example in %s is the sound around %.1f s%s.", query.path, middle_s, where)
    return signals[best.column][best.centre - grid.window_samples // 2 :][: grid.window_samples]


def _best_peak(signals: Sequence[Floats], grid: Grid, score: Callable[[Floats], Floats]) -> _Peak:
    """Digital silence is never the example, whatever a model makes of it."""
    starts = np.arange(grid.windows(len(signals[0]))) * grid.step_samples
    peaks = [_Peak(0, 0, 0)]
    for column, signal in enumerate(signals):
        is_heard = np.array([np.ptp(signal[i:][: grid.window_samples]) > 0 for i in starts])
        found = pick_peaks(score(signal) * is_heard, starts + grid.window_samples // 2, grid)
        peaks += [_Peak(height, column, centre) for centre, height in zip(*found, strict=True)]
    return max(peaks, key=lambda peak: peak.score)


def _read(path: Path, model: ModelMetadata) -> Floats:
    duration_s = probe(path).duration_s
    if not MIN_QUERY_S <= duration_s <= MAX_QUERY_S:
        raise InputError(
            f"{path} lasts {duration_s:g} s, and a query must last {MIN_QUERY_S} to {MAX_QUERY_S} "
            "s; cut out one example, with a little of the background around it"
        )
    samples, _ = read_audio(path, model.sample_rate_hz, min_rate_hz=2 * model.band_hz[1])
    if not np.ptp(samples, axis=0).any():
        raise InputError(f"{path} holds only digital silence; give an example of the sound")
    return samples


def _filled(signal: Floats, samples: int) -> Floats:
    """A short example, in the middle of a window."""
    missing = max(samples - len(signal), 0)
    return np.pad(signal, (missing // 2, missing - missing // 2))
