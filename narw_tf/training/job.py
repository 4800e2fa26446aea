"""The training job: check everything, then train, unless that is done already."""

import logging

from narw_tf import __version__
from narw_tf.errors import InputError
from narw_tf.outputs import METRICS_FILE, OutputFolder, Result, output_path, read_json
from narw_tf.runtime import start_tensorflow
from narw_tf.training.config import RunConfig
from narw_tf.training.plan import Plan, make_plan

log = logging.getLogger(__name__)

_PRODUCTS = ("model.keras", "predictions.csv", "report.html", "tensorboard", "checkpoint.npz")


def train(config: RunConfig) -> Result:
    """Train a classifier, score it once on the test clips, and fill the output folder.

    A run that was killed resumes, and one that has finished is only read. Training seeds Python,
    NumPy and TensorFlow, and turns on TensorFlow's deterministic ops, for the whole process.

    Raises:
        InputError: If the data, the settings or the output folder cannot be used.
    """
    plan = make_plan(config)
    folder = _output_folder(plan)
    if result := folder.finished():
        log.info("This run has finished already; --overwrite repeats it.")
        return result
    weights = plan.start.weights(config, plan.class_names)
    with folder.claimed():
        start_tensorflow()
        from narw_tf.training.attempt import train_and_report

        train_and_report(plan, weights, folder.path)
    return Result(folder.path, read_json(folder.path / METRICS_FILE))


def _output_folder(plan: Plan) -> OutputFolder:
    config, splits = plan.config, plan.clips.by_name()
    identity = {
        "command": "run",
        **plan.settings(),
        **{f"{name}_fingerprint": clips.fingerprint() for name, clips in splits.items()},
    }
    record = {
        **config.values(deciding=False),
        "init_path": plan.start.file and str(plan.start.file),
        "class_names": plan.class_names,
        "clips": {name: clips.counts() for name, clips in splits.items()},
        "narw_tf_version": __version__,
    }
    title = f"{'simulated_' if not config.data else ''}{config.scenario}_{config.loss}"
    path = output_path(config.output_dir, title, identity)
    if plan.start.file and plan.start.file.resolve() == (path / "model.keras").resolve():
        raise InputError(f"the --init model in {path} would be replaced; use another --output_dir")
    return OutputFolder(path, identity, record, _PRODUCTS, config.overwrite)
