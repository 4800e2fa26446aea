"""Calls and detections of one label, as moments in the recordings that were searched."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations import reading
from narw_tf.annotations.labels import DEFAULT_LABEL, final_labels, ketos_labels
from narw_tf.annotations.parsing import ROW_COLUMNS, Parsed
from narw_tf.annotations.placing import Placer, is_inside
from narw_tf.annotations.table import shown
from narw_tf.clips.classes import is_background_name, is_call_name, name_key
from narw_tf.errors import InputError
from narw_tf.evaluate.effort import Effort
from narw_tf.scan.database import DATABASE_FILE
from narw_tf.scan.exports import DETECTIONS_FILE
from narw_tf.scan.results import ScanResults, read_results

_LIKELY_CUT = 0.25
_DTYPES = {"filename": str, "channel": "int64", "centre_s": float, "score": float, "label": str}


@dataclass(frozen=True)
class Events:
    """The rows of some tables that lie in the recordings, and what became of the rest.

    Attributes:
        labels: Those of all rows, in the recordings or not.
        outside: How many rows lie in no recording.
        why_empty: If there are rows and none lies in the recordings, the cause and the remedy.
    """

    rows: pd.DataFrame
    labels: list[str]
    outside: int
    why_empty: str | None
    has_verdicts: bool


def read_events(
    paths: Sequence[Path],
    parse: Callable[[Path], Parsed],
    placer: Placer,
    effort: Effort,
    renames: Mapping[str, str],
    positive_class: str | None,
    notes: list[str],
) -> Events:
    """Read tables of calls or of detections, with the centre of each row in its recording."""
    rows = reading.place_tables(paths, lambda path: _with_centres(parse(path)), placer, notes)
    rows = reading.with_final_labels(rows, renames, [])
    rows = rows.assign(
        label=ketos_labels(rows["label"], [positive_class], notes),
        centre_s=(rows["start"] + rows["to_centre_s"]).astype(float).round(6),
        score=rows.get("score", np.nan),
    )
    inside = rows[is_inside(rows) & rows["filename"].isin(list(effort.infos))]
    distinct = reading.once_across_tables(_on_originals(inside, effort.copies, notes), notes)
    return Events(
        distinct[list(_DTYPES)].astype(_DTYPES),
        sorted(rows["label"].unique()),
        len(rows) - len(inside),
        reading.why_no_row_fits(rows) if len(rows) and inside.empty else None,
        bool(inside["verdict"].notna().any()),
    )


def check_tables(annotated: Events, detected: Events, warnings: list[str]) -> None:
    """Refuse tables that are both about other recordings, and warn if one is."""
    reasons = [events.why_empty for events in (annotated, detected) if events.why_empty]
    if detected.why_empty and annotated.rows.empty:
        raise InputError(reasons[0])
    warnings += [f"{reason}." for reason in reasons]
    if annotated.has_verdicts:
        warnings.append(
            "The annotations are verdicts on detections, so a call that was never reviewed is "
            "missing from them: recall is too high, and so may false alarms be."
        )


def labels_to_score(
    annotated: Sequence[str], detected: Sequence[str], wanted: str | None, notes: list[str]
) -> list[tuple[str | None, str | None]]:
    """Pair the annotations' and the detections' words for each class, that of interest first.

    Unless one is `wanted`, every class that both tables name is scored.
    """
    by_key = {name_key(label): label for label in detected if label}
    shared = [
        (label, by_key[name_key(label)])
        for label in annotated
        if not wanted and name_key(label) in by_key and not is_background_name(label)
    ]
    if shared and not (any(map(is_call_name, annotated)) and any(map(is_call_name, detected))):
        return list(shared)
    call = _label_to_score(annotated, wanted, "annotations")
    if wanted == "0" and not any(map(str.isdigit, detected)):  # Ketos's first kind of call.
        wanted = DEFAULT_LABEL
    # Unless told otherwise, a detector with one label is taken to look for the annotated calls.
    found = _label_to_score(detected, wanted or (call if len(detected) > 1 else None), "detections")
    if call is not None and found is not None and name_key(call) != name_key(found):
        notes.append(f"Detections of {shown(found)} are scored against {shown(call)}.")
    return [(call, found), *(pair for pair in shared if call != pair[0] and found != pair[1])]


def note_ignored(events: Events, labels: Sequence[str | None], flag: str, notes: list[str]) -> None:
    if events.outside:
        notes.append(f"{events.outside:,} {flag} lie outside the recordings, and are ignored.")
    others = events.rows["label"][~events.rows["label"].isin(labels)]
    if len(others):
        example = shown(others.mode().iloc[0])
        notes.append(f"{len(others):,} {flag} have other labels, such as {example}: ignored.")


def rows_to_score(events: Events, label: str | None, channel: int | None) -> pd.DataFrame:
    """Return the rows with this label, on this channel or on any."""
    rows = events.rows[events.rows["label"] == label]
    return rows[rows["channel"] == channel] if channel else rows


def read_scans(paths: Sequence[Path]) -> dict[Path, ScanResults]:
    """Read the scans whose folders or tables of detections are among `paths`, by their database."""
    folders = [path.parent if path.name.startswith("detections.") else path for path in paths]
    databases = [folder / DATABASE_FILE for folder in folders]
    return {path: read_results(path.parent) for path in databases if path.is_file()}


def detections_file(path: Path) -> Path:
    """Return the one file to read of a scan's folder, which holds its detections several times."""
    files = [path / DATABASE_FILE, path / DETECTIONS_FILE]
    return next(filter(Path.is_file, files), path)


def scan_rows(path: Path, scan: ScanResults) -> Parsed:
    """Return a scan's detections in the form of a parsed table."""
    found = scan.detections.reset_index(drop=True)
    rows = found[["channel", "label", "score"]].assign(
        name=found["filename"],
        start=found["start_ms"] / 1000,
        end=found["end_ms"] / 1000,
        verdict=None,
        is_unsure=False,
    )
    rows = rows.reindex(columns=[*ROW_COLUMNS, "score"], fill_value="")
    return Parsed(path, rows, names_files=True, notes=[])


def scan_thresholds(scans: Iterable[ScanResults], renames: Mapping[str, str]) -> dict[str, float]:
    """Return the threshold of each class that `detect` looked for."""
    thresholds = {
        sound.label: sound.threshold
        for scan in scans
        for sound in scan.classes
        if scan.shows_absence and sound.threshold is not None
    }
    labels = final_labels(pd.Series(list(thresholds), dtype=object), renames, [])
    return dict(zip(labels, thresholds.values(), strict=True))


def note_cut(
    scores: pd.Series, threshold: float | None, notes: list[str], warnings: list[str]
) -> None:
    """Say if weak detections are missing, as calls below a cut count as never found."""
    if threshold:
        warnings.append(
            f"The detections were cut at a threshold of {threshold:g}, which lowers average "
            "precision and ends the curves early; run detect again with --threshold=0."
        )
    elif threshold is None and _LIKELY_CUT <= scores.min() < scores.max() <= 1:
        notes.append(
            f"No detection scores under {scores.min():g}. If they were cut at a threshold, that "
            "lowers average precision."
        )


def with_scores(detections: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """Give equal scores to detections that have none."""
    is_missing = detections["score"].isna()
    if not is_missing.any():
        return detections
    if not is_missing.all():
        raise InputError(
            "only some tables of --detections have scores, so their rows cannot be ranked "
            "together; score those tables apart"
        )
    warnings.append(
        "The detections have no scores, so all rank alike and the curve is one point; if a column "
        "holds them, name it with --score_column."
    )
    return detections.assign(score=1.0)


def _on_originals(rows: pd.DataFrame, copies: Mapping[str, str], notes: list[str]) -> pd.DataFrame:
    """Of a recording and its copies, only the rows of one file count."""
    names = rows["filename"]
    originals = names.map(lambda name: copies.get(name, name))
    repeats = names != names.groupby(originals).transform("first")
    if repeats.any():
        notes.append(f"{repeats.sum():,} rows are about a second copy of a recording: ignored.")
    return rows.assign(filename=originals)[~repeats]


def _with_centres(table: Parsed) -> Parsed:
    """Placing cuts a row at the end of its file, which must not move its centre."""
    starts_s, ends_s = table.rows["start"].astype(float), table.rows["end"].astype(float)
    kept_s = starts_s.mask((starts_s < 0) & (ends_s > 0), 0.0)
    rows = table.rows.assign(start=kept_s, to_centre_s=(starts_s + ends_s) / 2 - kept_s)
    return replace(table, rows=rows)


def _label_to_score(labels: Sequence[str], wanted: str | None, flag: str) -> str | None:
    """A table's own word for the class of interest, or None if it lists only background."""
    by_key = {name_key(label): label for label in labels}
    if wanted and name_key(wanted) in by_key:
        return by_key[name_key(wanted)]
    sounds = [label for label in labels if label and not is_background_name(label)]
    calls = [label for label in sounds if is_call_name(label)]
    if not sounds:
        return None
    if len(calls) == 1 and (not wanted or is_call_name(wanted)):
        return calls[0]
    if len(sounds) == 1 and not wanted:
        return sounds[0]
    listed = ", ".join(map(shown, sounds[:10]))
    if wanted:
        raise InputError(
            f"--{flag} has no label {shown(wanted)}, only {listed}; change --positive_class, or "
            "give both tables the same labels with --label_map"
        )
    raise InputError(
        f"--{flag} has the labels {listed}; choose one with --positive_class, or merge them with "
        "--label_map"
    )
