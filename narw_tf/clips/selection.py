"""Choosing the clips of a run: how many of each class, and whether they are enough."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.labels import name_key
from narw_tf.annotations.parsing import CLIPS_HEADER, LEFT_OUT, TEST, TRAIN, VALIDATION
from narw_tf.clips import splits
from narw_tf.clips.catalogue import Catalogue, Kind, Mask
from narw_tf.clips.classes import MIN_EXTRA_CLASS_CLIPS, order_classes
from narw_tf.clips.clip_set import ClipCounts, Clips, DataRequest
from narw_tf.clips.sources import (
    Sources,
    find_sources,
    make_catalogue,
    relabelled,
    training_classes,
)
from narw_tf.clips.splits import HELD_OUT_EVERY, Splits
from narw_tf.errors import InputError
from narw_tf.simulation import calls as simulation

MAX_TEST_CLIPS = {Kind.ANNOTATED: 5_000, Kind.UNANNOTATED: 2_000}  # Per class.

_MAX_TEST_SAMPLES = 15 * 10**7  # Per class too, where the rate is high.
_SILENCE_FRAME_SAMPLES = 64
_SIMULATED_CLASSES = ("noise", "upcall")
_SIMULATED_TEST_CLIPS = 256  # Per class.
_SIMULATED_POSITIVES, _SIMULATED_NEGATIVES = 128, 1024  # Where the default is all there are.
_MAX_SIMULATED_CLIPS = 100_000
_MOST_SPARE_CLIPS, _SUSPECTS_NAMED = 1000, 3

Floats = NDArray[np.float32]
# Takes the marked calls, plain background to train on and to test on, and the notes. Returns a
# figure for each clip of the two, which is above 0 if it may hold an unmarked call.
Screen = Callable[[Clips, Floats, Floats, list[str]], tuple[Floats, Floats]]


class _RareClassError(Exception):
    """Names a further class that has too few clips to be learnt."""


def choose_clips(
    request: DataRequest,
    wanted: ClipCounts,
    seed: int,
    notes: list[str],
    sources: Sources | None = None,
    screen: Screen | None = None,
) -> Splits:
    """Choose and read a run's training, validation and test clips. Without data, simulate them.

    Args:
        request: Where the clips come from.
        wanted: How many to train and validate on.
        seed: Decides which those are. The test clips are the same for every seed.
        notes: Receives what the user should know about how the data was used.
        sources: What `find_sources` gives for the request, if that is at hand.
        screen: Finds the unmarked calls in the background of annotated recordings.
    """
    if not request.data:
        return _simulated_splits(request, wanted, seed)
    sources = sources or find_sources(request, notes)
    class_names = training_classes(sources, request)
    # How many of a label's rows give a clip shows only once the clips are placed and split.
    while True:
        kept_notes = len(notes)
        try:
            return _split_and_read(sources, request, class_names, wanted, seed, notes, screen)
        except _RareClassError as rare:
            class_names = tuple(name for name in class_names if name != str(rare))
            notes[kept_notes:] = [
                f"Left out the class {rare}, as too few of its rows give a clip to train on: a row "
                "gives none if it is long, silent or beside a call."
            ]


def sample_clips(sources: Sources, request: DataRequest, wanted: ClipCounts, seed: int) -> Clips:
    """Read the first of the clips that `choose_clips` would train and validate on, unchecked."""
    class_names = training_classes(sources, request)
    catalogue = make_catalogue(sources, request, class_names, request.clip_samples, [])
    pool, _ = splits.split_off_test(catalogue, [])
    pool = splits.split_off_validation(pool, catalogue, seed, [])
    rows = _first_rows(pool, _counts(wanted, _available(pool, class_names)))
    waveforms = catalogue.read(rows)
    return catalogue.clips(rows, waveforms).take(np.ptp(waveforms, axis=1) > 0)


def read_test_clips(
    request: DataRequest, class_names: tuple[str, ...], clip_samples: int, notes: list[str]
) -> Clips:
    """Read `request.test_data` as clips of a trained model's classes and length."""
    sources = relabelled(find_sources(request, notes, class_names), request, class_names, notes)
    catalogue = make_catalogue(sources, request, class_names, clip_samples, notes)
    return _read_test(catalogue.rows[catalogue.rows["split"] == TEST], catalogue, notes)[0]


def _simulated_splits(request: DataRequest, wanted: ClipCounts, seed: int) -> Splits:
    names = order_classes(_SIMULATED_CLASSES, request.positive_class, request.background_class)
    if names != _SIMULATED_CLASSES:
        raise InputError("in simulated audio the class of interest is upcall; drop the class flags")
    if request.clip_samples not in (None, simulation.CLIP_S * request.rate_hz):
        raise InputError("simulated clips last 3 s; drop --clip_seconds, or give --data")
    if request.multi_label:
        raise InputError("simulated audio has one kind of call; drop --multi_label, or give --data")
    positives = wanted.positives or min(wanted.default_positives, _SIMULATED_POSITIVES)
    usual_negatives = min(wanted.default_negatives or 0, _SIMULATED_NEGATIVES)
    negatives = wanted.negatives or usual_negatives or positives
    if positives + negatives > _MAX_SIMULATED_CLIPS:
        raise InputError(
            f"at most {_MAX_SIMULATED_CLIPS:,} clips are made; lower --positives or --negatives"
        )
    pool = _simulated_clips([negatives, positives], seed, "train")
    is_validation = splits.every_fifth(pool.labels)
    # One test set for every seed, as with real data.
    test = _simulated_clips([_SIMULATED_TEST_CLIPS] * 2, 0, "test")
    sides = {TRAIN: pool.take(~is_validation), VALIDATION: pool.take(is_validation), TEST: test}
    rows = [
        (filename, 1, 0.0, float(simulation.CLIP_S), names[label], side)
        for side, clips in sides.items()
        for filename, label in zip(clips.filenames.tolist(), clips.labels, strict=True)
    ]
    table = pd.DataFrame(sorted(rows), columns=CLIPS_HEADER)
    return Splits(sides[TRAIN], sides[VALIDATION], test, table=table)


def _simulated_clips(counts: Sequence[int], seed: int, side: str) -> Clips:
    """Simulate clips. Each depends only on the seed, the side, its class and its number."""
    members = [(label, index) for label, count in enumerate(counts) for index in range(count)]
    waveforms = np.empty((len(members), simulation.CLIP_S * simulation.RATE_HZ), np.float32)
    for row, (label, index) in enumerate(members):
        rng = np.random.default_rng([seed, int(side == "test"), label, index])
        waveforms[row] = simulation.clip(rng, has_upcall=label == 1)
    names = [f"simulated/{side}/{_SIMULATED_CLASSES[label]}/{n:04d}" for label, n in members]
    labels = np.array([label for label, _ in members], np.int64)
    return Clips(
        waveforms, labels, np.array(names), _SIMULATED_CLASSES, simulation.RATE_HZ, simulated=True
    )


def _split_and_read(
    sources: Sources,
    request: DataRequest,
    class_names: tuple[str, ...],
    wanted: ClipCounts,
    seed: int,
    notes: list[str],
    screen: Screen | None,
) -> Splits:
    catalogue = make_catalogue(sources, request, class_names, request.clip_samples, notes)
    # A folder was made to be a class, whereas a table holds whatever was heard.
    folders = {name_key(file.class_name) for file in sources.clip_files if file.split != TEST}
    optional = [name for name in class_names[2:] if name_key(name) not in folders]
    offered = _available(catalogue.rows[catalogue.rows["split"] != TEST], class_names)
    for name in optional:
        if offered[name] < MIN_EXTRA_CLASS_CLIPS:
            raise _RareClassError(name)
    pool, test_rows = splits.split_off_test(catalogue, notes)
    pool = splits.split_off_validation(pool, catalogue, seed, notes)
    _require_enough(pool, class_names, optional, notes)
    counts = _counts(wanted, _available(pool, class_names))
    # The user has said that a recording without rows holds no call.
    marked = set(sources.annotated.rows["filename"]) if screen and sources.annotated else set()
    is_doubted = (catalogue.rows["kind"] == Kind.UNANNOTATED) & catalogue.rows["name"].isin(marked)
    spare = min(counts[0], _MOST_SPARE_CLIPS) if is_doubted.any() else 0  # To replace suspects.
    waveforms, pool = _read_training(pool, [counts[0] + spare, *counts[1:]], catalogue, notes)

    # Again, as silence shows only once the audio is read.
    _require_enough(pool, class_names, optional, notes)
    available = _available(pool, class_names)
    _counts(wanted, available)
    test, tested = _read_test(test_rows, catalogue, notes)
    suspects, test_suspects = pool[:0], test_rows[:0]
    read = pool[pool.index.isin(list(waveforms))]
    if screen:
        both = waveforms | dict(zip(tested, test.waveforms, strict=True))
        suspects, test_suspects = _suspects(
            read, test_rows.loc[tested], is_doubted, both, screen, catalogue, notes
        )
        _note_suspects(suspects, test_suspects, notes)
    chosen = _first_rows(read.drop(suspects.index), counts)
    trained, validated = chosen[~chosen["is_validation"]], chosen[chosen["is_validation"]]
    train, validation = (_clips_of(rows, waveforms, catalogue) for rows in (trained, validated))
    used = ", ".join(
        f"{train.counts()[name] + validation.counts()[name]:,} of {total:,} {name}"
        for name, total in available.items()
    )
    notes.append(f"Using {used} clips; --positives and --negatives change that.")
    if train.targets is not None:
        _require_absences(train.targets, class_names, notes)
    sides = {TRAIN: trained.index, VALIDATION: validated.index, TEST: tested}
    clips = Splits(
        train,
        validation,
        test,
        splits.quiet_spans(pool.drop(suspects.index), catalogue),
        splits.clips_table(catalogue, sides | {LEFT_OUT: suspects.index}),
        _clips_of(suspects, waveforms, catalogue),
        test_suspects["filename"].tolist(),
        unreplaced=len(_first_rows(read, counts)) - len(chosen),
    )
    _note_copies_and_silent_calls(clips, notes)
    return clips


def _read_training(
    pool: pd.DataFrame, counts: Sequence[int], catalogue: Catalogue, notes: list[str]
) -> tuple[dict[int, Floats], pd.DataFrame]:
    """Read the first `counts[label]` clips of each class, passing over digital silence.

    Returns:
        The waveform of each row that was read, and `pool` without what proved to be silent.
    """
    waveforms: dict[int, NDArray[np.float32]] = {}
    silent: list[str] = []
    lookahead = 0
    chosen = _first_rows(pool, counts)
    while not chosen.index.isin(list(waveforms)).all():
        ahead = _first_rows(pool, [count + lookahead for count in counts])
        new = ahead[~ahead.index.isin(list(waveforms))]
        read = catalogue.read(new)
        is_silent = _is_silent(new, read)
        waveforms.update(zip(new.index[~is_silent], read[~is_silent], strict=True))
        silent += new["filename"][is_silent].tolist()
        pool = pool.drop(new.index[is_silent])
        lookahead = min(len(silent), 4096)  # Few rounds, also where nearly all is silence.
        chosen = _first_rows(pool, counts)
    _note_silence(silent, "training", notes)
    return waveforms, pool


def _clips_of(rows: pd.DataFrame, waveforms: Mapping[int, Floats], catalogue: Catalogue) -> Clips:
    stacked = np.array([waveforms[index] for index in rows.index], np.float32)
    return catalogue.clips(rows, stacked.reshape(len(rows), catalogue.clip_samples))


def _suspects(
    pool: pd.DataFrame,
    test: pd.DataFrame,
    is_doubted: pd.Series,
    waveforms: Mapping[int, Floats],
    screen: Screen,
    catalogue: Catalogue,
    notes: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The doubted rows of `pool` and of `test` that may hold a call, the likeliest first."""
    marks = pool[(pool["label"] > 0) & (pool["kind"] == Kind.ANNOTATED)]
    sides = [
        rows[is_doubted[rows.index]].sort_values(["file", "channel", "start"])
        for rows in (pool, test)
    ]
    if sides[0].empty:
        return pool[:0], test[:0]
    background, tested = (_clips_of(rows, waveforms, catalogue).waveforms for rows in sides)
    figures = screen(_clips_of(marks, waveforms, catalogue), background, tested, notes)
    suspects, test_suspects = (
        rows.iloc[np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)]]
        for rows, excess in zip(sides, figures, strict=True)
    )
    # Training and validation each need some background.
    kept_sides = pool["is_validation"][pool["label"] == 0].drop(suspects.index)
    return suspects[suspects["is_validation"].isin(kept_sides)], test_suspects


def _note_suspects(suspects: pd.DataFrame, test_suspects: pd.DataFrame, notes: list[str]) -> None:
    if len(suspects):
        notes.append(
            f"Left out {len(suspects):,} background clip(s) that may hold unmarked calls; the "
            f"likeliest: {', '.join(suspects['filename'][:_SUSPECTS_NAMED])}. clips.csv lists "
            f"all as {LEFT_OUT}; if you have marked every call, pass --noscreen_background."
        )
    if len(test_suspects):
        notes.append(
            f"{len(test_suspects):,} test clip(s) of background may hold unmarked calls, such as "
            f"{test_suspects['filename'].iloc[0]}. They stay in the test, and may lower its scores."
        )


def _read_test(
    rows: pd.DataFrame, catalogue: Catalogue, notes: list[str]
) -> tuple[Clips, pd.Index]:
    """Read all ready-made clips, and a fixed sample of what recordings offer. Say which rows."""
    rank = splits.shuffled(rows, seed=0).groupby(["kind", "label"]).cumcount()[rows.index]
    most = {
        kind: min(n, _MAX_TEST_SAMPLES // catalogue.clip_samples)
        for kind, n in MAX_TEST_CLIPS.items()
    }
    chosen = rows[rank < rows["kind"].map(most).fillna(np.inf)]
    if len(chosen) < len(rows):
        notes.append(f"Testing on a random {len(chosen):,} of {len(rows):,} possible clips.")
    waveforms = catalogue.read(chosen)
    is_silent = _is_silent(chosen, waveforms)
    _note_silence(chosen["filename"][is_silent].tolist(), "test", notes)
    clips = catalogue.clips(chosen[~is_silent], waveforms[~is_silent])
    is_call = clips.labels == 1
    if is_call.all() or not is_call.any():  # Precision and recall would mean nothing.
        raise _shortage(
            f"the test clips hold {'only' if is_call.any() else 'no'} {clips.class_names[1]}; "
            "scoring needs that class and another, so add the missing clips or annotations",
            notes,
        )
    return clips, chosen.index[~is_silent]


def _first_rows(pool: pd.DataFrame, counts: Sequence[int]) -> pd.DataFrame:
    """The first `counts[label]` rows of each class, with every fifth one for validation."""
    # The kinds take turns, or months of plain background would crowd out the labelled clips.
    turn = pool.groupby(["label", "is_validation", "kind"]).cumcount()
    pool = pool.iloc[np.argsort(turn.to_numpy(), kind="stable")]
    rank, others = pool.groupby(["label", "is_validation"]).cumcount(), HELD_OUT_EVERY - 1
    slot = np.where(pool["is_validation"], rank * HELD_OUT_EVERY + 1, rank - rank // -others)
    pool = pool.iloc[np.lexsort([slot, pool["label"]])]
    return pool[pool.groupby("label").cumcount() < np.asarray(counts)[pool["label"]]]


def _is_silent(rows: pd.DataFrame, waveforms: NDArray[np.float32]) -> Mask:
    """Which of the clips cut from recordings are mostly one value, give or take resampling."""
    is_silent = rows["kind"].to_numpy() >= Kind.ANNOTATED
    for index in np.flatnonzero(is_silent):
        waveform = waveforms[index]
        frames = waveform[len(waveform) % _SILENCE_FRAME_SAMPLES :].reshape(
            -1, _SILENCE_FRAME_SAMPLES
        )
        is_flat = np.ptp(frames, axis=1) <= 1e-8 + 1e-6 * np.abs(waveform).max()
        is_silent[index] = is_flat.mean() > 0.8
    return np.asarray(is_silent)


def _note_silence(names: list[str], side: str, notes: list[str]) -> None:
    if names:
        notes.append(
            f"Left out {len(names):,} {side} clip(s) with the status silent (digital silence), "
            f"such as {names[0]}."
        )


def _note_copies_and_silent_calls(clips: Splits, notes: list[str]) -> None:
    seen = {clip.tobytes() for side in (clips.train, clips.validation) for clip in side.waveforms}
    copies = sum(clip.tobytes() in seen for clip in clips.test.waveforms)
    if copies:
        notes.append(
            f"{copies} test clip(s) are copies of training clips, which flatters the scores."
        )
    silent = [
        name
        for side in clips.by_name().values()
        for name in side.filenames[(side.labels > 0) & (np.ptp(side.waveforms, axis=1) == 0)]
    ]
    if silent:
        notes.append(
            f"{len(silent)} clip(s) outside the background are digital silence, such as "
            f"{silent[0]}; they mislead training and scores, so remove them."
        )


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


def _require_absences(
    targets: NDArray[np.float32], class_names: tuple[str, ...], notes: list[str]
) -> None:
    for name, column in zip(class_names[1:], targets.T, strict=True):
        if not (column == 0).any():
            raise _shortage(
                f"no training clip is known to be without {name}, as a table or folder speaks only "
                f"of the classes in it; add background to the one that holds {name}",
                notes,
            )
        unknown = int((column < 0).sum())
        if unknown:
            notes.append(
                f"Of {unknown:,} training clip(s) it is not known whether they hold {name}, so "
                "they teach nothing about it."
            )


def _shortage(message: str, notes: list[str]) -> InputError:
    """An error for too few clips, with the notes on what was left out, which often say why."""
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
