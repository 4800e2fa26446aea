"""Clip folders: one sub-folder of short audio files per class, which arrays become too."""

import atexit
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from numpy.typing import ArrayLike, NDArray
from tqdm import tqdm

from narw_tf.annotations.labels import (
    is_background_name,
    is_call_name,
    name_key,
    parse_label_map,
    renamed,
)
from narw_tf.clips.catalogue import Candidates, Kind, candidate_rows, status_notes
from narw_tf.clips.classes import match_labels
from narw_tf.clips.clip_set import (
    MAX_CLIP_S,
    DataRequest,
    check_clip_length,
    pad_or_crop,
    require_length,
)
from narw_tf.errors import InputError
from narw_tf.recordings.reading import probe, read_audio
from narw_tf.recordings.storage import FORMAT_NAMES, entries, is_audio, walk

SPLIT_NAMES = ("train", "test")

_LAYOUT = "give one sub-folder of clips per class, or recordings with --annotations"
_MAX_FILE_S = 600  # Of a file that is cropped to a clip.
_NOT_A_FOLDER_NAME = re.compile(r"[/\\\0]|^[.@#$]|^\s*$")
# Of a file that is reached twice, the higher wins: a train/ in test data is otherwise left out.
_SPLIT_RANKS = {"train": 0, "": 1, "test": 2}


@dataclass(frozen=True)
class ClipFile:
    path: Path
    filename: str
    class_name: str
    split: str  # Blank, unless the folder or a `clips.csv` says.
    root: Path

    @property
    def relative_name(self) -> str:
        return self.path.relative_to(self.root).as_posix()


def list_clip_files(
    roots: dict[Path, str], request: DataRequest, notes: list[str]
) -> list[ClipFile]:
    """List the clips of several folders, given the prefix of each folder's file names."""
    files, renames = [], parse_label_map(request.label_map)
    for root, prefix in roots.items():
        is_recording = root.is_file() and is_audio(root)
        found = [] if is_recording else _find_clip_files(root, notes)
        may_crop = request.clip_samples is not None and not is_recording
        if not may_crop and all(is_long(file.path) for file in _first_of_each_class(found)):
            raise InputError(
                f"{root} holds recordings, not clips in class folders; give the table of their "
                "calls with --annotations"
            )
        names = {name: renamed(name, renames) for name in {file.class_name for file in found}}
        files += [
            replace(file, filename=prefix + file.filename, class_name=names[file.class_name])
            for file in found
        ]
    return _without_repeats(files, notes)


def is_clip_folder(root: Path, request: DataRequest) -> bool:
    """Whether the files are short, and some folder's name is that of a class."""
    try:
        firsts = _first_of_each_class(_find_clip_files(root, []))
    except InputError:
        return False
    flags = {name_key(name) for name in (request.positive_class, request.background_class) if name}
    renames = parse_label_map(request.label_map)
    names = [n for file in firsts for n in (file.class_name, renamed(file.class_name, renames))]
    has_class = any(is_call_name(n) or is_background_name(n) or name_key(n) in flags for n in names)
    return has_class and not any(is_long(file.path) for file in firsts)


def is_long(path: Path) -> bool:
    """Whether a file is too long to be a clip."""
    try:
        return round(probe(path).duration_s, 3) > MAX_CLIP_S
    except InputError:
        return False  # It is reported when it is read.


def folder_candidates(
    files: Sequence[ClipFile],
    class_names: tuple[str, ...],
    clip_samples: int | None,
    request: DataRequest,
    notes: list[str],
) -> tuple[Candidates, int]:
    """Decode every file. Return the clips and their length, by default the most common one."""
    test_folders = dict.fromkeys(file.class_name for file in files if file.split == "test")
    names = match_labels(test_folders, class_names, "the test folders", notes)
    numbers = {name_key(name): number for number, name in enumerate(class_names)}
    labels = [numbers.get(name_key(names.get(file.class_name, file.class_name))) for file in files]
    if None in labels:
        file = files[labels.index(None)]
        raise InputError(
            f"{file.path} is of the class {file.class_name}, which the model does not learn; "
            f"name its folder as one of {', '.join(class_names)}, or rename it with --label_map"
        )
    filenames = [file.filename for file in files]
    is_alone = len({file.root for file in files}) == 1
    rows = candidate_rows(
        filenames,
        name=[file.relative_name if is_alone else file.path.as_posix() for file in files],
        channel=request.channel or 1,
        label=labels,
        kind=Kind.FOLDER,
        split=[file.split for file in files],
        item=range(len(files)),
    )
    if request.is_survey and clip_samples:
        samples, any_rate = clip_samples, replace(request, min_rate_hz=1)

        def read(some: pd.DataFrame) -> NDArray[np.float32]:
            whole = (_read_channel(files[item].path, any_rate)[0] for item in some["item"])
            return np.stack([pad_or_crop(waveform, samples) for waveform in whole])

        return Candidates(rows, read), samples
    with tqdm(files, "Reading clips", unit="clip", leave=False, delay=1, disable=None) as progress:
        decoded = [_read_channel(file.path, request) for file in progress]
    waveforms, statuses = zip(*decoded, strict=True)
    notes += status_notes(dict(zip(filenames, statuses, strict=True)))
    if clip_samples is None:
        clip_samples = Counter(map(len, waveforms)).most_common(1)[0][0]
    check_clip_length(clip_samples, request.rate_hz)
    crop = request.clip_samples is not None
    for file, waveform in zip(files, waveforms, strict=True):
        require_length(str(file.path), len(waveform), clip_samples, request.rate_hz, crop=crop)
    clips = np.stack([pad_or_crop(waveform, clip_samples) for waveform in waveforms])
    return Candidates(rows, lambda some: clips[some["item"].to_numpy()]), clip_samples


def _find_clip_files(root: Path, notes: list[str]) -> list[ClipFile]:
    """List the clips under `root` in a fixed order, and add what is left out to `notes`."""
    if not root.is_dir():
        cause = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {cause}; {_LAYOUT}")
    folders = _sub_folders(root)
    if any(folder.name.lower() in SPLIT_NAMES and _sub_folders(folder) for folder in folders):
        class_folders: list[tuple[Path, str]] = [
            (class_folder, folder.name.lower())
            for folder in folders
            if folder.name.lower() in SPLIT_NAMES
            for class_folder in _sub_folders(folder)
        ]
    else:
        class_folders = [(folder, "") for folder in folders]

    everything = list(walk(root))
    clips = []
    for folder, split in class_folders:
        prefix = f"{folder}{os.sep}"
        paths = [path for path in everything if str(path).startswith(prefix) and is_audio(path)]
        if not paths:
            raise InputError(f"{folder} holds no {FORMAT_NAMES} clips; add some, or remove it")
        clips += [
            ClipFile(path, path.relative_to(root).as_posix(), folder.name.strip(), split, root)
            for path in paths
        ]
    if not clips:
        raise InputError(f"{root} has no class folders; {_LAYOUT}")
    left_out = sorted(set(everything) - {clip.path for clip in clips})
    if left_out:
        notes.append(
            f"Left out {len(left_out)} file(s) that are not audio in a class folder, "
            f"such as {left_out[0]}."
        )
    return clips


def _sub_folders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def _first_of_each_class(files: list[ClipFile]) -> list[ClipFile]:
    return list({file.class_name: file for file in reversed(files)}.values())


def _without_repeats(files: list[ClipFile], notes: list[str]) -> list[ClipFile]:
    """A clip that is reached twice counts once, and as a test clip if it is that anywhere."""
    kept: dict[str, ClipFile] = {}
    for file in files:
        target = os.path.realpath(file.path)
        first = kept.setdefault(target, file)
        if name_key(first.class_name) != name_key(file.class_name):
            raise InputError(
                f"{first.path} and {file.path} are one file, of both the classes "
                f"{first.class_name} and {file.class_name}; give it once"
            )
        if _SPLIT_RANKS[file.split] > _SPLIT_RANKS[first.split]:
            kept[target] = file
    repeats = len(files) - len(kept)
    if repeats:
        notes.append(f"{repeats:,} clip(s) are given more than once, and count once.")
    return list(kept.values())


def _read_channel(path: Path, request: DataRequest) -> tuple[NDArray[np.float32], str]:
    samples, info = read_audio(
        path, request.rate_hz, max_s=_MAX_FILE_S, min_rate_hz=request.min_rate_hz
    )
    channel, channels = request.channel, samples.shape[1]
    if channel is None and not (samples == samples[:, :1]).all():
        raise InputError(f"{path} has {channels} channels that differ; pick one with --channel")
    if (channel or 1) > channels:
        raise InputError(f"{path} has only {channels} channel(s); lower --channel={channel}")
    return samples[:, (channel or 1) - 1].copy(), info.status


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
    is_finite = np.isfinite(waveforms).all(axis=1)
    if not is_finite.all():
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
