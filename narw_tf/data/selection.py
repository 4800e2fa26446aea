"""The clips of a run: how many of each class, and whether they are enough."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from narw_tf.data import reading as selection
from narw_tf.data import splits
from narw_tf.data.catalogue import make_catalogue, training_classes
from narw_tf.data.classes import name_key, order_classes
from narw_tf.data.clips import ClipCounts, Clips, DataRequest
from narw_tf.data.naming import MIN_EXTRA_CLASS_CLIPS
from narw_tf.data.relabelling import relabelled
from narw_tf.data.simulated import CLASS_NAMES, simulated_clips
from narw_tf.data.sources import Sources, find_sources
from narw_tf.errors import InputError

_SIMULATED_TEST_CLIPS = 256  # Per class.
_SIMULATED_POSITIVES, _SIMULATED_NEGATIVES = 128, 1024  # Where the default is all there are.
_MAX_SIMULATED_CLIPS = 100_000


class _RareClassError(Exception):
    """The further class that it names has too few clips to be learnt."""


def choose_clips(
    request: DataRequest, wanted: ClipCounts, seed: int, notes: list[str]
) -> splits.Splits:
    if not request.data:
        pool, test = _simulate(request, wanted, seed)
        chosen = splits.first_of_each_class(pool, _counts(wanted, pool.counts()))
        return splits.Splits(*splits.hold_out(chosen), test)
    clips = _read(request, wanted, seed, notes)
    if copies := splits.count_copies(clips.test, of=[clips.train, clips.validation]):
        notes.append(
            f"{copies} test clip(s) are copies of training clips, which flatters the scores."
        )
    if silent := _silent_calls(clips):
        notes.append(
            f"{len(silent)} clip(s) outside the background are digital silence, such as "
            f"{silent[0]}; they mislead training and scores, so remove them."
        )
    return clips


def read_test_clips(
    request: DataRequest, class_names: tuple[str, ...], clip_samples: int, notes: list[str]
) -> Clips:
    """Read `request.test_data` as clips of a trained model's classes and length."""
    sources = relabelled(find_sources(request, notes), request, class_names, notes)
    catalogue = make_catalogue(sources, request, class_names, clip_samples, notes)
    clips = selection.read_test(catalogue.rows, catalogue, notes)
    require_both_sides(clips, notes)
    return clips


def _silent_calls(clips: splits.Splits) -> list[str]:
    return [
        name
        for part in clips.by_name().values()
        for name in part.filenames[(part.labels > 0) & (np.ptp(part.waveforms, axis=1) == 0)]
    ]


def require_both_sides(test: Clips, notes: list[str]) -> None:
    """Refuse test clips on which precision and recall would mean nothing."""
    is_call = test.labels == 1
    if is_call.all() or not is_call.any():
        raise _shortage(
            f"the test clips hold {'only' if is_call.any() else 'no'} {test.class_names[1]}; "
            "scoring needs that class and another, so add the missing clips or annotations",
            notes,
        )


def _simulate(request: DataRequest, wanted: ClipCounts, seed: int) -> tuple[Clips, Clips]:
    if order_classes(CLASS_NAMES, request.positive_class, request.background_class) != CLASS_NAMES:
        raise InputError("in simulated audio the class of interest is upcall; drop the class flags")
    if request.clip_samples not in (None, 3 * request.rate_hz):
        raise InputError("simulated clips last 3 s; drop --clip_seconds, or give --data")
    positives = wanted.positives or min(wanted.default_positives, _SIMULATED_POSITIVES)
    usual_negatives = min(wanted.default_negatives or 0, _SIMULATED_NEGATIVES)
    negatives = wanted.negatives or usual_negatives or positives
    if positives + negatives > _MAX_SIMULATED_CLIPS:
        raise InputError(
            f"at most {_MAX_SIMULATED_CLIPS:,} clips are made; lower --positives or --negatives"
        )
    return (
        simulated_clips(negatives, positives, seed=seed, stream="train"),
        # One test set for every seed, as with real data.
        simulated_clips(_SIMULATED_TEST_CLIPS, _SIMULATED_TEST_CLIPS, seed=0, stream="test"),
    )


def _read(request: DataRequest, wanted: ClipCounts, seed: int, notes: list[str]) -> splits.Splits:
    sources = find_sources(request, notes)
    class_names = training_classes(sources, request)
    # How many of a label's rows give a clip shows only once the clips are placed and split.
    while True:
        attempt = list(notes)
        try:
            clips = _select(wanted, seed, request, sources, class_names, attempt)
        except _RareClassError as rare:
            class_names = tuple(name for name in class_names if name != str(rare))
            notes.append(
                f"Left out the class {rare}, as too few of its rows give a clip to train on: a row "
                "gives none if it is long, silent or beside a call."
            )
        else:
            notes[:] = attempt
            return clips


def _select(
    wanted: ClipCounts,
    seed: int,
    request: DataRequest,
    sources: Sources,
    class_names: tuple[str, ...],
    notes: list[str],
) -> splits.Splits:
    catalogue = make_catalogue(sources, request, class_names, request.clip_samples, notes)
    # A folder was made to be a class, whereas a table holds whatever was heard.
    folders = {name_key(file.class_name) for file in sources.clip_files if file.split != "test"}
    optional = [name for name in class_names[2:] if name_key(name) not in folders]
    offered = _available(catalogue.rows[~catalogue.rows["is_test"]], class_names)
    for name in optional:
        if offered[name] < MIN_EXTRA_CLASS_CLIPS:
            raise _RareClassError(name)
    pool, test_rows = selection.split_off_test(catalogue, notes)
    pool = selection.split_off_validation(pool, catalogue, seed, notes)
    _require_enough(pool, class_names, optional, notes)
    counts = _counts(wanted, _available(pool, class_names))
    train, validation, pool = selection.read_training(pool, counts, catalogue, notes)

    # Again, as silence shows only once the audio is read.
    _require_enough(pool, class_names, optional, notes)
    available = _available(pool, class_names)
    _counts(wanted, available)
    test = selection.read_test(test_rows, catalogue, notes)
    require_both_sides(test, notes)
    used = ", ".join(
        f"{train.counts()[name] + validation.counts()[name]:,} of {total:,} {name}"
        for name, total in available.items()
    )
    notes.append(f"Using {used} clips; --positives and --negatives change that.")
    return splits.Splits(train, validation, test)


def _available(pool: pd.DataFrame, class_names: tuple[str, ...]) -> dict[str, int]:
    return {name: int((pool["label"] == label).sum()) for label, name in enumerate(class_names)}


def _require_enough(
    pool: pd.DataFrame, class_names: tuple[str, ...], optional: list[str], notes: list[str]
) -> None:
    for label, name in enumerate(class_names):
        is_validation = pool["is_validation"][pool["label"] == label]
        # A further class may lie wholly in the recordings that are trained on.
        if is_validation.all() or len(is_validation) < 2 or (label < 2 and not is_validation.any()):
            if name in optional:
                raise _RareClassError(name)
            raise _shortage(
                f"the class {name} has only {len(is_validation)} clip(s) beside its test clips; it "
                "needs one to train on and one to validate on that do not overlap, so add more"
                + " (in recordings, background is what lies 1 s or more from any row)"
                * (label == 0),
                notes,
            )


def _shortage(message: str, notes: list[str]) -> InputError:
    """The notes are not shown after an error, though they often hold its cause."""
    causes = [note for note in notes if "left out" in note.lower()]
    return InputError(". ".join([message, " ".join(causes)]) if causes else message)


def _counts(wanted: ClipCounts, available: Mapping[str, int]) -> list[int]:
    """How many clips of each class to use. A default gives way to the data; a request does not."""
    names, totals = list(available), list(available.values())
    for flag, label, asked in (
        ("negatives", 0, wanted.negatives),
        ("positives", 1, wanted.positives),
    ):
        if asked and asked > totals[label]:
            raise InputError(
                f"--{flag}={asked}, but only {totals[label]} {names[label]} clips "
                f"can be trained on; lower --{flag}, or add clips"
            )
    positives = wanted.positives or wanted.default_positives
    negatives = wanted.negatives or wanted.default_negatives or min(positives, totals[1])
    limits = [negatives] + [positives] * (len(totals) - 1)
    return [min(pair) for pair in zip(limits, totals, strict=True)]
