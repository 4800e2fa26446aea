"""Make docs/study.md and its figure from the table that `experiments.sweep manual` fills.

python -m experiments.study_page
"""

import argparse
from itertools import product
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from experiments.study.findings import RESAMPLES, Finding, estimate, findings
from experiments.study.grids import BALANCED, GRIDS, IMBALANCED, SIZES, STUDY_METHODS, Cell
from experiments.study.results import STUDY_CSV, Results
from experiments.sweep import BUDGET

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
CHANCE_AUC = 0.6
COLUMNS = list(product(IMBALANCED, ("cross_entropy", "triplet")))
# The study's Tables 4.3 and 4.4, in the order of `COLUMNS`.
PUBLISHED_F1 = {
    16: (0.4978, 0.1812, 0.8176, 0.7972),
    32: (0.6539, 0.4874, 0.8309, 0.7766),
    64: (0.6909, 0.7659, 0.875, 0.9007),
    128: (0.8691, 0.8991, 0.9003, 0.8216),
    256: (0.8798, 0.9036, 0.9627, 0.8948),
    512: (0.9336, 0.9136, 0.9566, 0.9262),
    1024: (0.9802, 0.9618, 0.9722, 0.975),
}
PUBLISHED_AP = {
    128: (0.9342, 0.9292, 0.9815, 0.8866),
    256: (0.9697, 0.9017, 0.9966, 0.9266),
    512: (0.9933, 0.9725, 0.9952, 0.9482),
    1024: (0.9964, 0.9403, 0.9978, 0.9775),
}


def page(results: Results) -> str:
    def figure(cell: Cell, metric: str = "f1") -> str:
        return f"{row[metric]:.3f}" if (row := results.row(cell)) else "not run"

    def verdict(finding: Finding, metric: str) -> str:
        if metric not in finding.metrics:
            return ""
        if (gap := estimate(finding, metric, results)) is None:
            return "not run"
        return f"**{gap.verdict}**: {gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"

    cells = GRIDS["manual"](BUDGET)
    rows = [row for cell in cells if (row := results.row(cell))]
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
        rows=rows,
        findings=findings(BUDGET),
        verdict=verdict,
        resamples=RESAMPLES,
        columns=COLUMNS,
        sizes=SIZES,
        published={"f1": PUBLISHED_F1, "average_precision": PUBLISHED_AP},
        methods=[*STUDY_METHODS, ("lmle", "balanced")],
        imbalanced=IMBALANCED,
        balanced=BALANCED,
        baseline=baseline,
        field={cell.positives: cell for cell in field},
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
    axes.legend(loc="lower right")
    return figure


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    results = Results(STUDY_CSV)
    (DOCS / "study.md").write_text(page(results), encoding="utf-8")
    plot(results).savefig(DOCS / "images" / "study.png", dpi=110)


if __name__ == "__main__":
    main()
