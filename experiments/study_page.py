"""Make docs/study.md and its figure from the table that `experiments.sweep manual` fills.

python -m experiments.study_page
"""

import argparse
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from experiments.study.findings import RESAMPLES, estimate, findings, published_gap
from experiments.study.grids import BALANCED, GRIDS, IMBALANCED, SIZES, STUDY_METHODS, Cell
from experiments.study.published import COLUMNS, published
from experiments.study.results import STUDY_CSV, Outcome, Results
from experiments.sweep import BUDGET

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
CHANCE_ACCURACY, CHANCE_AUC = 0.55, 0.6
METRIC_TITLES = {"accuracy": "accuracy", "f1": "F1", "average_precision": "AP"}


def is_near_chance(outcome: Outcome) -> bool:
    return bool(outcome.row["accuracy"] < CHANCE_ACCURACY or outcome.row["roc_auc"] < CHANCE_AUC)


def page(results: Results) -> str:
    def figure(cell: Cell, metric: str = "f1") -> str:
        return f"{row[metric]:.3f}" if (row := results.row(cell)) else "not run"

    def beside_theirs(cell: Cell, metric: str) -> str:
        theirs = published(cell, metric)
        return figure(cell, metric) + (f" [{theirs:.3f}]" if theirs else "")

    cells = GRIDS["manual"](BUDGET)
    outcomes = [outcome for cell in cells if (outcome := results.outcome(cell))]
    baseline, *field = GRIDS["baselines"](BUDGET)
    template: jinja2.Template = jinja2.Template(
        (HERE / "study" / "page.md.jinja").read_text(encoding="utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        budget=BUDGET,
        figure=figure,
        planned=len(cells),
        beside_theirs=beside_theirs,
        done=len(outcomes),
        near_chance=[each for each in outcomes if is_near_chance(each)],
        findings=findings(BUDGET),
        estimate=partial(estimate, results=results),
        published_gap=published_gap,
        titles=METRIC_TITLES,
        resamples=RESAMPLES,
        columns=COLUMNS,
        sizes=SIZES,
        methods=[*STUDY_METHODS, ("lmle", "balanced")],
        imbalanced=IMBALANCED,
        balanced=BALANCED,
        baseline=baseline,
        field={cell.positives: cell for cell in field},
        chance_accuracy=CHANCE_ACCURACY,
        chance_auc=CHANCE_AUC,
    )


def plot(results: Results) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()

    def draw(cells: list[Cell], label: str, colour: str, style: str) -> None:
        f1 = np.array([row["f1"] if (row := results.row(cell)) else np.nan for cell in cells])
        known = np.isfinite(f1)
        axes.plot(np.array(SIZES)[known], f1[known], style, color=colour, label=label)

    draw(GRIDS["baselines"](BUDGET)[1:], "field (the default)", "black", "s-")
    for scenario, loss in COLUMNS[::-1]:
        is_pretrained = scenario.endswith("pretrained")
        draw(
            [BUDGET.cell(loss, "balanced", scenario, size) for size in SIZES],
            f"{loss}, {'ImageNet weights' if is_pretrained else 'from scratch'}",
            "#0072b2" if loss == "triplet" else "#d55e00",
            "o-" if is_pretrained else "o--",
        )
    axes.set_xscale("log")
    axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
    axes.minorticks_off()
    axes.set(xlabel="Labelled calls, beside 1,024 background clips", ylabel="F1", ylim=(-0.02, 1))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", handlelength=3.5)
    return figure


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    results = Results(STUDY_CSV)
    (DOCS / "study.md").write_text(page(results), encoding="utf-8")
    plot(results).savefig(DOCS / "images" / "study.png", dpi=110)


if __name__ == "__main__":
    main()
