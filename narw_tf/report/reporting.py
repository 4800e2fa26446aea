"""The report job: read the scans and their verdicts, and write what has changed."""

import hashlib
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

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
from narw_tf.presence import deployments, pars
from narw_tf.presence.daily import RESULTS
from narw_tf.presence.days import NO_ZONE_WARNING
from narw_tf.presence.deployments import DEPLOYMENTS_FILE, Deployment
from narw_tf.presence.record import Record, scan_records
from narw_tf.report import page
from narw_tf.report.config import ReportConfig
from narw_tf.review.review import read_review
from narw_tf.scan.results import require_results

_PARS_FOLDER = "pars"
_PRODUCTS = (page.REPORT_FILE, page.FIGURES_FOLDER, _PARS_FOLDER)  # Never the user's table.


def write_report(config: ReportConfig) -> Result:
    """Write a page of daily presence with its figures, and NOAA's PARS files.

    It reads the verdicts and the rule that `serve_review` would, changes no scanned folder, and
    needs neither the audio nor TensorFlow. Without `deployments` it writes a table to fill in.

    Args:
        config: The scanned folders, the table of deployments and the output folder.

    Returns:
        The output folder, and as `metrics` the counts of `days` by result, the `recorders`, the
        `labels` and the `warnings`.

    Raises:
        InputError: If a folder is no scan, or the table breaks a rule of PARS. The page is
            written before the table's values are refused, and no PARS file is.

    Example:
        >>> result = write_report(ReportConfig(directories=["runs/north", "runs/south"]))
        >>> result.metrics["days"]["DETECTED"]
    """
    scans = list(dict.fromkeys(Path(each).expanduser().resolve() for each in config.folders))
    table = Path(config.deployments).expanduser() if config.deployments else None
    given = deployments.read_deployments(table) if table else {}
    records, warnings = _read_records(scans)
    submission, refusal = pars.Submission({}, []), None
    if table:
        warnings += _require_recorders(table, given, records)
        try:
            submission = pars.submission(records, given)
        except InputError as error:
            refusal = error
        if all(each.zone or given[each.recorder].zone() for each in records):
            warnings = [each for each in warnings if NO_ZONE_WARNING not in each]
    warnings += submission.warnings

    settings: dict[str, object] = {"directories": [str(each) for each in scans]}
    path = output_path(config.output_dir, "report", settings)
    settings |= {"deployments": table and str(table.absolute()), "narw_tf_version": __version__}
    folder = OutputFolder(path, {"command": "report"}, settings, _PRODUCTS, config.overwrite)
    template_sha256, notes = None, list[str]()
    with suppress(InputError):
        template_sha256 = read_json(path / METRICS_FILE).get("template_sha256")
    with folder.claimed():
        if not table:
            template_sha256, notes = _write_template(path, records, template_sha256)
        results = Counter(each.result for record in records for each in record.days)
        charts = list(page.charts(records, given))
        metrics = {
            "days": {name: results[name] for name in RESULTS},
            "recorders": list(dict.fromkeys(record.recorder for record in records)),
            "labels": list(dict.fromkeys(record.sound.label for record in records)),
            "warnings": warnings + notes,
            "template_sha256": template_sha256,
            "fingerprint": _fingerprint(records, charts, submission, folder.config),
        }
        files = [f"{page.FIGURES_FOLDER}/{c.name}.{end}" for c in charts for end in ("png", "csv")]
        files += [page.REPORT_FILE, *(f"{_PARS_FOLDER}/{name}" for name in submission.tables)]
        result = folder.finished(files)
        if not result or any(result.metrics.get(name) != metrics[name] for name in metrics):
            _remove_earlier(path)
            page.write_figures_and_page(path, records, charts, warnings)
            for name, rows in submission.tables.items():
                (path / _PARS_FOLDER).mkdir(exist_ok=True)
                write_csv(path / _PARS_FOLDER / name, pars.HEADERS[name], rows)
            write_json(path / CONFIG_FILE, folder.config)
            result = folder.finish(metrics)
    if refusal:
        raise InputError(f"{refusal} ({path / page.REPORT_FILE} is written, but no PARS file)")
    return result


def _read_records(scans: Sequence[Path]) -> tuple[list[Record], list[str]]:
    """One scan at a time, as only its records need to stay in memory."""
    by_name: dict[str, dict[Path, list[Record]]] = defaultdict(lambda: defaultdict(list))
    warnings = []
    for folder in tqdm(scans, "Scans", leave=False, delay=2, disable=None):
        require_results(folder)
        review = read_review(folder)
        if not review.scan.has_presence:
            raise InputError(f"{folder} shows no daily presence; give the --output_dir of detect")
        calls = review.calls(relabelled=True)
        for record in scan_records(review.scan, review.calendar, review.counter, calls):
            by_name[record.recorder][folder].append(record)
        if not review.days:
            raise InputError(
                f"no recording of {folder} has a clock time, so it has no days; run review on it "
                "with --noserve and a --time_pattern such as %y%m%d-%H%M%S"
            )
        notes = list(review.warnings)
        if any(day.listening.unmeasured_s for day in review.presence):
            notes.append(
                "The listening conditions were not measured in some or all of this scan, so a dead "
                "or masked day may pass as NOT_DETECTED; run detect again with --overwrite, which "
                "keeps the verdicts."
            )
        warnings += [f"{folder.name}: {note}" if len(scans) > 1 else note for note in notes]
    records = []
    for name, by_folder in sorted(by_name.items()):
        pairs = list(combinations(by_folder.values(), 2))
        if all(_are_one_recorder(*pair) for pair in pairs):
            records += [record for own in by_folder.values() for record in own]
            continue
        names = [each.name for each in by_folder]
        for folder, own in by_folder.items():
            prefix = folder.name if len(set(names)) == len(names) else folder.as_posix()
            records += [replace(each, recorder=f"{prefix}/{name}") for each in own]
        if any(first[0].paths & second[0].paths for first, second in pairs):
            warnings.append(
                f"Recordings of {name} are in several of the scans, and are reported once for each."
            )
    return records, warnings


def _are_one_recorder(first: Sequence[Record], second: Sequence[Record]) -> bool:
    """Whether two scans hold the same recordings, for different classes."""
    labels = {each.sound.label for each in first} & {each.sound.label for each in second}
    return first[0].paths == second[0].paths and first[0].zone == second[0].zone and not labels


def _require_recorders(
    table: Path, given: Mapping[str, Deployment], records: Sequence[Record]
) -> list[str]:
    """Refuse a recorder without a row, and return a warning of each row without a recorder."""
    recorders = dict.fromkeys(record.recorder for record in records)
    if missing := [name for name in recorders if name not in given]:
        raise InputError(
            f"{table} has no row for the recorder {', '.join(missing)}; add one, with that name in "
            "the column recorder"
        )
    others = [each.place for name, each in given.items() if name not in recorders]
    return [f"{place} is of a recorder in none of the scans, and is left out." for place in others]


def _write_template(
    folder: Path, records: Sequence[Record], written_sha256: str | None
) -> tuple[str | None, list[str]]:
    """Write the table to fill in, unless the user has begun to. Return its digest and warnings."""
    path, scratch = folder / DEPLOYMENTS_FILE, folder / f".new.{DEPLOYMENTS_FILE}"
    write_csv(scratch, *deployments.template(records))
    new, old = (
        hashlib.sha256(each.read_bytes()).hexdigest() if each.exists() else None
        for each in (scratch, path)
    )
    if old != new and old in (None, written_sha256):
        scratch.replace(path)
        return new, []
    scratch.unlink()
    kept = f"{path} has your edits, so it is kept as it is; give it with --deployments."
    return (new, []) if old == new else (written_sha256, [kept])


def _remove_earlier(folder: Path) -> None:
    """Figures or PARS files of earlier verdicts would pass for current ones."""
    (folder / METRICS_FILE).unlink(missing_ok=True)
    shutil.rmtree(folder / page.FIGURES_FOLDER, ignore_errors=True)
    for name in pars.HEADERS:  # A gpsdata.csv beside them is the user's.
        (folder / _PARS_FOLDER / name).unlink(missing_ok=True)
    with suppress(OSError):
        (folder / _PARS_FOLDER).rmdir()


def _fingerprint(records: Sequence[Record], charts: Sequence[page.Chart], *more: object) -> str:
    methods = [(each.sound, each.rule, each.version, each.level_re) for each in records]
    digest = hashlib.sha256(ascii([methods, more]).encode())
    for chart in charts:
        digest.update(hash_pandas_object(chart.table).to_numpy().tobytes())
    return digest.hexdigest()
