"""The jobs on clips: training a model, and scoring a saved one. Each checks its input first."""

import copy
import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from narw_tf import __version__
from narw_tf.clips.selection import read_test_clips
from narw_tf.errors import InputError
from narw_tf.html.table import TABLE_KEYS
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
)
from narw_tf.run.config import CompareConfig, EvaluateConfig, RunConfig
from narw_tf.run.material import data_request
from narw_tf.run.plan import Plan, make_plan
from narw_tf.runtime import start_tensorflow

if TYPE_CHECKING:
    from narw_tf.run.own import OwnParts

log = logging.getLogger(__name__)

_MODEL, _CHECKPOINT, _TENSORBOARD = "model.keras", "checkpoint.npz", "tensorboard"
_PREDICTIONS = "predictions.csv"
_REPORTS = (_PREDICTIONS, "report.html")
_TRAINING_KEYS = ("notes", "device", "trained_in", "best_step", "history")
# Any other setting is left out of a default folder's name while it is None. A config.json that
# lacks it agrees with None too, so a new setting keeps earlier folders valid if None is how they
# were trained.
_ALWAYS_IN_FOLDER_NAME = ("anchor_classes", "channel", "clip_seconds", "init_fingerprint")


def train(
    config: RunConfig, *, loss: Any = None, backbone: Any = None, callbacks: Sequence[Any] = ()
) -> Result:
    """Train a classifier, score it once on the test clips, and fill the output folder.

    A run that was killed resumes, and one that has finished is only read. Training seeds Python,
    NumPy and TensorFlow, and turns on TensorFlow's deterministic ops, for the whole process.

    Args:
        config: The data and the settings, named as the flags of `python -m narw_tf.run`.
        loss: A Keras loss of your own. The config's `loss` still decides the network's outputs.
        backbone: A Keras model of your own, from waveforms to `(batch, features)`.
        callbacks: Keras callbacks, which get the validation figures as `val_f1` and the like.

    Returns:
        The output folder, which holds `model.keras` unless `metrics_only`, and the content of its
        `metrics.json`. With `seeds`, it holds a run folder for each, and the metrics are those of
        `compare_runs`.

    Raises:
        InputError: If the data, the settings or the output folder cannot be used.

    Example:
        >>> result = train(RunConfig(data="clips", loss="triplet"))  # doctest: +SKIP
        >>> result.metrics["f1"], result.output_dir / "model.keras"  # doctest: +SKIP
    """
    own = None
    if loss is not None or backbone is not None or callbacks:
        start_tensorflow()
        from narw_tf.run.own import OwnParts

        own = OwnParts(loss, backbone, callbacks or ())
    return _train_seeds(config, own) if config.seeds else _train_once(config, own)


def _train_seeds(config: RunConfig, own: "OwnParts | None") -> Result:
    from narw_tf.compare.comparison import PRODUCTS, SEED_FOLDER, compare_runs

    settings = config.values(deciding=True) | config.values(deciding=False)
    unnamed = {"seeds", "overwrite", "metrics_only"}
    named = {name: settings[name] for name in settings.keys() - unnamed}
    path = output_path(config.output_dir, f"seeds_{config.scenario}_{config.loss}", named)
    # Another command's folder is refused before the training, not after it.
    earlier = OutputFolder(path, {"command": "compare"}, {}, PRODUCTS, config.overwrite).finished()
    if earlier and not any(path.glob(SEED_FOLDER.format("*"))):
        raise InputError(f"{path} holds a comparison of other runs; choose another --output_dir")
    folders = {seed: path / SEED_FOLDER.format(seed) for seed in config.seed_numbers()}
    for seed, folder in folders.items():
        # What a callback remembers of one seed, such as its best figure, must not steer the next.
        fresh = own and replace(own, callbacks=[copy.copy(each) for each in own.callbacks])
        _train_once(replace(config, seeds=None, seed=seed, output_dir=folder), fresh)
    comparison = CompareConfig(runs=folders.values(), output_dir=path)
    with suppress(InputError):  # It is of other seeds. One of these seeds is left untouched.
        return compare_runs(comparison)
    return compare_runs(replace(comparison, overwrite=True))


def _train_once(config: RunConfig, own: "OwnParts | None") -> Result:
    plan = own.plan(config) if own else _early_plan(config) or make_plan(config)
    folder = _run_folder(plan, config.values(deciding=False))
    model_path = folder.path / _MODEL
    result = folder.finished([_PREDICTIONS] if config.metrics_only else _REPORTS, TABLE_KEYS)
    if result and (config.metrics_only or _is_model(model_path)):
        log.info("This run has finished already; --overwrite repeats it.")
        if own and own.callbacks:  # Only their classes are recorded, so they may have changed.
            log.warning("The callbacks were not used; overwrite=True trains %s again.", folder.path)
        return result
    weights = plan.init.read(plan.class_names)
    title = f"{config.loss}, {config.scenario}"
    shown = {"data": config.data or "simulated", **plan.settings}
    with folder.claimed():
        start_tensorflow()
        # Training again could give another model than the one that the user has scanned with.
        if _is_model(model_path) and not (folder.path / _CHECKPOINT).exists():
            metrics = _score_again(plan, folder.path, title, shown)
        else:
            metrics = _train_and_score(
                plan, weights, own, folder.path, title, shown, keeps_model=not config.metrics_only
            )
        result = folder.finish(metrics)
        (folder.path / _CHECKPOINT).unlink(missing_ok=True)
    return result


def evaluate_clips(config: EvaluateConfig) -> Result:
    """Score a saved model on clips, annotated recordings or databases; of a `test/`, only that.

    Args:
        config: The model and the data, named as the flags of `python -m narw_tf.evaluate`.

    Returns:
        The output folder, and the content of its `metrics.json`.

    Raises:
        InputError: If the model, the clips or the output folder cannot be used.

    Example:
        >>> evaluate_clips(EvaluateConfig(model="bundled", data="clips")).metrics  # doctest: +SKIP
    """
    metadata = read_metadata(str(config.model))
    request = data_request(config, metadata.sample_rate_hz)
    if request.clip_samples not in (None, metadata.clip_samples):
        seconds = f"{metadata.clip_s:g}"
        raise InputError(f"{config.model} takes {seconds} s clips; use --clip_seconds={seconds}")
    notes: list[str] = []
    request = replace(
        request,
        data=(),
        test_data=request.data,
        min_rate_hz=2 * metadata.band_hz[1],
        multi_label=metadata.multi_label,
    )
    clips = read_test_clips(request, metadata.class_names, metadata.clip_samples, notes)
    if metadata.simulated:
        notes.append("The model was trained on simulated audio alone.")

    start_tensorflow()
    from narw_tf.models.classifier import load_model
    from narw_tf.run.scoring import score, write_results

    model = load_model(str(config.model))
    weights = hashlib.sha256(b"".join(array.tobytes() for array in model.get_weights()))
    names = hashlib.sha256(ascii(clips.filenames.tolist()).encode())
    identity = {
        "command": "evaluate",
        "model_fingerprint": weights.hexdigest()[:16],
        "test_fingerprint": clips.fingerprint(),
        "filenames_fingerprint": names.hexdigest()[:16],  # They are in predictions.csv.
    }
    path = output_path(config.output_dir, "evaluate", identity)
    folder = OutputFolder(path, identity, vars(config), _REPORTS, config.overwrite)
    if result := folder.finished(_REPORTS, TABLE_KEYS):
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return result
    for note in notes:
        log.info(note)
    title = f"Evaluation of {config.model}"
    shown = {"model": config.model, "data": config.data, **identity}
    with folder.claimed():
        metrics = write_results(path, score(model, clips), title, shown, {"notes": notes})
        return folder.finish(metrics)


def _early_plan(config: RunConfig) -> Plan | None:
    """The plan of this run's folder, if that began before models had bands of their own."""
    if config.overwrite:
        return None
    if config.output_dir:
        is_early = _is_early(Path(config.output_dir).expanduser())
        return make_plan(config, is_early=True) if is_early else None
    if any(map(_is_early, Path("runs").glob(f"*{config.scenario}_{config.loss}_*"))):
        with suppress(InputError):
            plan = make_plan(config, is_early=True)
            if _is_early(_run_folder(plan, config.values(deciding=False)).path):
                return plan
    return None


def _is_early(folder: Path) -> bool:
    with suppress(InputError):
        stored = read_json(folder / CONFIG_FILE)
        return stored.get("command") == "run" and "band_hz" not in stored
    return False


def _run_folder(plan: Plan, places: dict[str, Any]) -> OutputFolder:
    """The run's output folder. `places` are the settings that do not decide the result."""
    splits, settings = plan.clips.by_name(), plan.settings
    fingerprints = {f"{name}_fingerprint": clips.fingerprint() for name, clips in splits.items()}
    identity = {"command": "run", **settings, **fingerprints}
    record = {
        **places,
        "init_path": plan.init.file and str(plan.init.file),
        "class_names": plan.class_names,
        "clips": {name: clips.counts() for name, clips in splits.items()},
        "narw_tf_version": __version__,
    }
    title = f"{'simulated_' * settings['simulated']}{settings['scenario']}_{settings['loss']}"
    named = {k: v for k, v in identity.items() if v is not None or k in _ALWAYS_IN_FOLDER_NAME}
    path = output_path(places["output_dir"], title, named)
    if plan.init.file and plan.init.file.resolve() == (path / _MODEL).resolve():
        raise InputError(f"the --init model in {path} would be replaced; use another --output_dir")
    products = (_MODEL, *_REPORTS, _TENSORBOARD, _CHECKPOINT)
    return OutputFolder(path, identity, record, products, places["overwrite"])


def _is_model(path: Path) -> bool:
    with suppress(InputError):
        return bool(read_metadata(path))
    return False


def _train_and_score(
    plan: Plan,
    weights: LayerWeights,
    own: "OwnParts | None",
    folder: Path,
    title: str,
    settings: dict[str, Any],
    *,
    keeps_model: bool,
) -> dict[str, Any]:
    """Train from the folder's checkpoint or from `weights`, and return the test clips' metrics."""
    from narw_tf.run.scoring import score, write_predictions, write_results
    from narw_tf.run.tensorboard_log import TensorBoardLog
    from narw_tf.run.thresholds import set_scan_thresholds
    from narw_tf.run.trainer import Trainer

    if (folder / METRICS_FILE).exists():
        log.info("%s is missing or damaged, so it is trained again.", folder / _MODEL)
        (folder / METRICS_FILE).unlink()  # It would vouch for the new model.
    trainer, notes = Trainer(plan, weights, own), list(plan.notes)
    machine = {"device": trainer.hardware.device, "trained_in": trainer.hardware.precision}
    audio = "simulated audio" if plan.clips.train.simulated else "your clips"
    log.info("Training %s on %s (%s, %s), into %s", title, audio, *machine.values(), folder)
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

    with TensorBoardLog(folder / _TENSORBOARD, plan.settings, trainer.history) as board:
        board.add_examples(plan.clips.train.waveforms, plan.clips.train.labels, plan.class_names)
        trainer.fit(folder / _CHECKPOINT if keeps_model else None, after_epoch=board.add_epoch)
        model = trainer.best_classifier()
        if keeps_model:
            for note in set_scan_thresholds(model, plan.clips).false_alarm_notes:
                log.info(note)
                notes.append(note)
            with replaced_atomically(folder / _MODEL) as scratch:
                model.save(scratch)
        scored = score(model, plan.clips.test)
        board.add_test(scored, trainer.step)
    training: dict[str, Any] = {"notes": notes, **machine}
    training |= {"best_step": trainer.best_epoch["step"], "history": trainer.history}
    if not keeps_model:
        return write_predictions(folder, scored) | training
    return write_results(folder, scored, title, settings | machine, training)


def _score_again(plan: Plan, folder: Path, title: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the results of a finished run from its model, with what is left of its history."""
    from narw_tf.models.classifier import load_model
    from narw_tf.run.scoring import score, write_results

    log.info("Results in %s are missing or damaged, so its model is scored again.", folder)
    training: dict[str, Any] = {"notes": plan.notes}
    with suppress(InputError, KeyError):
        stored = read_json(folder / METRICS_FILE)
        training = {name: stored[name] for name in _TRAINING_KEYS}
    scored = score(load_model(folder / _MODEL), plan.clips.test)
    return write_results(folder, scored, title, settings, training)
