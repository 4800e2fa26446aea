"""Telling a live hydrophone from a dead one: the sea is restless, and electronics are not.

A calm sea can be nearly as steady, so steadiness alone never decides. A stretch of audio is dead if
it is steady and its spectrum is not the sea's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narw_tf.models.windows import Grid
from narw_tf.scan import noise
from narw_tf.scan.noise import BINS, PART_EDGES, PARTS, Frames

Floats = NDArray[np.floating]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

JUDGED_FRAMES = 140  # Just under five minutes. Shorter hours are judged together with their day's.

_FEWEST_FRAMES = 24  # Less audio is not called dead by itself.
_BENDING_FRAMES = 90  # With fewer, a calm sea cannot be told from any curve but a level one.
_MAINS_HZ = np.array([50, 60])
_WIDEST_LINE_BINS = 7  # To either side.
_SMOOTH_DB = 0.25  # How far, beyond chance, electronic noise lies from a smooth curve.
_ALIKE_SHAPE_DB, _ALIKE_LEVEL_DB = 1.5, 6.0
_FAR_BELOW_DB = 10.0
_STIRRING, _RESTLESS, _PLAINLY_RESTLESS = 1.15, 1.5, 4.0
_BLOCK_STEPS, _BLOCKED_STEPS = 5, 30  # About 10 s, and six of those in a minute.
# How far electronics drift, as with the temperature: within an hour, and from hour to hour.
_DRIFT_DB, _HOURLY_DRIFT_DB = 0.04, 0.15
_COMPARED = 1000  # At most so many stretches stand for a recorder's others.


class Stretches(NamedTuple):
    """What is known of some stretches of one channel's audio, each from itself alone.

    Attributes:
        spectrum_db: The parts of the spectrum in the quieter minutes.
        restlessness: The variance of the floor from one 10 s to the next, over that of chance. It
            is at most about 1 for electronics, whatever their spectrum.
        freedom: Its degrees of freedom.
        is_smooth: Whether the spectrum is a smooth curve, but for lines of the mains.
        is_lined: Whether it is that but for lines of any kind, as of a recorder's own motor.
    """

    frames: Floats
    spectrum_db: Floats
    restlessness: Floats
    freedom: Floats
    is_smooth: Flags
    is_lined: Flags


def padded(values: NDArray[np.number], groups: Indices, count: int, fill: float = np.nan) -> Floats:
    """Return a row of values for each of `count` groups, filled up to one length.

    `groups` has the group of each value, and is sorted.
    """
    sizes = np.bincount(groups, minlength=count)
    if sizes.min() == sizes.max() > 0:
        return values.astype(np.float32).reshape(count, -1, *values.shape[1:])
    rows = np.full((count, max(sizes.max(), 1), *values.shape[1:]), fill, np.float32)
    rows[np.arange(rows.shape[1]) < sizes[:, None]] = values
    return rows


def quantiles(rows: Floats, shares: tuple[float, ...]) -> list[Floats]:
    """Return quantiles along the second axis, without the NaNs, faster than `np.nanquantile`."""
    ordered, count = np.sort(rows, axis=1), (rows == rows).sum(axis=1, keepdims=True)
    return [np.take_along_axis(ordered, (count * s).astype(int), axis=1)[:, 0] for s in shares]


def describe_stretches(
    minutes: NDArray[np.void], weights: Indices, hours: Indices, stretch: Indices, grid: Grid
) -> Stretches:
    """Describe stretches from their `MINUTE`s, which are in order.

    Args:
        weights: The frames of each minute, and `hours` its hour.
        stretch: The stretch of each hour.
    """
    count, groups, frames = stretch[-1] + 1, stretch[hours], noise.frames_of(grid)
    known = np.bincount(groups, weights, count).astype(float)
    # The meter sets lifted frames aside, but a disk may lift a whole minute, or a short file.
    means_db = np.where(weights, minutes["spectrum_db"] @ np.diff(PART_EDGES) / BINS, np.nan)
    (floor_db,) = quantiles(padded(means_db, groups, count), (0.25,))
    is_quiet = means_db <= floor_db[groups] + 1 + 3 / np.sqrt(weights.clip(1))
    quiet_frames = np.bincount(groups, weights * is_quiet, count).clip(1)
    spectrum_db = _sums(minutes["spectrum_db"], weights * is_quiet, groups, count)
    spectrum_db /= quiet_frames[:, None]
    detail_frames = np.bincount(groups, minutes["detail_frames"] * is_quiet, count)
    detail_db = _sums(minutes["detail"], minutes["detail_frames"] * is_quiet, groups, count)
    detail_db *= noise.DETAIL_STEP_DB / detail_frames.clip(1)[:, None]
    chance_db = np.sqrt(frames.part_variance_db2[PARTS] * BINS / detail_frames.clip(1))
    is_line, may_bend = _lines(detail_db, chance_db), quiet_frames >= _BENDING_FRAMES
    is_smooth, is_lined = (
        _is_smooth(detail_db, chance_db, lines, may_bend, frames) & (detail_frames > 0)
        for lines in (is_line & _is_mains(frames, grid.rate_hz), is_line)
    )
    is_smooth |= (detail_frames == 0) & _has_smooth_parts(spectrum_db, quiet_frames, frames)
    restlessness = _restlessness(minutes, hours, stretch)
    return Stretches(known, spectrum_db, *restlessness, is_smooth, is_lined & may_bend)


def find_dead(stretches: Stretches) -> tuple[Flags, Flags]:
    """Return which of a period's stretches of one channel are dead, and which plainly alive."""
    level_db = stretches.spectrum_db.mean(axis=1)
    shape_db = stretches.spectrum_db - level_db[:, None]
    is_alive = stretches.restlessness > _PLAINLY_RESTLESS + 3 * _chance(stretches.freedom)
    frames, restlessness, chance = _with_likes(stretches, level_db, shape_db, ~is_alive)
    is_alive |= restlessness > _RESTLESS + 2 * chance
    seems_steady = ~is_alive & (restlessness < _RESTLESS)
    is_steady = ~is_alive & (restlessness + chance < _RESTLESS)

    # The spectrum of a few seconds is too rough to say what they sound like.
    has_likes = (
        seems_steady & (stretches.frames >= _FEWEST_FRAMES / 2) & (frames >= _BENDING_FRAMES)
    )
    is_dead = (
        seems_steady & stretches.is_smooth & (has_likes | (stretches.frames >= _FEWEST_FRAMES))
    )
    is_dead |= ~is_alive & stretches.is_lined & (restlessness + 3 * chance < _RESTLESS)
    # A calm that only seems to stir must still count, or a ship's hours would be the quiet ones.
    may_be_sea = ~is_dead & ~stretches.is_smooth & (stretches.frames >= JUDGED_FRAMES)
    is_sea = is_alive if is_alive.any() else may_be_sea & (restlessness > _STIRRING)
    if is_sea.any():
        is_judged = np.where(has_likes & is_steady, frames, stretches.frames) >= JUDGED_FRAMES
        rest, sea = np.flatnonzero(~is_sea & is_judged), _some(is_sea)
        is_foreign = ~_are_alike(shape_db[rest], shape_db[sea]).any(axis=1)
        is_far_below = level_db[rest] < np.percentile(level_db[sea], 10) - _FAR_BELOW_DB
        # One sign is too little: a change of gain, or a calm, gives one.
        signs = [is_foreign, is_far_below, is_steady[rest], stretches.is_smooth[rest]]
        needed = np.where(seems_steady[rest] & is_alive.any(), 2, 3)
        is_dead[rest] |= np.sum(signs, axis=0) >= needed
    return is_dead, is_alive | (may_be_sea & ~seems_steady & ~is_dead)


def _with_likes(
    stretches: Stretches, level_db: Floats, shape_db: Floats, is_doubtful: Flags
) -> tuple[Floats, Floats, Floats]:
    """Five calm minutes prove little, but all the stretches that sound like them do.

    Returns the frames, the restlessness and its chance of each stretch together with its likes.
    """
    doubtful, others = np.flatnonzero(is_doubtful), _some(stretches.frames > 0)
    is_alike = _are_alike(shape_db[doubtful], shape_db[others])
    is_alike &= abs(level_db[doubtful, None] - level_db[others]) < _ALIKE_LEVEL_DB
    is_alike &= stretches.is_smooth[doubtful, None] == stretches.is_smooth[others]
    is_alike &= doubtful[:, None] != others
    squares = stretches.restlessness.clip(max=_PLAINLY_RESTLESS) * stretches.freedom
    sums = np.column_stack([stretches.frames, squares, stretches.freedom]).astype(np.float32)
    sums[doubtful] += is_alike.astype(np.float32) @ sums[others]
    return sums[:, 0], sums[:, 1] / sums[:, 2].clip(1), _chance(sums[:, 2])


def _chance(freedom: Floats) -> Floats:
    """The standard deviation of steady noise's restlessness."""
    return np.asarray(np.sqrt(2 / freedom.clip(1e-9)))


def _some(is_chosen: Flags) -> Indices:
    numbers = np.flatnonzero(is_chosen)
    return numbers[:: len(numbers) // _COMPARED + 1]


def _are_alike(first_db: Floats, second_db: Floats) -> Flags:
    """Whether each shape of one kind is near each of the other, by their root mean square."""
    reach = (first_db**2).sum(axis=1) - PARTS * _ALIKE_SHAPE_DB**2
    return np.asarray(2 * first_db @ second_db.T - (second_db**2).sum(axis=1) > reach[:, None])


def _sums(values: NDArray[np.number], weights: Floats, groups: Indices, count: int) -> Floats:
    """The weighted sum of each group's rows."""
    shares = padded(weights, groups, count, 0)[:, None]
    return np.asarray(shares @ padded(values, groups, count, 0))[:, 0]


def _restlessness(
    minutes: NDArray[np.void], hours: Indices, stretch: Indices
) -> tuple[Floats, Floats]:
    """Each stretch's restlessness and its freedom, by an analysis of variance of the floor."""
    count, groups = stretch[-1] + 1, stretch[hours]
    floors_db = minutes["floor_db"][:, :_BLOCKED_STEPS].copy()
    steps = (floors_db == floors_db).sum(axis=1)
    total_db2 = np.bincount(groups, minutes["floor_variance_db2"] * steps, count)
    variance_db2 = total_db2 / np.bincount(groups, steps, count).clip(1)
    # A disk that spins up only adds noise, so the quieter steps show what lies beneath it.
    floors_db -= quantiles(padded(floors_db, groups, count).reshape(count, -1), (0.2,))[0][
        groups, None
    ]
    is_quiet = floors_db <= (0.2 + 4 * np.sqrt(variance_db2, dtype=np.float32))[groups, None]
    blocks = (len(minutes), _BLOCKED_STEPS // _BLOCK_STEPS)
    sizes, sums_db = (
        (values.reshape(-1, _BLOCK_STEPS) @ np.ones(_BLOCK_STEPS, np.float32)).reshape(blocks)
        for values in (is_quiet.astype(np.float32), np.where(is_quiet, floors_db, 0))
    )
    of_blocks = np.bincount(groups, (sums_db**2 / sizes.clip(1)).sum(axis=1), count)
    freedom = (np.bincount(groups, np.count_nonzero(sizes, axis=1), count) - 1.0).clip(0)
    sizes, sums_db = (np.bincount(hours, v.sum(axis=1), len(stretch)) for v in (sizes, sums_db))
    of_hours = np.bincount(stretch, sums_db**2 / sizes.clip(1))
    of_all = np.bincount(stretch, sums_db) ** 2 / np.bincount(stretch, sizes).clip(1)
    hour_steps = np.bincount(stretch, sizes) / np.bincount(stretch, sizes > 0).clip(1)
    ratios = (of_blocks - of_hours) / (variance_db2 + _BLOCK_STEPS * _DRIFT_DB**2)
    ratios += (of_hours - of_all) / (variance_db2 + hour_steps.clip(1) * _HOURLY_DRIFT_DB**2)
    return ratios / freedom.clip(1), freedom


def _lines(detail_db: Floats, chance_db: Floats) -> Flags:
    """Which bins are the peaks of tones."""
    around_db = np.pad(detail_db, [(0, 0), (3, 3)], constant_values=-np.inf)
    is_peak = detail_db >= np.maximum(around_db[:, 2:-4], around_db[:, 4:-2])
    beside_db = np.maximum(around_db[:, :-6], around_db[:, 6:])
    is_peak[:, :3] = False  # Any noise that falls with frequency has a peak there.
    return np.asarray(is_peak & (detail_db > beside_db + 2 * chance_db[:, None]))


def _is_mains(frames: Frames, rate_hz: int) -> Flags:
    """Which bins lie at a harmonic of 50 or 60 Hz."""
    edges_hz = (frames.edges - 0.5) * rate_hz / frames.size
    margin_hz = 0.3 * rate_hz / frames.size
    low_hz, high_hz = edges_hz[:-1, None] - margin_hz, edges_hz[1:, None] + margin_hz
    return np.asarray((high_hz // _MAINS_HZ > low_hz // _MAINS_HZ).any(axis=1))


def _is_smooth(
    detail_db: Floats, chance_db: Floats, is_line: Flags, may_bend: Flags, frames: Frames
) -> Flags:
    """Whether spectra lie on a gentle curve between these lines, or else on a level."""
    # The side lobes of a Hann window fall by 18 dB an octave.
    around_db = np.pad(detail_db, [(0, 0), (_WIDEST_LINE_BINS,) * 2], "edge")
    height_db = detail_db - np.lib.stride_tricks.sliding_window_view(around_db, BINS, 1).min(axis=1)
    reach = np.maximum(10 ** (height_db / 60), 2.5) * is_line
    is_free = ~is_line
    for away in range(1, _WIDEST_LINE_BINS):
        is_free[:, away:] &= reach[:, :-away] <= away
        is_free[:, :-away] &= reach[:, away:] <= away
    centres = ((frames.edges[:-1] + frames.edges[1:] - 1) / 2).clip(1)
    octaves = np.log2(centres / centres[BINS // 4])
    basis = np.column_stack([octaves**0, octaves, octaves**2, centres / centres[-1]])
    normal = (is_free @ (basis[:, :, None] * basis[:, None]).reshape(BINS, -1)).reshape(-1, 4, 4)
    normal += np.eye(4) * np.where(may_bend[:, None] | (np.arange(4) == 0), 1e-6, 1e9)[:, None]
    curve_db = np.linalg.solve(normal, ((is_free * detail_db) @ basis)[..., None])[..., 0] @ basis.T
    # In fours, the bins are about independent.
    errors_db = (is_free * (detail_db - curve_db)).reshape(len(is_free), -1, 4).sum(axis=2)
    sizes = is_free.reshape(len(is_free), -1, 4).sum(axis=2)
    freedom = (np.count_nonzero(sizes, axis=1) - np.where(may_bend, 4, 1)).clip(1)
    mean_square = (errors_db**2 / sizes.clip(1)).sum(axis=1) / freedom
    return np.asarray(mean_square < 4 * _SMOOTH_DB**2 + chance_db**2 * (1 + 4 * _chance(freedom)))


def _has_smooth_parts(spectrum_db: Floats, count: Floats, frames: Frames) -> Flags:
    """The test for scans that kept only the parts: a power law, or flat but for a hum's part."""
    edges = frames.edges[PART_EDGES].clip(1)
    basis = np.column_stack([np.ones(PARTS), np.log(edges[:-1] * (edges[1:] - 1).clip(1))])
    errors_db = spectrum_db - spectrum_db @ basis @ np.linalg.pinv(basis)
    chance_db = np.sqrt(frames.part_variance_db2[:PARTS].mean() / count)
    ordered_db = np.sort(spectrum_db[:, 1:], axis=1)[:, :-1]
    spread_db = np.ptp(np.column_stack([spectrum_db[:, 0], ordered_db]), axis=1)
    is_flat = spread_db < 1 + 4 * chance_db
    return np.asarray(is_flat | (errors_db.std(axis=1) < _SMOOTH_DB / 2 + 1.5 * chance_db))
