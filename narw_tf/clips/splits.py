"""Splitting clips for training, validation and testing, so that no audio is on two sides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.clips.catalogue import RECORDING_SPACING, Catalogue, Integers, Kind, Mask, overlaps
from narw_tf.clips.clip_set import Clips
from narw_tf.clips.targets import unpacked

HELD_OUT_EVERY = 5  # A fifth of the clips.

# The least and most of the calls that may be held out. A test on other recordings is worth more
# calls than validation on them is, and short stretches cost little, so they must fit well.
_TEST_SHARES, _VALIDATION_SHARES, _STRETCH_SHARES = (0.1, 0.5), (0.05, 0.35), (0.15, 0.3)
_ENOUGH_CLIPS = 50  # Held out, however small a share they are.
_STRETCHES, _STRETCHES_S = "stretches of time", (600, 60, 10)
_SEARCH_SIZE = 400_000  # Tries times groups.


@dataclass(frozen=True)
class Splits:
    """A run's clips.

    Attributes:
        quiet_spans: All background in recordings that is held out for validation, each stretch as
            its path, channel, and start and end in seconds.
    """

    train: Clips
    validation: Clips
    test: Clips
    quiet_spans: Sequence[tuple[Path, int, float, float]] = ()

    def by_name(self) -> dict[str, Clips]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def first_of_each_class(clips: Clips, counts: Sequence[int]) -> Clips:
    """At most `counts[label]` clips of each class, so that a smaller choice lies in a larger."""
    return clips.take(_rank_in_class(clips.labels) < np.asarray(counts)[clips.labels])


def every_fifth(labels: Integers) -> Mask:
    """Mark the second of every five clips of each class, to be held out.

    A clip is then on the same side however many follow it, and two clips are enough.
    """
    return np.asarray(_rank_in_class(labels) % HELD_OUT_EVERY == 1)


def split_off_test(catalogue: Catalogue, notes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that may be trained on, and those to test on."""
    rows = catalogue.rows
    if rows["is_test"].any():
        pool, test = rows[~rows["is_test"]], rows[rows["is_test"]]
        if (is_shared := _shares_audio(pool, test, catalogue)).any():
            notes.append(
                f"Left out {is_shared.sum():,} training clip(s) that overlap test clips, such as "
                f"{pool['filename'][is_shared].iloc[0]}."
            )
        return pool[~is_shared], test
    # Not the run's seed, so that runs with different seeds report on the same clips.
    rows = shuffled(rows, seed=0)
    is_test, unit = _hold_out(rows, catalogue, 0, _TEST_SHARES, keep=2)
    test = rows[is_test]
    if unit is None:
        notes.append(f"There is no test data, so a fifth of the clips ({len(test)}) serve as such.")
    else:
        notes.append(f"There is no test data, so the test clips are {_described(test, unit)}.")
    if unit == _STRETCHES:
        notes.append(
            "The calls are in too few recordings to set whole ones aside. No audio is shared "
            "with training, but the like conditions flatter the scores."
        )
    return rows[~is_test], test.sort_values(["recording", "start", "filename"])


def split_off_validation(
    pool: pd.DataFrame, catalogue: Catalogue, seed: int, notes: list[str]
) -> pd.DataFrame:
    """Shuffle the rows, and add the column `is_validation`, which no count of clips changes."""
    pool = shuffled(pool, seed)
    is_validation, unit = _hold_out(pool, catalogue, seed, _VALIDATION_SHARES, keep=1)
    if unit:
        notes.append(f"The validation clips are {_described(pool[is_validation], unit)}.")
    return pool.assign(is_validation=is_validation)


def quiet_spans(pool: pd.DataFrame, catalogue: Catalogue) -> list[tuple[Path, int, float, float]]:
    """Join the abutting validation clips of plain background, in which every class was sought."""
    rows = pool[pool["is_validation"] & (pool["kind"] == Kind.UNANNOTATED)]
    if "known" in rows:
        rows = rows[(unpacked(rows, len(catalogue.class_names)) == 0).all(axis=1)]
    channels = rows["filename"].str.extract(r"@ch(\d+)$")[0].fillna("1").astype(int)
    samples, rate_hz = catalogue.clip_samples, catalogue.rate_hz
    spans = []
    for (path, channel), some in rows.groupby(["recording", channels]):
        starts = np.sort(some["start"])
        for run in np.split(starts, np.flatnonzero(np.diff(starts) > samples) + 1):
            spans.append(
                (Path(path), int(channel), run[0] / rate_hz, (run[-1] + samples) / rate_hz)
            )
    return spans


def shuffled(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Order the rows by class, and shuffle each class independently of the others."""
    order = [
        np.random.default_rng([seed, label]).permutation(np.flatnonzero(rows["label"] == label))
        for label in sorted(set(rows["label"]))
    ]
    return rows.iloc[np.concatenate(order)] if order else rows


def _rank_in_class(labels: Integers) -> Integers:
    return np.asarray(pd.Series(labels).groupby(labels).cumcount())


def _hold_out(
    rows: pd.DataFrame, catalogue: Catalogue, seed: int, shares: tuple[float, float], keep: int
) -> tuple[Mask, str | None]:
    """Mark about a fifth of each class, leaving `keep` clips, and name the unit that was used.

    Clips of no known recording are taken one by one. The others go in the largest units, from
    days down, that hold a share of the calls within `shares`.
    """
    labels, is_placed = rows["label"].to_numpy(), (rows["recording"] != "").to_numpy()
    is_held, used = np.zeros(len(rows), bool), None
    is_held[~is_placed] = every_fifth(labels[~is_placed])
    if not is_placed.any():
        return is_held, None
    for unit, groups in _groupings(rows[is_placed], catalogue.clip_samples, catalogue.rate_hz):
        counts = np.zeros((groups.max() + 1, max(labels[is_placed].max() + 1, 2)), np.int64)
        np.add.at(counts, (groups, labels[is_placed]), 1)
        fair = _STRETCH_SHARES if unit == _STRETCHES else shares
        if best := _best_subset(counts, np.random.default_rng(seed), fair, keep):
            subset, is_fair = best
            is_held[is_placed], used = np.isin(groups, subset), unit
            if is_fair:
                break
    return is_held, used


def _groupings(
    rows: pd.DataFrame, clip_samples: int, rate_hz: int
) -> Iterator[tuple[str, Integers]]:
    """The group of each clip, from the largest units to the smallest."""
    days, moments = pd.factorize(rows["day"])[0], pd.factorize(rows["moment"])[0]
    if days.max() < moments.max():
        yield "days", days
    yield "recordings", moments

    # Clips that overlap, also through others or on another channel, go where the first goes.
    places = moments * RECORDING_SPACING + rows["start"].to_numpy()
    ordered = np.sort(places)
    heads = ordered[np.diff(ordered, prepend=-clip_samples) >= clip_samples]
    head = heads[np.searchsorted(heads, places, side="right") - 1]
    for samples in (*(seconds * rate_hz for seconds in _STRETCHES_S), 1):
        yield _STRETCHES, pd.factorize(head - head % RECORDING_SPACING % samples)[0]


def _best_subset(
    counts: Integers, rng: np.random.Generator, shares: tuple[float, float], keep: int
) -> tuple[Integers, bool] | None:
    """Search at random for groups with a fifth of each class; say if they are within `shares`."""
    totals = counts.sum(axis=0)
    is_needed = (totals > keep) & (np.arange(len(totals)) < 2)
    if not is_needed.any():
        return None
    weights = np.array([0.5, 1] + [0.25] * (len(totals) - 2))
    max_shares = np.array([1.5 * shares[1], shares[1]] + [1] * (len(totals) - 2))
    fewest = np.minimum(shares[0] * totals, _ENOUGH_CLIPS)
    best, lowest = None, np.inf
    for _ in range(np.clip(_SEARCH_SIZE // len(counts), 2, 200)):
        order = rng.permutation(len(counts))
        held = counts[order].cumsum(axis=0)
        is_possible = ((held >= is_needed) & (totals - held >= np.minimum(totals, keep))).all(
            axis=1
        )
        is_fair = (~is_needed | ((held >= fewest) & (held <= max_shares * totals))).all(axis=1)
        # By ratio, as half as many clips as intended is as bad as twice as many.
        misfit = np.abs(np.log((held + 0.5) / (totals / HELD_OUT_EVERY + 0.5))) @ weights
        cost = np.where(is_possible, misfit + 1e6 * ~is_fair, np.inf)
        if cost[last := cost.argmin()] < lowest:
            best, lowest = (order[: last + 1], bool(is_fair[last])), cost[last]
    return best


def _described(rows: pd.DataFrame, unit: str) -> str:
    placed = rows[rows["recording"] != ""]
    names = sorted({name.replace("\\", "/").rpartition("/")[2] for name in placed["recording"]})
    shown = ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
    text = f"from {unit} in {shown}" if unit == _STRETCHES else f"from whole {unit} ({shown})"
    return text + ", and a fifth of the other clips" * (len(placed) < len(rows))


def _shares_audio(pool: pd.DataFrame, test: pd.DataFrame, catalogue: Catalogue) -> Mask:
    """Which rows of `pool` overlap a row of `test`, however their files are named."""
    test, samples = test[test["recording"] != ""], catalogue.clip_samples
    is_reused = test["moment"].isin(_reused_names(pool, test, catalogue))
    test = test[~(is_reused & (test["kind"] == Kind.DATABASE))]
    # A database's folders and suffixes need not be those on disk, so there a name is enough.
    from_database = (pool["kind"] == Kind.DATABASE).to_numpy()
    return np.asarray(
        _overlap(pool, test, "moment", samples)
        | _overlap(pool, test[test["kind"] == Kind.DATABASE], "stem", samples)
        | (_overlap(pool, test, "stem", samples) & from_database)
    )


def _overlap(pool: pd.DataFrame, test: pd.DataFrame, key: str, samples: int) -> Mask:
    both = pd.concat([pool, test])
    places = pd.factorize(both[key])[0] * RECORDING_SPACING + both["start"].to_numpy()
    ours, theirs = places[: len(pool)], places[len(pool) :]
    return overlaps(ours, samples, theirs, theirs + samples)


def _reused_names(pool: pd.DataFrame, test: pd.DataFrame, catalogue: Catalogue) -> list[str]:
    """The names that a database of clip files gives to different sounds in train and test."""
    place = ["moment", "start"]
    ours, theirs = (
        rows[rows["kind"] == Kind.DATABASE].drop_duplicates([*place, "label"]).reset_index()
        for rows in (pool, test)
    )
    pairs = ours.merge(theirs, on=place)
    # One pair decides for a name. A pair of one class is the likeliest to be one sound.
    pairs = pairs.assign(differs=pairs["label_x"] != pairs["label_y"])
    pairs = pairs.sort_values("differs", kind="stable").drop_duplicates("moment")
    ones, others = (catalogue.read(catalogue.rows.loc[pairs[c]]) for c in ("index_x", "index_y"))
    return [
        moment
        for moment, one, other in zip(pairs["moment"], ones, others, strict=True)
        if not np.allclose(one, other, atol=0.1 * one.std())
    ]
