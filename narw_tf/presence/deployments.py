"""`deployments.csv`: what only the user knows of each recorder, under NOAA's names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice
from pathlib import Path

from narw_tf.annotations.columns import header_key
from narw_tf.annotations.labels import without_formula_guard
from narw_tf.annotations.sheets import Sheet, open_sheets
from narw_tf.annotations.table import shown
from narw_tf.errors import InputError
from narw_tf.presence.record import Record
from narw_tf.recordings.clock import parse_zone

DEPLOYMENTS_FILE = "deployments.csv"
METADATA_FIELDS = (
    *("deployment_organization_code", "deployment_code", "project_name", "site_code"),
    *("monitoring_start_datetime", "monitoring_end_datetime"),
    *("deployment_latitude", "deployment_longitude", "deployment_platform_type_code"),
    *("deployment_water_depth_m", "recording_device_depth_m", "recording_device_code"),
    *("recording_device_type_code", "recording_duration_secs", "recording_interval_secs"),
    *("recording_sample_rate_khz", "recording_bit_depth", "recording_n_channels"),
    *("recording_timezone", "points_of_contact", "project_funding"),
)
_HEADER = (
    *("recorder", *METADATA_FIELDS, "analysis_organization_code", "analysis_processing_code"),
    *("analysis_protocol_reference", "analysis_detector_code"),
)

_HEADER_WITHIN_ROWS = 100
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.I | re.A)


@dataclass(frozen=True)
class Deployment:
    """One row of the user's table.

    Attributes:
        place: The file and row, for messages.
        cells: The filled ones, by `header_key`.
        has_decimal_commas: Whether a comma in a number can only be a decimal one.
    """

    place: str
    cells: dict[str, str]
    has_decimal_commas: bool

    def text(self, field: str) -> str:
        return self.cells.get(header_key(field), "")

    def number(self, field: str) -> float | None:
        if not (text := self.text(field).replace("−", "-")):
            return None
        # In 1,200 the comma may part thousands, which no position has.
        is_clear = self.has_decimal_commas and not re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
        if is_clear or field.endswith("itude"):
            text = text.replace(",", ".")
        if not _NUMBER.fullmatch(text):
            raise self.fault(field, "which is no plain number; write it as in -70.25 or 1200")
        return float(text)

    def zone(self) -> tzinfo | None:
        with suppress(InputError):
            return parse_zone(self.text("recording_timezone"))
        return None

    def position(self) -> tuple[float, float] | None:
        """Latitude and longitude in degrees, if both are there and possible."""
        with suppress(InputError):
            latitude, longitude = (self.number(f"deployment_{n}itude") for n in ("lat", "long"))
            if latitude is not None and longitude is not None:
                return (latitude, longitude) if abs(latitude) <= 90 >= abs(longitude) / 2 else None
        return None

    def fault(self, field: str, problem: str) -> InputError:
        return InputError(f"{self.place}: {field} is {shown(self.text(field))}, {problem}")


def told_fields(record: Record, zone: tzinfo | None) -> dict[str, object]:
    """What the audio tells of a deployment. Without a `zone` it cannot tell the times."""
    told = {"analysis_processing_code": "POST_PROCESSED", **record.told}
    if zone:
        start, end = (clock_time(record, round(moment_s), zone) for moment_s in record.span_s)
        told |= {"monitoring_start_datetime": start, "monitoring_end_datetime": end}
    return told


def clock_time(record: Record, moment_s: float, zone: tzinfo) -> datetime:
    """One of a record's moments. `zone` is that of its clock, if the scan did not know it."""
    if record.zone:
        return datetime.fromtimestamp(moment_s, record.zone)
    return datetime.fromtimestamp(moment_s, UTC).replace(tzinfo=zone)


def as_cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value


def template(records: Sequence[Record]) -> tuple[list[str], list[list[object]]]:
    """The header and the rows of a table to fill in. It also asks what a scan does not state."""
    header = list(_HEADER)
    if not all(each.version for each in records):
        header += ["analysis_detector_version", "analysis_sample_rate_khz"]
    if not all(each.version and each.sound.bands_hz for each in records):
        header += ["analysis_min_frequency_khz", "analysis_max_frequency_khz"]
    if any(each.sound.species and not each.sound.call_type for each in records):
        header.append("detection_call_type_code")
    told = {r.recorder: told_fields(r, r.zone) | {"recorder": r.recorder} for r in records}
    return header, [[as_cell(row.get(field, "")) for field in header] for row in told.values()]


def read_deployments(path: Path) -> dict[str, Deployment]:
    """Read a text table or a workbook, by recorder. Raises InputError if it is not one."""
    with open_sheets(path) as sheets:
        found = [(sheet, *header) for sheet in sheets if (header := _header(sheet))]
        if not found:
            raise InputError(
                f"{path} has no column recorder; fill in the {DEPLOYMENTS_FILE} that report writes "
                "without --deployments"
            )
        sheet, header_row, keys = max(found, key=lambda each: len(each[2]))
        if twice := [key for key in keys if key and keys.count(key) > 1]:
            raise InputError(f"{path} has the column {twice[0]} twice; remove one")
        deployments: dict[str, Deployment] = {}
        for number, raw in sheet.rows():
            cells, place = [cell.strip() for cell in raw], f"{path}, row {number}"
            if number <= header_row or not any(cells) or _keys(cells) == keys:
                continue
            if any(cells[len(keys) :]):
                raise InputError(
                    f"{place} has more cells than there are columns; put quotes around cells that "
                    "hold the separator"
                )
            filled = {k: without_formula_guard(c) for k, c in zip(keys, cells, strict=False) if c}
            deployment = Deployment(place, filled, sheet.separator != ",")
            name = deployment.text("recorder")
            if deployments.setdefault(name, deployment).cells != filled:
                raise InputError(f"{place} is the second row of {shown(name)}; keep one")
    return deployments


def _header(sheet: Sheet) -> tuple[int, list[str]] | None:
    with suppress(InputError):  # Quotes go astray at the wrong separator.
        for number, cells in islice(sheet.rows(), _HEADER_WITHIN_ROWS):
            if "recorder" in (keys := _keys(cells)) and len(keys) > 1:
                return number, keys
    return None


def _keys(cells: Sequence[str]) -> list[str]:
    keys = [header_key(cell) for cell in cells]
    while keys and not keys[-1]:
        keys.pop()
    return keys
