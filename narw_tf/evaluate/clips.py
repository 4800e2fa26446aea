"""A saved model on clips: its scores against their labels, and its embeddings of them."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soxr
from numpy.typing import NDArray

from narw_tf.clips.clip_set import pad_or_crop
from narw_tf.clips.folders import as_waveforms
from narw_tf.clips.selection import read_test_clips
from narw_tf.errors import InputError
from narw_tf.evaluate.config import EvaluateConfig
from narw_tf.html.table import TABLE_KEYS, NextStep, shell_command
from narw_tf.models.metadata import read_metadata
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.recordings.reading import read_audio
from narw_tf.recordings.storage import find_audio
from narw_tf.runtime import start_tensorflow
from narw_tf.settings import usable_path

log = logging.getLogger(__name__)

_REPORTS = ("predictions.csv", "report.html")

_LEAST_SHARE_OF_CLIP = 0.99  # Editors round a selection's ends differently.
_CLIPS_AT_ONCE = 512

Floats = NDArray[np.float32]


def evaluate_clips(config: EvaluateConfig | None = None, **flags: Any) -> Result:
    """Score a saved model on clips, annotated recordings or databases; of a `test/`, only that.

    Args:
        config: The model and the data, named as the flags of `python -m narw_tf.evaluate`.
        **flags: The same settings as keywords.

    Returns:
        The output folder, and the content of its `metrics.json`.

    Raises:
        InputError: If the model, the clips or the output folder cannot be used.

    Example:
        >>> evaluate_clips(model="bundled", data="clips").metrics  # doctest: +SKIP
    """
    config = EvaluateConfig.given(config, flags)
    metadata = read_metadata(str(config.model))
    request = config.data_request(metadata.sample_rate_hz)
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
    from narw_tf.scoring import score, write_results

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
    result = folder.finished(_REPORTS, TABLE_KEYS)
    if result:
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return result
    for note in notes:
        log.info(note)
    title = f"Evaluation of {config.model}"
    shown = {"model": config.model, "data": config.data, **identity}
    with folder.claimed():
        steps = _next_steps(config, metadata.source)
        metrics = write_results(path, score(model, clips), title, shown, {"notes": notes}, steps)
        return folder.finish(metrics)


def _next_steps(config: EvaluateConfig, model: str) -> list[NextStep]:
    return [
        NextStep(
            "If these figures will do, scan your recordings. A scan meets each sound at every "
            "offset, so it raises more false alarms than clips show.",
            shell_command("detect", "RECORDINGS", model=model, output_dir="scan"),
        ),
        NextStep(
            "If not, check the labels of the worst mistakes below, and then train the model "
            "further on examples from the same site, other than these test clips.",
            shell_command("run", init=model, data="CLIPS"),
        ),
    ]


class Embeddings(NamedTuple):
    """An array `(clips, d)`, and a table with one row for each of its rows."""

    vectors: Floats
    table: pd.DataFrame


def embed(model: Any, audio: Any, *, rate_hz: int | None = None) -> Embeddings:
    """Return what a model's `embedding` layer makes of each clip.

    Audio shorter than two of the model's clips gives its middle. Longer audio is cut into
    consecutive clips from its start. Each channel has rows of its own.

    Args:
        model: A `model.keras`, its run folder, `"bundled"`, or what `load_model` returns.
        audio: An audio file, a folder of them, a list of either, or an array `(clips, samples)`.
        rate_hz: The sample rate of an array. Files state their own.

    Returns:
        The vectors, and a table of `filename` (for an array, the number of the row), `channel`
        (from 1), `start` and `end` (in seconds), and the model's `score` for its class of interest.

    Raises:
        InputError: If the model or a file cannot be read, or audio is shorter than a clip.

    Example:
        >>> vectors, table = embed("bundled", "clips/test")  # doctest: +SKIP
        >>> labels = table["filename"].str.split("/").str[0]  # doctest: +SKIP
    """
    start_tensorflow()
    import keras

    from narw_tf.models.classifier import ClipClassifier, load_model
    from narw_tf.models.network import batched

    model = load_model(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, ClipClassifier):
        raise InputError(f"a {type(model).__name__} is no narw_tf model; give a run's folder")
    metadata = model.facts
    size, rate = metadata.clip_samples, metadata.sample_rate_hz
    both = keras.Model(model.input, [model.get_layer("embedding").output, model.output])
    forward = batched(both, "Embedding")
    rows, clips, outputs = [], [], []
    for name, samples in _read(audio, rate_hz, rate, min_rate_hz=2 * metadata.band_hz[1]):
        if len(samples) < _LEAST_SHARE_OF_CLIP * size:
            raise InputError(
                f"the clip {name} lasts {len(samples) / rate:g} s, and the model takes "
                f"{metadata.clip_s:g} s; give longer clips"
            )
        spare = max(len(samples) - size, 0)
        for channel, signal in enumerate(samples.T, 1):
            for start in [spare // 2] if spare < size else range(0, spare + 1, size):
                rows.append((name, channel, start / rate, (start + size) / rate))
                clips.append(pad_or_crop(signal[start : start + size], size))
        if len(clips) >= _CLIPS_AT_ONCE:
            outputs.append(forward(np.stack(clips)))
            clips = []
    outputs += [forward(np.stack(clips))] if clips else []
    vectors, probabilities = map(np.concatenate, zip(*outputs, strict=True))
    table = pd.DataFrame(rows, columns=["filename", "channel", "start", "end"])
    return Embeddings(vectors, table.assign(score=probabilities[:, 1]))


def _read(
    audio: Any, array_rate_hz: int | None, rate_hz: int, min_rate_hz: float
) -> Iterator[tuple[str | int, Floats]]:
    """Each file's or row's name, and its `(samples, channels)` at `rate_hz`."""
    is_one = isinstance(audio, str) or not isinstance(audio, Iterable)
    items: list[Any] = [audio] if is_one else list(audio)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        for root in (usable_path("audio", item) for item in items):
            for name, path in find_audio(root).items():
                samples, _ = read_audio(path, rate_hz, min_rate_hz=min_rate_hz)
                yield name if len(items) == 1 else path.as_posix(), samples
        return
    waveforms = as_waveforms(items)
    if not (isinstance(array_rate_hz, Real) and min_rate_hz <= float(array_rate_hz) < np.inf):
        raise InputError(f"give the array's rate_hz, which must be {min_rate_hz:g} or more")
    for row, waveform in enumerate(waveforms):
        yield row, soxr.resample(waveform, array_rate_hz, rate_hz)[:, None]
