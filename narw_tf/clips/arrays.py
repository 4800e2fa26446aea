"""Clips that a program holds in arrays."""

import atexit
import re
import shutil
import tempfile
from numbers import Real
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike, NDArray

from narw_tf.errors import InputError

_NOT_A_FOLDER_NAME = re.compile(r"[/\\\0]|^[.@#$]|^\s*$")


def array_clips(waveforms: ArrayLike, labels: ArrayLike, rate_hz: int) -> Path:
    """Offer arrays as the `data` or `test_data` of a config.

    They become a temporary folder of clips, which lasts until the program ends. So they get the
    same checks, resampling and splits as files, and the results name a clip `LABEL/ROW.wav`.

    Args:
        waveforms: Shape `(clips, samples)`.
        labels: A class name or number for each clip. 0 is the background and 1 the call.
        rate_hz: The sample rate of the waveforms.

    Raises:
        InputError: If the arrays do not fit each other, or a label cannot name a folder.

    Example:
        >>> train(RunConfig(data=array_clips(x, y, rate_hz=2000)))  # doctest: +SKIP
    """
    waveforms, labels = as_waveforms(waveforms), np.asarray(labels)
    if labels.shape not in ((len(waveforms),), (len(waveforms), 1)):
        raise InputError(f"the labels have the shape {labels.shape}; give one for each waveform")
    if not isinstance(rate_hz, Real) or not 1 <= rate_hz < 2**31 or rate_hz % 1:
        raise InputError(f"rate_hz={rate_hz} is not allowed; give a whole number of hertz")
    names = [_class_name(label) for label in labels.ravel().tolist()]
    scratch = tempfile.mkdtemp(prefix="narw_tf_")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = Path(scratch, "arrays")
    for row, (waveform, name) in enumerate(zip(waveforms, names, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name / f"{row:06d}.wav", waveform, int(rate_hz), "FLOAT")
    return folder


def as_waveforms(values: ArrayLike) -> NDArray[np.float32]:
    """Check an array `(clips, samples)`. Samples of 16 or 32 bits are scaled as a WAV file's."""
    try:
        array = np.asarray(values)
        waveforms = array.astype(np.float32)
    except (TypeError, ValueError):
        raise InputError("the waveforms must be numbers, and all of one length") from None
    if waveforms.ndim != 2 or not waveforms.size:
        raise InputError(f"the waveforms have the shape {array.shape}; give (clips, samples)")
    if not (is_finite := np.isfinite(waveforms).all(axis=1)).all():
        raise InputError(f"waveform {is_finite.argmin()} holds NaN or infinity; leave it out")
    if array.dtype in (np.int16, np.int32):
        waveforms /= -np.iinfo(array.dtype).min
    return waveforms


def _class_name(label: object) -> str:
    if isinstance(label, Real) and float(label).is_integer():
        return f"{label:.0f}" if isinstance(label, float) else f"{label:d}"
    if isinstance(label, bytes):
        label = label.decode()
    if not isinstance(label, str) or _NOT_A_FOLDER_NAME.search(label):
        raise InputError(f"the label {label!r} cannot name a class; give words or whole numbers")
    return label
