"""Run a named grid of the study, and add one row per run to a table.

  python -m experiments.sweep manual --data=../shared/data/clips

sizes      Table 4.3: cross-entropy and triplet loss, from scratch and pretrained, at seven sizes
methods    All 15 methods and lmle at 64 : 1,024, from scratch and pretrained
balanced   Three losses in the balanced scenarios, at three sizes
baselines  lenet on all the data, and field at seven sizes
manual     Those four, from which `python -m experiments.study_page` makes docs/study.md
full       15 methods × 4 scenarios × 7 sizes

Cells that have a row are skipped, a stopped one resumes, and a failed one is tried again next time.
`tensorboard --logdir WORK_DIR` compares the runs in its hparams view.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

import narw_tf
from experiments.study.grids import GRIDS, Budget, Cell
from experiments.study.results import STUDY_CSV, Outcome, Results
from experiments.study.running import run_cell, run_here, run_on_dask

BUDGET = Budget(steps=75, seed=42, all_clips=(3952, 3800))
# On two CPU cores without bfloat16, for clips of 2 s.
_SECONDS_PER_STEP = {"resnet18": 0.6, "lenet": 0.05, None: 0.12}
_SECONDS_PER_RUN = 30


def estimate_minutes(cells: Sequence[Cell]) -> float:
    """`field` takes 50 steps for each root of a call, and at least 400."""
    steps_s = (
        _SECONDS_PER_STEP[cell.backbone] * (cell.steps or max(50 * cell.positives**0.5, 400))
        for cell in cells
    )
    return float(sum(steps_s) + _SECONDS_PER_RUN * len(cells)) / 60


def _commit() -> str:
    """Of the library, with a `+` if it has been edited since."""

    def git(*arguments: str) -> str:
        folder = Path(narw_tf.__file__).parent
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True
        ).stdout

    is_edited = bool(git("status", "--porcelain", "."))
    return git("rev-parse", "--short", "HEAD").strip() + "+" * is_edited


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("grid", choices=GRIDS)
    add("--data", type=Path, required=True, help="as for narw_tf.run")
    add("--steps", type=int, default=BUDGET.steps, help="of each ResNet (default: %(default)s)")
    add("--seed", type=int, default=BUDGET.seed, help="of every run (default: %(default)s)")
    add(
        "--all_clips",
        type=int,
        nargs=2,
        metavar=("CALLS", "BACKGROUND"),
        default=BUDGET.all_clips,
        help="the clips that lenet trains on",
    )
    add("--settings", type=json.loads, default={}, help="further flags of narw_tf.run, as JSON")
    add("--results", type=Path, default=STUDY_CSV, help="use another table for other data")
    add("--work_dir", type=Path, help="default: runs/ and the name of the table")
    add("--scheduler", help="a Dask scheduler whose workers see the same folders")
    add("--estimate", action="store_true", help="only say how long it would take")
    return parser.parse_args(argv)


def main(argv: Sequence[str]) -> int:
    arguments = _arguments(argv)
    if not arguments.data.exists():
        raise narw_tf.InputError(f"--data={arguments.data} does not exist")
    results = Results(arguments.results)
    results.claim({"data": arguments.data.resolve().name, "settings": arguments.settings})
    grid = GRIDS[arguments.grid](Budget(arguments.steps, arguments.seed, arguments.all_clips))
    cells = [cell for cell in grid if results.row(cell) is None]
    print(
        f"{len(cells)} of {len(grid)} runs to do: about {estimate_minutes(cells):.0f} minutes on "
        "two CPU cores.",
        flush=True,
    )
    if arguments.estimate:
        return 0
    work_dir = (arguments.work_dir or Path("runs", arguments.results.stem)).absolute()
    settings = {"data": arguments.data.absolute(), **arguments.settings}
    work = partial(run_cell, work_dir=work_dir, settings=settings, commit=_commit())
    run = partial(run_on_dask, scheduler=arguments.scheduler) if arguments.scheduler else run_here
    failures, failures_csv = [], work_dir / "failures.csv"
    work_dir.mkdir(parents=True, exist_ok=True)
    failures_csv.unlink(missing_ok=True)
    for done, (cell, outcome) in enumerate(run(work, cells), 1):
        if isinstance(outcome, Outcome):
            results.add(outcome)
            verdict = f"F1 {outcome.row['f1']:.3f}, AUC {outcome.row['roc_auc']:.3f}"
        else:
            failures.append({**cell._asdict(), "error": repr(outcome)})
            pd.DataFrame(failures).to_csv(failures_csv, index=False)
            verdict = f"failed, see {failures_csv}: {outcome}"
        print(f"[{done}/{len(cells)}]", *cell, verdict, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except narw_tf.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
