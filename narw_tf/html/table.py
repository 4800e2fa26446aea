"""Results in words, for the terminal and the reports. Loads nothing heavy, as `--help` uses it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "average_precision": "Average precision",
    "roc_auc": "ROC AUC",
}
RETRIEVAL_TITLES = {"precision_at_1": "Precision at 1", "map_at_r": "MAP@R"}
COMPARED = ("f1", "average_precision", "roc_auc")
_FEW_TEST_CLIPS = 30
CHANCE_WARNING = "THE MODEL IS NO BETTER THAN CHANCE"
# What is printed from `metrics.json`, so a file that lacks one of them is damaged.
TABLE_KEYS = (*METRIC_TITLES, "per_class", "class_names", "simulated", "warnings")


class NextStep(NamedTuple):
    """A piece of advice in a report, and the command that follows it."""

    advice: str
    command: str


def shell_command(command: str, *arguments: object, **flags: object) -> str:
    """Format one of our commands so that it can be pasted into a terminal. A tuple repeats a flag.

    Example:
        >>> shell_command("detect", "audio", threshold=0.5)
        'python -m narw_tf.detect audio --threshold=0.5'
    """
    words = [f"python -m narw_tf.{command}", *map(quoted, arguments)]
    for name, value in flags.items():
        values = value if isinstance(value, tuple) else (value,)
        words += [f"--{name}={quoted(item)}" for item in values if item is not None]
    return " ".join(words)


def quoted(argument: object) -> str:
    """Quote an argument for this system's shell. A `Path` is made absolute."""
    text = str(argument.absolute() if isinstance(argument, Path) else argument)
    if os.name == "nt" and shlex.quote(text) != text:
        return f'"{text}"'
    return shlex.quote(text)


def with_interval(metrics: Mapping[str, Any], name: str) -> str:
    """Format a figure, with its 95% interval if the results have one."""
    interval = metrics.get("intervals", {}).get(name)
    return f"{metrics[name]:.3f}" + ("  ({:.3f} to {:.3f})".format(*interval) if interval else "")


def compared(row: Mapping[str, Any], name: str) -> tuple[str, str]:
    """Format a figure of `comparison.csv`, and its interval. Either may be empty."""
    value, low, high = row[name], row.get(f"{name}_low"), row.get(f"{name}_high")
    return (
        "" if value is None else f"{value:.3f}",
        "" if low is None else f"({low:.3f} to {high:.3f})",
    )


def comparison_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format the rows of `comparison.csv`."""
    lines = [["Run", "Seeds", *(METRIC_TITLES[name] for name in COMPARED)]]
    for row in rows:
        title = row["run"] + " (simulated)" * row["simulated"]
        lines.append([title, row["seeds"], *(" ".join(compared(row, name)) for name in COMPARED)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def cautions(metrics: Mapping[str, Any]) -> list[str]:
    """Say so if a class has too few test clips for the figures to mean much."""
    clips, name = min((row["clips"], name) for name, row in metrics["per_class"].items())
    return [
        f"Caution: with only {clips} test clip(s) of {name}, these figures say little; go by the "
        "intervals, and test on more."
    ] * (clips < _FEW_TEST_CLIPS)


def result_table(metrics: Mapping[str, Any]) -> str:
    """Format the content of a `metrics.json`."""
    per_class = metrics["per_class"]
    counts = ", ".join(f"{row['clips']:,} {name}" for name, row in per_class.items())
    audio = "simulated test clips" if metrics["simulated"] else "test clips"
    rows = [(title, with_interval(metrics, name)) for name, title in METRIC_TITLES.items()]
    if len(metrics["class_names"]) > 2:
        rows += [(f"F1 of {name}", f"{row['f1']:.3f}") for name, row in per_class.items()]
    width = max(len(title) for title, _ in rows)
    heading = f"Results for {metrics['class_names'][1]} on the {audio} ({counts})"
    heading += ", with 95% intervals" * ("intervals" in metrics)
    lines = [f"  {title:<{width}}  {value}" for title, value in rows]
    return "\n".join([heading, *lines, *cautions(metrics)])


def clip_summary(folder: Path, metrics: Mapping[str, Any]) -> str:
    """Format the figures of a run or an evaluation, and say where its files are."""
    lines = ["", result_table(metrics), ""]
    files = {"Report:": "report.html", "Model: ": "model.keras", "Final: ": "final_model.keras"}
    lines += [
        f"{title} {folder / name}" for title, name in files.items() if (folder / name).exists()
    ]
    if (folder / "tensorboard").is_dir():
        lines.append(f"Curves: tensorboard --logdir {quoted(str(folder / 'tensorboard'))}")
    return "\n".join(lines)


def comparison_summary(folder: Path, metrics: Mapping[str, Any]) -> str:
    """Format the rows of a comparison, and say where its report is."""
    table = comparison_table(metrics["rows"])
    return f"\nMeans, with 95% intervals\n{table}\n\nReport: {folder / 'report.html'}"
