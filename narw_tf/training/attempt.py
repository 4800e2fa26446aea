"""One attempt at a run, from its last checkpoint to its results."""

import logging
from pathlib import Path

from tqdm import tqdm

from narw_tf.models.imagenet import LayerWeights
from narw_tf.outputs import replaced_atomically
from narw_tf.reports.tensorboard_log import TensorBoardLog
from narw_tf.training import scoring
from narw_tf.training.checkpoint import Checkpoint
from narw_tf.training.finishing import best_classifier
from narw_tf.training.plan import Plan
from narw_tf.training.trainer import Trainer

log = logging.getLogger(__name__)

_EXAMPLES_PER_CLASS = 4


def train_and_report(plan: Plan, initial_weights: LayerWeights, folder: Path) -> None:
    simulated, checkpoint_path = plan.clips.train.simulated, folder / "checkpoint.npz"
    trainer = Trainer(plan, initial_weights)
    machine = {"device": trainer.hardware.device, "trained_in": trainer.hardware.precision}
    title = f"{plan.config.loss}, {plan.config.scenario}"
    audio = "simulated audio" if simulated else "your clips"
    log.info("Training %s on %s (%s, %s), into %s", title, audio, *machine.values(), folder)
    if plan.start.file and trainer.fresh_layers:
        plan.notes.append(
            f"The --init model has no weights that fit {', '.join(trainer.fresh_layers)}, as its "
            "classes, loss or clip length differ; the other layers start from it."
        )
    for note in plan.notes:
        log.info(note)
    if checkpoint_path.exists():
        trainer.restore(Checkpoint.load(checkpoint_path))
        log.info("Resuming after step %d of %d.", trainer.step, plan.steps)

    with TensorBoardLog(folder / "tensorboard", plan.settings(), trainer.history) as board:
        train = plan.clips.train
        for label, name in enumerate(train.class_names):
            examples = train.waveforms[train.labels == label][:_EXAMPLES_PER_CLASS]
            board.add_spectrograms(name, scoring.spectrograms(examples))
        _train(trainer, board, checkpoint_path)
        model = best_classifier(trainer)
        with replaced_atomically(folder / "model.keras") as scratch:
            model.save(scratch)
        scored = scoring.score(model, plan.clips.test)
        board.add_test(scored, trainer.step)

    scoring.write_results(
        folder,
        scored,
        title=title,
        simulated=simulated,
        notes=plan.notes,
        settings={"data": plan.config.data_paths or "simulated", **plan.settings(), **machine},
        training={**machine, "best_step": trainer.best_epoch["step"], "history": trainer.history},
    )
    checkpoint_path.unlink()


def _train(trainer: Trainer, board: TensorBoardLog, checkpoint_path: Path) -> None:
    total = trainer.plan.steps
    # Without smoothing, the time remaining includes the validations.
    with tqdm(desc="Training", total=total, initial=trainer.step, unit="step", smoothing=0) as bar:
        while trainer.step < total:
            epoch = trainer.train_epoch(after_step=bar.update)
            trainer.checkpoint().save(checkpoint_path)
            board.add_epoch({**epoch, "train/steps_per_s": trainer.steps_per_s})
            bar.set_postfix_str(
                f"loss {epoch['train/loss']:.3f}, validation AUC {epoch['validation/roc_auc']:.3f}"
            )
