import json
import shutil

import numpy as np
import pandas as pd
import pytest

from narw_tf.compare import __main__ as compare
from narw_tf.compare.comparison import mean_with_interval
from narw_tf.html.table import CHANCE_WARNING
from narw_tf.metrics.clips import retrieval_scores
from tests.support import ROOT

STORED = ROOT / "tests/release/stored/236b297"


def test_runs_of_the_first_release_are_compared_with_their_seeds_together(tmp_path, capsys):
    runs, out = tmp_path / "runs", tmp_path / "out"
    for name, source in [("a", "softmax"), ("b", "softmax"), ("=c", "knn"), ("d", "killed")]:
        shutil.copytree(STORED / source, runs / name, ignore=shutil.ignore_patterns("*.keras"))
    config = json.loads((runs / "b/config.json").read_text())
    (runs / "b/config.json").write_text(json.dumps({**config, "seed": 7}))
    assert compare.main(["", str(runs), str(runs / "a"), f"--output_dir={out}"]) == 0
    assert "Left out a run" in capsys.readouterr().err
    table = pd.read_csv(out / "comparison.csv")
    assert table[["run", "runs"]].values.tolist() == [["'=c", 1], ["a", 2]]
    assert table["loss"].nunique() == 2
    assert table["f1"][1] == pytest.approx(json.loads((runs / "a/metrics.json").read_text())["f1"])
    assert (table["f1_low"] <= table["f1"]).all() and (table["f1_low"] < table["f1_high"]).all()

    for folder, message in [("d", "finish the run"), ("e", "is not a folder")]:
        assert compare.main(["", str(runs / folder), f"--output_dir={out}"]) == 2
        assert message in capsys.readouterr().err


def test_runs_that_differ_in_more_than_their_seed_keep_their_own_rows(tmp_path, capsys):
    def edit(name, file, changes):
        content = json.loads((tmp_path / name / file).read_text())
        (tmp_path / name / file).write_text(json.dumps(content | changes))

    other_test = {"test_data": ["far"], "test_fingerprint": "0"}
    changes = [{}, {}, {"precision": "bfloat16"}, {"precision": "bfloat16"}, other_test]
    for seed, change in enumerate(changes):
        shutil.copytree(STORED / "softmax", tmp_path / f"a/seed_{seed}")
        edit(f"a/seed_{seed}", "config.json", {"seed": seed, **change})
    edit("a/seed_1", "metrics.json", {"warnings": [f"{CHANCE_WARNING} at finding upcall."]})
    shutil.copytree(STORED / "evaluate_clips", tmp_path / "b")
    assert compare.main(["", str(tmp_path), f"--output_dir={tmp_path / 'out'}"]) == 0
    assert f"!\nWarning: {CHANCE_WARNING}" in capsys.readouterr().err
    table = pd.read_csv(tmp_path / "out/comparison.csv")
    assert table["run"].tolist() == ["a/seed_0", "a/seed_2", "a/seed_4", "b"]
    assert table["runs"].tolist() == [2, 2, 1, 1] and table["precision"].between(0, 1).all()
    assert table.columns[-4:].tolist() == ["map_at_r", "test_data", "precision_setting", "model"]


@pytest.mark.quick
def test_a_run_of_another_recipe_is_no_further_seed(tmp_path):
    for seed, change in enumerate([{}, {"recipe_version": 1}]):
        file = shutil.copytree(STORED / "softmax", tmp_path / f"a/seed_{seed}") / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"seed": seed, **change}))
    assert compare.main(["", str(tmp_path), f"--output_dir={tmp_path / 'out'}"]) == 0
    assert pd.read_csv(tmp_path / "out/comparison.csv")["runs"].tolist() == [1, 1]


@pytest.mark.quick
def test_an_interval_covers_both_the_clips_and_the_seeds():
    assert mean_with_interval([0.8], [[0.7, 0.85]]) == pytest.approx((0.8, 0.7, 0.85))
    values = [0.5, 0.6, 0.7]
    _, low, high = mean_with_interval(values, [[x - 0.1, x + 0.1] for x in values])
    half = np.hypot(0.1, 4.303 * 0.1 / 3**0.5)
    assert (low, high) == pytest.approx((0.6 - half, 0.6 + half), abs=1e-4)


@pytest.mark.quick
def test_retrieval_scores_equal_a_count_by_hand():
    angles, labels = np.radians([0, 10, 45, 30, 90]), np.array([0, 0, 0, 1, 1])
    points = np.c_[np.cos(angles), np.sin(angles)] * np.arange(1, 6)[:, None]
    # The R nearest of each: hit, miss; hit, miss; miss, hit; miss; miss.
    expected = {"precision_at_1": 2 / 5, "map_at_r": (1 / 2 + 1 / 2 + 1 / 4) / 5}
    assert retrieval_scores(points, labels) == pytest.approx(expected)
    assert retrieval_scores(points[:2], np.arange(2)) == {}
