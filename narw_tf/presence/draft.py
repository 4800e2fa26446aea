"""What the audio tells of a deployment, and the `deployments.csv` that `report` drafts from it."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median_low
from typing import Any, cast

import numpy as np

from narw_tf.presence.record import Record
from narw_tf.recordings.deployment import JOIN_TOLERANCE_S, LONGEST_PAUSE
from narw_tf.recordings.effort import Span
from narw_tf.scan.deployments import END, START, ZONE, Period
from narw_tf.scan.sheet_cells import FORMS

DEPLOYMENTS_FILE = "deployments.csv"
METADATA_FIELDS = (
    *("deployment_organization_code", "deployment_code", "project_name", "site_code", START, END),
    *("deployment_latitude", "deployment_longitude", "deployment_platform_type_code"),
    *("deployment_water_depth_m", "recording_device_depth_m", "recording_device_code"),
    *("recording_device_type_code", "recording_duration_secs", "recording_interval_secs"),
    *("recording_sample_rate_khz", "recording_bit_depth", "recording_n_channels", ZONE),
    *("points_of_contact", "project_funding"),
)
_HEADER = (
    *("recorder", *METADATA_FIELDS, "analysis_organization_code", "analysis_processing_code"),
    *("analysis_protocol_reference", "analysis_detector_code", "clock_offset_s", "sensitivity_db"),
)


def draft(records: Sequence[Record]) -> tuple[list[str], list[list[object]]]:
    """Return the header and the rows of a sheet to fill in, with what is known already."""
    rows: list[dict[str, Any]] = []
    for record in {record.name: record for record in records}.values():
        sensitivity_db = record.scan.config.get("sensitivity_db") or 0
        known = {"recorder": record.name, "clock_offset_s": 0, "sensitivity_db": sensitivity_db}
        for period in record.periods:
            rows.append(known | audio_fields(record, period_span_s(record, period)) | period.values)
            # An open end stays open, or later recordings would lie outside the period.
            rows[-1] |= {name: period.values.get(name, "") for name in (START, END)}
            rows[-1]["recorder"] = record.name
        if not record.periods:
            rows += [known | audio_fields(record, span_s) for span_s in _stays_s(record)]
    more = {column for row in rows for column in row}
    if not all(record.version for record in records):
        more |= {"analysis_detector_version", "analysis_sample_rate_khz"}
    if not all(record.version and record.sound.bands_hz for record in records):
        more |= {"analysis_min_frequency_khz", "analysis_max_frequency_khz"}
    if any(record.sound.species and not record.sound.call_type for record in records):
        more.add("detection_call_type_code")
    header = [*_HEADER, *(column for column in FORMS if column in more - set(_HEADER))]
    return header, [[as_cell(row.get(column, "")) for column in header] for row in rows]


def as_cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value


def period_span_s(record: Record, period: Period) -> Span:
    first_s, last_s = record.calendar.periods_s(record.recorder)[record.periods.index(period)]
    return float(first_s), float(last_s)


def clock_time(record: Record, moment_s: float) -> datetime:
    """Return a record's moment in the zone of its days, or without one if that is unknown."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=moment_s)
    return moment.astimezone(record.zone) if record.zone else moment.replace(tzinfo=None)


def audio_fields(record: Record, span_s: Span) -> dict[str, Any]:
    """Return the columns of the sheet on which the recordings in a span of time agree."""
    stretches = [row for row in _stretches(record) if row[0] < span_s[1] and row[1] >= span_s[0]]
    fields: dict[str, Any] = {"analysis_processing_code": "POST_PROCESSED"}
    if not stretches:
        return fields
    names = {name for _, _, name in stretches}
    formats = {form for name in names if (form := record.scan.formats.get(name, (0,)))[0]}
    starts = (cast(datetime, record.scan.recordings[name].start) for name in names)
    stated: dict[str, set[Any]] = {
        "recording_sample_rate_khz": {rate_hz / 1000 for rate_hz, _, _ in formats},
        "recording_n_channels": {channels for _, channels, _ in formats},
        "recording_bit_depth": {bits for _, _, bits in formats},
        ZONE: {str(zone or "") for zone in {start.tzinfo for start in starts}},
    }
    if len(stated[ZONE]) > 1 and record.scan.config.get("timezone"):  # As with daylight saving.
        stated[ZONE] = {FORMS[ZONE].parse(record.scan.config["timezone"])}
    fields |= {name: min(found) for name, found in stated.items() if len(found) == 1 and all(found)}
    spans_s = np.array([row[:2] for row in stretches])
    fields[START] = clock_time(record, math.floor(max(spans_s.min(), span_s[0])))
    fields[END] = clock_time(record, math.ceil(min(spans_s.max(), span_s[1])))
    if fields[END] == fields[START]:  # Its only file could not be read.
        fields[END] += timedelta(seconds=1)
    return fields | _schedule(spans_s[spans_s[:, 1] > spans_s[:, 0]])


def _stretches(record: Record) -> list[tuple[float, float, str]]:
    """The moments at which each stretch of a recorder's files begins and ends, and the file."""
    stretches = []
    for file in record.calendar.recorders[record.recorder]:
        for start_s, end_s, time in file.stretches(record.scan.durations_s.get(file.name, 0)):
            moment_s = cast(datetime, time).timestamp()
            stretches.append((moment_s, moment_s + end_s - start_s, file.name))
    return sorted(stretches)


def _stays_s(record: Record) -> list[Span]:
    """Spans that part a recorder's files wherever it paused for over a year."""
    starts_s = np.array([start_s for start_s, _, _ in _stretches(record)])
    later = np.flatnonzero(np.diff(starts_s) > LONGEST_PAUSE.total_seconds()) + 1
    edges_s = [-math.inf, *starts_s[later].tolist(), math.inf]
    return list(pairwise(edges_s))


def _schedule(spans_s: np.ndarray) -> dict[str, object]:
    """The seconds that a recorder is on, and those of its cycle. Empty if it has no schedule."""
    if not len(spans_s):
        return {}
    is_apart = spans_s[1:, 0] - spans_s[:-1, 1] > JOIN_TOLERANCE_S
    starts_s, ends_s = spans_s[np.append(True, is_apart), 0], spans_s[np.append(is_apart, True), 1]
    on_s, cycle_s = _usual(ends_s - starts_s), _usual(np.diff(starts_s))
    if not (on_s and cycle_s):
        if is_apart.sum() > len(is_apart) / 2:
            return {}
        on_s = cycle_s = round(median_low(spans_s[:, 1] - spans_s[:, 0]))  # Continuous files.
    return {"recording_duration_secs": on_s, "recording_interval_secs": cycle_s}


def _usual(seconds: np.ndarray) -> int | None:
    """The value that most of these have."""
    middle = median_low(seconds) if len(seconds) else 0
    agreeing = np.count_nonzero(abs(seconds - middle) <= JOIN_TOLERANCE_S)
    return round(middle) if agreeing > len(seconds) / 2 else None
