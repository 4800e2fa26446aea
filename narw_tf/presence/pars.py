"""NOAA's PARS 1.0: `metadata.csv` and `detectiondata.csv`, and the rules that they must pass."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, timedelta
from typing import Any, NamedTuple

from narw_tf.annotations.table import shown
from narw_tf.errors import InputError
from narw_tf.presence.daily import DETECTED, NOT_AVAILABLE, POSSIBLY_DETECTED
from narw_tf.presence.days import midnights_s, with_gaps_filled
from narw_tf.presence.draft import METADATA_FIELDS, as_cell, audio_fields, clock_time, period_span_s
from narw_tf.presence.record import Record
from narw_tf.scan.deployments import END, START, ZONE, Period, Sheet
from narw_tf.scan.sheet_cells import FORMS, PLACEHOLDER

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

_ORGANIZATIONS = ("deployment_organization_code", "analysis_organization_code")
_CALL_TYPE = "detection_call_type_code"
_MOBILE_PLATFORMS = ("DRIFTING_BUOY", "ELECTRIC_GLIDER", "TOWED_ARRAY", "WAVE_GLIDER")


class Submission(NamedTuple):
    """The cells of each file under its `HEADERS`, and what the user should know of them."""

    tables: dict[str, list[list[object]]]
    warnings: list[str]


def submission(records: Sequence[Record]) -> Submission:
    """Return the PARS tables of the periods whose rows name an organisation. Empty without any.

    Raises:
        InputError: With every value of those rows that is missing or breaks one of NOAA's rules.
    """
    deployments = _deployments(records)
    if not deployments:
        return Submission({}, [])
    coded = {key: [r for r in own if r.sound.species] for key, own in deployments.items()}
    if not any(coded.values()):
        raise InputError("no model states a species, which PARS needs; train with --species")
    rows: dict[str, list[Row]] = {name: [] for name in HEADERS}
    mistakes, warnings = [], list(_left_out(records, deployments))
    for (_, place), own in coded.items():
        if not own:
            continue
        (period,) = own[0].periods
        audio = audio_fields(own[0], period_span_s(own[0], period))
        metadata, analyses = _metadata(own[0], period, audio), list(_analyses(own, period, audio))
        codes = [row.get("deployment_code") for row in rows["metadata.csv"]]
        problems = dict.fromkeys(_mistakes(own, period, metadata, analyses, codes))
        mistakes += [f"\n  {place}: {problem}." for problem in problems]
        rows["metadata.csv"].append(metadata)
        if not problems:
            warnings += [f"{place}: {doubt}." for doubt in _doubts(own[0], metadata, audio)]
            for analysis, record in analyses:
                rows["detectiondata.csv"] += [analysis | day for day in _days(record, period)]
    if mistakes:
        raise InputError(
            f"the sheet has {len(mistakes)} mistake(s) for PARS. Correct them, or empty the codes "
            f"of the organisations for a report without PARS files:{''.join(mistakes)}"
        )
    days = [day for own in coded.values() for record in own for day in record.days]
    if waiting := sum(not day.is_settled for day in days):
        warnings.append(
            f"{waiting:,} of the {len(days):,} days in the PARS files have unreviewed detections, "
            "and so no final result; give them verdicts with review before you hand the files in."
        )
    tables = {
        name: [[as_cell(row.get(field, "")) for field in header] for row in rows[name]]
        for name, header in HEADERS.items()
    }
    return Submission(tables, warnings)


def _is_for_pars(period: Period) -> bool:
    return any(field in period.values for field in _ORGANIZATIONS)


def _deployments(records: Sequence[Record]) -> dict[tuple[str, str], list[Record]]:
    """The records of each period with recordings, by its recorder and its place in the sheet."""
    deployments = defaultdict(list)
    for record in records:
        sheet = Sheet.from_json(record.scan.config.get("deployments"))
        for period in filter(_is_for_pars, record.periods):
            part = record.within([period], record.zone)
            if part.days:
                deployments[record.name, sheet.place(period)].append(part)
    return deployments


def _left_out(
    records: Sequence[Record], deployments: dict[tuple[str, str], list[Record]]
) -> Iterator[str]:
    for label in dict.fromkeys(r.sound.label for r in records if not r.sound.species):
        yield (
            f"The class {label} is not in the PARS files, as its model states no species; train "
            f"it with --species={label}:CODE:CALL_TYPE."
        )
    included = {name for name, _ in deployments}
    for name, periods in {record.name: record.periods for record in records}.items():
        if name not in included or not all(map(_is_for_pars, periods)):
            yield (
                f"Some or all of {name} is not in the PARS files, which hold only the periods that "
                f"have recordings and a {_ORGANIZATIONS[0]}."
            )


def _metadata(record: Record, period: Period, audio: Row) -> Row:
    """The user's value of each field, or else the audio's."""
    row = audio | period.values
    for field, moment_s in zip((START, END), period_span_s(record, period), strict=True):
        if field in period.values:
            row[field] = clock_time(record, moment_s)
    return row


def _analyses(
    records: Sequence[Record], period: Period, audio: Row
) -> Iterator[tuple[Row, Record]]:
    """NOAA takes one analysis of a species for each deployment, whatever its types of call."""
    for record in records:
        same = [other for other in records if other.sound.species == record.sound.species]
        # Of another tool's analysis, only the period and the species are known.
        scanned = [other for other in same if other.version]
        bands_hz = [hz for other in scanned for band in other.sound.bands_hz for hz in band]
        versions = (f"narw_tf {r.version}; model {r.sound.model_sha256[:12]}" for r in scanned)
        scan: Row = {
            "analysis_sound_source_codes": record.sound.species,
            "analysis_start_datetime": clock_time(record, min(r.days[0].day.start_s for r in same)),
            "analysis_end_datetime": clock_time(record, max(r.days[-1].day.end_s for r in same)),
        }
        if scanned:
            scan["analysis_sample_rate_khz"] = max(r.sound.sample_rate_hz for r in scanned) / 1000
            scan["analysis_detector_version"] = " + ".join(dict.fromkeys(versions))
        if bands_hz:
            scan["analysis_min_frequency_khz"] = round(min(bands_hz) / 1000, 5)
            scan["analysis_max_frequency_khz"] = round(max(bands_hz) / 1000, 5)
        yield audio | scan | period.values, record


def _days(record: Record, period: Period) -> Iterator[Row]:
    """A row for every day, however long a gap: NOAA takes a day without one as not detected."""
    by_date = {row.day.date: row for row in record.days}
    for day in with_gaps_filled(by_date.keys(), timedelta.max):
        start_s, end_s = midnights_s(day, record.zone or UTC)
        row = by_date.get(day)
        result = row.result if row else NOT_AVAILABLE
        yield {
            "detection_start_datetime": clock_time(record, start_s),
            "detection_end_datetime": clock_time(record, end_s),
            "detection_effort_secs": round(row.listening.usable_s) if row else 0,
            "detection_sound_source_code": record.sound.species,
            _CALL_TYPE: record.sound.call_type or period.values.get(_CALL_TYPE, ""),
            "detection_n_validated": row.calls if row and result != NOT_AVAILABLE else "",
            "detection_result_code": result,
        }


def _mistakes(
    records: Sequence[Record],
    period: Period,
    metadata: Row,
    analyses: Sequence[tuple[Row, Record]],
    earlier_codes: Sequence[str | None],
) -> Iterator[str]:
    """What `read_sheet` lets pass, as only PARS minds it."""
    missing = [field for field in METADATA_FIELDS if field not in metadata]
    missing += [field for row, _ in analyses for field in _ANALYSIS_FIELDS if field not in row]
    for record in records:
        has_calls = any(day.result in (DETECTED, POSSIBLY_DETECTED) for day in record.days)
        if has_calls and not (record.sound.call_type or _CALL_TYPE in period.values):
            missing.append(_CALL_TYPE)
    if not records[0].zone:
        missing.append(ZONE)
    for field in missing:
        hint = ", which is NOAA's code for an unlisted one" * (field == "analysis_detector_code")
        yield f"{field} is empty; write as in {FORMS[field].example}{hint}"
    for field, value in period.values.items():
        is_text, example = isinstance(value, str) and field != "recorder", FORMS[field].example
        if is_text and PLACEHOLDER.fullmatch(value):
            yield f"{field} is {shown(value)}, which PARS takes for no value; write as in {example}"
        elif is_text and field.endswith("_code") and "," in value:
            yield f"{field} is {shown(value)}, but PARS takes no list there; write as in {example}"
    if "deployment_code" in metadata and metadata["deployment_code"] in earlier_codes:
        yield "deployment_code is that of another period; give each its own, such as SB01_2024b"
    low, high = "analysis_min_frequency_khz", "analysis_max_frequency_khz"
    if any(low in row and high in row and row[low] > row[high] for row, _ in analyses):
        yield f"{low} lies above {high}; write as in 0.05 and 0.4"


def _doubts(record: Record, metadata: Row, audio: Row) -> Iterator[str]:
    """Values that pass NOAA's rules, but not what else is known."""
    if metadata["deployment_platform_type_code"] in _MOBILE_PLATFORMS:
        yield f"{record.name} moves, so NOAA also needs its track as gpsdata.csv; add that"
    if metadata["recording_device_depth_m"] > metadata["deployment_water_depth_m"]:
        yield "the device lies deeper than the water; check both depths"
    midnights = [clock_time(record, row.day.start_s) for row in record.days]
    if any(midnight.astimezone(UTC).date() < midnight.date() for midnight in midnights):
        yield "days begin before midnight UTC, so NOAA's map shows each under the date before"
    for field in METADATA_FIELDS:
        if field not in (START, END, ZONE) and audio.get(field, metadata[field]) != metadata[field]:
            yield (
                f"{field} is {shown(as_cell(metadata[field]))}, but the scan says "
                f"{as_cell(audio[field])}. Yours stands in metadata.csv"
            )
