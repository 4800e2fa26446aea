from itertools import permutations

import numpy as np
import pytest

from narw_tf import RunConfig
from narw_tf.run.objectives import OBJECTIVES
from narw_tf.run.plan import make_plan
from narw_tf.run.trainer import Trainer
from tests.losses import equations

STUDY = [
    *(
        (loss, s)
        for loss in ("cross_entropy", "contrastive")
        for s in ("balanced", "random", "oversample")
    ),
    *((loss, s) for loss in ("triplet", "triplet_pp") for s in ("balanced", "oversample")),
    *((loss, "balanced") for loss in ("pp", "triplet_pa_pp", "triplet_pp_pa", "triplet_pa_pp_pa")),
    ("pp_pa", "positive_only"),
]


def plan_for(clips_folder, **settings):
    return make_plan(RunConfig(data=clips_folder, scenario="imbalanced_scratch", **settings))


@pytest.mark.parametrize(("loss", "sampling"), STUDY)
def test_every_method_of_the_study_lowers_its_loss(clips_folder, tiny_backbone, loss, sampling):
    plan = plan_for(
        clips_folder, loss=loss, sampling=sampling, steps=24, steps_per_epoch=12, learning_rate=0.01
    )
    trainer = Trainer(plan, {})
    first, second = (trainer.train_epoch(lambda: None) for _ in range(2))
    assert second["train/loss"] < first["train/loss"]
    if "train/pair_term" in second:
        terms = second["train/triplet_term"] + second["train/pair_term"]
        assert terms == pytest.approx(second["train/loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "anchors", "pairs", "pair_weight"),
    [
        ("pp", [], None, 0.5),
        ("pp_pa", [], [1], 0.5),
        ("triplet", None, None, 0),
        ("triplet_pp", None, None, 1),
        ("triplet_pa_pp", [1], None, 1),
        ("triplet_pp_pa", None, [1], 0.5),
        ("triplet_pa_pp_pa", [1], [1], 1),
    ],
)
def test_each_name_means_its_equation(clips_folder, loss, anchors, pairs, pair_weight):
    plan = plan_for(clips_folder, loss=loss, margin=0.7)
    labels, points = np.arange(10) % 2, np.random.default_rng(0).normal(size=(10, 3))
    expected = equations.mean(equations.semi_hard_hinges(labels, points, 0.7, anchors, "L2"))
    expected += pair_weight * equations.pair_distance(labels, points, pairs, "L2")
    objective = OBJECTIVES[plan.loss.objective](plan.loss)
    assert float(objective.loss(labels, points)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("sampling", ["balanced", "oversample"])
@pytest.mark.parametrize(
    ("loss", "anchors", "pairs"), [("triplet_pp_pa", None, [1]), ("triplet_pa_pp_pa", [1], [1])]
)
def test_the_two_terms_stand_in_the_proportion_of_the_printed_sums(
    clips_folder, sampling, loss, anchors, pairs
):
    plan = plan_for(clips_folder, loss=loss, sampling=sampling)
    labels = np.repeat(list(plan.batch_counts), list(plan.batch_counts.values()))
    points = np.random.default_rng(0).normal(size=(len(labels), 3))
    hinges = equations.semi_hard_hinges(labels, points, 0.5, anchors, "L2")
    distances = [
        np.linalg.norm(points[i] - points[j])
        for i, j in permutations(range(len(labels)), 2)
        if labels[i] == labels[j] and labels[i] in (pairs or [0, 1])
    ]
    value = OBJECTIVES[plan.loss.objective](plan.loss).loss(labels, points)
    assert float(value) * len(hinges) == pytest.approx(sum(hinges) + sum(distances), rel=1e-4)
    assert plan_for(clips_folder, loss=loss, pair_weight=0).settings["pair_weight"] == 0


@pytest.mark.parametrize(("balanced", "counts"), [(False, [32, 16]), (True, [16, 16])])
def test_references_are_the_training_clips_of_every_class(clips_folder, balanced, counts):
    plan = plan_for(clips_folder, loss="pp_pa", balanced_references=balanced)
    decision = OBJECTIVES["pairs"](plan.loss).decision(
        plan.clips.train, lambda waveforms: waveforms[:, :4]
    )
    assert decision.references_per_class == counts
