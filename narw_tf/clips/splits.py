"""Splitting clips for training, validation and testing, so that no audio is on two sides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from narw_tf.annotations.parsing import CLIPS_HEADER, LEFT_OUT, TEST, TRAIN, VALIDATION
from narw_tf.clips.catalogue import RECORDING_SPACING, Catalogue, Integers, Kind, Mask, targets_of
from narw_tf.clips.clip_set import Clips
from narw_tf.clips.leaks import ARRAY_DELAY_S, may_share_sound, shares_sound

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
        table: The content of `clips.csv`.
        suspects: Background that was left out as it may hold unmarked calls, the likeliest first.
        test_suspects: The names of such clips among the test clips, where they stay.
        unreplaced: For how many of the suspects no other background was left.
    """

    train: Clips
    validation: Clips
    test: Clips
    quiet_spans: Sequence[tuple[Path, int, float, float]] = ()
    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=CLIPS_HEADER))
    suspects: Clips | None = None
    test_suspects: Sequence[str] = ()
    unreplaced: int = 0

    def by_name(self) -> dict[str, Clips]:
        return {TRAIN: self.train, VALIDATION: self.validation, TEST: self.test}

    def all_clips(self) -> Clips:
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(side, name) for side in self.by_name().values()])
            for name in ("waveforms", "labels", "filenames", "targets")
            if getattr(self.train, name) is not None
        }
        return replace(self.train, **arrays)

    def for_final_fit(self) -> "Splits":
        """Train on all three sides. The validation and test clips are then no longer held out."""
        table = self.table.replace({"split": {VALIDATION: TRAIN, TEST: TRAIN}})
        clips = self.all_clips()
        is_suspect = np.isin(clips.filenames, self.test_suspects) & (clips.labels == 0)
        return replace(self, train=clips.take(~is_suspect), table=table)


def clips_table(catalogue: Catalogue, sides: Mapping[str, pd.Index]) -> pd.DataFrame:
    """List the rows of `sides`, and as left out all others but plain background."""
    rows = catalogue.rows.assign(split=LEFT_OUT)
    is_listed = rows["kind"] != Kind.UNANNOTATED
    for side, index in sides.items():
        rows.loc[index, "split"] = side
        is_listed[index] = True
    rows = rows[is_listed]
    start = rows["start"].where(rows["kind"] >= Kind.ANNOTATED, 0)
    table = rows.assign(
        filename=rows["name"],
        start=(start / catalogue.rate_hz).round(6),
        end=((start + catalogue.clip_samples) / catalogue.rate_hz).round(6),
        label=np.array(catalogue.class_names, object)[rows["label"]],
    )
    return table[CLIPS_HEADER].sort_values(["filename", "start", "channel"], ignore_index=True)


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
    is_test = rows["split"] == TEST
    if is_test.any():
        return _without_leaks(rows[~is_test], rows[is_test], catalogue, notes), rows[is_test]
    # Not the run's seed, so that runs with different seeds report on the same clips.
    free = shuffled(rows[rows["split"] != VALIDATION], seed=0)
    is_held, unit = _hold_out(free, catalogue, 0, _TEST_SHARES, keep=2)
    pool = pd.concat([free[~is_held], rows[rows["split"] == VALIDATION]])
    pool, test = _drawn_apart(pool, free[is_held], catalogue, notes)
    if unit is None:
        notes.append(f"There is no test data, so a fifth of the clips ({len(test)}) serve as such.")
    else:
        notes.append(f"There is no test data, so the test clips are {_described(test, unit)}.")
    if unit == _STRETCHES:
        notes.append(
            "The calls are in too few recordings to set whole ones aside. No audio is shared "
            "with training, but the like conditions flatter the scores."
        )
    return pool, test.sort_values(["file", "start", "filename"])


def split_off_validation(
    pool: pd.DataFrame, catalogue: Catalogue, seed: int, notes: list[str]
) -> pd.DataFrame:
    """Shuffle the rows, and add the column `is_validation`, which no count of clips changes."""
    pool = shuffled(pool, seed)
    is_given = pool["split"] == VALIDATION
    if is_given.any():
        validation = pool[is_given]
        train = _without_leaks(pool[~is_given], validation, catalogue, notes)
    else:
        is_held, unit = _hold_out(pool, catalogue, seed, _VALIDATION_SHARES, keep=1)
        train, validation = _drawn_apart(pool[~is_held], pool[is_held], catalogue, notes)
        if unit:
            notes.append(f"The validation clips are {_described(validation, unit)}.")
    pool = pool.assign(is_validation=pool.index.isin(validation.index))
    return pool[pool["is_validation"] | pool.index.isin(train.index)]


def quiet_spans(pool: pd.DataFrame, catalogue: Catalogue) -> list[tuple[Path, int, float, float]]:
    """Join the abutting validation clips of plain background, in which every class was sought."""
    is_plain = (pool["label"] == 0) & pool["kind"].isin([Kind.UNANNOTATED, Kind.LISTED])
    rows = pool[pool["is_validation"] & is_plain]
    if "known" in rows:
        rows = rows[(targets_of(rows, len(catalogue.class_names)) == 0).all(axis=1)]
    samples, rate_hz = catalogue.clip_samples, catalogue.rate_hz
    spans = []
    for (path, channel), some in rows.groupby(["file", "channel"]):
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


def _without_leaks(
    pool: pd.DataFrame, held: pd.DataFrame, catalogue: Catalogue, notes: list[str]
) -> pd.DataFrame:
    """The rows that share no sound with those that the user has held out."""
    is_shared = shares_sound(pool, held, catalogue)
    if is_shared.any():
        notes.append(
            f"Left out {is_shared.sum():,} training clip(s) that overlap {held['split'].iloc[0]} "
            f"clips, such as {pool['filename'][is_shared].iloc[0]}."
        )
    return pool[~is_shared]


def _drawn_apart(
    pool: pd.DataFrame, held: pd.DataFrame, catalogue: Catalogue, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Drop the clips at the borders of what is held out, background rather than calls."""
    is_beside_call = may_share_sound(held, pool[pool["label"] > 0], catalogue)
    held = held[~(is_beside_call & (held["label"] == 0))]
    is_shared = may_share_sound(pool, held, catalogue)
    calls = pool["filename"][is_shared & (pool["label"] > 0)]
    if len(calls):
        notes.append(
            f"Left out {len(calls):,} call(s) that may be heard in held-out clips of another file, "
            f"such as {calls.iloc[0]}."
        )
    return pool[~is_shared], held


def _hold_out(
    rows: pd.DataFrame, catalogue: Catalogue, seed: int, shares: tuple[float, float], keep: int
) -> tuple[Mask, str | None]:
    """Mark about a fifth of each class, leaving `keep` clips, and name the unit that was used.

    Clips of no known recording are taken one by one. The others go in the largest units, from
    days down, that hold a share of the calls within `shares`.
    """
    labels, is_placed = rows["label"].to_numpy(), (rows["file"] != "").to_numpy()
    is_held, used = np.zeros(len(rows), bool), None
    is_held[~is_placed] = every_fifth(labels[~is_placed])
    if not is_placed.any():
        return is_held, None
    for unit, groups in _groupings(rows[is_placed], catalogue.clip_samples, catalogue.rate_hz):
        counts = np.zeros((groups.max() + 1, max(labels[is_placed].max() + 1, 2)), np.int64)
        np.add.at(counts, (groups, labels[is_placed]), 1)
        fair = _STRETCH_SHARES if unit == _STRETCHES else shares
        best = _best_subset(counts, np.random.default_rng(seed), fair, keep)
        if best:
            subset, is_fair = best
            is_held[is_placed], used = np.isin(groups, subset), unit
            if is_fair:
                break
    return is_held, used


def _groupings(
    rows: pd.DataFrame, clip_samples: int, rate_hz: int
) -> Iterator[tuple[str, Integers]]:
    """The group of each clip, from the largest units to the smallest."""
    days, sessions = pd.factorize(rows["day"])[0], pd.factorize(rows["session"])[0]
    if not np.array_equal(days, sessions):
        yield "days", days
    yield "recordings", sessions

    def stretches(places: Integers, samples: int) -> Integers:
        return np.asarray(pd.factorize(places - places % RECORDING_SPACING % samples)[0])

    places = sessions * RECORDING_SPACING + rows["position"].to_numpy()
    heads = _heads(rows.assign(place=places), clip_samples, rate_hz)
    for samples in (*(seconds * rate_hz for seconds in _STRETCHES_S), 1):
        yield _STRETCHES, stretches(heads, samples)
    if rows["is_shared"].any():  # An array's calls may follow each other with no pause to cut at.
        for seconds in _STRETCHES_S[:2]:
            yield _STRETCHES, stretches(places, seconds * rate_hz)


def _heads(rows: pd.DataFrame, clip_samples: int, rate_hz: int) -> Integers:
    """For each clip, the `place` of the first that it must stay with.

    Clips that overlap stay together, also through others or on another channel. On an array, so do
    calls that may be one. Between files, background overlaps without end, so there it goes with the
    nearest call.
    """
    rows = rows.reset_index(drop=True).sort_values("place")
    links = rows[~rows["is_shared"] | (rows["label"] > 0)]
    is_array = rows.groupby("session")["recorder"].transform("nunique")[links.index] > 1
    reach = clip_samples + ARRAY_DELAY_S * rate_hz * is_array
    is_head = np.diff(links["place"], prepend=-RECORDING_SPACING) >= reach
    # Joined by position, as floats cannot hold every place.
    links = links[["session", "place"]].assign(link=np.arange(len(links)))
    firsts = np.maximum.accumulate(np.where(is_head, links["place"], 0))
    nearest = pd.merge_asof(rows, links, on="place", by="session", direction="nearest")["link"]
    heads, has_link = rows["place"].to_numpy(copy=True), nearest.notna().to_numpy()
    heads[has_link] = firsts[nearest[has_link].astype(int)]
    return np.asarray(heads[np.argsort(rows.index)])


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
        last = cost.argmin()
        if cost[last] < lowest:
            best, lowest = (order[: last + 1], bool(is_fair[last])), cost[last]
    return best


def _described(rows: pd.DataFrame, unit: str) -> str:
    placed = rows[rows["file"] != ""]
    names = sorted({name.replace("\\", "/").rpartition("/")[2] for name in placed["file"]})
    shown = ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
    text = f"from {unit} in {shown}" if unit == _STRETCHES else f"from whole {unit} ({shown})"
    return text + ", and a fifth of the other clips" * (len(placed) < len(rows))
