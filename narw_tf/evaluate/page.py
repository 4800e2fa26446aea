"""Detections' scores against annotations, in words for the terminal and as a page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from narw_tf.html.figures import data_url, report_style
from narw_tf.html.pages import write_page
from narw_tf.html.table import NextStep

EVENT_TITLES = {
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "false_per_hour": "False alarms per hour",
}
# What the summary reads from `metrics.json`.
SUMMARY_KEYS = (
    *(*EVENT_TITLES, "intervals", "threshold", "at_false_per_hour", "at_recall"),
    *("hits", "false_alarms", "calls", "detections", "hours"),
)

_LISTED_FILES = 100


def event_table(metrics: Mapping[str, Any]) -> str:
    """Format the content of a `metrics.json`, class by class."""
    classes = metrics.get("per_class", {})
    if len(classes) > 1:
        return "\n\n".join(f"{label}: {event_table(own)}" for label, own in classes.items())
    rows = [
        f"  {title:<22} {figure_text(name, metrics[name]):>9}  "
        + interval_text(name, metrics["intervals"][name])
        for name, title in EVENT_TITLES.items()
    ]
    return "\n".join([heading(metrics), *map(str.rstrip, rows), "", *wanted_points(metrics)])


def heading(metrics: Mapping[str, Any]) -> str:
    counted = metrics["hits"] + metrics["false_alarms"]
    scope = "" if metrics["threshold"] is None else f" that score at least {metrics['threshold']}"
    return (
        f"{counted:,} detections{scope} against {metrics['calls']:,} calls in "
        f"{figure_text('hours', metrics['hours'])} h, with 95% intervals"
    )


def wanted_points(metrics: Mapping[str, Any]) -> list[str]:
    """Thresholds are written in full: rounded up, one would lose the detection that set it."""
    by_rate, by_recall = metrics["at_false_per_hour"], metrics["at_recall"]
    rate_text = "a threshold above every score" if metrics["detections"] else "any threshold"
    if by_rate["threshold"] is not None:
        rate_text = f"threshold {by_rate['threshold']}"
        if metrics["calls"]:
            rate_text += f", recall {_with_interval('recall', by_rate)}"
    lines = [f"For at most {by_rate['wanted']:g} false alarms per hour: {rate_text}."]
    if metrics["calls"]:
        recall_text = "no threshold finds so many calls"
        if by_recall["threshold"] is not None:
            rate = _with_interval("false_per_hour", by_recall)
            recall_text = f"threshold {by_recall['threshold']}, {rate} false alarms per hour"
        lines.append(f"For a recall of {by_recall['wanted']:g}: {recall_text}.")
    return lines


def figure_text(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    if name in ("false_per_hour", "hours"):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:.3f}"


def interval_text(name: str, interval: Sequence[float | None]) -> str:
    low, high = interval
    if low is None:
        return ""
    upper = "or more" if high is None else f"to {figure_text(name, high)}"
    return f"({figure_text(name, low)} {upper})"


def _with_interval(name: str, point: Mapping[str, Any]) -> str:
    return (
        f"{figure_text(name, point[name])} {interval_text(name, point[f'{name}_interval'])}".strip()
    )


def write_report(
    path: Path,
    metrics: Mapping[str, Any],
    *,
    settings: Mapping[str, Any],
    next_steps: Sequence[NextStep],
    files: pd.DataFrame,
    false_alarms: pd.DataFrame,
    weakest_calls: pd.DataFrame,
) -> None:
    mistakes = files["calls"] - files["hits"] + files["false_alarms"]
    with report_style():
        write_page(
            path,
            "event_report.html",
            metrics=metrics,
            settings=settings,
            next_steps=next_steps,
            titles=EVENT_TITLES,
            heading=heading,
            wanted_points=wanted_points,
            figure=figure_text,
            interval_text=interval_text,
            pictures=_pictures(metrics),
            files=files.loc[mistakes.nlargest(_LISTED_FILES).index].to_dict("records"),
            stretch_s=files["duration_s"].sum() / metrics["bootstrap"]["stretches"],
            false_alarms=false_alarms.to_dict("records"),
            weakest_calls=weakest_calls.to_dict("records"),
        )


def _pictures(metrics: Mapping[str, Any]) -> dict[str, str]:
    if not metrics["detections"]:
        return {}
    if not metrics["calls"]:
        return {"False alarms by threshold": _false_alarms_against_threshold(metrics)}
    return {
        "Recall against false alarms": _recall_against_false_alarms(metrics),
        "Precision and recall": _precision_against_recall(metrics),
    }


def _recall_against_false_alarms(metrics: Mapping[str, Any]) -> str:
    figure, axes = _axes(6.2)
    curve, band = metrics["curve"], metrics["recall_band"]
    rates = band["false_per_hour"]
    low, high = (np.array(band[end], float) for end in ("low", "high"))
    axes.fill_between(rates, low, high, step="post", alpha=0.2, lw=0, label="95% interval")
    recalls = [0, *curve["recall"]]
    axes.step([0, *curve["false_per_hour"], rates[-1]], [*recalls, recalls[-1]], where="post")
    for name, marker, label in (
        ("at_false_per_hour", "ko", "at most {:g} false alarms per hour"),
        ("at_recall", "C1D", "recall {:g}"),
    ):
        point = metrics[name]
        if point["threshold"] is not None:
            text = label.format(point["wanted"])
            axes.plot(point["false_per_hour"], point["recall"], marker, clip_on=False, label=text)
    axes.set_xscale("symlog", linthresh=_decade_of_one_alarm(metrics), linscale=0.4)
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    axes.set(title="Recall against false alarms", xlabel="False alarms per hour", ylabel="Recall")
    axes.set(xlim=(0, rates[-1]), ylim=(0, 1.02))
    axes.legend(frameon=False, loc="best")
    return data_url(figure)


def _precision_against_recall(metrics: Mapping[str, Any]) -> str:
    figure, axes = _axes(3.9)
    curve = metrics["curve"]
    precisions = [*curve["precision"][:1], *curve["precision"]]
    axes.step([0, *curve["recall"]], precisions, where="pre")
    axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return data_url(figure)


def _false_alarms_against_threshold(metrics: Mapping[str, Any]) -> str:
    figure, axes = _axes(6.2)
    curve = metrics["curve"]
    axes.step(curve["threshold"], curve["false_per_hour"], ".-", ms=2, where="post")
    axes.set_yscale("symlog", linthresh=_decade_of_one_alarm(metrics), linscale=0.4)
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    axes.set(title="False alarms by threshold", xlabel="Threshold", ylabel="False alarms per hour")
    axes.set_ylim(0, 1.5 * metrics["recall_band"]["false_per_hour"][-1])
    return data_url(figure)


def _axes(width_inches: float) -> tuple[Figure, Axes]:
    figure = Figure((width_inches, 3.9), layout="constrained")
    axes = figure.subplots()
    axes.grid(color="#e6eaee")
    axes.set_axisbelow(True)
    return figure, axes


def _decade_of_one_alarm(metrics: Mapping[str, Any]) -> float:
    """Below this rate the axis is linear, so that it can show 0."""
    return float(10 ** np.round(np.log10(1 / metrics["hours"])))


def _tick(value: float, _: int) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:g}"
