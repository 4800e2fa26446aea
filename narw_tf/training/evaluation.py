"""The job that scores a saved model on other clips."""

import hashlib
import logging
from pathlib import Path

from narw_tf.data import sources
from narw_tf.data.decoding import decode_clips
from narw_tf.errors import InputError
from narw_tf.output_folder import OutputFolder, default_path
from narw_tf.runtime import start_tensorflow
from narw_tf.training.config import EvaluateConfig
from narw_tf.training.plan import require_both_sides
from narw_tf.training.result import Result, read_result

log = logging.getLogger(__name__)


def evaluate_clips(config: EvaluateConfig) -> Result:
    """Score a saved model on class folders, or on the `test/` of a folder that has one.

    Raises:
        InputError: If the model, the clips or the output folder cannot be used.
    """
    notes: list[str] = []
    files = sources.find_test_files(config.data_paths, notes)
    start_tensorflow()
    from narw_tf.models.classifier import load_model
    from narw_tf.training import scoring

    model = load_model(str(config.model))
    if config.clip_samples not in (None, model.clip_samples):
        seconds = model.clip_samples / model.sample_rate_hz
        raise InputError(
            f"{config.model} takes {seconds:g} s clips; use --clip_seconds={seconds:g}"
        )
    clips = decode_clips(
        files,
        tuple(model.class_names),
        channel=config.channel,
        clip_samples=model.clip_samples,
        crop=config.clip_samples is not None,
    )
    require_both_sides(clips)
    if model.simulated:
        notes.append("The model was trained on simulated audio alone.")

    weights = hashlib.sha256(b"".join(array.tobytes() for array in model.get_weights()))
    identity = {
        "command": "evaluate",
        "model_fingerprint": weights.hexdigest()[:16],
        "test_fingerprint": clips.fingerprint(),
    }
    record = {**config.values(deciding=False), **config.values(deciding=True)}
    path = Path(config.output_dir or default_path("evaluate", identity)).expanduser()
    if (path / "model.keras").exists():
        raise InputError(
            f"{path} holds a run, whose results would be lost; use another --output_dir"
        )
    folder = OutputFolder(
        path, identity, record, ("predictions.csv", "report.html"), config.overwrite
    )
    if folder.is_finished():
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return read_result(path)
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
    return read_result(path)
