"""The `run` command's work: its folder, training, the test, and the final model."""

import copy
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from narw_tf import __version__
from narw_tf.errors import InputError
from narw_tf.html.table import TABLE_KEYS, NextStep, shell_command
from narw_tf.models.imagenet import LayerWeights
from narw_tf.models.metadata import read_metadata
from narw_tf.outputs import (
    CONFIG_FILE,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    replaced_atomically,
    write_csv,
)
from narw_tf.run.config import RunConfig
from narw_tf.run.plan import Plan, make_plan
from narw_tf.runtime import require_tensorflow, start_tensorflow

if TYPE_CHECKING:
    from narw_tf.html.clip_report import ScoredClips
    from narw_tf.run.own import OwnParts

log = logging.getLogger(__name__)

_MODEL, _FINAL_MODEL, _CHECKPOINT = "model.keras", "final_model.keras", "checkpoint.npz"
_PREDICTIONS, _REPORT, _TENSORBOARD = "predictions.csv", "report.html", "tensorboard"
_CLIPS = "clips.csv"
_LOG_FILES = ("events.out.tfevents.*", "embeddings.tsv", "metadata.tsv", "projector_config.pbtxt")
_LOGS = tuple(f"{_TENSORBOARD}/{pattern}" for pattern in _LOG_FILES)
_PRODUCTS = (_MODEL, _FINAL_MODEL, _PREDICTIONS, _CLIPS, _REPORT, _CHECKPOINT, *_LOGS)
_TRAINING_KEYS = ("notes", "device", "trained_in", "best_step", "history")
_RECIPE_VERSION = 1  # Raise it in a release that changes a default, or how a run trains.


def train(
    config: RunConfig | None = None,
    *,
    loss: Any = None,
    backbone: Any = None,
    callbacks: Sequence[Any] = (),
    **flags: Any,
) -> Result:
    """Train a classifier, score it once on the test clips, and fill the output folder.

    A run that was killed resumes, and one that has finished is only read. Training seeds Python,
    NumPy and TensorFlow, and turns on TensorFlow's deterministic ops, for the whole process.

    Args:
        config: The data and the settings, named as the flags of `python -m narw_tf.run`.
        loss: The name of a loss, as the flag takes it, or a Keras loss of your own. With your
            own, the config's `loss` still decides the network's outputs.
        backbone: The name of a backbone, or your own Keras model from waveforms to
            `(batch, features)`.
        callbacks: Keras callbacks, which get the validation figures as `val_f1` and the like.
        **flags: The config's other settings, as keywords.

    Returns:
        The output folder, which holds `model.keras` unless `metrics_only`, and the content of its
        `metrics.json`. With `seeds`, it holds a run folder for each, and the metrics are those of
        `compare_runs`.

    Raises:
        InputError: If the data, the settings or the output folder cannot be used.

    Example:
        >>> result = train(data="clips", loss="triplet")  # doctest: +SKIP
        >>> result.metrics["f1"], result.output_dir / "model.keras"  # doctest: +SKIP
    """
    if isinstance(loss, str):
        flags["loss"], loss = loss, None
    if isinstance(backbone, str):
        flags["backbone"], backbone = backbone, None
    config = RunConfig.given(config, flags)
    require_tensorflow()
    own = None
    if loss is not None or backbone is not None or callbacks:
        start_tensorflow()
        from narw_tf.run.own import OwnParts

        own = OwnParts(loss, backbone, callbacks or ())
    return _train_seeds(config, own) if config.seeds else _train_once(config, own)


def _train_seeds(config: RunConfig, own: "OwnParts | None") -> Result:
    from narw_tf.compare.comparison import PRODUCTS, SEED_FOLDER, compare_runs

    settings = config.values(deciding=True) | config.values(deciding=False)
    unnamed = {"seeds", "overwrite", "metrics_only", "final_model", "min_roc_auc"}
    named = {name: settings[name] for name in settings.keys() - unnamed}
    path = output_path(config.output_dir, f"seeds_{config.scenario}_{config.loss}", named)
    # Another command's folder is refused before the training, not after it.
    earlier = OutputFolder(path, {"command": "compare"}, {}, PRODUCTS, config.overwrite).finished()
    if earlier and not any(path.glob(SEED_FOLDER.format("*"))):
        raise InputError(f"{path} holds a comparison of other runs; choose another --output_dir")
    folders = {seed: path / SEED_FOLDER.format(seed) for seed in config.seed_numbers()}
    for folder in folders.values():
        _refuse_losing_a_model(config, folder)
    for seed, folder in folders.items():
        # What a callback remembers of one seed, such as its best figure, must not steer the next.
        fresh = own and replace(own, callbacks=list(map(copy.copy, own.callbacks)))
        _train_once(replace(config, seeds=None, seed=seed, output_dir=folder), fresh)
    with suppress(InputError):  # It is of other seeds. One of these seeds is left untouched.
        return compare_runs(runs=folders.values(), output_dir=path)
    return compare_runs(runs=folders.values(), output_dir=path, overwrite=True)


def _train_once(config: RunConfig, own: "OwnParts | None") -> Result:
    plan = own.plan(config) if own else make_plan(config)
    folder = _run_folder(plan, config)
    _refuse_losing_a_model(config, folder.path)
    has_model = _is_model(folder.path / _MODEL)
    files = [_PREDICTIONS, _CLIPS] if config.metrics_only else [_PREDICTIONS, _CLIPS, _REPORT]
    result = _result_of_earlier_release(folder, config) or folder.finished(files, TABLE_KEYS)
    if result and (config.metrics_only or has_model):
        log.info("This run has finished already; --overwrite repeats it.")
        if own and own.callbacks:  # Only their classes are recorded, so they may have changed.
            log.warning("The callbacks were not used; overwrite=True trains %s again.", folder.path)
    else:
        weights = plan.init.read(plan.class_names)
        with folder.claimed():
            start_tensorflow()
            if not (folder.path / _CLIPS).exists():  # The user may have begun to edit it.
                table = plan.clips.table
                write_csv(folder.path / _CLIPS, list(table), table.fillna("").to_numpy().tolist())
            # Training again could give another model than the one that the user has scanned with.
            if _is_model(folder.path / _MODEL) and not (folder.path / _CHECKPOINT).exists():
                metrics = _score_again(plan, config, folder.path)
            else:
                metrics = _train_and_score(plan, config, weights, own, folder.path)
            result = folder.finish(metrics)
            (folder.path / _CHECKPOINT).unlink(missing_ok=True)
    if config.final_model and not _is_model(folder.path / _FINAL_MODEL):
        with replace(folder, overwrite=False).claimed():
            _fit_final_model(plan, own, result)
    return result


def _run_folder(plan: Plan, config: RunConfig) -> OutputFolder:
    splits, settings = plan.clips.by_name(), plan.settings
    fingerprints = {f"{name}_fingerprint": clips.fingerprint() for name, clips in splits.items()}
    identity = {"command": "run", **settings, **fingerprints}
    record = {
        **config.values(deciding=False),
        "init_path": plan.init.file and str(plan.init.file),
        "class_names": plan.class_names,
        "clips": {name: clips.counts() for name, clips in splits.items()},
        "narw_tf_version": __version__,
        "recipe_version": _RECIPE_VERSION,
    }
    title = f"{'simulated_' * settings['simulated']}{config.scenario}_{config.loss}"
    path = output_path(config.output_dir, title, identity)
    replaced = [(path / name).resolve() for name in (_MODEL, _FINAL_MODEL)]
    if plan.init.file and plan.init.file.resolve() in replaced:
        raise InputError(f"the --init model in {path} would be replaced; use another --output_dir")
    tables = {Path(str(table)).expanduser().resolve() for table in cast(Any, config.annotations)}
    if (path / _CLIPS).exists() and tables & {path.resolve(), (path / _CLIPS).resolve()}:
        raise InputError(f"{path / _CLIPS} would be replaced; use another --output_dir")
    return OutputFolder(path, identity, record, _PRODUCTS, config.overwrite)


def _refuse_losing_a_model(config: RunConfig, folder: Path) -> None:
    models = [name for name in (_MODEL, _FINAL_MODEL) if (folder / name).exists()]
    if models and config.metrics_only and config.overwrite:
        raise InputError(
            f"--overwrite would delete {folder / models[0]}, and --metrics_only makes no other; "
            "drop one of them, or choose another --output_dir"
        )


def _result_of_earlier_release(folder: OutputFolder, config: RunConfig) -> Result | None:
    """Return the result of a run that an earlier release made of these clips, with its defaults.

    Raises:
        InputError: If that run is unfinished, or is not what the command asks for.
    """
    stored: dict[str, Any] = {}
    with suppress(InputError):
        stored = read_json(folder.path / CONFIG_FILE)
    is_earlier = stored.get("command") == "run" and stored.get("recipe_version") != _RECIPE_VERSION
    if config.overwrite or not is_earlier:
        return None
    has_model = _is_model(folder.path / _MODEL)
    if not (has_model or (folder.path / METRICS_FILE).exists()):
        raise InputError(
            f"{folder.path} holds a run that an earlier release left unfinished, which this one "
            "cannot resume; finish it with that release, or pass --overwrite to start again"
        )
    today = json.loads(json.dumps(folder.identity))
    changed = [name for name in today if (stored.get(name) or None) != (today[name] or None)]
    defaulted = {name for name in today if getattr(config, name, "") is None}
    if config.init == "bundled":  # Each release has its own.
        defaulted.add("init_fingerprint")
    asked = {name: today[name] for name in ("command", *changed) if name not in defaulted}
    result = replace(folder, identity=asked).finished([_PREDICTIONS], TABLE_KEYS)
    if not (result and (has_model or config.metrics_only)) or config.final_model:
        raise InputError(
            f"{folder.path} holds a run of an earlier release, to which this one cannot add; "
            "choose another --output_dir, or pass --overwrite to train again"
        )
    if changed:
        differences = (f"{name}={stored.get(name)}, not {today[name]}" for name in changed)
        log.warning("An earlier release trained this run, with %s.", "; ".join(differences))
    return result


def _is_model(path: Path) -> bool:
    with suppress(InputError):
        return bool(read_metadata(path))
    return False


def _train_and_score(
    plan: Plan, config: RunConfig, weights: LayerWeights, own: "OwnParts | None", folder: Path
) -> dict[str, Any]:
    """Train from the folder's checkpoint or from `weights`, and return the test clips' metrics."""
    from narw_tf.run.tensorboard_log import TensorBoardLog
    from narw_tf.run.thresholds import set_scan_thresholds
    from narw_tf.run.trainer import Trainer
    from narw_tf.scoring import score, write_predictions

    if (folder / METRICS_FILE).exists():
        log.info("%s is missing or damaged, so it is trained again.", folder / _MODEL)
        (folder / METRICS_FILE).unlink()  # It would vouch for the new model.
    trainer, notes = Trainer(plan, weights, own), list(plan.notes)
    machine = {"device": trainer.hardware.device, "trained_in": trainer.hardware.precision}
    audio = "simulated audio" if plan.clips.train.simulated else "your clips"
    log.info(
        "Training %s on %s (%s, %s), into %s", _title(config), audio, *machine.values(), folder
    )
    if plan.init.file and trainer.fresh_layers:
        notes.append(
            f"The --init model has no weights that fit {', '.join(trainer.fresh_layers)}, as its "
            "classes, loss or clip length differ; the other layers start from it."
        )
    for note in notes:
        log.info(note)
    if (folder / _CHECKPOINT).exists():
        trainer.resume(folder / _CHECKPOINT)
        log.info("Resuming after step %d of %d.", trainer.step, plan.steps)

    for path in [path for pattern in _LOGS for path in folder.glob(pattern)]:
        path.unlink()  # The log starts again from the history, so that it shows each epoch once.
    with TensorBoardLog(folder / _TENSORBOARD, plan.settings, trainer.history) as board:
        board.add_examples(plan.clips.train, plan.band_hz)
        checkpoint = None if config.metrics_only else folder / _CHECKPOINT
        trainer.fit(checkpoint, after_epoch=board.add_epoch)
        model = trainer.best_classifier()
        if not config.metrics_only:
            for note in set_scan_thresholds(model, plan.clips).false_alarm_notes:
                log.info(note)
                notes.append(note)
            with replaced_atomically(folder / _MODEL) as scratch:
                model.save(scratch)
        scored = score(model, plan.clips.test)
        board.add_result(scored, trainer.best_epoch, trainer.step)
    training: dict[str, Any] = {"notes": notes, **machine}
    training |= {"best_step": trainer.best_epoch["step"], "history": trainer.history}
    if config.metrics_only:
        return write_predictions(folder, scored) | training
    return _write_results(plan, config, folder, scored, training)


def _score_again(plan: Plan, config: RunConfig, folder: Path) -> dict[str, Any]:
    """Rewrite the results of a finished run from its model, with what is left of its history."""
    from narw_tf.models.classifier import load_model
    from narw_tf.scoring import score

    log.info("Results in %s are missing or damaged, so its model is scored again.", folder)
    training: dict[str, Any] = {"notes": plan.notes}
    with suppress(InputError, KeyError):
        stored = read_json(folder / METRICS_FILE)
        training = {name: stored[name] for name in _TRAINING_KEYS}
    scored = score(load_model(folder / _MODEL), plan.clips.test)
    return _write_results(plan, config, folder, scored, training)


def _fit_final_model(plan: Plan, own: "OwnParts | None", tested: Result) -> None:
    """Repeat a finished run's schedule on all its clips, and keep that run's thresholds."""
    start_tensorflow()
    import keras

    from narw_tf.models.classifier import ClipClassifier
    from narw_tf.run.own import OwnParts
    from narw_tf.run.trainer import Trainer
    from narw_tf.scoring import score

    folder, history = tested.output_dir, tested.metrics.get("history")
    if not history:
        raise InputError(f"{folder} has lost the record of its training; pass --overwrite")
    clips = plan.clips.for_final_fit()
    plan = replace(
        plan,
        clips=clips,
        augmenter=plan.augmenter and replace(plan.augmenter, clips=clips.train),
        steps=tested.metrics["best_step"],
        patience=None,
        keeps_last=True,
    )
    # No clip is held out any more, so none can say when to lower the rate or to stop.
    same_rates = keras.callbacks.LearningRateScheduler(
        lambda epoch, _: history[epoch]["train/learning_rate"]
    )
    own = replace(own or OwnParts(), callbacks=[] if plan.anneals else [same_rates])
    log.info("Training the final model on all %s clips.", f"{len(clips.train):,}")
    trainer = Trainer(plan, plan.init.read(plan.class_names), own)
    trainer.fit(None, after_epoch=lambda epoch: None)
    model = ClipClassifier(trainer.best_classifier(), read_metadata(folder / _MODEL))
    if score(model, clips.test).warnings and not tested.metrics["warnings"]:
        raise InputError(
            f"the final model has not learnt its own clips, so it is not kept; use "
            f"{folder / _MODEL}, or train with more --steps or another --seed"
        )
    with replaced_atomically(folder / _FINAL_MODEL) as scratch:
        model.save(scratch)


def _write_results(
    plan: Plan, config: RunConfig, folder: Path, scored: "ScoredClips", training: dict[str, Any]
) -> dict[str, Any]:
    from narw_tf.scoring import write_results

    machine = {name: training.get(name) for name in ("device", "trained_in")}
    shown = {"data": config.data or "simulated", **plan.settings, **machine}
    steps = _next_steps(folder, plan.clips.train.simulated)
    return write_results(
        folder, scored, _title(config), shown, training, steps, plan.clips.suspects
    )


def _title(config: RunConfig) -> str:
    return f"{config.loss}, {config.scenario}"


def _next_steps(folder: Path, is_simulated: bool) -> list[NextStep]:
    if is_simulated:
        return [
            NextStep(
                "This model has met no real call. To find upcalls in your recordings, use the "
                "bundled one.",
                shell_command("detect", "RECORDINGS", output_dir="scan"),
            ),
            NextStep(
                "Or train on your own calls, from recordings and a table of their times.",
                shell_command("run", data="RECORDINGS", annotations="TABLE"),
            ),
        ]
    return [
        NextStep(
            "Scan your recordings with this model.",
            shell_command("detect", "RECORDINGS", model=folder, output_dir="scan"),
        ),
        NextStep("Then confirm or reject what it has found.", shell_command("review", "scan")),
        NextStep(
            "These figures hold for audio like the test clips. Before you rely on the model at "
            "another site, score it on clips from there.",
            shell_command("evaluate", model=folder, data="CLIPS"),
        ),
    ]
