"""The page that compares runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from narw_tf.html.figures import data_url, report_style, write_page
from narw_tf.html.table import COMPARED, METRIC_TITLES, RETRIEVAL_TITLES, compared

Rows = Sequence[Mapping[str, Any]]

_LONGEST_LABEL = 40


def write_comparison(path: Path, rows: Rows, settings: list[str], warnings: list[str]) -> None:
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
