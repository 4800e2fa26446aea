"""From clip files to waveforms of one length."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.data.classes import name_key
from narw_tf.data.clips import Clips
from narw_tf.data.folders import ClipFile
from narw_tf.data.statuses import status_notes
from narw_tf.errors import InputError
from narw_tf.recordings.reading import read_audio

MIN_CLIP_SAMPLES = 256  # One frame of the spectrogram.
MAX_CLIP_SAMPLES = 30 * SAMPLE_RATE_HZ
_MAX_FILE_S = 600  # Of a clip that is cut to its middle.
_LENGTH_TOLERANCE = 0.01  # Editors round a selection's ends differently.


def decode_clips(
    files: Sequence[ClipFile],
    class_names: tuple[str, ...],
    notes: list[str],
    *,
    channel: int | None,
    clip_samples: int | None = None,
    crop: bool = False,
) -> Clips:
    """Decode every file once.

    Args:
        files: The clips, whose classes must all be among `class_names`.
        class_names: The classes in label order.
        notes: Receives the files whose status is not `ok`.
        channel: Which channel to take, from 1. Without it, all channels must be the same.
        clip_samples: The length; by default the most common one.
        crop: Whether longer clips are cut to their middle, instead of refused.
    """
    labels = {name_key(name): label for label, name in enumerate(class_names)}
    for file in files:
        if name_key(file.class_name) not in labels:
            raise InputError(
                f"{file.path} is of the class {file.class_name}, which the model does not learn; "
                f"name its folder as one of {', '.join(class_names)}, or rename it with --label_map"
            )
    progress = tqdm(files, "Reading clips", unit="clip", leave=False, delay=1, disable=None)
    with progress:
        waveforms, statuses = zip(*(_one_channel(file, channel) for file in progress), strict=True)
    notes += status_notes({f.filename: status for f, status in zip(files, statuses, strict=True)})
    if clip_samples is None:
        clip_samples = Counter(map(len, waveforms)).most_common(1)[0][0]
    check_length(clip_samples)
    cut = [
        fitted(str(file.path), waveform, clip_samples, crop)
        for file, waveform in zip(files, waveforms, strict=True)
    ]
    return Clips(
        waveforms=np.stack(cut),
        labels=np.array([labels[name_key(file.class_name)] for file in files], np.int64),
        filenames=np.array([file.filename for file in files]),
        class_names=class_names,
        rate_hz=SAMPLE_RATE_HZ,
    )


def check_length(clip_samples: int) -> None:
    if not MIN_CLIP_SAMPLES <= clip_samples <= MAX_CLIP_SAMPLES:
        raise InputError(
            f"clips of {_seconds(clip_samples)} s cannot be used; cut them to between "
            f"{_seconds(MIN_CLIP_SAMPLES)} and {_seconds(MAX_CLIP_SAMPLES)} s"
        )


def _one_channel(file: ClipFile, channel: int | None) -> tuple[NDArray[np.float32], str]:
    samples, info = read_audio(file.path, max_s=_MAX_FILE_S)
    channels = samples.shape[1]
    if channel is None and not (samples == samples[:, :1]).all():
        raise InputError(
            f"{file.path} has {channels} channels that differ; pick one with --channel"
        )
    if (channel or 1) > channels:
        raise InputError(f"{file.path} has only {channels} channel(s); lower --channel={channel}")
    return samples[:, (channel or 1) - 1].copy(), info.status


def fitted(
    name: str, waveform: NDArray[np.float32], clip_samples: int, crop: bool
) -> NDArray[np.float32]:
    excess = len(waveform) - clip_samples
    if abs(excess) > _LENGTH_TOLERANCE * clip_samples and not (crop and excess > 0):
        remedy = (
            f"pass --clip_seconds={_seconds(clip_samples)} to keep the middle of longer clips"
            if excess > 0
            else "it may be cut off: replace or remove it, or train with "
            f"--clip_seconds={_seconds(len(waveform))}"
        )
        raise InputError(
            f"{name} lasts {_seconds(len(waveform))} s, not {_seconds(clip_samples)} s; {remedy}"
        )
    if excess < 0:
        return np.pad(waveform, (0, -excess), mode="reflect")
    return waveform[excess // 2 :][:clip_samples]


def _seconds(samples: int) -> str:
    return f"{samples / SAMPLE_RATE_HZ:g}"
