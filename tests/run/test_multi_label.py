import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf import InputError, RunConfig
from narw_tf.clips.augmentation import Augmenter
from narw_tf.clips.clip_set import Clips
from narw_tf.command_line import print_result
from narw_tf.metrics.clips import predictions_for
from narw_tf.run.objectives import OBJECTIVES
from narw_tf.run.plan import make_plan
from narw_tf.scoring import diagnose
from tests.clips.recorded import write_table
from tests.run.test_model_input import with_tones
from tests.support import write_clip_folders

# Every 12 s a low sound, a high one, and both; so the second of a cycle says what a clip holds.
STARTS_S = {
    label: [*range(first_s, 144, 12), *range(10, 144, 12)]
    for label, first_s in (("low", 2), ("high", 6))
}
HERTZ = {"low": 100, "high": 250}


def write_recordings(root, names):
    rows = {label: [] for label in HERTZ}
    for seed, name in enumerate(names):
        audio = 0
        for label, hertz in HERTZ.items():
            audio += with_tones(1000, 160, hertz, STARTS_S[label], 0.5, [seed, hertz])
            rows[label] += [(name, s, s + 0.5, label) for s in STARTS_S[label]]
        soundfile.write(root / name, audio, 1000)
    return rows


def targets_by_place(plan):
    """The targets of clips by their recording, and the second of the cycle or None for none."""
    found = {}
    for clips in plan.clips.by_name().values():
        for name, label, targets in zip(clips.filenames, clips.labels, clips.targets, strict=True):
            file, start = name.split("@")
            second = round(float(start[:-1])) % 12 if label else None
            found.setdefault((file, second), set()).add(tuple(targets))
    return found


def test_a_table_says_nothing_of_classes_that_it_lacks(tmp_path):
    rows = write_recordings(tmp_path, ["a.wav", "b.wav"])
    lows = write_table(tmp_path / "low.csv", rows["low"])
    highs = write_table(tmp_path / "high.csv", [row for row in rows["high"] if row[0] == "a.wav"])
    plan = make_plan(RunConfig(data=tmp_path, annotations=[lows, highs], multi_label=True))
    assert plan.class_names == ("background", "high", "low")
    assert targets_by_place(plan) == {
        **{("a.wav", None): {(0, 0)}, ("a.wav", 2): {(0, 1)}, ("a.wav", 6): {(1, 0)}},
        **{("a.wav", 10): {(1, 1)}, ("b.wav", None): {(-1, 0)}},
        **{("b.wav", 2): {(-1, 1)}, ("b.wav", 10): {(-1, 1)}},
    }
    assert plan.batch_counts == {0: 21, 1: 21, 2: 21}


def test_a_folder_says_nothing_of_another_folders_classes(tmp_path):
    data = [
        write_clip_folders(tmp_path / n, {"noise": 12, n: 12}, seed=len(n)) for n in ("a", "bb")
    ]
    clips = make_plan(RunConfig(data=data, multi_label=True)).clips.train
    found = {
        (n.rpartition("/")[0], *t) for n, t in zip(clips.filenames, clips.targets, strict=True)
    }
    assert found == {("a/noise", 0, -1), ("a/a", 1, -1), ("bb/noise", -1, 0), ("bb/bb", -1, 1)}


def test_a_class_that_is_never_known_to_be_absent_is_refused(tmp_path):
    data = [write_clip_folders(tmp_path / "a", {"noise": 12, "a": 12})]
    data.append(write_clip_folders(tmp_path / "b", {"b": 12}, seed=1))
    with pytest.raises(InputError, match="known to be without b"):
        make_plan(RunConfig(data=data, multi_label=True))


def test_background_of_unknown_content_is_not_mixed_into_clips_known_to_lack_it():
    waveforms = np.float32([with_tones(1000, 1, 300, [0.2] * n, 0.6, n) for n in (0, 1)])
    targets = np.float32([[0, 0], [0, -1]])
    clips = Clips(waveforms, np.zeros(2, int), np.array(["a", "b"]), "nab", 1000, targets=targets)
    for row, has_tone in ((0, False), (1, True)):
        mixed = Augmenter(clips, ("mix",), 0, 0).batch(
            0, waveforms[[0] * 40], np.zeros(40, int), targets[[row] * 40]
        )
        power = (np.abs(np.fft.rfft(mixed)) ** 2).mean(axis=0)
        assert (power[280:320].mean() > 2 * power[180:220].mean()) == has_tone


def test_the_loss_and_the_scores_pass_over_what_is_unknown():
    options = make_plan(RunConfig(positives=2, negatives=2, scenario="balanced_scratch")).loss
    targets = np.float32([[1, -1], [0, 1], [-1, 0]])
    for unknown in (0.01, 0.99):
        scores = np.float32([[0, 0.8, unknown], [0, 0.4, 0.7], [0, unknown, 0.6]])
        loss = OBJECTIVES["multi_label"](options).loss(targets, scores)
        np.testing.assert_allclose(loss, -np.log([0.8, 0.6 * 0.7, 0.4]) / 2, rtol=1e-5)
        predictions = predictions_for(np.array([1, 2, 0]), targets, scores, "nab", (0.3, 0.65))
        summary = predictions.summary()
        assert [row["precision"] for row in summary["per_class"].values()] == [0.5, 1]
        assert (summary["accuracy"], predictions.worst_mistakes(5)) == (0.75, [1])


@pytest.mark.parametrize(("shift", "is_warned"), [(0, True), (2, False)])
def test_a_model_no_better_than_chance_gets_a_framed_warning(shift, is_warned, capsys):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    scores = 1 / (1 + np.exp(-rng.normal(size=100) - shift * (labels - 0.5)))
    predictions = predictions_for(labels, None, np.c_[1 - scores, scores], ("noise", "whistle"))
    warnings = diagnose(predictions, rng.normal(size=(100, 4)))
    print_result(narw_tf.Result(None, {"warnings": warnings}), "")
    assert (
        "!\nWarning: THE MODEL IS NO BETTER THAN CHANCE" in capsys.readouterr().err
    ) == is_warned


def test_sounds_that_overlap_are_both_found(tmp_path):
    rows = write_recordings(tmp_path, ["a.wav"])
    table = write_table(tmp_path / "t.csv", rows["low"] + rows["high"])
    flags = {"data": tmp_path / "a.wav", "annotations": table}
    run = tmp_path / "run"
    narw_tf.train(RunConfig(**flags, multi_label=True, steps=50, batch_size=24, output_dir=run))
    model = narw_tf.load_model(run)
    assert (model.multi_label, len(model.class_thresholds), model.gap_s) == (True, 2, 1)

    config = narw_tf.EvaluateConfig(**flags, model=run, output_dir=tmp_path / "scored")
    assert list(narw_tf.evaluate_clips(config).metrics["per_class"]) == ["high", "low"]
    clips = pd.read_csv(tmp_path / "scored/predictions.csv").query("label == 'high+low'")
    assert len(clips) == 2 * 12  # One for each row.
    assert (clips["predicted"] == "high+low").mean() > 0.8
    none = (1 - clips["score_high"]) * (1 - clips["score_low"])
    np.testing.assert_allclose(clips["score_background"], none, atol=1e-5)
