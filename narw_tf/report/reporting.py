"""The report job: read the scans and their verdicts, and write what has changed."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from pandas.util import hash_pandas_object
from tqdm import tqdm

from narw_tf import __version__
from narw_tf.errors import InputError
from narw_tf.outputs import (
    CONFIG_FILE,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_csv,
    write_json,
)
from narw_tf.presence import pars
from narw_tf.presence.daily import RESULTS
from narw_tf.presence.days import Calendar
from narw_tf.presence.draft import DEPLOYMENTS_FILE, draft
from narw_tf.presence.listening import threshold_doubt
from narw_tf.presence.record import (
    SITE_HEADER,
    SITE_PRESENCE_FILE,
    Record,
    scan_records,
    site_presence,
)
from narw_tf.presence.rule import Rule
from narw_tf.report import clips, page
from narw_tf.report.config import ReportConfig
from narw_tf.scan.deployments import Period, Sheet, read_sheet
from narw_tf.scan.recall import estimate_recalls
from narw_tf.scan.results import ScanResults, read_results
from narw_tf.scan.verdicts import read_settings, read_verdicts

_PARS_FOLDER = "pars"
_PRODUCTS = (page.REPORT_FILE, SITE_PRESENCE_FILE)  # Never the user's table.
_LINKED_FIGURE = re.compile(r">(figures/[\w-]+)\.png and \.csv<")


class _Findings(NamedTuple):
    """What one scan gives to a report. `recalls` are the sentences of its audits."""

    records: list[Record]
    warnings: list[str]
    recalls: list[str]


def write_report(config: ReportConfig | None = None, **flags: Any) -> Result:
    """Write a page of daily presence with its figures, the sites' days, and NOAA's PARS files.

    It reads the verdicts and the rule that `serve_review` would, and changes no scanned folder. It
    needs no TensorFlow, and the audio only for `clips`.

    Args:
        config: The scanned folders, the deployment sheet and the output folder.
        flags: The same settings, as keywords.

    Returns:
        The output folder, and as `metrics` the counts of `days` by result, the `recorders`, the
        `labels` and the `warnings`.

    Raises:
        InputError: If a folder is no scan, or the sheet has mistakes. Nothing is changed then.

    Example:
        >>> result = write_report(directories=["runs/north", "runs/south"])
        >>> result.metrics["days"]["DETECTED"]
    """
    config = ReportConfig.given(config, flags)
    scans = list(dict.fromkeys(Path(name).expanduser().resolve() for name in config.folders))
    settings: dict[str, Any] = {"directories": [str(scan) for scan in scans]}
    path = output_path(config.output_dir, "report", settings)
    earlier, earlier_metrics = _read_earlier(path / CONFIG_FILE), _read_earlier(path / METRICS_FILE)
    sheet = read_sheet(config.deployments) if config.deployments else _remembered_sheet(earlier)
    records, warnings, recalls = _read_scans(scans, sheet, is_given=bool(config.deployments))
    submission = pars.submission(records)
    sites, site_warnings = site_presence(records)
    warnings += site_warnings + submission.warnings

    has_clips = bool(earlier.get("clips") if config.clips is None else config.clips)
    settings |= {"deployments": sheet.path or None, "sheet": sheet.to_json(), "clips": has_clips}
    settings["narw_tf_version"] = __version__
    folder = OutputFolder(path, {"command": "report"}, settings, _PRODUCTS, config.overwrite)
    unlisted = _unlisted_figures(path) if earlier and "sheet" not in earlier else []
    with folder.claimed():
        folder.own_files.add(unlisted)
        if has_clips:
            warnings += clips.write_clips(folder.own_files, list(clips.confirmed_clips(records)))
        else:
            folder.own_files.remove(f"{clips.CLIPS_FOLDER}/")
        template_sha256, notes = _write_draft(path, records, earlier_metrics.get("template_sha256"))
        results = Counter(day.result for record in records for day in record.days)
        charts = list(page.charts(records))
        shown = {"has_pars": bool(submission.tables), "has_clips": has_clips, "recalls": recalls}
        metrics = {
            "days": {name: results[name] for name in RESULTS},
            "recorders": list(dict.fromkeys(record.name for record in records)),
            "labels": list(dict.fromkeys(record.sound.label for record in records)),
            "warnings": warnings + notes,
            **shown,
            "template_sha256": template_sha256,
            "fingerprint": _fingerprint(records, charts, submission, sites, folder.config),
        }
        tables = {
            f"{_PARS_FOLDER}/{name}": (pars.HEADERS[name], rows)
            for name, rows in submission.tables.items()
        }
        files = [*tables, *(name for chart in charts for name in chart.files)]
        result = folder.finished([*files, *_PRODUCTS])
        if result and all(result.metrics.get(name) == value for name, value in metrics.items()):
            return result
        (path / METRICS_FILE).unlink(missing_ok=True)
        write_json(path / CONFIG_FILE, folder.config)
        # Figures or PARS files of earlier verdicts would pass for current ones.
        for name in (page.FIGURES_FOLDER, _PARS_FOLDER):
            folder.own_files.remove(f"{name}/", keep=files)
        folder.own_files.add(files)
        for name, (header, rows) in (tables | {SITE_PRESENCE_FILE: (SITE_HEADER, sites)}).items():
            write_csv(path / name, header, rows)
        page.write_figures_and_page(
            path, records, charts, warnings=warnings, results=RESULTS, **shown
        )
        return folder.finish(metrics)


def _read_earlier(path: Path) -> dict[str, Any]:
    with suppress(InputError):
        content = read_json(path)
        return content if content.get("command", "report") == "report" else {}
    return {}


def _remembered_sheet(earlier: Mapping[str, Any]) -> Sheet:
    """The sheet that a report's folder holds, or the one that it only names."""
    if "sheet" not in earlier and Path(earlier.get("deployments") or "").is_file():
        return read_sheet(earlier["deployments"])
    with suppress(TypeError, KeyError):  # A damaged one is as none.
        return Sheet.from_json(earlier.get("sheet"))
    return Sheet()


def _unlisted_figures(folder: Path) -> list[str]:
    """The figures of a report that keeps no list of its files. Its page names them."""
    with suppress(OSError):
        text = (folder / page.REPORT_FILE).read_text(encoding="utf-8", errors="replace")
        return [f"{name}.{end}" for name in _LINKED_FIGURE.findall(text) for end in ("png", "csv")]
    return []


def _read_scans(folders: Sequence[Path], sheet: Sheet, *, is_given: bool) -> _Findings:
    by_recorder: dict[str, dict[Path, list[Record]]] = defaultdict(lambda: defaultdict(list))
    warnings, recalls = [], []
    for folder in tqdm(folders, "Scans", leave=False, delay=2, disable=None):
        findings = _read_scan(folder, sheet, is_given=is_given)
        for record in findings.records:
            by_recorder[record.recorder][folder].append(record)
        prefix = f"{folder.name}: " * (len(folders) > 1)
        warnings += [
            text if text in sheet.warnings else prefix + text for text in findings.warnings
        ]
        recalls += [prefix + text for text in findings.recalls]
    records = []
    for name, by_folder in sorted(by_recorder.items()):
        pairs = list(combinations(by_folder.values(), 2))
        if all(_are_one_recorder(*pair) for pair in pairs):
            records += [record for own in by_folder.values() for record in own]
            continue
        are_distinct = len({folder.name for folder in by_folder}) == len(by_folder)
        for folder, own in by_folder.items():
            prefix = folder.name if are_distinct else folder.as_posix()
            records += [replace(record, name=f"{prefix}/{name}") for record in own]
        if any(_paths(first[0]) & _paths(second[0]) for first, second in pairs):
            warnings.append(
                f"Recordings of {name} are in several of the scans, and are reported once for each."
            )
    used = {period.row for record in records for period in record.periods}
    if is_given and (unused := [period for period in sheet.periods if period.row not in used]):
        warnings.append(
            f"{len(unused):,} row(s) of {sheet.path} are of recorders in none of the scans, such "
            f"as row {unused[0].row}, of {unused[0].recorder}. They are left out."
        )
    return _Findings(records, list(dict.fromkeys(warnings)), recalls)


def _read_scan(folder: Path, sheet: Sheet, *, is_given: bool) -> _Findings:
    settings, warnings = read_settings(folder), []
    scan = read_results(folder, settings.get("time_pattern"))
    if not scan.has_presence:
        raise InputError(f"{folder} shows no daily presence; give the --output_dir of detect")
    own_sheet = Sheet.from_json(scan.config.get("deployments"))
    sheet = _in_names_of(scan, folder, sheet)
    is_newer = is_given or sheet.modified_s > own_sheet.modified_s
    if sheet and is_newer and sheet.periods != own_sheet.periods:
        scan = read_results(folder, settings.get("time_pattern"), deployments=sheet)
        if own_sheet:
            warnings.append(
                f"The scan remembers another sheet than {sheet.path}, so its own tables may differ "
                "from this report; give review --noserve the same --deployments."
            )
    verdicts = read_verdicts(folder, scan)
    calendar = Calendar.of(scan, settings.get("timezone"))
    records = list(scan_records(scan, calendar, verdicts.calls, Rule.of(settings)))
    if not records:
        raise InputError(
            f"no recording of {folder} has a clock time, so it has no days; run review on it with "
            "--noserve and a --time_pattern such as %y%m%d-%H%M%S"
        )
    warnings += [
        *calendar.warnings,
        *scan.warnings,
        *verdicts.warnings,
        *_absence_warnings(records),
    ]
    return _Findings(
        records, warnings, [recall.sentence() for recall in estimate_recalls(verdicts)]
    )


def _in_names_of(scan: ScanResults, folder: Path, sheet: Sheet) -> Sheet:
    """Take off the folder that a report puts before recorders of one name in several scans."""
    recorders = {recording.recorder for recording in scan.recordings.values()}
    periods = []
    for period in sheet.periods:
        names = (period.recorder.removeprefix(f"{p}/") for p in (folder.name, folder.as_posix()))
        name = next((n for n in (period.recorder, *names) if n in recorders), period.recorder)
        periods.append(Period(period.row, period.values | {"recorder": name}))
    return replace(sheet, periods=periods)


def _absence_warnings(records: Sequence[Record]) -> Iterator[str]:
    """Say what keeps a whole record from showing absence, or lets it show a doubtful one."""
    for record in records:
        days = [day.listening for day in record.days]
        if doubt := threshold_doubt(record.sound):
            yield (
                f"No day of {record.sound.label} is NOT_DETECTED, as {doubt}; run detect again "
                "with that threshold, which needs no new scan."
            )
        if any(day.unmeasured_s for day in days):
            yield (
                "The listening conditions were not measured in some or all of this scan, so a dead "
                "or masked day may pass as NOT_DETECTED; run detect again with --overwrite, which "
                "keeps the verdicts."
            )
        remedies = [note for day in days for note in day.notes if "--min_effort_hours" in note]
        if remedies:
            yield f"{record.recorder} records too little in a day to show absence; {remedies[0]}."


def _paths(record: Record) -> set[str]:
    return {str(file.path) for file in record.calendar.recorders[record.recorder]}


def _are_one_recorder(first: Sequence[Record], second: Sequence[Record]) -> bool:
    """Whether two scans hold the same recordings, for different classes."""
    labels = {record.sound.label for record in first} & {record.sound.label for record in second}
    return _paths(first[0]) == _paths(second[0]) and first[0].zone == second[0].zone and not labels


def _write_draft(
    folder: Path, records: Sequence[Record], written_sha256: str | None
) -> tuple[str | None, list[str]]:
    """Write the sheet to fill in, unless the user has begun to. Return its digest and warnings."""
    path, scratch = folder / DEPLOYMENTS_FILE, folder / f".new.{DEPLOYMENTS_FILE}"
    in_use = {Sheet.from_json(record.scan.config.get("deployments")).path for record in records}
    if path.exists() and path.resolve() in {Path(name).resolve() for name in in_use if name}:
        return None, []
    write_csv(scratch, *draft(records))
    new, old = (
        hashlib.sha256(file.read_bytes()).hexdigest() if file.exists() else None
        for file in (scratch, path)
    )
    if old != new and old in (None, written_sha256):
        scratch.replace(path)
        return new, []
    scratch.unlink()
    kept = f"{path} has your edits, so it is kept as it is; give it with --deployments."
    return (new, []) if old == new else (written_sha256, [kept] * (not any(in_use)))


def _fingerprint(records: Sequence[Record], charts: Sequence[page.Chart], *more: object) -> str:
    methods = [(record.sound, record.rule, record.version) for record in records]
    digest = hashlib.sha256(ascii([methods, more]).encode())
    for chart in charts:
        digest.update(hash_pandas_object(chart.table).to_numpy().tobytes())
    return digest.hexdigest()
