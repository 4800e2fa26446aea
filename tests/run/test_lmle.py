import numpy as np
import pytest
import tensorflow as tf

import narw_tf
from narw_tf.run import objectives
from narw_tf.run.plan import make_plan
from narw_tf.run.trainer import Trainer
from tests.support import write_clip_folders

pytestmark = pytest.mark.usefixtures("tiny_backbone")


def config(data, **settings):
    return narw_tf.RunConfig(
        data=data, loss="lmle", scenario="imbalanced_scratch", learning_rate=0.01, **settings
    )


def test_batches_hold_balanced_quintuplets(clips_folder):
    trainer = Trainer(make_plan(config(clips_folder)), {})
    for _, labels, _ in trainer.batches().take(5):
        assert (
            labels.numpy().reshape(6, 5).tolist() == [[0, 0, 0, 0, 1]] * 3 + [[1, 1, 1, 1, 0]] * 3
        )


def test_a_class_that_supplies_more_negatives_costs_less():
    labels = tf.constant([0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 2, 2, 2, 2, 0])
    costs = 1 / np.array([6, 5, 4])
    np.testing.assert_allclose(
        objectives.class_costs(labels), np.repeat(costs / costs.mean(), 5), 1e-6
    )


def test_a_run_reclusters_and_keeps_the_rule_in_its_model(tmp_path, monkeypatch):
    data = write_clip_folders(tmp_path / "c", {"noise": 40, "upcall": 20, "knock": 3})
    rounds, mine = [], narw_tf.losses.mine_quintuplets
    monkeypatch.setattr(
        narw_tf.losses, "mine_quintuplets", lambda *a, **k: rounds.append(a[0]) or mine(*a, **k)
    )
    result = narw_tf.train(config(data, steps=20, output_dir=tmp_path / "run"))
    assert len({embeddings.tobytes() for embeddings in rounds}) == 4
    assert result.metrics["roc_auc"] > 0.95
    last = result.metrics["history"][-1]
    assert sum(value for name, value in last.items() if name.endswith("_term")) == pytest.approx(
        last["train/loss"],
        rel=0.2,  # The terms are logged without the class costs.
    )
    decision = narw_tf.load_model(tmp_path / "run").get_layer("decision")
    assert isinstance(decision, narw_tf.layers.NearestClusters)
    assert decision.references_per_class[2] == 1


def test_a_resumed_round_equals_the_uninterrupted_one(clips_folder, tmp_path):
    plan = make_plan(config(clips_folder, steps=12))
    plain = Trainer(plan, {})
    plain.train_epoch(lambda: None)
    resumed = Trainer(plan, {})
    plain.checkpoint().save(tmp_path / "checkpoint.npz")
    resumed.resume(tmp_path / "checkpoint.npz")
    assert resumed.train_epoch(lambda: None) == plain.train_epoch(lambda: None)
    assert plain.network.optimizer.weight_decay > 0
