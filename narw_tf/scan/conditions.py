"""The listening conditions of each hour of each channel, and `conditions.csv`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narw_tf.outputs import write_csv
from narw_tf.recordings.effort import seconds_within
from narw_tf.recordings.recording import Recording, steady
from narw_tf.scan.noise import FEW_VALUES, FRAME_STEP_S, FRAMES_PER_MINUTE, MINUTE
from narw_tf.scan.scanning import Scan

CONDITIONS_FILE = "conditions.csv"
OK, MASKED, DEAD, CLIPPED, NOT_MEASURED = STATES = (
    *("ok", "masked", "dead", "clipped"),
    "not_measured",  # Scanned by a release that did not measure conditions.
)
MASKED_RISE_DB = 15.0  # Under a spreading of 15, this leaves 1% of the listening area.
MAX_CLIPPED_SHARE = 0.01
QUIET_PERCENTILE = 10
HOUR_S = 3600

_COLUMNS = (
    "recorder channel start_time seconds level_p10_db level_p50_db level_p90_db clipped_share "
    "state noise_rise_db level_re low_hz high_hz filename offset_s"
)
_FAINT_RMS, _VERY_FAINT_RMS = 0.005, 0.0003  # 164 and 10 counts of 16 bits.
_FAR_BELOW_DB = 25.0


class _Piece(NamedTuple):
    """A part of a file that lies in one hour. Without a clock, hours count from its start."""

    recording: Recording
    start_s: float
    end_s: float
    hour: datetime | None
    order: tuple[str, float]


@dataclass(slots=True)
class _Hour:
    first: _Piece
    seconds: float
    state: str
    levels_db: Sequence[float] = (math.nan,) * 3  # The 10th, 50th and 90th percentile.
    clipped_share: float = math.nan
    rise_db: float = math.nan
    is_faint_and_steady: bool = False


def write_conditions(
    path: Path,
    scans: Sequence[Scan],
    bands_hz: Sequence[Sequence[float]],
    sensitivity_db: float | None,
) -> dict[str, int]:
    """Write a row for each band, recorder, channel and hour, and count the hours by state.

    An hour that has a state in several bands counts once.

    Args:
        bands_hz: The band of each scan's model. Models of one band share their rows.
        sensitivity_db: The level of full scale re 1 µPa, or its negative.
    """
    hours_of: dict[str, set[tuple[object, ...]]] = defaultdict(set)
    gain_db, unit = (abs(sensitivity_db), "1 uPa") if sensitivity_db else (0, "full scale")
    by_band: dict[tuple[float, ...], Scan] = {}
    for band_hz, scan in zip(bands_hz, scans, strict=True):
        by_band.setdefault(tuple(band_hz), scan)

    def rows() -> Iterator[tuple[object, ...]]:
        for band_hz, scan in by_band.items():
            for channel, hour in _hours(scan):
                recording, start_s, _, start, order = hour.first
                hours_of[hour.state].add((recording.recorder, channel, *order))
                yield (
                    *(recording.recorder, channel, start.isoformat() if start else ""),
                    _rounded(hour.seconds, 3),
                    *(_rounded(level_db + gain_db, 2) for level_db in hour.levels_db),
                    *(_rounded(hour.clipped_share, 4), hour.state, _rounded(hour.rise_db, 2), unit),
                    *(_rounded(hz, 2) for hz in band_hz),
                    *(("", "") if start else (recording.name, round(start_s))),
                )

    write_csv(path, _COLUMNS.split(), rows())
    return {state: len(hours) for state, hours in hours_of.items()}


def _hours(scan: Scan) -> Iterator[tuple[int, _Hour]]:
    """Yield each channel's hours, one recorder at a time."""
    files = sorted((r for r in scan.recordings if r.name in scan.infos), key=lambda r: r.recorder)
    for _, own in groupby(files, lambda each: each.recorder):
        pieces = [p for each in own for p in _pieces(each, scan.infos[each.name].duration_s)]
        by_channel = defaultdict(list)
        noise: dict[str, NDArray[np.void] | None] = {}
        for _, same in groupby(sorted(pieces, key=lambda p: p.order), lambda p: p.order):
            parts, earlier, noise = defaultdict(list), noise, {}
            for piece in same:
                name = piece.recording.name
                if name not in noise:
                    noise[name] = (
                        earlier[name] if name in earlier else scan.store.noise(piece.recording)
                    )
                for row, (channel, gaps_s) in enumerate(scan.coverage[name].gaps_s.items()):
                    lost_s = float(seconds_within(gaps_s, piece.start_s, piece.end_s))
                    minutes = None if (all_ := noise[name]) is None else all_[row]
                    parts[channel].append((piece, piece.end_s - piece.start_s - lost_s, minutes))
            for channel, of_channel in parts.items():
                by_channel[channel].append(_measured_hour(of_channel))
        for channel, hours in sorted(by_channel.items()):
            _compare(hours)
            yield from ((channel, hour) for hour in hours)


def _pieces(recording: Recording, duration_s: float) -> Iterator[_Piece]:
    for start_s, end_s, time in recording.stretches(duration_s):
        hour = time and time.replace(minute=0, second=0, microsecond=0)
        hour_s = start_s - ((time - hour).total_seconds() if time and hour else 0)
        while hour_s < end_s - 0.001:
            order = (recording.name, hour_s)
            if hour:
                order = ("", steady(hour).replace(tzinfo=None).toordinal() * 24 + _hour_of(hour))
            yield _Piece(recording, max(start_s, hour_s), min(end_s, hour_s + HOUR_S), hour, order)
            hour_s += HOUR_S
            if hour:
                later = steady(hour) + timedelta(hours=1)
                hour = later.astimezone(hour.tzinfo) if hour.tzinfo else later


def _hour_of(moment: datetime) -> float:
    return steady(moment).hour + steady(moment).minute / 60


def _measured_hour(parts: Sequence[tuple[_Piece, float, NDArray[np.void] | None]]) -> _Hour:
    """Describe an hour by its own audio alone, from each piece's seconds and file's minutes."""
    seconds = min(max(sum(seconds for _, seconds, _ in parts), 0), HOUR_S)
    levels, rows = [], []
    for piece, _, of_file in parts:
        if of_file is not None:
            # A scrap between two frames takes the one before it.
            first, last = (int(s // FRAME_STEP_S) for s in (piece.start_s, piece.end_s - 0.001))
            numbers = np.arange(min(first + (piece.start_s % FRAME_STEP_S > 0), last), last + 1)
            minute, within = np.divmod(numbers, FRAMES_PER_MINUTE)
            levels.append(of_file["level_db"][minute, within])
            rows.append(of_file[minute[0] : minute[-1] + 1])
    if not levels:
        return _Hour(parts[0][0], seconds, NOT_MEASURED)
    levels_db, minutes = _known(np.concatenate(levels)), np.concatenate(rows, dtype=MINUTE)
    frames = (~np.isnan(minutes["level_db"])).sum(axis=1)
    if not len(levels_db):  # The minutes around a scrap stand in for it, but not for silence.
        levels_db = _known(minutes["level_db"].ravel()) if seconds >= 0.001 else levels_db
    if not len(levels_db):
        return _Hour(parts[0][0], seconds, DEAD)
    minutes, frames = minutes[frames > 0], frames[frames > 0]
    clipped_share = float(np.nan_to_num(minutes["clipped_share"]) @ frames / frames.sum())
    rms, has_few_values = _median(minutes["rms"]), _median(minutes["distinct_values"]) <= FEW_VALUES
    # Chance alone makes a short sample's spectrum uneven and its level unsteady.
    chance, unsteadiness = 1 / math.sqrt(frames.sum()), _median(minutes["unsteadiness"])
    spectrum_db = np.median(minutes["spectrum_db"], axis=0)
    # A hum lifts one part. The lowest is kept in any case, as the sea shows there first.
    spectrum_db = np.delete(spectrum_db, 1 + np.argmax(spectrum_db[1:]))
    is_flat = np.ptp(spectrum_db) < 1.0 + 8 * chance and not unsteadiness > 1.2 + 5 * chance
    is_steady = unsteadiness < 1.25 - 2 * chance and len(minutes) >= 5
    is_dead = (is_flat and rms < _FAINT_RMS) or (has_few_values and (is_flat or is_steady))
    state = CLIPPED if clipped_share >= MAX_CLIPPED_SHARE else DEAD if is_dead else OK
    percentiles_db = levels_db[(np.array([0.1, 0.5, 0.9]) * len(levels_db)).astype(int)].tolist()
    is_suspect = is_steady and rms < _VERY_FAINT_RMS
    return _Hour(parts[0][0], seconds, state, percentiles_db, clipped_share, math.nan, is_suspect)


def _compare(hours: Sequence[_Hour]) -> None:
    """Set each of one channel's hours against its quiet ones."""
    live = [hour for hour in hours if hour.state == OK]
    # Electronic noise need not be flat, but it lies far below the sea's.
    if lively := [hour for hour in live if not hour.is_faint_and_steady]:
        sea_db = _quiet_level_db(lively)
        for hour in live:
            if hour.is_faint_and_steady and hour.levels_db[1] < sea_db - _FAR_BELOW_DB:
                hour.state = DEAD
    if live := [hour for hour in live if hour.state == OK]:
        quiet_db = _quiet_level_db(live)
        for hour in live:
            hour.rise_db = max(hour.levels_db[1] - quiet_db, 0)
            hour.state = MASKED if hour.rise_db > MASKED_RISE_DB else OK


def _quiet_level_db(hours: Sequence[_Hour]) -> float:
    """A low percentile of the hours' medians. A day weighs by its audio, but at most an hour."""
    days = [hour.first.hour.date() if hour.first.hour else hour.first.order for hour in hours]
    day_s: dict[object, float] = defaultdict(float)
    for day, hour in zip(days, hours, strict=True):
        day_s[day] += hour.seconds
    weights = [h.seconds / max(day_s[day], HOUR_S) for day, h in zip(days, hours, strict=True)]
    levels_db = np.array([hour.levels_db[1] for hour in hours])
    order = np.argsort(levels_db)
    reached = np.cumsum(np.take(weights, order))
    return float(levels_db[order[np.searchsorted(reached, reached[-1] * QUIET_PERCENTILE / 100)]])


def _known(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sorted, and without the NaNs."""
    return np.sort(values[~np.isnan(values)])


def _median(values: NDArray[np.float32]) -> float:
    known = _known(values)
    return float(known[len(known) // 2]) if len(known) else math.nan


def _rounded(value: float, decimals: int) -> float | str:
    return "" if math.isnan(value) else round(float(value), decimals)
