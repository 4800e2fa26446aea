import json
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score

import narw_tf
from experiments import study_page, sweep
from experiments.study import running
from experiments.study.findings import Finding, estimate, findings, published_gap
from experiments.study.grids import GRIDS, Cell
from experiments.study.results import METRICS, STUDY_CSV, Outcome, Results

CELLS = GRIDS["sizes"](sweep.BUDGET)
IS_CALL = np.arange(400) % 2 == 1


def outcome(cell, wrong_clips):
    predicted = IS_CALL ^ (np.arange(400) < wrong_clips)
    row = {**cell._asdict(), **dict.fromkeys(METRICS, 0.5), "commit": "0001e10"}
    return Outcome(row, IS_CALL, predicted, predicted.astype(np.float32))


def test_the_grids_hold_every_run_that_a_finding_needs():
    sizes = {name: len(set(grid(sweep.BUDGET))) for name, grid in GRIDS.items()}
    assert list(sizes.values()) == [28, 32, 18, 8, 82, 420]
    needed = {cell for each in findings(sweep.BUDGET) for cell in each.better + each.worse}
    assert needed <= set(GRIDS["manual"](sweep.BUDGET))


@pytest.mark.parametrize(
    ("wrong_clips", "verdict"), [(100, "agrees"), (41, "cannot tell"), (0, "differs")]
)
def test_a_verdict_follows_the_paired_difference(tmp_path, wrong_clips, verdict):
    results, finding = Results(tmp_path / "study.csv"), Finding("", "", CELLS[:1], CELLS[1:2])
    results.add(ours := outcome(CELLS[0], 40))
    assert estimate(finding, "f1", results) is None
    results.add(theirs := outcome(CELLS[1], wrong_clips))
    gap = estimate(finding, "f1", Results(results.path))
    first, second = (f1_score(IS_CALL, each.is_predicted) for each in (ours, theirs))
    assert (gap.value, gap.verdict) == (pytest.approx(first - second), verdict)
    assert estimate(finding, "accuracy", results).value == pytest.approx((wrong_clips - 40) / 400)


def test_average_precision_is_scikit_learns_also_with_tied_scores(tmp_path):
    results, rng = Results(tmp_path / "study.csv"), np.random.default_rng(0)
    scores = [(rng.normal(size=400) + IS_CALL * gap).round(1) for gap in (2, 1)]
    for cell, own in zip(CELLS, scores, strict=False):
        results.add(outcome(cell, 0)._replace(scores=own))
    gap = estimate(Finding("", "", CELLS[:1], CELLS[1:2]), "average_precision", results)
    first, second = (average_precision_score(IS_CALL, own) for own in scores)
    assert gap.value == pytest.approx(first - second)
    assert 0 < gap.low < gap.value < gap.high


def test_the_page_shows_the_table_and_names_runs_at_chance(tmp_path):
    results = Results(tmp_path / "study.csv")
    results.add(outcome(CELLS[0], 40))
    page = study_page.page(results)
    assert "1 of the 82 runs are done" in page
    assert "| 16 | 0.500 [0.498] | not run [0.181] |" in page
    assert (
        "| `cross_entropy` | balanced | `imbalanced_scratch` | 16 | 0.500 | 0.500 | 50% |" in page
    )


def test_the_manual_shows_the_committed_table():
    committed = (study_page.DOCS / "study.md").read_text(encoding="utf-8")
    assert committed == study_page.page(Results(STUDY_CSV))


def test_a_finding_is_also_taken_from_the_studys_tables_where_they_hold_it():
    first, *_, baseline = findings(sweep.BUDGET)
    gain = (0.8176 + 0.7972 + 0.8309 + 0.7766 - 0.4978 - 0.1812 - 0.6539 - 0.4874) / 4
    assert published_gap(first, "f1") == pytest.approx(gain)
    assert published_gap(first, "accuracy") is None
    assert published_gap(baseline, "average_precision") is None


def test_a_sweep_survives_a_failed_cell_and_its_rows_can_be_rerun(
    clips_folder, tmp_path, monkeypatch, capsys
):
    good = Cell("triplet", "balanced", "imbalanced_scratch", 8, 8, 1, "lenet", 2)
    monkeypatch.setitem(GRIDS, "sizes", lambda _: [good._replace(positives=9999), good])
    table = tmp_path / "study.csv"
    flags = ["sizes", f"--data={clips_folder}", f"--results={table}", f"--work_dir={tmp_path}"]
    assert sweep.main(flags) == 1
    assert "--positives=9999" in pd.read_csv(tmp_path / "failures.csv")["error"].item()
    sweep.main([*flags, "--estimate"])
    assert "1 of 2 runs to do" in capsys.readouterr().out
    with pytest.raises(narw_tf.InputError, match="give another --results"):
        sweep.main([*flags, '--settings={"margin": 1}'])

    (row,) = json.loads(pd.read_csv(table).to_json(orient="records"))
    settings = {name: row[name] for name in Cell._fields}
    again = narw_tf.train(
        narw_tf.RunConfig(data=clips_folder, output_dir=tmp_path / "r", **settings)
    )
    assert [row[name] for name in METRICS] == [round(again.metrics[name], 4) for name in METRICS]


def test_a_dead_process_fails_only_its_own_cell():
    failures = list(running.run_here(os._exit, [1, 1]))
    assert [type(error).__name__ for _, error in failures] == ["BrokenProcessPool"] * 2


def test_cells_run_on_dask():
    import distributed

    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        done = dict(running.run_on_dask(int, ["7", "x"], cluster.scheduler_address))
    assert done["7"] == 7
    assert isinstance(done["x"], ValueError)
