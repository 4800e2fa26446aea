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
from experiments.study.grids import IMBALANCED, SIZES, Cell, cell
from experiments.study.published import published
from experiments.study.results import (
    DEFAULTS,
    JACKKNIFE_PARTS,
    SEARCHED,
    STUDY_CSV,
    Results,
)

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
METRIC_TITLES = {"accuracy": "accuracy", "f1": "F1", "average_precision": "AP"}
# Colour, marker, and a shift along the axis that keeps the two losses' markers apart.
_LOOKS = {"cross_entropy": ("#d55e00", "o", 0.95), "triplet": ("#0072b2", "^", 1.05)}


def page(results: Results) -> str:
    def figure(point: Cell, metric: str, protocol: str = SEARCHED) -> str:
        values = results.rows(point, protocol)[metric].dropna()
        return f"{values.mean():.3f}" if len(values) else "not run"

    def with_interval(point: Cell, metric: str, protocol: str = SEARCHED) -> str:
        mean = weighted_sum([(point, 1)], metric, results, protocol)
        if not mean:
            return "not run"
        return f"{mean.value:.3f} ({max(mean.low, 0):.2f} to {min(mean.high, 1):.2f})"

    def judgement(finding: Finding) -> str:
        """The verdict and its figures, then any other measure's verdict that is not the same."""
        gaps = {name: estimate(finding, name, results, SEARCHED) for name in METRIC_TITLES}
        own = gaps[finding.metric]
        if own is None:
            return "not run"
        signs = "".join("+" if gap > 0 else "−" if gap < 0 else "0" for gap in own.by_seed)
        parts = [f"**{own.verdict}**, {own.value:+.3f}±{own.high - own.value:.3f} ({signs})"]
        for name, gap in gaps.items():
            if gap and gap.verdict != own.verdict:
                parts.append(f"{METRIC_TITLES[name]} {gap.verdict}")
        return "; ".join(parts)

    claims: dict[str, list[Finding]] = {}
    for finding in findings():
        claims.setdefault(finding.claim, []).append(finding)
    gaps = [estimate(finding, finding.metric, results, SEARCHED) for finding in findings()]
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
        defaults=DEFAULTS,
        searched=SEARCHED,
        figure=figure,
        with_interval=with_interval,
        claims=list(claims.values()),
        judgement=judgement,
        verdicts=Counter(gap.verdict for gap in gaps if gap),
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
            theirs = np.array([published(point, "f1") for point in cells])
            axes.plot(SIZES, theirs, "--", color=colour, alpha=0.6, label=f"{loss}: the study")
            ours = pd.concat(results.rows(point, SEARCHED) for point in cells)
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
