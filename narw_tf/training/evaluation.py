"""The job that scores a saved model on other clips."""

import hashlib
import logging

from narw_tf.data.selection import read_test_clips
from narw_tf.errors import InputError
from narw_tf.outputs import METRICS_FILE, OutputFolder, Result, output_path, read_json
from narw_tf.runtime import start_tensorflow
from narw_tf.training.config import EvaluateConfig

log = logging.getLogger(__name__)


def evaluate_clips(config: EvaluateConfig) -> Result:
    """Score a saved model on clips, annotated recordings or databases; of a `test/`, only that.

    Raises:
        InputError: If the model, the clips or the output folder cannot be used.
    """
    notes: list[str] = []
    request = config.request((), config.data, config.positive_class, config.background_class)
    start_tensorflow()
    from narw_tf.models.classifier import load_model
    from narw_tf.training import scoring

    model = load_model(str(config.model))
    if config.clip_samples not in (None, model.clip_samples):
        seconds = model.clip_samples / model.sample_rate_hz
        raise InputError(
            f"{config.model} takes {seconds:g} s clips; use --clip_seconds={seconds:g}"
        )
    clips = read_test_clips(request, tuple(model.class_names), model.clip_samples, notes)
    if model.simulated:
        notes.append("The model was trained on simulated audio alone.")

    weights = hashlib.sha256(b"".join(array.tobytes() for array in model.get_weights()))
    names = hashlib.sha256(ascii(clips.filenames.tolist()).encode())
    identity = {
        "command": "evaluate",
        "model_fingerprint": weights.hexdigest()[:16],
        "test_fingerprint": clips.fingerprint(),
        "filenames_fingerprint": names.hexdigest()[:16],  # They are in predictions.csv.
    }
    record = {**config.values(deciding=False), **config.values(deciding=True)}
    path = output_path(config.output_dir, "evaluate", identity)
    folder = OutputFolder(
        path, identity, record, ("predictions.csv", "report.html"), config.overwrite
    )
    if result := folder.finished():
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return result
    for note in notes:
        log.info(note)
    with folder.claimed():
        scoring.write_results(
            path,
            scoring.score(model, clips),
            title=f"Evaluation of {config.model}",
            simulated=False,
            notes=notes,
            settings={"model": config.model, "data": config.data_paths, **identity},
            training={},
        )
    return Result(path, read_json(path / METRICS_FILE))
