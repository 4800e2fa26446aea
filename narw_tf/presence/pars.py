"""NOAA's PARS 1.0: `metadata.csv` and `detectiondata.csv`, and the rules that they must pass."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from narw_tf.annotations.table import shown
from narw_tf.errors import InputError
from narw_tf.presence.daily import DETECTED, NOT_AVAILABLE, POSSIBLY_DETECTED
from narw_tf.presence.deployments import (
    METADATA_FIELDS,
    Deployment,
    as_cell,
    clock_time,
    told_fields,
)
from narw_tf.presence.record import Record
from narw_tf.recordings.clock import parse_zone

Row = dict[str, Any]

_ANALYSIS_FIELDS = (
    *("deployment_code", "analysis_organization_code", "analysis_sound_source_codes"),
    *("analysis_start_datetime", "analysis_end_datetime", "analysis_sample_rate_khz"),
    *("analysis_min_frequency_khz", "analysis_max_frequency_khz", "analysis_processing_code"),
    *("analysis_protocol_reference", "analysis_detector_code", "analysis_detector_version"),
)
_DETECTION_FIELDS = (
    *("detection_start_datetime", "detection_end_datetime", "detection_effort_secs"),
    *("detection_sound_source_code", "detection_call_type_code", "detection_n_validated"),
    "detection_result_code",
)
# These may be empty, but NOAA's loader looks for their columns.
_OPTIONAL_METADATA = ("deployment_platform_id", "dynamic_management_platform", "deployment_url")
_OPTIONAL_ANALYSIS = ("analysis_citations",)
_LOCALIZATION = ("localization_latitude", "localization_longitude", "localization_distance_m")
HEADERS = {
    "metadata.csv": (*METADATA_FIELDS, *_OPTIONAL_METADATA),
    "detectiondata.csv": (
        *_ANALYSIS_FIELDS,
        *_OPTIONAL_ANALYSIS,
        *_DETECTION_FIELDS,
        *_LOCALIZATION,
    ),
}

_RANGES = {
    "deployment_latitude": (-90, 90),
    "deployment_longitude": (-180, 180),
    **dict.fromkeys(("recording_sample_rate_khz", "analysis_sample_rate_khz"), (0.1, 2000)),
    **dict.fromkeys(
        (
            *("deployment_water_depth_m", "recording_device_depth_m", "recording_duration_secs"),
            *("recording_interval_secs", "recording_bit_depth", "recording_n_channels"),
            *("analysis_min_frequency_khz", "analysis_max_frequency_khz"),
        ),
        (0, math.inf),
    ),
}
_WHOLE_NUMBERS = ("recording_bit_depth", "recording_n_channels")
_ORDERED = (
    ("monitoring_start_datetime", "monitoring_end_datetime"),
    ("analysis_min_frequency_khz", "analysis_max_frequency_khz"),
)
_CHOICES = {
    "analysis_processing_code": ("POST_PROCESSED", "REAL_TIME"),
    "dynamic_management_platform": ("TRUE", "FALSE"),
}
# The days decide these, so a column of the user's does not.
_FROM_THE_DAYS = ("analysis_sound_source_codes", "analysis_start_datetime", "analysis_end_datetime")
# NOAA's loader refuses these words. The last two forms are a spreadsheet's errors.
_PLACEHOLDER = re.compile(r"N/?A|NULL|-|#N/A|#[A-Z/0]+[!?]", re.I)
_MOBILE_PLATFORMS = ("DRIFTING_BUOY", "ELECTRIC_GLIDER", "TOWED_ARRAY", "WAVE_GLIDER")


class Submission(NamedTuple):
    """The cells of each file under its `HEADERS`, and what the user should know of them."""

    tables: dict[str, list[list[object]]]
    warnings: list[str]


def submission(records: Sequence[Record], deployments: Mapping[str, Deployment]) -> Submission:
    """Return the PARS tables. `deployments` has every recorder's row.

    Raises:
        InputError: If a value is missing, or breaks one of NOAA's rules.
    """
    warnings = [
        f"The class {label} is not in the PARS files, as its model states no species; train it "
        f"with --species={label}:CODE:CALL_TYPE."
        for label in dict.fromkeys(r.sound.label for r in records if not r.sound.species)
    ]
    coded = [record for record in records if record.sound.species]
    if not coded:
        raise InputError("no model states a species, which PARS needs; train with --species")
    rows: dict[str, list[Row]] = {name: [] for name in HEADERS}
    for recorder in dict.fromkeys(record.recorder for record in coded):
        own, given = [each for each in coded if each.recorder == recorder], deployments[recorder]
        if not (zone := own[0].zone or given.zone()):
            raise given.fault(
                "recording_timezone", "and the names state no zone; give one such as UTC-05:00"
            )
        told = told_fields(own[0], zone)
        metadata = _checked(METADATA_FIELDS, _OPTIONAL_METADATA, told, given)
        if metadata["deployment_code"] in (row["deployment_code"] for row in rows["metadata.csv"]):
            raise given.fault("deployment_code", "like another recorder's; give each its own")
        rows["metadata.csv"].append(metadata)
        warnings += _doubts(own[0], zone, metadata, given)
        # NOAA takes one analysis of a species for each deployment, whatever its types of call.
        for species in dict.fromkeys(each.sound.species for each in own):
            of_species = [each for each in own if each.sound.species == species]
            told |= _told_of_analysis(of_species, zone)
            analysis = _checked(_ANALYSIS_FIELDS, _OPTIONAL_ANALYSIS, told, given)
            for record in of_species:
                rows["detectiondata.csv"] += [analysis | day for day in _days(record, zone, given)]
    tables = {
        name: [[as_cell(row.get(field, "")) for field in header] for row in rows[name]]
        for name, header in HEADERS.items()
    }
    return Submission(tables, warnings)


def _told_of_analysis(records: Sequence[Record], zone: tzinfo) -> Row:
    """Of another tool's analysis, only the period and the species are known."""
    sounds = [each.sound for each in records if each.version]
    bands_khz = [round(hz / 1000, 5) for sound in sounds for band in sound.bands_hz for hz in band]
    versions = (
        f"narw_tf {each.version}; model {each.sound.model_sha256[:12]}"
        for each in records
        if each.version
    )
    starts = (clock_time(each, each.days[0].day.start_s, zone) for each in records)
    ends = (clock_time(each, each.days[-1].day.end_s, zone) for each in records)
    return {
        "analysis_sound_source_codes": records[0].sound.species,
        "analysis_start_datetime": min(starts),
        "analysis_end_datetime": max(ends),
        "analysis_sample_rate_khz": max((s.sample_rate_hz / 1000 for s in sounds), default=""),
        "analysis_min_frequency_khz": min(bands_khz, default=""),
        "analysis_max_frequency_khz": max(bands_khz, default=""),
        "analysis_detector_version": " + ".join(dict.fromkeys(versions)),
    }


def _days(record: Record, zone: tzinfo, given: Deployment) -> Iterator[Row]:
    field = "detection_call_type_code"
    call_type = record.sound.call_type or _value(field, given)
    for each in record.days:
        if each.result in (DETECTED, POSSIBLY_DETECTED) and not call_type:
            raise InputError(
                f"{given.place}: the model of {record.sound.label} states no type of call, which a "
                f"day with calls needs; give it in a column {field}"
            )
        yield {
            "detection_start_datetime": clock_time(record, each.day.start_s, zone),
            "detection_end_datetime": clock_time(record, each.day.end_s, zone),
            "detection_effort_secs": round(each.listening.usable_s),
            "detection_sound_source_code": record.sound.species,
            field: call_type,
            "detection_n_validated": "" if each.result == NOT_AVAILABLE else each.calls,
            "detection_result_code": each.result,
        }


def _checked(
    required: Sequence[str], optional: Sequence[str], told: Mapping[str, object], given: Deployment
) -> Row:
    """The user's value of each field, or else the audio's."""
    row: Row = {field: told.get(field, "") for field in (*required, *optional)}
    row |= {f: _value(f, given) for f in row if given.text(f) and f not in _FROM_THE_DAYS}
    if missing := [field for field in required if row[field] == ""]:
        raise InputError(f"{given.place} has no {', '.join(missing)}; PARS needs every one")
    for field in filter(_RANGES.__contains__, row):
        low, high = _RANGES[field]
        if not low <= row[field] <= high:
            allowed = f"from {low} to {high}" if high < math.inf else "no negative one"
            unit = ", in kHz" if field.endswith("khz") else ""
            raise InputError(
                f"{given.place}: {field} is {row[field]:g}; PARS takes {allowed}{unit}"
            )
    for first, last in _ORDERED:
        if first in row and row[first] > row[last]:
            raise InputError(f"{given.place}: {first} lies beyond {last}; correct one of them")
    return row


def _value(field: str, given: Deployment) -> object:
    text = given.text(field)
    if _PLACEHOLDER.fullmatch(text):
        raise given.fault(field, "which is no value; give the true one")
    if field in _RANGES:
        number = given.number(field)
        if field in _WHOLE_NUMBERS and number and number % 1:
            raise given.fault(field, "which is no whole number; correct it")
        return number
    if field.endswith("_datetime"):
        with suppress(ValueError):
            if re.match(r"\d{4}-\d\d-\d\d[T ]", text) and datetime.fromisoformat(text).tzinfo:
                return datetime.fromisoformat(text)
        raise given.fault(field, "and not a time with an offset, like 2024-05-01T06:00:00-05:00")
    if field in _CHOICES:
        if text.upper() not in _CHOICES[field]:
            raise given.fault(field, f"and not {' or '.join(_CHOICES[field])}; correct it")
        return text.upper()
    if field == "recording_timezone" and text[0] in "+-" and given.zone():
        return str(given.zone())  # As UTC-05:00, which no spreadsheet takes for a formula.
    if field.endswith("_code") and "," in text:
        raise given.fault(field, "but PARS takes no list there; give one code")
    return text


def _doubts(record: Record, zone: tzinfo, metadata: Row, given: Deployment) -> Iterator[str]:
    """Values that pass NOAA's rules, but not what else is known."""
    if metadata["deployment_platform_type_code"] in _MOBILE_PLATFORMS:
        yield f"{record.recorder} moves, so NOAA also needs its track as gpsdata.csv; add that."
    if metadata["recording_device_depth_m"] > metadata["deployment_water_depth_m"]:
        yield f"{given.place}: the device lies deeper than the water; check both depths."
    midnights = [clock_time(record, each.day.start_s, zone) for each in record.days]
    if any(each.astimezone(UTC).date() < each.date() for each in midnights):
        yield (
            f"The days of {record.recorder} begin before midnight UTC, so NOAA's map will show "
            "each under the date before."
        )
    start, end = metadata["monitoring_start_datetime"], metadata["monitoring_end_datetime"]
    if outside := sum(
        midnight > end or clock_time(record, each.day.end_s, zone) <= start
        for midnight, each in zip(midnights, record.days, strict=True)
    ):
        yield (
            f"{given.place}: {outside:,} scanned day(s) lie outside the monitoring period, and are "
            "in detectiondata.csv; correct the period, or run detect with --start and --end."
        )
    for field, value in record.told.items():
        if field == "recording_timezone":
            zones = (given.zone(), parse_zone(str(value)))
            if not zones[0] or len({start.astimezone(each).utcoffset() for each in zones}) == 1:
                continue
        if metadata[field] != value:
            yield (
                f"{given.place}: {field} is {shown(given.text(field))}, but the scan says "
                f"{as_cell(value)}. Yours stands in metadata.csv; the days are the scan's."
            )
