"""Making a folder to review from another tool's table of detections."""

import hashlib
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from narw_tf.annotations import reading
from narw_tf.annotations.labels import final_labels, parse_label_map
from narw_tf.annotations.parsing import parse_detections
from narw_tf.annotations.placing import Placer, is_inside
from narw_tf.clips.classes import is_call_name
from narw_tf.errors import InputError
from narw_tf.outputs import CONFIG_FILE, OutputFolder, read_json, write_csv
from narw_tf.recordings.reading import probe
from narw_tf.recordings.recording import Recording, list_recordings
from narw_tf.scan.results import DETECTIONS_FILE, EFFORT_FILE

_DETECTION_COLUMNS = ["filename", "channel", "start", "end", "label", "score"]
_EFFORT_COLUMNS = (
    "filename channel seconds_scanned status duration_s start_time path recorder restarts"
)
_UPCALL_BAND_HZ, _UPCALL_CLIP_S = (50.0, 400.0), 2.0
_BLANK_LABEL = "unlabelled"

_log = logging.getLogger(__name__)


def import_detections(
    folder: Path,
    table: Path,
    recordings: Path,
    *,
    band_hz: tuple[float, float] | None,
    timezone: str | None,
    time_pattern: str | None,
    label_column: str | None,
    label_map: str | Mapping[str, str] | None,
    score_column: str | None,
) -> None:
    """Write the tables that `detect` would have. Verdicts that the folder holds already stay.

    The table does not say what its tool has searched, so no second counts as effort.

    Args:
        table: Whatever `read_annotations` reads.
        band_hz: The band to show. Default: as last time, or else the upcall's.
    """
    earlier = {}
    with suppress(InputError):
        earlier = read_json(folder / CONFIG_FILE)
    if earlier.get("command") not in (None, "review"):
        raise InputError(
            f"{folder} holds the results of {earlier['command']}; give a new folder for the "
            "verdicts on --detections"
        )
    found = list_recordings([recordings], timezone, time_pattern)
    placer = Placer({each.name: each.path for each in found}, timezone, time_pattern)
    parse = partial(
        parse_detections, zone=placer.zone, label_column=label_column, score_column=score_column
    )
    notes: list[str] = []
    placed = reading.place_tables([table], parse, placer, notes)
    if (rows := placed[is_inside(placed)]).empty:
        raise InputError(
            reading.why_no_row_fits(placed) if len(placed) else f"{table} has no rows to review"
        )
    if len(rows) < len(placed):
        notes.append(f"{len(placed) - len(rows):,} rows lie in no recording, and are left out.")
    if (scores := rows.get("score", pd.Series(math.nan, rows.index))).isna().any():
        notes.append("Rows without a score get 1; if a column holds it, give --score_column.")
    labels = final_labels(rows["label"], parse_label_map(label_map), notes)
    rows = rows.assign(label=labels.replace("", _BLANK_LABEL), score=scores.fillna(1.0))
    rows = rows[_DETECTION_COLUMNS].astype({"channel": int}).round({"start": 3, "end": 3})
    band_hz = band_hz or earlier.get("band_hz") or _UPCALL_BAND_HZ
    classes = _classes(rows, band_hz)
    record = {
        "detections": str(table.absolute()),
        "class_names": ["background", *(each["label"] for each in classes)],
        "classes": classes,
        **{name: classes[0][name] for name in ("sample_rate_hz", "band_hz")},
        "timezone": timezone,
        "time_pattern": time_pattern,
    }
    effort = [row for each in found for row in _effort_rows(each)]
    digest = hashlib.sha256(repr((record, effort, rows.to_csv())).encode()).hexdigest()
    identity, products = {"command": "review", "digest": digest}, (DETECTIONS_FILE, EFFORT_FILE)
    is_changed = earlier.get("command") == "review" and earlier.get("digest") != digest
    output = OutputFolder(folder, identity, record, products, overwrite=is_changed)
    for note in dict.fromkeys(notes):
        _log.warning(f"Warning: {note}")
    if not output.finished(products):
        with output.claimed():
            write_csv(folder / EFFORT_FILE, _EFFORT_COLUMNS.split(), effort)
            write_csv(folder / DETECTIONS_FILE, _DETECTION_COLUMNS, rows.itertuples(index=False))
            output.finish({"detections": len(rows.drop_duplicates(_DETECTION_COLUMNS[:-1]))})


def _classes(rows: pd.DataFrame, band_hz: tuple[float, float]) -> list[dict[str, object]]:
    """Each label as a class, the upcall or else the commonest first, with a clip that holds it."""
    durations_s = (rows["end"] - rows["start"]).groupby(rows["label"]).agg(["median", "size"])
    ordered = durations_s.sort_values("size", ascending=False, kind="stable")["median"]
    # Points and short boxes get the clip of the upcall, or a shorter one in a higher band.
    shortest_s = max(_UPCALL_CLIP_S * _UPCALL_BAND_HZ[1] / max(band_hz[1], _UPCALL_BAND_HZ[1]), 0.2)
    return [
        {
            "label": label,
            "sample_rate_hz": math.ceil(2.5 * band_hz[1]),
            "band_hz": list(band_hz),
            "clip_s": max(float(f"{ordered[label]:.2g}"), shortest_s),
        }
        for label in sorted(ordered.index, key=lambda label: not is_call_name(label))
    ]


def _effort_rows(recording: Recording) -> list[tuple[object, ...]]:
    channels, status, duration_s = 1, "unreadable", 0.0
    with suppress(InputError):
        info = probe(recording.path)
        channels, status, duration_s = info.channels, info.status, round(info.duration_s, 3)
    place = (recording.clock_time(0), str(recording.path), recording.recorder)
    return [
        (recording.name, channel, 0, status, duration_s, *place, recording.restarts_text())
        for channel in range(1, channels + 1)
    ]
