"""The self-contained page about detections scored against annotations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from narw_tf.outputs import write_text
from narw_tf.reports import event_figures, event_table
from narw_tf.reports.figures import report_style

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
        loader=jinja2.PackageLoader("narw_tf.reports"),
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
        return {"False alarms by threshold": event_figures.false_alarms_against_threshold(metrics)}
    return {
        "Recall against false alarms": event_figures.recall_against_false_alarms(metrics),
        "Precision and recall": event_figures.precision_against_recall(metrics),
    }
