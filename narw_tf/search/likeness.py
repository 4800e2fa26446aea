"""Making the model of a search, which scores how much a window is like the examples."""

import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.models import embedding, picture
from narw_tf.models.convolution import Floats
from narw_tf.models.metadata import (
    GENERAL,
    GENERAL_FORMAT_VERSION,
    ModelMetadata,
    SavedLayer,
    read_metadata,
)
from narw_tf.models.residual import (
    BOLD,
    Kernel,
    Learner,
    Residual,
    directions,
    fit_residual,
    floor_of,
    residual_layer,
    shifted_scores,
)
from narw_tf.models.saving import save_model
from narw_tf.models.sliding import SlidingModel
from narw_tf.models.windows import Grid, pick_peaks
from narw_tf.recordings.reading import probe, read_spans
from narw_tf.recordings.storage import read_ahead
from narw_tf.search.examples import Example

log = logging.getLogger(__name__)

FIRST_LIKENESS_LAYER = (
    "likeness1"  # By it, a search's model is known, whatever has been added since.
)

# A sound's logit is this, and up to `_GAIN` more for its likeness. A cosine of 0.4 scores 0.5.
_UNLIKE_LOGIT, _GAIN, THRESHOLD = -3.7, 12.0, 0.5
_UNLIKE = 1 / (1 + math.exp(-_UNLIKE_LOGIT))
_KERNEL, _REFERENCES = Kernel(4.0, BOLD.sharpness), 128
_FIRM = BOLD._replace(variance=3 * BOLD.variance)  # A counter-example was chosen with care.
_LOWEST_RATES_HZ = (50, 64, 80, 100, 125, 160, 200, 250, 320, 400)
_RATES_HZ = [rate_hz * 10**power for power in range(5) for rate_hz in _LOWEST_RATES_HZ]
_WIDEST_BAND, _NARROWEST_BAND = 25, 1.2  # Its highest over its lowest frequency.
_USABLE = 0.47  # Of a sample rate.
_FEWEST_CYCLES = 4  # Of the highest frequency, in a sound.
_WHOLE_S, _WHOLE_CYCLES = 5.0, 5000  # A sound that is longer than both is seen a part at a time.
_SHARED_LENGTHS, _SHARED_TOPS = 2.0, 2.0  # Sounds that differ by more get separate models.
_SURVEY_PIECES, _SURVEY_FILES, _SURVEY_S, _PIECE_WINDOWS = 64, 400, 7200, 512
_CANDIDATES, _ROUNDS, _HITS_PER_ROUND, _HIT_TRUST = 600, 4, 5, 0.3
_OWN_NEIGHBOUR, _DOUBT = 10, 0.7


class Sound(NamedTuple):
    """The band and the length that some examples have."""

    low_hz: float
    high_hz: float
    length_s: float

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Sound":
        """The band takes in most of the boxes, as far as the examples' rates allow."""
        boxes = np.array([example.box for example in examples])
        high_hz = float(np.quantile(boxes[:, 3], 0.6, method="higher"))
        low_hz = float(np.quantile(boxes[:, 2], 0.4, method="lower"))
        high_hz = min(high_hz, _USABLE * min(example.rate_hz for example in examples))
        low_hz = min(max(low_hz, high_hz / _WIDEST_BAND), high_hz / _NARROWEST_BAND)
        # Where lengths vary, a window of the median's would merge the short calls of a series.
        length_s = float(np.quantile(boxes[:, 1] - boxes[:, 0], 0.25))
        return cls(low_hz, high_hz, max(length_s, _FEWEST_CYCLES / high_hz))

    def __str__(self) -> str:
        low, high, length = (f"{float(f'{value:.3g}'):,g}" for value in self)
        return f"lies from {low} to {high} Hz and lasts about {length} s"


class Survey(NamedTuple):
    """The embeddings of the windows in some pieces of the recordings, and the hours in these."""

    pieces: list[Floats]
    hours: float


def sharing_labels(examples: Sequence[Example]) -> list[list[str]]:
    """Return the labels in groups whose sounds are enough alike in size to share a model."""
    groups: list[dict[str, Sound]] = []
    for label in dict.fromkeys(e.label for e in examples if not e.is_counter_example):
        sound = Sound.of(_examples_of([label], examples))
        for group in groups:
            _, tops, lengths = zip(sound, *group.values(), strict=True)
            if max(tops) <= _SHARED_TOPS * min(tops) and max(lengths) <= _SHARED_LENGTHS * min(
                lengths
            ):
                group[label] = sound
                break
        else:
            groups.append({label: sound})
    return [list(group) for group in groups]


def write_model(
    path: Path,
    species: Mapping[str, tuple[str, str]],
    examples: Sequence[Example],
    files: Sequence[Path],
    channels: Sequence[int] | None,
    base: ModelMetadata | None,
) -> None:
    """Write the model that finds some labels' sounds, after a look at the files to be searched.

    Args:
        species: The code and the call type of each of those labels, which may be empty.
        base: A trained model, whose embedding takes the place of the general one.
    """
    labels = list(species)
    infos = _sample_of(files)
    model = base or _write_embedding(path, labels, examples, infos)
    sliding = SlidingModel(model)
    embedded = [
        (e, _embeddings_of(e, model, sliding)) for e in examples if _bears_on(labels, e, model)
    ]
    survey = _survey(infos, channels, model, sliding)
    everything = np.concatenate([*survey.pieces, *(rows for _, rows in embedded)])
    if len(everything) < 4 * _PIECE_WINDOWS:  # So that the centre is not the example itself.
        noise = np.random.default_rng(0).normal(size=Grid.of(model).samples(_PIECE_WINDOWS // 4))
        everything = np.r_[everything, sliding.embeddings(noise.astype(np.float32))]
    centre = everything.mean(axis=0)
    if model.backbone == GENERAL:
        centre[embedding.SIZE :] = 0  # The outline is then compared as a plain correlation.

    prior = [np.zeros((len(centre), len(labels))), np.full(len(labels), _UNLIKE_LOGIT)]
    sigmoids = {"units": len(labels), "activation": "sigmoid"}
    layers = [
        SavedLayer("unlike", ["embedding"], "Dense", sigmoids, prior),
        SavedLayer("unlike_with_none", ["unlike"], "PrependNone", {}, []),
    ]
    most_hits = 0
    for column, label in enumerate(labels, 1):
        own = [rows for e, rows in embedded if e.label == label and not e.is_counter_example]
        if not own:
            raise InputError(f"{model.source} does not hear the examples of {label}; drop --model")
        others = [
            rows
            for e, rows in embedded
            if (e.label in (label, "") if e.is_counter_example else e.label != label)
        ]
        residual = _likeness(own, others, survey, centre, Grid.of(model))
        hits, scores = _hits(residual, survey, Grid.of(model))
        most_hits = max(most_hits, int(np.count_nonzero(scores >= THRESHOLD)))
        residuals = {f"likeness{column}": (residual, _UNLIKE / 4)}
        if others:
            lesson = _counter_lesson(residual, own, others, hits[scores >= THRESHOLD])
            residuals[f"counter_examples{column}"] = lesson, floor_of(THRESHOLD)
        for name, (residual, floor) in residuals.items():
            config = {"column": column, "floor": floor, "multi_label": True}
            layers.append(residual_layer(name, ["embedding", layers[-1].name], residual, **config))
    stated = replace(
        model,
        class_names=("background" if "noise" in labels else "noise", *labels),
        species=tuple((label, *codes) for label, codes in species.items()),
        threshold=THRESHOLD,
        detection_threshold=THRESHOLD,
        # Nobody has judged the hits, so all that can be said is that no more than these are false.
        detection_false_per_hour=round(max(most_hits, 1) / max(survey.hours, 1 / 3600), 1),
        multi_label=True,
        class_thresholds=(),
        false_alarms=(),
    )
    save_model(path, stated, layers, model.source)


def _examples_of(labels: Sequence[str], examples: Sequence[Example]) -> list[Example]:
    return [e for e in examples if e.label in labels and not e.is_counter_example]


def _bears_on(labels: Sequence[str], example: Example, model: ModelMetadata) -> bool:
    is_heard = example.rate_hz >= 2 * model.band_hz[1]
    return is_heard and example.label in (*labels, "")


def _sample_of(files: Sequence[Path]) -> dict[Path, AudioInfo]:
    """Some files from all over. One that cannot be read is for the scan to name."""

    def info_of(path: Path) -> AudioInfo | None:
        with suppress(InputError):
            return probe(path)
        return None

    chosen = files[:: math.ceil(len(files) / _SURVEY_FILES) or 1]
    infos = zip(chosen, read_ahead(info_of, chosen, lambda path: path), strict=True)
    return {path: info for path, info in infos if info}


def _write_embedding(
    path: Path, labels: Sequence[str], examples: Sequence[Example], infos: Mapping[Path, AudioInfo]
) -> ModelMetadata:
    """Write the general embedding, with a picture of the size of these labels' sounds."""
    sounds = {label: Sound.of(_examples_of([label], examples)) for label in labels}
    lows_hz, highs_hz, lengths_s = zip(*sounds.values(), strict=True)
    usable_hz = _USABLE * min(example.rate_hz for example in _examples_of(labels, examples))
    # Recordings that were sampled more slowly than the examples are searched for the lower part.
    recorded_hz = _USABLE * statistics.median_low([i.rate_hz for i in infos.values()] or [math.inf])
    if recorded_hz >= _NARROWEST_BAND * max(lows_hz):
        usable_hz = min(usable_hz, recorded_hz)
    band_hz = min(lows_hz), min(max(highs_hz), usable_hz)
    for label, sound in sounds.items():
        heard = sound._replace(high_hz=min(sound.high_hz, usable_hz))
        log.info("The sound %s %s; --band_hz changes the band.", label, heard)
    length_s = math.sqrt(min(lengths_s) * max(lengths_s))
    seen_s = min(length_s, max(_WHOLE_S, _WHOLE_CYCLES / band_hz[1]))
    top_hz = min(picture.ABOVE * band_hz[1], usable_hz)
    rate_hz = next((rate for rate in _RATES_HZ if _USABLE * rate >= top_hz), _RATES_HZ[-1])
    frame_s = seen_s / picture.SOUND_FRAMES
    view = picture.Picture.of(picture.BELOW * band_hz[0], top_hz, frame_s, rate_hz)
    model = ModelMetadata(
        *(("noise", *labels), rate_hz, view.clip_samples, THRESHOLD, THRESHOLD, 0.0),
        simulated=False,  # The examples are real, though the network learnt from simulated sounds.
        format_version=GENERAL_FORMAT_VERSION,
        gap_s=round(min(lengths_s) / 2, 4),
    )
    save_model(path, model, embedding.general_layers(view, band_hz, rate_hz))
    return read_metadata(path)


def _embeddings_of(example: Example, model: ModelMetadata, sliding: SlidingModel) -> Floats:
    """Of the window in the middle of an example, and of others if it is much longer than one."""
    rate_hz, window, step = model.sample_rate_hz, model.window_samples, model.step_samples
    spare = (example.length_s * rate_hz - window) / 2 if not example.is_counter_example else 0
    stride = max(window // step // 2, 1)
    reach = min(max(int(spare / step) // stride, 0), 4) * stride
    lead = model.context_samples // step + reach
    middle = round((example.box.start_s + example.box.end_s) / 2 * rate_hz)
    signal = example.audio(middle - window // 2 - lead * step, window + 2 * lead * step, rate_hz)
    if not signal[(lead - reach) * step :][: window + 2 * reach * step].any():
        raise InputError(
            f"the example at {example.box.start_s:g} s of {example.path} is digital silence; "
            "correct its time"
        )
    return sliding.embeddings(signal, slice(lead - reach, lead + reach + 1))[::stride]


def _survey(
    infos: Mapping[Path, AudioInfo],
    channels: Sequence[int] | None,
    model: ModelMetadata,
    sliding: SlidingModel,
) -> Survey:
    """Embed evenly spread pieces of some files."""
    rate_hz, piece = model.sample_rate_hz, Grid.of(model).samples(_PIECE_WINDOWS)
    places = [
        (path, start, min(piece, info.samples_at(rate_hz) - start))
        for path, info in infos.items()
        if info.rate_hz >= 2 * model.band_hz[1]
        for start in range(0, info.samples_at(rate_hz) - model.window_samples + 1, piece)
    ]
    most_samples = min(_SURVEY_PIECES * piece, _SURVEY_S * rate_hz)
    share = min(most_samples / max(sum(samples for _, _, samples in places), 1), 1)
    pieces, heard_samples = list[Floats](), 0
    for number in np.linspace(0, len(places) - 1, math.ceil(share * len(places))).round():
        path, start, samples = places[int(number)]
        with suppress(InputError):
            (span,) = read_spans(path, [start], samples, rate_hz, lambda *_: None)
            heard = [n for n in channels or range(1, span.shape[1] + 1) if span[:, n - 1 : n].any()]
            if heard:  # Each piece takes another channel.
                signal = span[:, heard[len(pieces) % len(heard)] - 1]
                pieces.append(sliding.embeddings(np.ascontiguousarray(signal)))
                heard_samples += samples
    return Survey(pieces, heard_samples / rate_hz / 3600)


def _hits(residual: Residual, survey: Survey, grid: Grid) -> tuple[Floats, Floats]:
    """The embeddings and the scores of the survey's peaks, best first."""
    found: list[tuple[Any, Any]] = [(residual.references[:0], np.empty(0))]
    for rows in survey.pieces:
        windows, scores = pick_peaks(_scores(residual, rows), np.arange(len(rows)), grid)
        found.append((rows[windows], scores))
    embeddings, scores = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-scores, kind="stable")
    return embeddings[order], scores[order]


def _scores(residual: Residual, embeddings: Floats) -> Floats:
    unlike = np.full(len(embeddings), _UNLIKE)
    return np.asarray(shifted_scores(unlike, residual.shifts(embeddings), _UNLIKE / 4))


def _likeness(
    own: Sequence[Floats], others: Sequence[Floats], survey: Survey, centre: Floats, grid: Grid
) -> Residual:
    """Learn from the examples, and then also from their best hits."""
    examples = np.concatenate(own)
    counter_examples = np.concatenate([examples[:0], *others])
    trust = np.concatenate([np.full(len(rows), 1 / len(rows)) for rows in own])

    def fitted(rows: Floats, trust: Floats) -> Residual:
        prior, is_call = np.full(len(rows), _UNLIKE_LOGIT), np.ones(len(rows), bool)
        residual = fit_residual(rows, prior, is_call, centre, _KERNEL, _REFERENCES, trust)
        weights = residual.weights * (_GAIN / residual.weights.sum())
        return residual._replace(weights=weights.astype(np.float32))

    residual = fitted(examples, trust)
    hits = _hits(residual, survey, grid)[0][:_CANDIDATES]
    hit_trust = _trust_in(hits, examples, counter_examples, centre) * _HIT_TRUST / len(own) ** 0.5
    for count in range(_HITS_PER_ROUND, _ROUNDS * _HITS_PER_ROUND + 1, _HITS_PER_ROUND):
        best = np.argsort(-residual.shifts(hits))[:count]
        residual = fitted(np.r_[examples, hits[best]], np.r_[trust, hit_trust[best]])
    return residual


def _counter_lesson(
    likeness: Residual, own: Sequence[Floats], others: Sequence[Floats], hits: Floats
) -> Residual:
    """Learn from the examples and counter-examples as from verdicts on the hits."""
    judged = np.concatenate([*own, *others])
    is_call, rivals = np.arange(len(judged)) < sum(map(len, own)), np.r_[judged, hits]
    scores = _scores(likeness, rivals)
    learner = Learner.of(_FIRM, rivals, scores, THRESHOLD)
    return learner.fit(judged, scores[: len(judged)], is_call, _REFERENCES)


def _trust_in(hits: Floats, examples: Floats, counter_examples: Floats, centre: Floats) -> Floats:
    """How far each hit may count as an example, from 0 to 1.

    Where the sound is rare, the best hits are other sounds, and would draw the search to their own
    kind. They show by being much more like one another, or a counter-example, than like an example.
    """
    if not len(hits):
        return np.empty(0, np.float32)
    hits, examples = directions(hits, centre), directions(examples, centre)
    to_example = (hits @ examples.T).max(axis=1)
    to_own_kind = np.sort(hits @ hits.T)[:, -min(_OWN_NEIGHBOUR + 1, len(hits))]
    to_counter = (hits @ directions(counter_examples, centre).T).max(axis=1, initial=-1)
    doubt = np.maximum((1 - to_example) / np.maximum(1 - to_own_kind, 1e-3) - 1, 0) / _DOUBT
    trust = np.exp(-(doubt**2)) * (2 * to_example).clip(0, 1) ** 2
    return np.asarray(trust * (to_counter < to_example))
