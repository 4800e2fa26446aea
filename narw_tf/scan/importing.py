"""Taking another tool's table of detections into a scan, so that it can be reviewed."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from narw_tf.annotations import reading
from narw_tf.annotations.labels import final_labels, parse_label_map
from narw_tf.annotations.parsing import parse_detections
from narw_tf.annotations.placing import Placer, is_inside
from narw_tf.clips.classes import is_call_name
from narw_tf.errors import InputError
from narw_tf.models.windows import Grid
from narw_tf.recordings.recording import Recording
from narw_tf.scan.database import Entry, Scan
from narw_tf.scan.description import describe

UPCALL_BAND_HZ = (50.0, 400.0)

_TOOL = "imported"  # Stands for the digest of a model.
_UPCALL_CLIP_S = 2.0
_BLANK_LABEL = "unlabelled"

_log = logging.getLogger(__name__)


def read_detections(
    table: Path,
    found: Sequence[Recording],
    *,
    timezone: str | None,
    time_pattern: str | None,
    label_column: str | None,
    label_map: str | Mapping[str, str] | None,
    score_column: str | None,
) -> pd.DataFrame:
    """Return `filename`, `channel`, `start`, `end`, `label` and `score` of a table's detections.

    Args:
        table: Whatever `read_annotations` reads.
        found: The recordings that it is about.
    """
    placer = Placer({file.name: file.path for file in found}, timezone, time_pattern)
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
    for note in dict.fromkeys(notes):
        _log.warning("Warning: %s", note)
    return rows[["filename", "channel", "start", "end", "label", "score"]].astype({"channel": int})


def fill_with_detections(
    scan: Scan,
    roots: Sequence[str],
    entries: Mapping[str, Entry],
    calls: pd.DataFrame,
    classes: Sequence[Mapping[str, Any]],
) -> None:
    """Make an empty scan hold a table's detections.

    The table does not say what its tool has searched, so no second counts as effort.

    Args:
        entries: By the `filename` of the calls.
    """
    full = [{"threshold": None, "gap_s": _UPCALL_CLIP_S, **sound} for sound in classes]
    rate_hz, band_hz = full[0]["sample_rate_hz"], full[0]["band_hz"]
    grid = Grid(round(full[0]["clip_s"] * rate_hz), 1, rate_hz, band_hz=band_hz)
    rows = [
        (
            entries[row.filename].id,
            row.channel,
            row.label,
            number,
            round(row.start * 1000),
            round(row.end * 1000),
            row.score,
        )
        for number, row in enumerate(calls.itertuples())
    ]
    columns = "recording, channel, label, centre, start_ms, end_ms, score, model, is_measured"
    with scan.changing():
        scan.save_model(_TOOL, grid, full)
        scan.remember(models=[_TOOL], paths=roots)
        scan.save_entries(entries.values())
        query = f"INSERT INTO detections ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, 1, 1)"
        scan.database.executemany(query, rows)
    describe(scan, copies={})


def classes_of(rows: pd.DataFrame, band_hz: Sequence[float]) -> list[dict[str, object]]:
    """Each label as a class, the upcall or else the commonest first, with a clip that holds it."""
    durations_s = (rows["end"] - rows["start"]).groupby(rows["label"]).agg(["median", "size"])
    ordered = durations_s.sort_values("size", ascending=False, kind="stable")["median"]
    # Points and short boxes get the clip of the upcall, or a shorter one in a higher band.
    shortest_s = max(_UPCALL_CLIP_S * UPCALL_BAND_HZ[1] / max(band_hz[1], UPCALL_BAND_HZ[1]), 0.2)
    return [
        {
            "label": label,
            "sample_rate_hz": math.ceil(2.5 * band_hz[1]),
            "band_hz": list(band_hz),
            "clip_s": max(float(f"{ordered[label]:.2g}"), shortest_s),
        }
        for label in sorted(ordered.index, key=lambda label: not is_call_name(label))
    ]
