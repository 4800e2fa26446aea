"""Run a named grid of the study with several seeds, and add one row per run to a table.

  python -m experiments.sweep manual --data=../shared/data/clips

findings   The cells that the study's findings are judged on
future     Acoustic pretraining and augmentation
controls   ImageNet's features with no training, and with trained normalisation
manual     Those three, from which `experiments.study_page` makes docs/study.md
few_calls  From ImageNet weights: five losses at 16 calls
sizes      Table 4.3: cross-entropy and triplet loss, from scratch and pretrained, at seven sizes
methods    All 15 methods, lmle and three newer ones at 64 : 1,024, from scratch and pretrained
balanced   Three losses in the balanced scenarios, at three sizes
baselines  lenet on all the data, and field at seven sizes
full       15 methods × 4 scenarios × 7 sizes

Cells that a finding rests on come first. Finished cells are skipped, a stopped one resumes, and a
failed one is tried again next time. `tensorboard --logdir WORK_DIR` compares the runs.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

import narw_tf
from experiments.study.grids import ALL_CLIPS, BASELINE, GRIDS
from experiments.study.results import DEFAULTS, SEARCHED, STUDY_CSV, Results
from experiments.study.running import run_cell, run_here, run_on_dask

_MINUTES_PER_RUN = 3  # With its share of the search, on two CPU cores without bfloat16.


def _commit() -> str:
    """Of the library, with a `+` if it has been edited since."""

    def git(*arguments: str) -> str:
        folder = Path(narw_tf.__file__).parent
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True
        ).stdout

    is_edited = bool(git("status", "--porcelain", "."))
    return git("rev-parse", "--short", "HEAD").strip() + "+" * is_edited


def _seeds(text: str) -> list[int]:
    return list(dict.fromkeys(map(int, text.split(","))))


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("grid", choices=GRIDS)
    add("--data", type=Path, required=True, help="as for narw_tf.run")
    add("--seeds", type=_seeds, default="1,2,3", help="of every cell (default: %(default)s)")
    add("--defaults", action="store_true", help="train as narw_tf.run does, with no search")
    add(
        "--all_clips",
        type=int,
        nargs=2,
        metavar=("CALLS", "BACKGROUND"),
        default=ALL_CLIPS,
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
    inputs = {"data": arguments.data.resolve().name, "settings": arguments.settings}
    results.claim(inputs)
    protocol, seeds = DEFAULTS if arguments.defaults else SEARCHED, arguments.seeds
    calls, background = arguments.all_clips
    grid = [
        cell._replace(positives=calls, negatives=background) if cell == BASELINE else cell
        for cell in sorted(GRIDS[arguments.grid], key=lambda cell: cell not in GRIDS["findings"])
    ]
    cells = [cell for cell in grid if set(seeds) - set(results.rows(cell, protocol)["seed"])]
    runs = len(cells) * len(seeds)
    print(
        f"{len(cells)} of {len(grid)} cells to do, in {runs} runs: roughly "
        f"{runs * _MINUTES_PER_RUN / 60:.1f} hours on two CPU cores.",
        flush=True,
    )
    if arguments.estimate:
        return 0
    work_dir = (arguments.work_dir or Path("runs", arguments.results.stem)).absolute()
    settings = {"data": arguments.data.absolute(), **arguments.settings}
    # A run's row is kept there and used again, which must not happen for another table.
    identity = json.dumps([str(arguments.results.resolve()), inputs])
    runs_dir = work_dir / hashlib.sha256(identity.encode()).hexdigest()[:6]
    work = partial(
        run_cell,
        protocol=protocol,
        seeds=seeds,
        results=results,
        work_dir=runs_dir,
        settings=settings,
        commit=_commit(),
    )
    run = partial(run_on_dask, scheduler=arguments.scheduler) if arguments.scheduler else run_here
    failures, failures_csv = [], work_dir / "failures.csv"
    work_dir.mkdir(parents=True, exist_ok=True)
    failures_csv.unlink(missing_ok=True)
    for done, (cell, outcome) in enumerate(run(work, cells), 1):
        if isinstance(outcome, list):
            results.add(outcome)
            runs_only = [row for row in outcome if row["protocol"] == protocol]
            verdict = "; ".join(f"F1 {r['f1']:.3f}, AUC {r['roc_auc']:.3f}" for r in runs_only)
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
