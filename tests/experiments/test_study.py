import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import narw_tf
from experiments import study_page, sweep
from experiments.study import running
from experiments.study.findings import Finding, estimate, findings, published_gap, weighted_sum
from experiments.study.grids import GRIDS, Cell
from experiments.study.results import (
    DEFAULTS,
    FLAGS,
    METRICS,
    SEARCHED,
    STUDY_CSV,
    TRIAL,
    Results,
    clip_columns,
)
from experiments.study.running import searched_cell

CELLS = GRIDS["sizes"]
IS_CALL = np.arange(400) >= 200
MISTAKES = np.random.default_rng(0).permutation(400)


@cache
def figures(wrong_clips):
    predicted = IS_CALL ^ (wrong_clips > MISTAKES)
    scores = {"accuracy": 1 - wrong_clips / 400, "f1": f1_score(IS_CALL, predicted)}
    return dict.fromkeys(METRICS, 0.5) | scores | clip_columns(IS_CALL, predicted, predicted * 1.0)


def rows(cell, wrong_clips_by_seed, protocol=SEARCHED):
    return [
        {
            "protocol": protocol,
            **cell._asdict(),
            "seed": seed,
            "best_step": 1,
            **figures(wrong_clips),
        }
        for seed, wrong_clips in enumerate(wrong_clips_by_seed)
    ]


def test_the_grids_hold_every_run_that_a_finding_needs():
    assert [len(set(grid)) for grid in GRIDS.values()] == [57, 5, 28, 38, 18, 8, 2, 4, 63, 420]
    needed = {cell for each in findings() for cell in each.better + each.worse}
    assert needed == set(GRIDS["findings"])


def test_the_manuals_cells_have_three_seeds_that_trained_until_validation_stopped_improving():
    results = Results(STUDY_CSV)
    for cell in GRIDS["manual"]:
        runs, trials = results.rows(cell, SEARCHED), results.rows(searched_cell(cell), TRIAL)
        assert runs["seed"].tolist() == [1, 2, 3]
        if cell.variant == "untrained":
            assert (runs["last_step"] * runs["learning_rate"]).max() < 1e-11
            continue
        waited = (runs["last_step"] - runs["best_step"]) / runs["steps_per_epoch"]
        assert (waited >= runs["patience"]).all()
        best_rate = trials.set_index("learning_rate")["validation_loss"].idxmin()
        assert len(trials) == 3 and set(runs["learning_rate"]) == {best_rate}


def test_trained_normalisation_has_the_frozen_ones_rate_and_length():
    results, same = Results(STUDY_CSV), ["learning_rate", "steps_per_epoch", "patience"]
    for cell in (cell for cell in GRIDS["controls"] if cell.variant == "trained_norm"):
        trained, frozen = (
            results.rows(c, SEARCHED) for c in (cell, cell._replace(variant="plain"))
        )
        assert trained[same].to_numpy().tolist() == frozen[same].to_numpy().tolist()
        assert all((runs["last_step"] < runs["steps"]).all() for runs in (trained, frozen))
        assert frozen["freeze_norm"].all() and not trained["freeze_norm"].any()


@pytest.mark.parametrize(
    ("wrong_clips", "verdict"),
    [
        ([100, 100, 100], "agrees"),
        ([0, 0, 0], "differs"),
        ([41, 41, 41], "cannot tell"),  # By the clips.
        ([41, 100, 100], "cannot tell"),  # By the seeds.
        ([100] * 9 + [0], "cannot tell"),  # One seed points the other way.
        ([100, 100], "cannot tell"),
    ],
)
def test_a_verdict_needs_the_clips_and_three_seeds_to_agree(tmp_path, wrong_clips, verdict):
    results, finding = Results(tmp_path / "study.csv"), Finding(1, "", "", CELLS[:1], CELLS[1:2])
    results.add(rows(CELLS[0], [40] * 10))
    assert estimate(finding, "accuracy", results, SEARCHED) is None
    results.add(rows(CELLS[1], wrong_clips))
    gap = estimate(finding, "accuracy", Results(results.path), SEARCHED)
    assert (gap.value, gap.verdict) == (pytest.approx((np.mean(wrong_clips) - 40) / 400), verdict)


def test_one_seeds_interval_is_about_the_binomial_one(tmp_path):
    results = Results(tmp_path / "study.csv")
    results.add(rows(CELLS[0], [100]))
    mean = weighted_sum([(CELLS[0], 1)], "accuracy", results, SEARCHED)
    assert mean.high - 0.75 == pytest.approx(1.96 * (0.75 * 0.25 / 400) ** 0.5, rel=0.3)


def test_the_page_gives_a_verdict_only_from_the_rerun(tmp_path):
    results = Results(tmp_path / "study.csv")
    results.add([row for cell in GRIDS["manual"] for row in rows(cell, [0] * 3, DEFAULTS)])
    assert "0 agree with the study, 0 differ, and 0 cannot tell" in study_page.page(results)
    for cell in GRIDS["manual"]:
        results.add(rows(cell, [200 if cell.sampling == "random" else 40] * 3))
    page = study_page.page(results)
    assert "4 agree with the study, 0 differ, and 25 cannot tell" in page
    assert page.count("**agrees**, +0.400") == 2


def test_starts_that_point_opposite_ways_each_get_their_verdict(tmp_path):
    results = Results(tmp_path / "study.csv")
    for cell in GRIDS["manual"]:
        is_worse = (cell.loss == "triplet") == (cell.scenario == "balanced_scratch")
        results.add(rows(cell, [160 if is_worse else 40] * 3))
    (line,) = re.findall(".*triplet loss beats cross-entropy.*", study_page.page(results))
    assert re.findall(r"\*\*(.*?)\*\*", line) == ["differs", "agrees"]
    cases = {(finding.question, finding.case) for finding in findings()}
    assert cases >= set(product((2, 3, 4), ("scratch", "ImageNet")))


def test_the_page_of_another_table_names_a_measure_that_gives_another_verdict(tmp_path):
    results = Results(tmp_path / "other.csv")
    for cell in GRIDS["manual"]:
        made = rows(cell, [200 if cell.sampling == "random" else 40] * 3)
        results.add([row | {"average_precision": 0.5} for row in made])
    study_page.main([f"--results={results.path}", f"--output_dir={tmp_path}"])
    assert "(+++); AP cannot tell |" in (tmp_path / "study.md").read_text(encoding="utf-8")
    assert (tmp_path / "images" / "study.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_replaces_that_of_its_seed_but_a_trial_only_that_of_its_rate(tmp_path):
    results = Results(tmp_path / "study.csv")
    for protocol, rate in product((SEARCHED, TRIAL), (0.1, 0.2, 0.2)):
        results.add([rows(CELLS[0], [0], protocol)[0] | {"learning_rate": rate}])
    assert results.rows(CELLS[0], SEARCHED)["learning_rate"].tolist() == [0.2]
    assert results.rows(CELLS[0], TRIAL)["learning_rate"].tolist() == [0.1, 0.2]


def test_the_manual_shows_the_committed_table():
    committed = (study_page.DOCS / "study.md").read_text(encoding="utf-8")
    assert committed == study_page.page(Results(STUDY_CSV))


def test_a_finding_is_also_taken_from_the_studys_tables_where_they_hold_it():
    first = next(finding for finding in findings() if finding.case == "both")
    baseline = next(finding for finding in findings() if "lenet" in finding.claim)
    gain = (0.8176 + 0.7972 + 0.8309 + 0.7766 - 0.4978 - 0.1812 - 0.6539 - 0.4874) / 4
    assert published_gap(first, "f1") == pytest.approx(gain)
    assert published_gap(first, "accuracy") is None
    assert published_gap(baseline, "average_precision") is None


def test_a_sweep_survives_a_failed_cell_and_its_rows_can_be_rerun(
    clips_folder, tiny_backbone, tmp_path, monkeypatch, capsys
):
    good = Cell("triplet", "balanced", "imbalanced_pretrained", 8, 8, "acoustic")
    monkeypatch.setitem(GRIDS, "sizes", [good._replace(positives=9999, variant="plain"), good])
    monkeypatch.setattr(running, "PRETRAINING", running.PRETRAINING | {"positives": 8, "steps": 1})
    monkeypatch.setattr(running, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setitem(running.RATES, "pretrained", (1e-3, 3e-3))
    monkeypatch.setattr(running, "searched_cell", lambda cell: cell)
    table = tmp_path / "study.csv"
    flags = ["sizes", f"--data={clips_folder}", f"--results={table}", f"--work_dir={tmp_path}"]
    flags += ["--seeds=1", '--settings={"steps": 2}']
    assert sweep.main(flags) == 1
    assert "--positives=9999" in pd.read_csv(tmp_path / "failures.csv")["error"].item()
    sweep.main([*flags, "--estimate"])
    assert "1 of 2 cells to do" in capsys.readouterr().out
    with pytest.raises(narw_tf.InputError, match="give another --results"):
        sweep.main([*flags, '--settings={"margin": 1}'])

    row, *tried = json.loads(pd.read_csv(table).to_json(orient="records"))
    assert [(each["learning_rate"], each["f1"]) for each in tried] == [(0.001, None), (0.003, None)]
    best = min(tried, key=lambda each: each["validation_loss"])
    assert row["learning_rate"] == best["learning_rate"]
    settings = {name: row[name] for name in (*Cell._fields[:-1], *FLAGS)}
    settings["init"] = next(tmp_path.rglob("pretraining"))
    again = narw_tf.train(
        narw_tf.RunConfig(data=clips_folder, output_dir=tmp_path / "r", **settings)
    )
    assert [row[name] for name in METRICS] == [round(again.metrics[name], 4) for name in METRICS]


def test_one_search_serves_every_size_sampling_and_variant_of_a_loss_and_start():
    searched = {searched_cell(cell) for cell in GRIDS["manual"] if cell.variant != "lenet"}
    losses = ("cross_entropy", "triplet", "contrastive", "triplet_pp")
    assert searched == {
        Cell(loss, "balanced", f"imbalanced_{start}", 128, 1024)
        for loss, start in product(losses, ("scratch", "pretrained"))
    }


def test_a_search_and_a_seed_that_the_table_holds_are_not_repeated(tmp_path, monkeypatch):
    results = Results(tmp_path / "study.csv")
    trial = rows(searched_cell(CELLS[0]), [0], TRIAL)[0]
    results.add([trial | {"learning_rate": r, "validation_loss": 1 - r} for r in (0.1, 0.3, 0.2)])
    results.add(rows(CELLS[0], [0, 0]))
    monkeypatch.setattr(running, "_train", lambda flags, commit: flags)
    options = {"seeds": [1, 2], "work_dir": tmp_path, "settings": {}, "commit": ""}
    done = running.run_cell(CELLS[0], protocol=SEARCHED, results=results, **options)
    runs = [(row["seed"], row["learning_rate"]) for row in done if row["protocol"] == SEARCHED]
    assert runs == [(2, 0.3)]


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
