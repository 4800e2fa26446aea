"""The listening conditions of each hour of each channel: the rows of `conditions.csv`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.models.windows import Grid
from narw_tf.recordings.effort import seconds_within
from narw_tf.recordings.recording import Recording
from narw_tf.scan import hydrophone, noise
from narw_tf.scan.deployments import Gaps, Period, Sheet, epoch_s
from narw_tf.scan.hydrophone import Indices, Stretches, padded, quantiles
from narw_tf.scan.noise import FRAME_STEP_S, FRAMES_PER_MINUTE, MINUTE

CONDITIONS_FILE = "conditions.csv"
OK, MASKED, DEAD, CLIPPED, NOT_MEASURED = STATES = (
    *("ok", "masked", "dead", "clipped"),
    "not_measured",  # Scanned by a release that did not measure conditions.
)
MASKED_RISE_DB = 15.0  # Under a spreading of 15, this leaves 1% of the listening area.
MAX_CLIPPED_SHARE = 0.01
QUIET_PERCENTILE = 10
HOUR_S, DAY_S = 3600, 86_400
LEVELS = ["level_p10_db", "level_p50_db", "level_p90_db"]
COLUMNS = (
    *("recorder", "channel", "start_time", "seconds", *LEVELS, "clipped_share", "state"),
    *("noise_rise_db", "level_re", "low_hz", "high_hz", "filename", "offset_s"),
)

NoiseOf = Callable[[Recording], NDArray[np.void] | None]

_TEXTS = ("recorder", "start_time", "state", "level_re", "filename")
_DECIMALS = dict.fromkeys([*LEVELS, "noise_rise_db", "low_hz", "high_hz"], 2)
_DECIMALS |= {"seconds": 3, "clipped_share": 4}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNDATED_S = 10**7 * DAY_S  # Files without a clock are laid out from here, each in days of its own.
_BATCH_MINUTES = 20_000  # Bounds the memory.


def no_conditions() -> pd.DataFrame:
    """Return a table with the `COLUMNS` and no rows."""
    types = dict.fromkeys(COLUMNS, "float64") | dict.fromkeys(_TEXTS, "str") | {"channel": "int64"}
    return pd.DataFrame(columns=COLUMNS).astype(types | {"offset_s": "Int64"})


def hours_by_state(conditions: pd.DataFrame) -> dict[str, int]:
    """Count the channels' hours in each state. One that has it in several bands counts once."""
    hour = ["recorder", "channel", "start_time", "filename", "offset_s", "state"]
    counts = conditions.drop_duplicates(hour)["state"].value_counts(sort=False)
    return {str(state): int(count) for state, count in counts.items()}


def listening_conditions(
    recordings: Iterable[Recording],
    durations_s: Mapping[str, float],
    gaps_s: Mapping[str, Gaps],
    noise_of: NoiseOf,
    grid: Grid,
    sheet: Sheet,
    sensitivity_db: float | None,
) -> pd.DataFrame:
    """Return the `COLUMNS` of each recorder, channel and hour, in the band of one model.

    Args:
        recordings: As `apply_sheet` returns them, and likewise `gaps_s`.
        noise_of: Gives what `NoiseMeter.finish` returned, with a row for each channel of `gaps_s`.
        sensitivity_db: The level of full scale re 1 µPa, or its negative, where the sheet has none.
    """
    by_recorder = defaultdict(list)
    for recording in recordings:
        if durations_s.get(recording.name) and gaps_s.get(recording.name):
            by_recorder[recording.recorder].append(recording)
    tables = []
    for recorder, files in sorted(by_recorder.items()):
        periods = sheet.periods_of(recorder)
        pieces = _pieces(files, durations_s, periods)
        batches = defaultdict(list)
        for channel, *batch in _measure(files, pieces, gaps_s, noise_of, grid):
            batches[channel].append(batch)
        for channel, own in sorted(batches.items()):
            hours = _with_states(*zip(*own, strict=True))
            gains_db = [abs(p.values.get("sensitivity_db") or sensitivity_db or 0) for p in periods]
            gain_db = np.array([*gains_db, abs(sensitivity_db or 0)])[hours["period"]]
            hours[LEVELS] = hours[LEVELS].astype(float).add(gain_db, axis=0)
            hours["level_re"] = np.where(gain_db, "1 uPa", "full scale")
            tables.append(_with_times(hours, files).assign(recorder=recorder, channel=channel))
    if not tables:
        return no_conditions()
    low_hz, high_hz = grid.band_hz or (math.nan, math.nan)
    table = pd.concat(tables, ignore_index=True).assign(low_hz=low_hz, high_hz=high_hz)
    return table[list(COLUMNS)].astype(no_conditions().dtypes).round(_DECIMALS)


def _pieces(
    files: Sequence[Recording], durations_s: Mapping[str, float], periods: Sequence[Period]
) -> pd.DataFrame:
    """Cut files into pieces that lie in one period and one clock hour, in the order of time.

    `start_s` and `end_s` count from the file's start, and `hour_s` from 1970. `period` is -1 for
    a file that no period applies to.
    """
    rows: list[tuple[float, ...]] = []
    undated_s = _UNDATED_S
    spans_s = {}  # By zone.
    for number, file in enumerate(files):
        duration_s = durations_s[file.name]
        if not file.start:
            rows.append((number, 0 if len(periods) == 1 else -1, 0.0, duration_s, undated_s, 0.0))
            undated_s += math.ceil(duration_s / DAY_S) * DAY_S
            continue
        zone = file.start.tzinfo
        if zone not in spans_s:
            spans_s[zone] = [(n, *period.span_s(zone)) for n, period in enumerate(periods)]
        offset_s = (file.start.utcoffset() or timedelta()).total_seconds()
        stretches = file.stretches(duration_s) if file.restarts else [(0, duration_s, file.start)]
        for start_s, end_s, moment in stretches:
            origin_s = epoch_s(moment or file.start) - start_s
            for period, first_s, last_s in spans_s[zone] or [(-1, -math.inf, math.inf)]:
                span_s = max(start_s, first_s - origin_s), min(end_s, last_s - origin_s)
                if span_s[1] - span_s[0] > 0.001:
                    rows.append((number, period, *span_s, origin_s, offset_s))
    file, period, start_s, end_s, origin_s, offset_s = np.array(rows).reshape(-1, 6).T
    first = (origin_s + offset_s + start_s + 0.0005) // HOUR_S
    last = (origin_s + offset_s + end_s - 0.0005) // HOUR_S
    source, local_hour = _ranges(first.astype(int), last.astype(int))
    hour_s = local_hour * HOUR_S - offset_s[source]
    pieces = {
        "file": file[source].astype(int),
        "period": period[source].astype(int),
        "start_s": np.maximum(start_s[source], hour_s - origin_s[source]),
        "end_s": np.minimum(end_s[source], hour_s + HOUR_S - origin_s[source]),
        "hour_s": hour_s,
        "day": local_hour // 24,
    }
    order = np.lexsort((origin_s[source] + pieces["start_s"], hour_s))
    return pd.DataFrame({name: column[order] for name, column in pieces.items()})


def _ranges(first: Indices, last: Indices) -> tuple[Indices, Indices]:
    """Each range's position, repeated for each of its numbers, and those numbers."""
    sizes = last - first + 1
    source = np.repeat(np.arange(len(sizes)), sizes)
    return source, np.arange(len(source)) + np.repeat(first - (np.cumsum(sizes) - sizes), sizes)


def _measure(
    files: Sequence[Recording],
    pieces: pd.DataFrame,
    gaps_s: Mapping[str, Gaps],
    noise_of: NoiseOf,
    grid: Grid,
) -> Iterator[tuple[int, pd.DataFrame, Stretches]]:
    """Yield each channel's hours and stretches, for some whole days at a time."""
    frames = noise.frames_of(grid)
    minutes = ((pieces["end_s"] - pieces["start_s"]) // 60 + 1).cumsum()
    stored: dict[int, NDArray[np.void] | None] = {}
    for _, batch in pieces.groupby(
        minutes.groupby(pieces["day"]).transform("min") // _BATCH_MINUTES
    ):
        numbers = batch["file"].unique().tolist()
        stored = {n: stored[n] if n in stored else noise_of(files[n]) for n in numbers}
        by_channel: dict[int, dict[int, bytes]] = defaultdict(dict)
        for number, array in stored.items():
            rows = None if array is None else noise.as_minutes(array, frames)
            for row, channel in enumerate(gaps_s[files[number].name]):
                by_channel[channel][number] = b"" if rows is None else rows[row].tobytes()
        for channel, contents in by_channel.items():
            own = batch[batch["file"].isin(contents.keys())].reset_index(drop=True)
            starts_s, ends_s = own["start_s"].to_numpy(), own["end_s"].to_numpy()
            seconds = ends_s - starts_s
            for row, number in enumerate(own["file"].tolist()):
                if gaps := gaps_s[files[number].name][channel]:
                    seconds[row] -= seconds_within(gaps, starts_s[row], ends_s[row])
            # NumPy joins many small arrays of records far more slowly than their bytes.
            sizes = pd.Series({n: len(data) // MINUTE.itemsize for n, data in contents.items()})
            own["rows"] = own["file"].map(sizes)
            own["first_row"] = own["file"].map(sizes.cumsum() - sizes)
            joined = np.frombuffer(b"".join(contents.values()), MINUTE)
            yield channel, *_describe_hours(own.assign(seconds=seconds), joined, grid)


def _describe_hours(
    pieces: pd.DataFrame, minutes: NDArray[np.void], grid: Grid
) -> tuple[pd.DataFrame, Stretches]:
    """Describe hours by their own audio, and the stretches in which their hydrophone is judged."""
    hour = pd.factorize(pieces["hour_s"])[0]
    by_hour = pieces.assign(hour=hour).groupby("hour")
    hours = pieces.loc[by_hour["seconds"].idxmax(), ["file", "period", "hour_s", "day", "start_s"]]
    hours = hours.reset_index(drop=True).assign(
        seconds=by_hour["seconds"].sum().clip(0, HOUR_S), is_measured=by_hour["rows"].max() > 0
    )
    is_heard = ((pieces["rows"] > 0) & (pieces["seconds"] >= 0.001)).to_numpy()
    pieces, hour = pieces[is_heard], hour[is_heard]
    last = np.minimum(
        (pieces["end_s"] - 0.001) // FRAME_STEP_S, pieces["rows"] * FRAMES_PER_MINUTE - 1
    ).clip(0)
    first = np.minimum(np.ceil(pieces["start_s"] / FRAME_STEP_S), last)
    first, last = (
        (frame + pieces["first_row"] * FRAMES_PER_MINUTE).to_numpy(int) for frame in (first, last)
    )
    source, numbers = _ranges(first // FRAMES_PER_MINUTE, last // FRAMES_PER_MINUTE)
    minutes, minute_hours = minutes.take(numbers), hour[source]
    levels_db = minutes["level_db"].copy()
    weights = (levels_db == levels_db).sum(axis=1)
    # A piece may begin or end within a minute.
    first, last = (frame[source] - numbers * FRAMES_PER_MINUTE for frame in (first, last))
    cut, places = (first > 0) | (last < FRAMES_PER_MINUTE - 1), np.arange(FRAMES_PER_MINUTE)
    is_own = (places >= first[cut, None]) & (places <= last[cut, None])
    levels_db[cut] = np.where(is_own, levels_db[cut], np.nan)

    rows_db = padded(levels_db, minute_hours, len(hours)).reshape(len(hours), -1)
    hours[LEVELS] = np.column_stack(quantiles(rows_db, (0.1, 0.5, 0.9)))
    for number in np.flatnonzero(hours["level_p50_db"].isna()):
        around_db = minutes["level_db"][minute_hours == number].reshape(1, -1)
        if around_db.size:  # The minute around a sliver stands in for it.
            hours.loc[number, LEVELS] = np.ravel(quantiles(around_db, (0.1, 0.5, 0.9)))
    counts = np.bincount(minute_hours, weights, len(hours)).astype(float)
    clipped = np.bincount(minute_hours, minutes["clipped_share"] * weights, len(hours))
    hours["clipped_share"] = clipped / np.where(counts > 0, counts, np.nan)

    stretch = _stretch_numbers(hours, counts)
    stretches = hydrophone.describe_stretches(minutes, weights, minute_hours, stretch, grid)
    return hours.assign(stretch=stretch), stretches


def _stretch_numbers(hours: pd.DataFrame, frame_counts: NDArray[np.float64]) -> Indices:
    """Gather a day's neighbouring hours until they hold enough audio to be judged."""
    numbers: list[int] = []
    for _, rows in sorted(hours.groupby(["day", "period"]).indices.items(), key=lambda i: i[1][0]):
        number, held, left = numbers[-1] + 1 if numbers else 0, 0, frame_counts[rows].sum()
        for count in frame_counts[rows].tolist():
            if min(held, left) >= hydrophone.JUDGED_FRAMES:
                number, held = number + 1, 0
            numbers.append(number)
            held, left = held + count, left - count
    return np.array(numbers)


def _with_states(batches: Sequence[pd.DataFrame], described: Sequence[Stretches]) -> pd.DataFrame:
    """Join one channel's batches, and set each period's hours against each other."""
    firsts = np.cumsum([0, *(len(stretches.frames) for stretches in described)])
    stretch = np.concatenate([b["stretch"] + n for b, n in zip(batches, firsts, strict=False)])
    features = [np.concatenate(column) for column in zip(*described, strict=True)]
    hours = pd.concat(batches, ignore_index=True)
    states, rise_db = np.full(len(hours), OK, object), np.full(len(hours), np.nan)
    levels_db = hours["level_p50_db"].to_numpy(float)
    for rows in hours.groupby("period").indices.values():
        numbers, own = np.unique(stretch[rows], return_inverse=True)
        is_dead, is_alive = hydrophone.find_dead(Stretches(*(f[numbers] for f in features)))
        states[rows[is_dead[own] | (hours["seconds"].to_numpy()[rows] < 0.001)]] = DEAD
        states[rows[hours["clipped_share"].to_numpy()[rows] >= MAX_CLIPPED_SHARE]] = CLIPPED
        states[rows[~hours["is_measured"].to_numpy()[rows]]] = NOT_MEASURED
        is_live = (states[rows] == OK) & ~np.isnan(levels_db[rows])
        if is_live.any():
            is_sure = is_live & is_alive[own]
            quiet_db = _quiet_level_db(hours.iloc[rows[is_sure if is_sure.any() else is_live]])
            rise_db[rows[is_live]] = (levels_db[rows[is_live]] - quiet_db).clip(0)
    states[rise_db > MASKED_RISE_DB] = MASKED
    return hours.assign(state=states, noise_rise_db=rise_db)


def _quiet_level_db(hours: pd.DataFrame) -> float:
    """A low percentile of the hours' medians. A day weighs by its audio, but at most an hour."""
    weights = hours["seconds"] / hours.groupby("day")["seconds"].transform("sum").clip(HOUR_S)
    levels_db = hours["level_p50_db"].to_numpy(float)
    return float(np.percentile(levels_db, QUIET_PERCENTILE, method="inverted_cdf", weights=weights))


def _with_times(hours: pd.DataFrame, files: Sequence[Recording]) -> pd.DataFrame:
    """Name each hour by its clock time, or else by its file and its offset in that."""
    places: list[tuple[str, str, int | None]] = []
    columns = (hours[name].tolist() for name in ("file", "hour_s", "start_s"))
    for number, hour_s, start_s in zip(*columns, strict=True):
        file = files[number]
        if not file.start:
            places.append(("", file.name, round(start_s)))
            continue
        start, zone = _EPOCH + timedelta(seconds=hour_s), file.start.tzinfo
        start = start.astimezone(zone) if zone else start.replace(tzinfo=None)
        places.append((start.isoformat(), "", None))
    return hours.join(pd.DataFrame(places, columns=["start_time", "filename", "offset_s"]))
