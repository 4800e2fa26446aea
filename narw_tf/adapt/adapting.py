"""The work of `adapt`: a model that has learnt a scan's verdicts, if that makes it no worse."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf import __version__
from narw_tf.adapt import checking
from narw_tf.adapt.config import AdaptConfig
from narw_tf.clips.classes import named
from narw_tf.errors import InputError
from narw_tf.models.metadata import (
    FORMAT_VERSION,
    FalseAlarms,
    ModelMetadata,
    model_file,
    parse_species,
    read_layers,
    read_metadata,
)
from narw_tf.models.residual import (
    BOLD,
    CAUTIOUS,
    RIVALS,
    Floats,
    Learner,
    Residual,
    floor_of,
    residual_layer,
    shifted_scores,
)
from narw_tf.models.saving import save_model
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.scan.results import ScanResults, read_results
from narw_tf.scan.verdicts import CONFIRMED, REJECTED, read_settings, read_verdicts
from narw_tf.search import embeddings
from narw_tf.search.ranking import with_reserve

MODEL_FILE = "model.keras"
MIN_VERDICTS = 5  # Of each kind.
BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"

_AP_BEFORE, _AP_AFTER = "average_precision_before", "average_precision_after"
_FOLDS = 10
_SAMPLED_PEAKS = 600  # Of those that nobody judged, to count how many pass a new threshold.


@dataclass(frozen=True)
class _Lesson:
    """What the verdicts on one class teach.

    Attributes:
        verdicts: With the score `before`, and the score `after` learning from the other folds.
        residual: None if learning made those scores worse.
        false_alarms: With a new threshold, for a search's model, whose own was only a guess.
    """

    column: int
    floor: float
    verdicts: pd.DataFrame
    residual: Residual | None
    false_alarms: FalseAlarms | None = None
    warning: str = ""


def adapt_model(config: AdaptConfig | None = None, **flags: Any) -> Result:
    """Write a `model.keras` that has learnt from a folder's verdicts, and cross-validate it.

    The network stays as it is. Sounds like those that were confirmed score higher, and sounds like
    those that were rejected lower. A class that this would make worse keeps its old scores. A
    trained model keeps its thresholds, and a search's model gets them from the verdicts.

    Args:
        config: The reviewed folder, which is only read, and the model to start from.
        **flags: The same settings as keywords.

    Returns:
        The output folder, and as `metrics` the `average_precision_before` and
        `average_precision_after` on the verdicts, the `outcome` (`better`, `worse` or `unclear`),
        and the figures of each of the `classes`.

    Raises:
        InputError: If there are too few verdicts, or their audio or the scan's model is gone.

    Example:
        result = narw_tf.adapt_model(directory="runs/calls")
    """
    config = AdaptConfig.given(config, flags)
    folder = Path(config.directory or "").expanduser()
    scan = with_reserve(folder, read_results(folder, read_settings(folder).get("time_pattern")))
    model = read_metadata(config.model) if config.model else _scans_model(folder, scan)
    species = {label: tuple(codes) for label, *codes in model.species}
    for label, *codes in parse_species(config.species):
        species[named("species", label, model.class_names[1:])] = tuple(codes)
    calls = read_verdicts(folder, scan).counted()
    columns = {label: embeddings.column_of(model, label) or 0 for label in calls["label"].unique()}
    calls = calls.assign(column=calls["label"].map(columns).astype(int))
    verdicts, warnings = _new_verdicts(calls, model, folder)
    identity = {
        "command": "adapt",
        "model_sha256": model.sha256,
        "verdicts_sha256": hashlib.sha256(" ".join(verdicts["verdict_id"]).encode()).hexdigest(),
        **({"species": species} if config.species else {}),
    }
    path = output_path(config.output_dir, "adapt", identity)
    if (path / MODEL_FILE).resolve() in _files_of(model, scan):
        raise InputError(f"{path} holds the model to start from; choose another --output_dir")
    record = {"directory": str(folder.absolute()), "model": model.source}
    record["narw_tf_version"] = __version__
    output = OutputFolder(path, identity, record, [MODEL_FILE], config.overwrite)
    result = output.finished([MODEL_FILE])
    # An earlier release may have left a worse model here.
    if result and result.metrics[_AP_AFTER] >= result.metrics[_AP_BEFORE]:
        return result
    lessons = [
        _learn(model, scan, judged, calls[(calls["column"] == column) & ~calls["is_added"]], folder)
        for column, judged in verdicts.groupby("column")
    ]
    stated = tuple((label, *codes) for label, codes in species.items())
    adapted = _with_thresholds(replace(model, species=stated), lessons)  # type: ignore[arg-type]
    warnings += [lesson.warning for lesson in lessons if lesson.warning]
    with output.claimed():
        _save(adapted, lessons, path / MODEL_FILE)
        return output.finish(_metrics(model, adapted, lessons) | {"warnings": warnings})


def _scans_model(folder: Path, scan: ScanResults) -> ModelMetadata:
    try:
        return embeddings.model_of(scan, scan.labels[0])
    except InputError as error:
        raise InputError(f"{folder}: {error}; give the model to adapt as --model") from None


def _files_of(model: ModelMetadata, scan: ScanResults) -> set[Path]:
    """Where a model is, and where it was when the scan made its own copy."""
    originals = [Path(sound.model) for sound in scan.classes if sound.model_sha256 == model.sha256]
    return {file.resolve() for file in (model_file(model.source), *originals)}


def _new_verdicts(
    calls: pd.DataFrame, model: ModelMetadata, folder: Path
) -> tuple[pd.DataFrame, list[str]]:
    """The verdicts to learn from, in the order of file and time, and why others are left out."""
    judged = calls[calls["verdict"].isin([CONFIRMED, REJECTED])]
    judged = judged.assign(is_call=judged["verdict"] == CONFIRMED)
    verdict_ids = embeddings.verdict_ids(judged["judged_id"], judged["is_call"])
    judged = judged.assign(verdict_id=verdict_ids)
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
    others = sorted(set(judged["label"][(judged["column"] == 0) & ~judged["is_added"]]))
    if others:
        reasons.append(f"{model.source} has no class {', '.join(others)}; give its own --model")
    if not usable:
        raise InputError(f"{folder} has too few verdicts: {'. '.join(reasons)}")
    kept = judged[judged["column"].isin(usable) & ~is_learnt]
    order = ["filename", "start_ms", "channel", "label"]
    return kept.sort_values(order), [f"Not adapted: {reason}." for reason in reasons]


def _learn(
    model: ModelMetadata,
    scan: ScanResults,
    verdicts: pd.DataFrame,
    detections: pd.DataFrame,
    folder: Path,
) -> _Lesson:
    column, origin = int(verdicts["column"].iloc[0]), embeddings.search_origin(model)
    label, is_from_search = model.class_names[column], origin is not None
    threshold = model.detection_thresholds[label]
    floor = floor_of(threshold)
    detections = detections.sort_values("score", ascending=False, kind="stable")
    best = detections[:RIVALS]
    unjudged = detections[~detections["verdict"].isin([CONFIRMED, REJECTED])]
    # More of the sample lies among the best, of which more will pass.
    ranks = np.unique((np.linspace(0, 1, _SAMPLED_PEAKS) ** 2 * len(unjudged)).astype(int))[:-1]
    sample = unjudged.iloc[ranks if is_from_search else []]
    embedded = _embed(model, scan, verdicts, pd.concat([best, sample]), folder)
    verdicts = verdicts[verdicts.index.isin(embedded)]
    is_call = verdicts["is_call"].to_numpy()
    if min(is_call.sum(), (~is_call).sum()) < MIN_VERDICTS:
        raise InputError(f"{folder}: the judged audio is silent; check the recordings")

    def arrays(calls: pd.DataFrame) -> tuple[Floats, Floats]:
        """A call whose audio is gone or silent gets a score of 0."""
        nothing = embeddings.Embedded(0, np.zeros_like(embedded[verdicts.index[0]].embedding), 0)
        own = [nothing, *(embedded.get(row, nothing) for row in calls.index)]
        return np.stack([c.embedding for c in own])[1:], np.array([c.score for c in own])[1:]

    best = best[best.index.isin(embedded)]
    (values, before), trials = arrays(verdicts), []
    for kernel in CAUTIOUS, BOLD:
        learner = Learner.of(kernel, *arrays(best if len(best) else verdicts), threshold, origin)
        trials.append((learner, _held_out_scores(learner, values, before, is_call, floor)))
    (_, cautious), (_, bold) = trials
    if is_from_search:
        is_bold = checking.average_precision(bold, is_call) >= checking.average_precision(
            cautious, is_call
        )
    else:  # A trained model has earned some trust.
        is_bold = checking.is_clearly_better(bold, cautious, is_call, threshold)
    learner, after = trials[is_bold]
    gain = checking.average_precision(after, is_call) - checking.average_precision(before, is_call)
    residual = learner.fit(values, before, is_call) if gain >= 0 else None
    lesson = _Lesson(column, floor, verdicts.assign(before=before, after=after), residual)
    if not is_from_search:
        return lesson

    held_out, (sampled, scores) = after if residual else before, arrays(sample)
    scores = shifted_scores(scores, residual.shifts(sampled), floor) if residual else scores
    threshold = checking.best_threshold(held_out, is_call, 2 * floor)
    passes = scores >= threshold
    passing = float(np.diff(ranks, append=len(unjudged)) @ passes)
    hours = sum(row.seconds_scanned for row in scan.effort) / 3600
    alarms, warning = checking.false_alarms(held_out, is_call, passing, threshold, hours), ""
    if passes[-len(passes) // 20 :].any():
        warning = (
            f"Even the weakest peaks of {label} that {folder} holds pass the threshold, so there "
            "may be more false alarms than were counted; review the weakest detections of a scan "
            "with the new model, and adapt that."
        )
    return replace(lesson, false_alarms=alarms, warning=warning)


def _held_out_scores(
    learner: Learner, values: Floats, scores: Floats, is_call: NDArray[np.bool_], floor: float
) -> Floats:
    """A fold is a run in time, as the sounds next to a verdict would give it away.

    It has a run of each kind of verdict, or the folds with most calls would all score lower.
    """
    folds, after = np.empty(len(scores), int), scores.copy()
    for is_own in is_call, ~is_call:
        folds[is_own] = np.arange(is_own.sum()) * _FOLDS // is_own.sum()
    for is_held in (folds == fold for fold in range(_FOLDS)):
        residual = learner.fit(values[~is_held], scores[~is_held], is_call[~is_held])
        after[is_held] = shifted_scores(scores[is_held], residual.shifts(values[is_held]), floor)
    return after


def _embed(
    model: ModelMetadata,
    scan: ScanResults,
    verdicts: pd.DataFrame,
    more: pd.DataFrame,
    folder: Path,
) -> dict[int, embeddings.Embedded]:
    """Embed all the verdicts, and those of the other calls whose recordings are there."""
    calls, embedded = pd.concat([verdicts, more]), {}
    calls, embedder = calls[~calls.index.duplicated()], embeddings.CallEmbedder(model, scan)
    with tqdm(desc="Listening", total=len(calls), unit="call", delay=2, disable=None) as progress:
        for filename, own in calls.groupby("filename"):
            try:
                for call in embedder.embed(own):
                    embedded[call.row] = call
                    progress.update()
            except InputError as error:
                if filename in verdicts["filename"].to_numpy():
                    raise InputError(
                        f"{error} (python -m narw_tf.review {folder} --recordings=FOLDER --noserve)"
                    ) from None
    return embedded


def _with_thresholds(model: ModelMetadata, lessons: Sequence[_Lesson]) -> ModelMetadata:
    measured = {lesson.column: lesson.false_alarms for lesson in lessons if lesson.false_alarms}
    if not measured:
        return model
    rate, hours = model.detection_false_per_hour, next(iter(measured.values())).hours
    bounds = [FalseAlarms(t, rate, 0, rate, hours) for t in model.detection_thresholds.values()]
    alarms = [measured.get(n, old) for n, old in enumerate(model.false_alarms or bounds, 1)]
    return replace(
        model,
        threshold=alarms[0].threshold,
        detection_threshold=alarms[0].threshold,
        detection_false_per_hour=alarms[0].per_hour,
        class_thresholds=tuple(of_class.threshold for of_class in alarms),
        false_alarms=tuple(alarms),
    )


def _save(model: ModelMetadata, lessons: Sequence[_Lesson], path: Path) -> None:
    layers = read_layers(model.source)
    old_count = len(layers)
    for lesson in lessons:
        if lesson.residual:
            layer = residual_layer(
                *(f"residual{len(layers)}", ["embedding", layers[-1].name], lesson.residual),
                column=lesson.column,
                floor=lesson.floor,
                multi_label=model.multi_label,
                verdict_ids=" ".join(lesson.verdicts["verdict_id"]),
            )
            layers.append(layer)
    stated = replace(model, format_version=max(model.format_version, FORMAT_VERSION))
    save_model(path, stated, layers[old_count:], model.source)


def _metrics(old: ModelMetadata, new: ModelMetadata, lessons: Sequence[_Lesson]) -> dict[str, Any]:
    """`after` is of the model that is written, also where it has not learnt."""
    classes, gains = [], []
    for lesson in lessons:
        label, verdicts = old.class_names[lesson.column], lesson.verdicts
        entry: dict[str, Any] = {"label": label, "threshold": new.detection_thresholds[label]}
        entry["references"] = len(lesson.residual.weights) if lesson.residual else 0
        if not lesson.residual:
            held_out = verdicts["after"].to_numpy(), verdicts["is_call"].to_numpy()
            entry["declined_average_precision"] = checking.average_precision(*held_out)
            verdicts = verdicts.assign(after=verdicts["before"])
        if lesson.false_alarms:
            entry["false_alarms"] = lesson.false_alarms._asdict()
        thresholds = {"before": old.detection_thresholds[label], "after": entry["threshold"]}
        classes.append(entry | checking.figures(verdicts, thresholds))
        gains.append(checking.resampled_gains(verdicts))
    low, high = np.nanquantile(np.mean(gains, axis=0), [0.05, 0.95]).tolist()
    names = _AP_BEFORE, _AP_AFTER
    has_learnt = any(lesson.residual for lesson in lessons)
    return {
        **{name: float(np.mean([entry[name] for entry in classes])) for name in names},
        "gain_interval": [low, high],
        "outcome": WORSE if not has_learnt else BETTER if low > 0 else UNCLEAR,
        "classes": classes,
    }
