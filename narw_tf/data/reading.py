"""From a catalogue to training, validation and test clips. Only what is chosen gets read."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.data.candidates import Kind, Mask
from narw_tf.data.catalogue import Catalogue
from narw_tf.data.clips import Clips
from narw_tf.data.grouping import STRETCHES, hold_out_groups
from narw_tf.data.sharing import shares_audio
from narw_tf.data.splits import HELD_OUT_EVERY

MAX_TEST_CLIPS = {Kind.ANNOTATED: 5_000, Kind.UNANNOTATED: 2_000}  # Per class.

# A test on other recordings is worth more calls than validation on them is.
_TEST_SHARES, _VALIDATION_SHARES = (0.1, 0.5), (0.05, 0.35)
_SILENCE_FRAME_SAMPLES = 64


def split_off_test(catalogue: Catalogue, notes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that may be trained on, and those to test on."""
    rows = catalogue.rows
    if rows["is_test"].any():
        pool, test = rows[~rows["is_test"]], rows[rows["is_test"]]
        if (is_shared := shares_audio(pool, test, catalogue)).any():
            notes.append(
                f"Left out {is_shared.sum():,} training clip(s) that overlap test clips, such as "
                f"{pool['filename'][is_shared].iloc[0]}."
            )
        return pool[~is_shared], test
    # Not the run's seed, so that runs with different seeds report on the same clips.
    rows = _shuffled(rows, seed=0)
    is_test, unit = _hold_out(rows, catalogue, 0, _TEST_SHARES, keep=2)
    test = rows[is_test]
    if unit is None:
        notes.append(f"There is no test data, so a fifth of the clips ({len(test)}) serve as such.")
    else:
        notes.append(f"There is no test data, so the test clips are {_described(test, unit)}.")
    if unit == STRETCHES:
        notes.append(
            "The calls are in too few recordings to set whole ones aside. No audio is shared "
            "with training, but the like conditions flatter the scores."
        )
    return rows[~is_test], test.sort_values(["recording", "start", "filename"])


def split_off_validation(
    pool: pd.DataFrame, catalogue: Catalogue, seed: int, notes: list[str]
) -> pd.DataFrame:
    """Shuffle the rows, and add the column `is_validation`, which no count of clips changes."""
    pool = _shuffled(pool, seed)
    is_validation, unit = _hold_out(pool, catalogue, seed, _VALIDATION_SHARES, keep=1)
    if unit:
        notes.append(f"The validation clips are {_described(pool[is_validation], unit)}.")
    return pool.assign(is_validation=is_validation)


def read_training(
    pool: pd.DataFrame, counts: Sequence[int], catalogue: Catalogue, notes: list[str]
) -> tuple[Clips, Clips, pd.DataFrame]:
    """Read the first `counts[label]` clips of each class, passing over digital silence.

    Returns:
        The training clips, the validation clips, and `pool` without what proved to be silent.
    """
    waveforms: dict[int, NDArray[np.float32]] = {}
    silent: list[str] = []
    lookahead = 0
    while not (chosen := _first(pool, counts)).index.isin(list(waveforms)).all():
        ahead = _first(pool, [count + lookahead for count in counts])
        new = ahead[~ahead.index.isin(list(waveforms))]
        is_silent = _is_silent(new, read := catalogue.read(new))
        waveforms.update(zip(new.index[~is_silent], read[~is_silent], strict=True))
        silent += new["filename"][is_silent].tolist()
        pool = pool.drop(new.index[is_silent])
        lookahead = min(len(silent), 4096)  # Few rounds, also where nearly all is silence.
    _note_silence(silent, "training", notes)
    stacked = np.array([waveforms[index] for index in chosen.index], np.float32)
    clips = catalogue.clips(chosen, stacked.reshape(len(chosen), catalogue.clip_samples))
    is_validation = chosen["is_validation"].to_numpy()
    return clips.take(~is_validation), clips.take(is_validation), pool


def read_test(rows: pd.DataFrame, catalogue: Catalogue, notes: list[str]) -> Clips:
    """Read all ready-made clips, and a fixed sample of what recordings offer."""
    rank = _shuffled(rows, seed=0).groupby(["kind", "label"]).cumcount()[rows.index]
    chosen = rows[rank < rows["kind"].map(MAX_TEST_CLIPS).fillna(np.inf)]
    if len(chosen) < len(rows):
        notes.append(f"Testing on a random {len(chosen):,} of {len(rows):,} possible clips.")
    is_silent = _is_silent(chosen, waveforms := catalogue.read(chosen))
    _note_silence(chosen["filename"][is_silent].tolist(), "test", notes)
    return catalogue.clips(chosen[~is_silent], waveforms[~is_silent])


def _shuffled(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """By class, and at random within each, whatever the other classes hold."""
    order = [
        np.random.default_rng([seed, label]).permutation(np.flatnonzero(rows["label"] == label))
        for label in sorted(set(rows["label"]))
    ]
    return rows.iloc[np.concatenate(order)] if order else rows


def _hold_out(
    rows: pd.DataFrame, catalogue: Catalogue, seed: int, shares: tuple[float, float], keep: int
) -> tuple[Mask, str | None]:
    """A fifth of the loose clips one by one, and of the others in groups of the unit returned."""
    is_loose = (rows["recording"] == "").to_numpy()
    is_held = np.zeros(len(rows), bool)
    is_held[is_loose] = rows[is_loose].groupby("label").cumcount() % HELD_OUT_EVERY == 1
    if is_loose.all():
        return is_held, None
    held = hold_out_groups(
        rows[~is_loose], catalogue.clip_samples, seed=seed, shares=shares, keep=keep
    )
    if held is None:
        return is_held, None
    is_held[~is_loose] = held.members
    return is_held, held.unit


def _described(rows: pd.DataFrame, unit: str) -> str:
    placed = rows[rows["recording"] != ""]
    names = sorted({name.replace("\\", "/").rpartition("/")[2] for name in placed["recording"]})
    shown = ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
    text = f"from {unit} in {shown}" if unit == STRETCHES else f"from whole {unit} ({shown})"
    return text + ", and a fifth of the other clips" * (len(placed) < len(rows))


def _first(pool: pd.DataFrame, counts: Sequence[int]) -> pd.DataFrame:
    """A smaller choice lies in a larger, and the second of every five is for validation."""
    # The kinds take turns, or months of plain background would crowd out the labelled clips.
    turn = pool.groupby(["label", "is_validation", "kind"]).cumcount()
    pool = pool.iloc[np.argsort(turn.to_numpy(), kind="stable")]
    rank, others = pool.groupby(["label", "is_validation"]).cumcount(), HELD_OUT_EVERY - 1
    slot = np.where(pool["is_validation"], rank * HELD_OUT_EVERY + 1, rank - rank // -others)
    pool = pool.iloc[np.lexsort([slot, pool["label"]])]
    return pool[pool.groupby("label").cumcount() < np.asarray(counts)[pool["label"]]]


def _is_silent(rows: pd.DataFrame, waveforms: NDArray[np.float32]) -> Mask:
    """Clips cut from a recording where it is nearly all one value, give or take resampling."""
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
