"""The table that a command prints when it has finished."""

from collections.abc import Mapping
from typing import Any

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "average_precision": "Average precision",
    "roc_auc": "ROC AUC",
}
# What is printed from `metrics.json`, so a file that lacks one of them is damaged.
TABLE_KEYS = (*METRIC_TITLES, "per_class", "class_names", "simulated", "warnings")


def result_table(metrics: Mapping[str, Any]) -> str:
    """Format the content of a `metrics.json`."""
    per_class = metrics["per_class"]
    counts = ", ".join(f"{row['clips']:,} {name}" for name, row in per_class.items())
    audio = "simulated test clips" if metrics["simulated"] else "test clips"
    rows = [(title, metrics[name]) for name, title in METRIC_TITLES.items()]
    if len(metrics["class_names"]) > 2:
        rows += [(f"F1 of {name}", row["f1"]) for name, row in per_class.items()]
    width = max(len(title) for title, _ in rows)
    heading = f"Results for {metrics['class_names'][1]} on the {audio} ({counts})"
    return "\n".join([heading, *(f"  {title:<{width}}  {value:.3f}" for title, value in rows)])
