"""The adapt job: a model for one site, from the verdicts on a scan, and whether it is better."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf import __version__
from narw_tf.adapt.config import AdaptConfig
from narw_tf.annotations.formats.reviewed import CONFIRMED, REJECTED
from narw_tf.errors import InputError
from narw_tf.metrics.events import curve_of
from narw_tf.models.metadata import FORMAT_VERSION, ModelMetadata, model_file, read_metadata
from narw_tf.models.residual import (
    Calibration,
    Floats,
    Residual,
    centre_of,
    fit_residual,
    shifted_scores,
)
from narw_tf.outputs import OutputFolder, Result, output_path, replaced_atomically
from narw_tf.review import embeddings
from narw_tf.review.review import Review, read_review
from narw_tf.runtime import start_tensorflow

MODEL_FILE = "model.keras"
MIN_VERDICTS = 5  # Of each kind.
BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"

_FOLDS, _RESAMPLES = 10, 500
_SAMPLED_DETECTIONS = 256  # Enough for their mean embedding, and for the range of their scores.
_STRETCH_MS = 60_000  # Verdicts this near are often on one animal, and are resampled together.
_HIGHEST_FLOOR = 0.125


@dataclass(frozen=True)
class _Lesson:
    """What the verdicts on one class teach.

    Attributes:
        residual: On the scale of the model's own logits.
        verdicts: With the score `before`, and the score `after` learning from the other folds.
    """

    column: int
    floor: float
    residual: Residual
    verdicts: pd.DataFrame


def adapt_model(config: AdaptConfig) -> Result:
    """Write a `model.keras` that has learnt from a folder's verdicts, and cross-validate it.

    The network stays as it is. Sounds like those that were confirmed score higher, sounds like
    those that were rejected score lower, and all others as before, so the thresholds carry over.

    Args:
        config: The reviewed folder, which is only read, and the model to start from.

    Returns:
        The output folder, and as `metrics` the `average_precision_before` and
        `average_precision_after` on the verdicts, the `outcome` (`better`, `worse` or `unclear`),
        and the figures of each of the `classes`.

    Raises:
        InputError: If there are too few verdicts, or their audio or the scan's model is gone.

    Example:
        result = narw_tf.adapt_model(narw_tf.AdaptConfig(directory="runs/calls"))
    """
    folder = Path(config.directory or "").expanduser()
    review = read_review(folder)
    model = read_metadata(config.model) if config.model else _scans_model(review)
    calls = review.calls(relabelled=True)
    columns = {label: embeddings.column_of(model, label) or 0 for label in calls["label"].unique()}
    calls = calls.assign(column=calls["label"].map(columns).astype(int))
    verdicts, warnings = _new_verdicts(calls, model, folder)
    identity = {
        "command": "adapt",
        "model_sha256": model.sha256,
        "verdicts_sha256": hashlib.sha256(" ".join(verdicts["verdict_id"]).encode()).hexdigest(),
    }
    path = output_path(config.output_dir, "adapt", identity)
    if (path / MODEL_FILE).resolve() == model_file(model.source).resolve():
        raise InputError(f"{path} holds the model to start from; choose another --output_dir")
    record = {"directory": str(folder.absolute()), "model": model.source}
    record["narw_tf_version"] = __version__
    output = OutputFolder(path, identity, record, [MODEL_FILE], config.overwrite)
    if result := output.finished([MODEL_FILE]):
        return result
    listener, lessons = embeddings.Listener(model, review.locations), []
    for column, judged in verdicts.groupby("column"):
        detections = calls[(calls["column"] == column) & ~calls["is_added"]]
        lessons.append(_learn(model, listener, judged, detections, folder))
    with output.claimed():
        _save(model, lessons, path / MODEL_FILE)
        return output.finish(_metrics(model, lessons) | {"warnings": warnings})


def _scans_model(review: Review) -> ModelMetadata:
    try:
        return embeddings.model_of(review.scan, review.scan.labels[0])
    except InputError as error:
        raise InputError(f"{review.folder}: {error}; give the model to adapt as --model") from None


def _new_verdicts(
    calls: pd.DataFrame, model: ModelMetadata, folder: Path
) -> tuple[pd.DataFrame, list[str]]:
    """The verdicts to learn from, in the order of file and time, and why others are left out."""
    judged = calls[calls["verdict"].isin([CONFIRMED, REJECTED])]
    judged = judged.assign(is_call=judged["verdict"] == CONFIRMED)
    judged = judged.assign(verdict_id=embeddings.verdict_ids(judged["id"], judged["is_call"]))
    is_learnt = judged["verdict_id"].isin(embeddings.learnt_verdicts(model))
    reasons, usable = [], []
    for column, name in enumerate(model.class_names[1:], 1):
        is_own = judged["column"] == column
        is_call, learnt = judged["is_call"][is_own & ~is_learnt], (is_own & is_learnt).sum()
        if min(is_call.sum(), (~is_call).sum()) >= MIN_VERDICTS:
            usable.append(column)
        else:
            besides = f" besides the {learnt:,} that the model has learnt" if learnt else ""
            reasons.append(
                f"{name} has {is_call.sum():,} confirmed and {(~is_call).sum():,} rejected "
                f"detections{besides}, and needs {MIN_VERDICTS} of each; review more"
            )
    if others := sorted(set(judged["label"][(judged["column"] == 0) & ~judged["is_added"]])):
        reasons.append(f"{model.source} has no class {', '.join(others)}; give its own --model")
    if not usable:
        raise InputError(f"{folder} has too few verdicts: {'. '.join(reasons)}")
    kept = judged[judged["column"].isin(usable) & ~is_learnt]
    order = ["filename", "start_ms", "channel", "label"]
    return kept.sort_values(order), [f"Not adapted: {reason}." for reason in reasons]


def _learn(
    model: ModelMetadata,
    listener: embeddings.Listener,
    verdicts: pd.DataFrame,
    detections: pd.DataFrame,
    folder: Path,
) -> _Lesson:
    column = int(verdicts["column"].iloc[0])
    threshold = model.detection_thresholds[model.class_names[column]]
    floor = min(threshold / 4, _HIGHEST_FLOOR)
    # Only its top, so that a scan with a low threshold is not known by its background alone.
    likely = detections[detections["score"] >= min(2 * floor, verdicts["score"].min())]
    sample = likely.iloc[:: len(likely) // _SAMPLED_DETECTIONS + 1]
    heard = _hear(listener, verdicts, sample, folder)
    if len(verdicts := verdicts[verdicts.index.isin(heard)]) < 2 * MIN_VERDICTS:
        raise InputError(f"{folder}: the judged audio is silent; check the recordings")

    def arrays(calls: pd.DataFrame) -> tuple[Floats, Floats]:
        own = [heard[row] for row in calls.index if row in heard]
        return np.stack([e.embedding for e in own]), np.array([e.score for e in own])

    sampled, sampled_scores = arrays(sample if sample.index.isin(heard).sum() > 9 else verdicts)
    line = Calibration.of(sampled_scores, threshold)
    centre = centre_of(sampled, line.log_odds(sampled_scores))
    (values, before), is_call = arrays(verdicts), verdicts["is_call"].to_numpy()

    def fitted(chosen: NDArray[np.bool_]) -> Residual:
        residual = fit_residual(
            values[chosen], line.log_odds(before[chosen]), is_call[chosen], centre
        )
        return residual._replace(weights=residual.weights / np.float32(line.slope))

    # A fold is a run in time, as the sounds next to a verdict would give it away.
    folds, after = np.arange(len(verdicts)) * _FOLDS // len(verdicts), before.copy()
    for is_held in (folds == fold for fold in range(_FOLDS)):
        shifts = fitted(~is_held).shifts(values[is_held])
        after[is_held] = shifted_scores(before[is_held], shifts, floor)
    scored = verdicts.assign(before=before, after=after)
    return _Lesson(column, floor, fitted(folds >= 0), scored)


def _hear(
    listener: embeddings.Listener, verdicts: pd.DataFrame, sample: pd.DataFrame, folder: Path
) -> dict[int, embeddings.Heard]:
    """Listen to all the verdicts, and to those of the sample whose recordings are there."""
    calls, heard = pd.concat([verdicts, sample[~sample.index.isin(verdicts.index)]]), {}
    with tqdm(desc="Listening", total=len(calls), unit="call", delay=2, disable=None) as progress:
        for filename, own in calls.groupby("filename"):
            try:
                for each in listener.hear(own):
                    heard[each.row] = each
                    progress.update()
            except InputError as error:
                if filename in verdicts["filename"].to_numpy():
                    raise InputError(
                        f"{error} (python -m narw_tf.review {folder} --recordings=FOLDER --noserve)"
                    ) from None
    return heard


def _save(model: ModelMetadata, lessons: list[_Lesson], path: Path) -> None:
    start_tensorflow()
    import keras

    from narw_tf.models.classifier import ClipClassifier, load_model
    from narw_tf.models.residual_layer import KernelResidual

    start = load_model(model.source)
    probabilities, embedding = start.output, start.get_layer("embedding").output
    for number, lesson in enumerate(lessons, len(start.layers)):
        centre, references, weights, sharpness = lesson.residual
        layer = KernelResidual(
            *(len(references), lesson.column, sharpness, lesson.floor, model.multi_label),
            verdict_ids=" ".join(lesson.verdicts["verdict_id"]),
            name=f"residual{number}",
        )
        probabilities = layer(embedding, probabilities)
        layer.set_weights([centre, references, weights])
    facts = replace(model, format_version=FORMAT_VERSION)
    with replaced_atomically(path) as scratch:
        ClipClassifier(keras.Model(start.input, probabilities), facts).save(scratch)


def _metrics(model: ModelMetadata, lessons: list[_Lesson]) -> dict[str, Any]:
    classes = [_class_metrics(model, lesson) for lesson in lessons]
    gains = np.mean([_resampled_gains(lesson.verdicts) for lesson in lessons], axis=0)
    low, high = np.quantile(gains[~np.isnan(gains)], [0.05, 0.95]).tolist()
    names = ("average_precision_before", "average_precision_after")
    return {
        **{name: float(np.mean([each[name] for each in classes])) for name in names},
        "gain_interval": [low, high],
        "outcome": BETTER if low > 0 else WORSE if high < 0 else UNCLEAR,
        "classes": classes,
    }


def _class_metrics(model: ModelMetadata, lesson: _Lesson) -> dict[str, Any]:
    label, is_call = model.class_names[lesson.column], lesson.verdicts["is_call"].to_numpy()
    threshold = model.detection_thresholds[label]
    metrics = {"label": label, "threshold": threshold, "references": len(lesson.residual.weights)}
    metrics |= {CONFIRMED: int(is_call.sum()), REJECTED: int((~is_call).sum())}
    for when in ("before", "after"):
        scores = lesson.verdicts[when].to_numpy()
        metrics[f"average_precision_{when}"] = _average_precision(scores, is_call)
        metrics[f"confirmed_found_{when}"] = int((scores[is_call] >= threshold).sum())
        metrics[f"rejected_found_{when}"] = int((scores[~is_call] >= threshold).sum())
    return metrics


def _resampled_gains(verdicts: pd.DataFrame) -> Floats:
    """The gain in average precision, in each of many draws of the minutes that hold verdicts."""
    minutes = verdicts.groupby(["filename", verdicts["start_ms"] // _STRETCH_MS]).ngroup()
    before, after, is_call = (verdicts[name].to_numpy() for name in ("before", "after", "is_call"))
    rng, count, gains = np.random.default_rng(0), minutes.max() + 1, []
    for draws in rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES):
        rows = np.repeat(np.arange(len(verdicts)), draws[minutes])
        old, new = (_average_precision(each[rows], is_call[rows]) for each in (before, after))
        gains.append(new - old)
    return np.array(gains)


def _average_precision(scores: Floats, is_call: NDArray[np.bool_]) -> float:
    return curve_of(scores.astype(float), is_call, int(is_call.sum()), hours=1).average_precision
