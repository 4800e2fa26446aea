"""Make docs/study.md and its figure from the table that `experiments.sweep manual` fills.

python -m experiments.study_page
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.study import grids, running
from experiments.study.findings import (
    Finding,
    estimate,
    findings,
    published_gap,
    weighted_sum,
)
from experiments.study.grids import GRIDS, IMBALANCED, SIZES, Cell, cell
from experiments.study.published import published
from experiments.study.results import (
    DEFAULTS,
    JACKKNIFE_PARTS,
    SEARCHED,
    SHORT,
    STUDY_CSV,
    TRIAL,
    Results,
)

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
METRIC_TITLES = {"accuracy": "accuracy", "f1": "F1", "average_precision": "AP"}
# Colour, marker, and a shift along the axis that keeps the two losses' markers apart.
_LOOKS = {"cross_entropy": ("#d55e00", "o", 0.95), "triplet": ("#0072b2", "^", 1.05)}


def page(results: Results) -> str:
    def figure(each: Cell, metric: str, protocol: str = SEARCHED) -> str:
        values = results.rows(each, protocol)[metric].dropna()
        return f"{values.mean():.3f}" if len(values) else "not run"

    def with_interval(each: Cell, metric: str, protocol: str = SEARCHED) -> str:
        if not (mean := weighted_sum([(each, 1)], metric, results, protocol)):
            return "not run"
        return f"{mean.value:.3f} ({max(mean.low, 0):.2f} to {min(mean.high, 1):.2f})"

    def other_verdicts(finding: Finding) -> str:
        """Those of the other measures, where they are not that of the finding's own."""
        by_metric = {name: estimate(finding, name, results, SEARCHED) for name in METRIC_TITLES}
        verdicts = {name: gap.verdict for name, gap in by_metric.items() if gap}
        own = verdicts.get(finding.metric)
        return "; ".join(f"{METRIC_TITLES[name]}: {v}" for name, v in verdicts.items() if v != own)

    gaps = [(each, estimate(each, each.metric, results, SEARCHED)) for each in findings()]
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
        short=SHORT,
        defaults=DEFAULTS,
        searched=SEARCHED,
        trial=TRIAL,
        searches=list(dict.fromkeys(map(running.searched_cell, GRIDS["manual"]))),
        figure=figure,
        with_interval=with_interval,
        gaps=gaps,
        other_verdicts=other_verdicts,
        verdicts=Counter(gap.verdict for _, gap in gaps if gap),
        published=published,
        published_gap=published_gap,
        titles=METRIC_TITLES,
        parts=JACKKNIFE_PARTS,
    )


def plot(results: Results) -> Figure:
    """F1 against the number of calls: each of our seeds, beside the study's one."""
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    titles = ("From scratch", "From ImageNet weights")
    for axes, scenario, title in zip(panels, IMBALANCED, titles, strict=True):
        for loss, (colour, marker, shift) in _LOOKS.items():
            cells = [cell(loss, "balanced", scenario, size) for size in SIZES]
            theirs = np.array([published(each, "f1") for each in cells])
            axes.plot(SIZES, theirs, "--", color=colour, alpha=0.6, label=f"{loss}: the study")
            ours = pd.concat(results.rows(each, SEARCHED) for each in cells)
            label = f"{loss}: each of our seeds"
            axes.plot(ours["positives"] * shift, ours["f1"], marker, color=colour, label=label)
        axes.set(title=title, xscale="log", ylim=(-0.02, 1))
        axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("F1")
    panels[1].legend(loc="lower right", fontsize=9)
    figure.supxlabel("Labelled calls, beside 1,024 background clips", fontsize="medium")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=STUDY_CSV, help="another sweep's table")
    parser.add_argument("--output_dir", type=Path, default=DOCS)
    arguments = parser.parse_args(argv)
    if not arguments.results.is_file():
        parser.error(f"--results={arguments.results} does not exist")
    results, images = Results(arguments.results), arguments.output_dir / "images"
    images.mkdir(parents=True, exist_ok=True)
    (arguments.output_dir / "study.md").write_text(page(results), encoding="utf-8")
    plot(results).savefig(images / "study.png", dpi=110)


if __name__ == "__main__":
    main()
