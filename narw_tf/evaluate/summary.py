"""Event scores in words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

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


def event_table(metrics: Mapping[str, Any]) -> str:
    """Format the content of a `metrics.json`, class by class."""
    if len(classes := metrics.get("per_class", {})) > 1:
        return "\n\n".join(f"{label}: {event_table(own)}" for label, own in classes.items())
    rows = [
        f"  {title:<22} {figure(name, metrics[name]):>9}  "
        + interval_text(name, metrics["intervals"][name])
        for name, title in EVENT_TITLES.items()
    ]
    return "\n".join([heading(metrics), *map(str.rstrip, rows), "", *wanted_points(metrics)])


def heading(metrics: Mapping[str, Any]) -> str:
    counted = metrics["hits"] + metrics["false_alarms"]
    scope = "" if metrics["threshold"] is None else f" that score at least {metrics['threshold']}"
    return (
        f"{counted:,} detections{scope} against {metrics['calls']:,} calls in "
        f"{figure('hours', metrics['hours'])} h, with 95% intervals"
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


def figure(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    if name in ("false_per_hour", "hours"):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:.3f}"


def interval_text(name: str, interval: Sequence[float | None]) -> str:
    low, high = interval
    if low is None:
        return ""
    return f"({figure(name, low)} {'or more' if high is None else 'to ' + figure(name, high)})"


def _with_interval(name: str, point: Mapping[str, Any]) -> str:
    return f"{figure(name, point[name])} {interval_text(name, point[f'{name}_interval'])}".strip()
