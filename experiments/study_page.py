"""Make docs/study.md and its figure from the table that `experiments.sweep manual` fills.

python -m experiments.study_page
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from experiments.study import grids, running
from experiments.study.findings import (
    FEWEST_SEEDS,
    estimate,
    findings,
    published_gap,
    weighted_sum,
)
from experiments.study.grids import GRIDS, SIZES, Cell, cell
from experiments.study.published import COLUMNS, published
from experiments.study.results import DEFAULTS, JACKKNIFE_PARTS, SEARCHED, SHORT, STUDY_CSV, Results

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
CHANCE_ACCURACY, CHANCE_AUC = 0.55, 0.6
METRIC_TITLES = {"accuracy": "accuracy", "f1": "F1", "average_precision": "AP"}


def rerun_cells(results: Results) -> int:
    """How many of the page's cells have been searched, and run with enough seeds."""
    return sum(len(results.rows(each, SEARCHED)) >= FEWEST_SEEDS for each in GRIDS["manual"])


def shown_protocol(results: Results) -> str:
    """The tables never mix protocols: the short runs stand until the rerun is whole."""
    return SEARCHED if rerun_cells(results) == len(GRIDS["manual"]) else SHORT


def page(results: Results) -> str:
    shown = shown_protocol(results)

    def figure(each: Cell, metric: str = "f1", protocol: str = shown) -> str:
        values = results.rows(each, protocol)[metric].dropna()
        return f"{values.mean():.3f}" if len(values) else "not run"

    def beside_theirs(each: Cell, metric: str) -> str:
        theirs = published(each, metric)
        return figure(each, metric) + (f" [{theirs:.3f}]" if theirs else "")

    def with_interval(each: Cell, metric: str, protocol: str) -> str:
        if not (mean := weighted_sum([(each, 1)], metric, results, protocol)):
            return "not run"
        return f"{mean.value:.3f} ({max(mean.low, 0):.2f} to {min(mean.high, 1):.2f})"

    runs = results.table[results.table["protocol"] == shown]
    near_chance = runs[(runs["accuracy"] < CHANCE_ACCURACY) | (runs["roc_auc"] < CHANCE_AUC)]
    template: jinja2.Template = jinja2.Template(
        (HERE / "study" / "page.md.jinja").read_text(encoding="utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        grids=grids,
        running=running,
        cell=cell,
        rows=results.rows,
        any_searched=lambda cells: any(len(results.rows(each, SEARCHED)) for each in cells),
        shown=shown,
        short=SHORT,
        defaults=DEFAULTS,
        searched=SEARCHED,
        done=rerun_cells(results),
        figure=figure,
        beside_theirs=beside_theirs,
        with_interval=with_interval,
        near_chance=near_chance.to_dict("records"),
        findings=list(findings()),
        estimate=partial(estimate, results=results),
        published=published,
        published_gap=published_gap,
        titles=METRIC_TITLES,
        parts=JACKKNIFE_PARTS,
        columns=COLUMNS,
        chance_accuracy=CHANCE_ACCURACY,
        chance_auc=CHANCE_AUC,
    )


def plot(results: Results) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()

    shown = shown_protocol(results)

    def draw(scenario: str, loss: str, protocol: str, label: str, style: str, **look: Any) -> None:
        cells = [cell(loss, "balanced", scenario, size) for size in SIZES]
        f1 = np.array([results.rows(each, protocol)["f1"].mean() for each in cells], float)
        colour = "black" if scenario == "field" else "#0072b2" if loss == "triplet" else "#d55e00"
        if np.isfinite(f1).any():
            axes.plot(SIZES, f1, style, color=colour, label=label, **look)

    draw("field", "cross_entropy", shown, "field", "s-")
    for scenario, loss in COLUMNS[::-1]:
        if scenario.endswith("scratch"):
            draw(scenario, loss, shown, f"{loss}, from scratch", "o--")
        elif shown == SHORT:
            draw(scenario, loss, SHORT, f"{loss}, ImageNet, trained norm", "o-")
            frozen = f"{loss}, ImageNet, frozen norm (mean of seeds)"
            draw(scenario, loss, DEFAULTS, frozen, "*", markersize=13, markerfacecolor="none")
        else:
            draw(scenario, loss, shown, f"{loss}, ImageNet", "o-")
    title = "Lines: one seed, and 75 steps for a ResNet-18" if shown == SHORT else "Mean of seeds"
    axes.set_title(title, fontsize=10)
    axes.set_xscale("log")
    axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
    axes.minorticks_off()
    axes.set(xlabel="Labelled calls, beside 1,024 background clips", ylabel="F1", ylim=(-0.02, 1))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", handlelength=3.5, fontsize=8)
    return figure


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    results = Results(STUDY_CSV)
    (DOCS / "study.md").write_text(page(results), encoding="utf-8")
    plot(results).savefig(DOCS / "images" / "study.png", dpi=110)


if __name__ == "__main__":
    main()
