"""The self-contained page about detections scored against annotations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from narw_tf.evaluate import summary as event_table
from narw_tf.html.figures import data_url, report_style
from narw_tf.outputs import write_text

_LISTED_FILES = 100


def write_report(
    path: Path,
    metrics: Mapping[str, Any],
    *,
    settings: Mapping[str, Any],
    files: pd.DataFrame,
    false_alarms: pd.DataFrame,
    weakest_calls: pd.DataFrame,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("narw_tf.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    mistakes = files["calls"] - files["hits"] + files["false_alarms"]
    with report_style():
        page = environment.get_template("event_report.html").render(
            metrics=metrics,
            settings=settings,
            words=event_table,
            pictures=_pictures(metrics),
            files=files.loc[mistakes.nlargest(_LISTED_FILES).index].to_dict("records"),
            stretch_s=files["duration_s"].sum() / metrics["bootstrap"]["stretches"],
            false_alarms=false_alarms.to_dict("records"),
            weakest_calls=weakest_calls.to_dict("records"),
        )
    write_text(path, page)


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
        if (point := metrics[name])["threshold"] is not None:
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
