"""Comparing finished runs: one row for each set of runs that differ only in their seed."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from narw_tf.compare.config import CompareConfig
from narw_tf.errors import InputError
from narw_tf.html.figures import data_url, report_style
from narw_tf.html.pages import write_page
from narw_tf.html.table import COMPARED, METRIC_TITLES, RETRIEVAL_TITLES, TABLE_KEYS, compared
from narw_tf.metrics.clips import score_intervals
from narw_tf.outputs import (
    CONFIG_FILE,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_csv,
)

PRODUCTS = ("comparison.csv", "report.html")
SEED_FOLDER = "seed_{}"

# Every other entry of a config.json is a setting, as are `init_fingerprint` and `recipe_version`.
_NOT_SETTINGS = re.compile(
    r"seeds?|output_dir|overwrite|metrics_only|final_model|min_roc_auc|command|class_names|clips"
    r"|simulated|init_path|(?!recipe_)\w+_version|(?!init_)\w+_fingerprint"
)

Rows = Sequence[Mapping[str, Any]]

_LONGEST_LABEL = 40


class _Run(NamedTuple):
    path: Path
    config: dict[str, Any]
    metrics: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the run states."""
        return {
            name: value
            for name, value in self.config.items()
            if value is not None and not _NOT_SETTINGS.fullmatch(name)
        }

    def text(self, setting: str) -> str:
        value = self.config.get(setting)
        return "" if value is None else " ".join(map(str, np.ravel(value)))

    @property
    def is_in_seed_folder(self) -> bool:
        return self.path.name == SEED_FOLDER.format(self.config.get("seed"))


def compare_runs(config: CompareConfig | None = None, **flags: Any) -> Result:
    """Write `comparison.csv` and `report.html` for finished runs. Needs no TensorFlow.

    Args:
        config: The runs and the output folder, as for `python -m narw_tf.compare`.
        **flags: The same settings as keywords.

    Returns:
        The output folder, and metrics whose `rows` are those of `comparison.csv`.

    Raises:
        InputError: If a folder holds no finished run, or the output folder cannot be used.

    Example:
        >>> compare_runs(runs=["runs/a", "runs/b"]).metrics["rows"]  # doctest: +SKIP
    """
    config = CompareConfig.given(config, flags)
    warnings: list[str] = []
    paths = cast(tuple[str, ...], config.runs)
    found = [run for path in paths for run in _runs_in(Path(path).expanduser(), warnings)]
    runs = list({run.path.resolve(): run for run in found}.values())
    groups = _grouped(runs)
    if len({run.config.get("test_fingerprint") for run in runs}) > 1:
        warnings.append(
            "The runs were not all tested on the same clips at the same rate, so a difference "
            "may be the clips'. Score the models on one set with narw_tf.evaluate."
        )
    for run in runs:  # With --seeds, nothing else would show that a model is useless.
        warnings += [
            f"{warning} ({Path(*run.path.parts[-2:])})" for warning in run.metrics["warnings"]
        ]
    stated = dict.fromkeys(name for run in runs for name in run.settings)
    varied = [name for name in stated if _varies(name, runs)]
    rows = [_row(name, group, varied) for name, group in zip(_names(groups), groups, strict=True)]
    metrics = {"rows": rows, "warnings": warnings}
    digest = hashlib.sha256(json.dumps(metrics).encode()).hexdigest()[:16]
    identity = {"command": "compare", "runs_fingerprint": digest}
    path = output_path(config.output_dir, "compare", identity)
    folder = OutputFolder(path, identity, {"runs": config.runs}, PRODUCTS, config.overwrite)
    result = folder.finished(PRODUCTS, metrics)
    if result:
        return result
    with folder.claimed():
        write_csv(path / PRODUCTS[0], list(rows[0]), (list(row.values()) for row in rows))
        _write_page(path / PRODUCTS[1], rows, list(map(_column, varied)), warnings)
        return folder.finish(metrics)


def mean_with_interval(
    values: Sequence[float], intervals: Sequence[Sequence[float]]
) -> tuple[float, float, float]:
    """The mean of a share over seeds, with a 95% interval over those and the test clips.

    Each side is the root of a sum of two squares: that side of the runs' own `intervals`, which
    more seeds do not narrow as they share the clips, and Student's interval of the mean.
    """
    mean, seeds = float(np.mean(values)), len(values)
    by_seeds = stats.t.ppf(0.975, seeds - 1) * stats.sem(values) if seeds > 1 else 0
    below, above = (math.hypot(end - mean, by_seeds) for end in np.mean(intervals, axis=0))
    return mean, max(mean - below, 0.0), min(mean + above, 1.0)


def _runs_in(path: Path, warnings: list[str]) -> list[_Run]:
    """The run in a folder, or else the finished runs one or two levels below it."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder; give the output folder of a finished run")
    if _is_run(path):
        return [_read_run(path)]
    runs = []
    for file in sorted([*path.glob(f"*/{CONFIG_FILE}"), *path.glob(f"*/*/{CONFIG_FILE}")]):
        try:
            runs += [_read_run(file.parent)] if _is_run(file.parent) else []
        except InputError as error:
            warnings.append(f"Left out a run, as {error}.")
    if not runs:
        raise InputError(f"{path} holds no finished run; give the output folder of one")
    return runs


def _is_run(folder: Path) -> bool:
    with suppress(InputError):
        return "test_fingerprint" in read_json(folder / CONFIG_FILE)
    return (folder / "predictions.csv").exists()


def _read_run(folder: Path) -> _Run:
    remedy = "repeat its command to finish the run"
    config, metrics = (read_json(folder / name, remedy) for name in (CONFIG_FILE, METRICS_FILE))
    if not metrics.keys() >= {*TABLE_KEYS, "confusion_matrix"}:
        raise InputError(f"{folder / METRICS_FILE} is damaged; {remedy}")
    if config.get("command") == "run":  # Earlier releases stored no False for these.
        config |= {name: bool(config.get(name)) for name in ("multi_label", "freeze_norm")}
    return _Run(Path(os.path.abspath(folder)), config, metrics)


def _grouped(runs: list[_Run]) -> list[list[_Run]]:
    groups: list[list[_Run]] = []
    for run in runs:
        repeats = (group for group in groups if all(_is_repeat(run, other) for other in group))
        group = next(repeats, None)
        if group:
            group.append(run)
        else:
            groups.append([run])
    return groups


def _is_repeat(run: _Run, other: _Run) -> bool:
    """Whether only the seed differs."""
    ours, theirs = run.settings, other.settings
    if run.is_in_seed_folder and other.is_in_seed_folder:
        if run.path.parent != other.path.parent:
            return False
        ignored = ["band_hz", "clip_seconds", "simulated_calls"]  # They follow a seed's clips.
        if run.config.get("test_fingerprint") == other.config.get("test_fingerprint"):
            ignored += ["data", "test_data"]  # Arrays have no lasting path.
        for name in ignored:
            ours.pop(name, None)
            theirs.pop(name, None)
    return ours == theirs and run.config.get("seed") != other.config.get("seed")


def _varies(setting: str, runs: list[_Run]) -> bool:
    """An evaluation records nothing of the training, which is no difference."""
    has_training = any("seed" in run.config for run in runs)
    stating = [run for run in runs if run.text(setting) or "seed" in run.config or not has_training]
    return len({run.text(setting) for run in stating}) > 1


def _column(setting: str) -> str:
    return f"{setting}_setting" if setting in METRIC_TITLES else setting  # As precision is.


def _names(groups: list[list[_Run]]) -> list[str]:
    """Each group's first folder, or the one that holds its seeds, less what all paths share."""
    parents = [first.path.parent for first, *_ in groups]
    paths = [
        parent if first.is_in_seed_folder and parents.count(parent) == 1 else first.path
        for parent, (first, *_) in zip(parents, groups, strict=True)
    ]
    shared = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(shared).as_posix() for path in paths]


def _row(name: str, group: list[_Run], settings: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = {
        "run": name,
        "runs": len(group),
        "seeds": " ".join(str(run.config["seed"]) for run in group if "seed" in run.config),
        "class": group[0].metrics["class_names"][1],
        "simulated": group[0].metrics["simulated"],
    }
    # A multi-label run's confusion matrix counts a clip several times, which would flatter it.
    intervals = [
        score_intervals(run.metrics, np.array(run.metrics["confusion_matrix"]))
        for run in group
        if not run.metrics.get("multi_label")
    ]
    for metric in METRIC_TITLES:
        values = [run.metrics[metric] for run in group]
        mean, low, high = float(np.mean(values)), None, None
        if intervals:
            mean, low, high = mean_with_interval(values, [by_run[metric] for by_run in intervals])
        row |= {metric: mean, f"{metric}_low": low, f"{metric}_high": high}
    for metric in RETRIEVAL_TITLES:
        values = [run.metrics.get(metric) for run in group]
        row[metric] = None if None in values else float(np.mean(values))
    for setting in settings:
        texts = dict.fromkeys(run.text(setting) for run in group)
        row[_column(setting)] = " ".join(texts).strip()
    return row


def _write_page(path: Path, rows: Rows, settings: list[str], warnings: list[str]) -> None:
    """Write the page for the rows of `comparison.csv`, of which `settings` are the last columns."""
    with report_style():
        plot = data_url(_plot(rows))
    write_page(
        path,
        "comparison_report.html",
        rows=rows,
        plot=plot,
        titles=METRIC_TITLES | RETRIEVAL_TITLES,
        compared=compared,
        settings=settings,
        warnings=warnings,
    )


def _plot(rows: Rows) -> Figure:
    figure = Figure(figsize=(10, 0.9 + 0.35 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(COMPARED), sharey=True)
    for axes, metric in zip(panels, COMPARED, strict=True):
        for place, row in enumerate(rows):
            face = "#0072b2" if row["runs"] > 1 else "white"
            if row[f"{metric}_low"] is not None:
                axes.hlines(place, row[f"{metric}_low"], row[f"{metric}_high"], "#0072b2")
            axes.plot(row[metric], place, "o", color="#0072b2", markerfacecolor=face)
        axes.set_xlabel(METRIC_TITLES[metric])
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(rows)), [row["run"][-_LONGEST_LABEL:] for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure
