"""What a release stored opens whole, through the commands, the public API and the tables alone."""

import json
import shutil
import sqlite3
from contextlib import closing
from operator import attrgetter

import keras
import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.special import logit

import narw_tf
from narw_tf.models.sliding import SlidingModel
from tests.release.examples import (
    DELETED,
    FIRST,
    NEUTRAL_ROOT,
    RELEASES,
    SECOND,
    on_detection,
)

JOINED = "buoy_20240501_235950.wav"
DAY = ["recorder", "date", "label"]
COUNTS = ["detection_n_validated", "n_unsure", "n_rejected", "n_unreviewed"]
MODEL_ATTRIBUTES = (  # The others that the manual shows.
    *("detection_threshold", "detection_false_per_hour", "false_alarms", "multi_label"),
    *("class_thresholds", "gap_s", "species", "facts.band_hz"),
)
# These are judged anew from the stored noise levels, by the rules of the day.
JUDGEMENTS = ["state", "noise_rise_db"]
# The confirmed, unsure, rejected and unreviewed calls, as the release counted them.
VERDICTS = {
    (FIRST, "detect"): (3, 1, 1, 5),
    (FIRST, "bundled_scan"): (1, 0, 1, 2),
    (SECOND, "detect"): (8, 2, 7, 7),
    (SECOND, "bundled_scan"): (1, 0, 1, 2),
    (SECOND, "moved_scan"): (1, 0, 0, 0),
    (SECOND, "imported"): (1, 1, 1, 1),
    (SECOND, "search"): (1, 0, 1, 3),
}

first_release = pytest.mark.parametrize("release", [FIRST])
second_release = pytest.mark.parametrize("release", [SECOND])


def examples(first=(), second=()):
    pairs = [(FIRST, job) for job in first] + [(SECOND, job) for job in second]
    return pytest.mark.parametrize(("release", "job"), pairs)


class ScannedAgainError(BaseException):
    """No `except Exception` can take this for a faulty recording."""


@pytest.fixture
def no_scanning(monkeypatch):
    def refuse(*_):
        raise ScannedAgainError

    monkeypatch.setattr(SlidingModel, "__init__", refuse)


def assert_same_table(path, stored, tolerance=1e-4, ignored=()):
    """The stored columns come first, in their order and with their values."""
    then, now = pd.read_csv(stored), pd.read_csv(path)
    assert len(then)
    assert list(now)[: then.shape[1]] == list(then)
    now = now.replace(str(path.parents[1]), NEUTRAL_ROOT, regex=True)
    columns = [column for column in then if column not in ignored]
    pd.testing.assert_frame_equal(now[columns], then[columns], rtol=0, atol=tolerance)


def assert_same_days(path, stored):
    """Each day that has detections keeps its counts, its effort, and what its verdicts decided."""
    then, now = pd.read_csv(stored), pd.read_csv(path)
    assert list(now)[: then.shape[1]] == list(then)
    then, now = (days[days[COUNTS].any(axis=1)].reset_index(drop=True) for days in (then, now))
    assert len(then)
    if FIRST in stored.parts:  # It took the folder's two recorders for one.
        then["recorder"] = ["recordings/buoy", "recordings/buoy", "recordings/pair"]
    columns = [*DAY, *COUNTS, "timezone", "effort_hours", "min_calls", "species", "call_type"]
    pd.testing.assert_frame_equal(now[columns], then[columns])
    has_calls = then["result"].isin(["DETECTED", "POSSIBLY_DETECTED"])
    assert list(now["result"][has_calls]) == list(then["result"][has_calls])


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def review(folder, **settings):
    config = narw_tf.ReviewConfig(directory=folder, serve=False, **settings)
    return narw_tf.serve_review(config).metrics


@examples(["softmax", "knn", "clusters"], ["field"])
def test_a_model_gives_the_scores_that_it_gave(release, job):
    folder = RELEASES / release / job
    model = narw_tf.load_model(folder)
    assert model.class_names == ["noise", "sweep" if job == "field" else "upcall"]
    assert model.sample_rate_hz == 1000
    assert not model.simulated  # The flag is for the simulator that is built in.
    assert model.threshold == pytest.approx(read_json(folder / "metrics.json")["threshold"])
    rows = pd.read_csv(folder / "predictions.csv")
    paths = [RELEASES / FIRST / "clips" / name for name in rows["filename"]]
    clips = np.stack([soundfile.read(path)[0] for path in paths])
    margin = (clips.shape[1] - model.clip_samples) // 2
    clips = clips[:, margin : margin + model.clip_samples]
    np.testing.assert_allclose(model(clips)[:, 1], rows["score"], atol=1e-4)
    assert model.get_layer("embedding")
    for attribute in MODEL_ATTRIBUTES:
        attrgetter(attribute)(model)
    plain = keras.saving.load_model(folder / "model.keras")
    np.testing.assert_array_equal(plain(clips), model(clips))


@second_release
def test_an_adapted_model_gives_the_scores_that_it_gave(root, repeat):
    repeat("adapted_scan")
    # The call of the stereo file, as the others' windows depend on how a join is scanned.
    paths = (root / "adapted_detections.csv", root / "adapted_scan/detections.csv")
    then, now = (pd.read_csv(path).query("channel == 2")["score"].max() for path in paths)
    assert logit(now) == pytest.approx(logit(then), abs=0.02)  # Adapting added 0.056.

    call = soundfile.read(root / "clips/test/upcall/00.wav")[0][None]
    before, after = (narw_tf.load_model(root / job)(call) for job in ("softmax", "adapted"))
    assert float(after[0, 1]) > float(before[0, 1])  # Calls like it were confirmed.


@examples(["softmax", "knn", "clusters", "evaluate_clips", "evaluate_events", "export"], ["field"])
def test_a_finished_job_is_known_and_left_as_it_is(root, repeat, job):
    before = contents(root / job)
    repeat(job)
    assert contents(root / job) == before


@first_release
def test_a_killed_run_finishes_or_is_refused_with_nothing_lost(root, repeat, capfd, caplog):
    before = contents(root / "killed")
    if repeat("killed", allowed=(0, 2)) == 0:
        assert read_json(root / "killed/metrics.json")["history"][-1]["step"] == 84
        assert narw_tf.load_model(root / "killed").class_names == ["noise", "upcall"]
    else:
        assert contents(root / "killed") == before
        assert "--overwrite" in capfd.readouterr().err + caplog.text


@first_release
def test_a_new_scan_is_noticed(repeat, no_scanning):
    with pytest.raises(ScannedAgainError):
        repeat("detect", output="again")


@examples(["detect", "search"], ["detect", "bundled_scan", "search"])
def test_a_scans_tables_come_from_its_stored_scores(release, root, repeat, job, no_scanning):
    stored = RELEASES / release / job
    for _ in range(2):  # From the stored format, and then from whatever that has become.
        (root / job / "detections.csv").unlink()
        repeat(job, *[f"--model={root}/bundled.keras"] * (job == "bundled_scan"))
        for table in ("detections.csv", "effort.csv", "conditions.csv"):
            if (stored / table).exists():
                assert_same_table(root / job / table, stored / table, ignored=JUDGEMENTS)


@second_release
@pytest.mark.parametrize("flags", [[], ["--model=bundled"]])
def test_a_scan_by_an_earlier_bundled_model_is_not_mixed_with_todays(root, repeat, capsys, flags):
    folder = root / "bundled_scan"
    before = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    repeat("bundled_scan", *flags, allowed=(2,))
    assert "the bundled model of an earlier release" in capsys.readouterr().err
    assert before == {name: (folder / name).read_bytes() for name in before}

    repeat("bundled_scan", *flags, "--overwrite")
    scan = narw_tf.open_scan(folder)
    assert sorted(scan.verdicts["verdict"]) == ["confirmed", "rejected"]
    assert scan.presence["detection_n_validated"].sum() == 1


@second_release
def test_a_lower_threshold_finds_more_in_the_stored_scores(root, repeat, no_scanning):
    (root / "archive").rename(root / "card")
    repeat("moved_scan", "--threshold=0")
    now = pd.read_csv(root / "moved_scan/detections.csv")
    then = pd.read_csv(RELEASES / SECOND / "detect/detections.csv")
    then = then[(then["filename"] == JOINED) & (then["label"] == "upcall")]
    np.testing.assert_allclose(now[["start", "score"]][:3], then[["start", "score"]], atol=1e-4)


@second_release
def test_a_deleted_recording_keeps_its_rows_and_its_clips(root, repeat):
    folder = root / "detect"
    assert not (root / "recordings" / DELETED).exists()
    repeat("detect")
    assert (pd.read_csv(folder / "detections.csv")["filename"] == DELETED).sum() == 9
    assert not any("--recordings" in warning for warning in review(folder)["warnings"])
    # Learning has to hear each judged call, and half of them are in that recording.
    (folder / "embeddings.sqlite").unlink(missing_ok=True)
    repeat("adapted", output="again")
    then, now = (read_json(root / job / "metrics.json")["classes"] for job in ("adapted", "again"))
    for count in ("confirmed", "rejected", "confirmed_found_before", "rejected_found_before"):
        assert now[0][count] == then[0][count]


@second_release
def test_only_the_detection_that_waited_is_delivered(root, repeat, no_scanning):
    review(root / "detect")  # Opening it with another command first must not lose the queue.
    log = root / "delivered_now.jsonl"
    for _ in range(2):
        repeat("detect", on_detection(log))
        (call,) = map(json.loads, log.read_text().splitlines())
        assert (call["filename"], call["start"], call["label"]) == (JOINED, 3.6, "upcall")
        assert call["id"] == "497ecfd9498bca47"  # The user's program may have seen it already.


@examples(["detect", "search", "evaluate_clips", "evaluate_events"], ["detect"])
def test_a_job_done_afresh_writes_every_file_column_and_metric(release, root, repeat, job):
    repeat(job, output="again")
    of_review = {"review.sqlite", "reviewed.csv", "presence.csv", "embeddings.sqlite"}
    inner = {"more_scores", "kept", "deliveries.sqlite"}
    for stored in (RELEASES / release / job).iterdir():
        if stored.name in of_review | inner:
            continue
        path = root / "again" / stored.name
        assert path.exists()
        if stored.name == "metrics.json":
            assert read_json(path).keys() >= read_json(stored).keys() - {"fingerprint"}
        elif stored.name == "predictions.csv" or (release, stored.name) == (FIRST, "effort.csv"):
            assert_same_table(path, stored)
        elif stored.suffix == ".csv":
            columns = list(pd.read_csv(stored))
            assert list(pd.read_csv(path))[: len(columns)] == columns


@first_release
def test_a_scan_done_afresh_finds_the_same_calls(root, repeat):
    repeat("detect", output="again")
    tables = (pd.read_csv(root / job / "detections.csv") for job in ("detect", "again"))
    then, now = (table[table["score"] > 0.5] for table in tables)
    assert now[["filename", "channel"]].to_numpy().tolist() == (
        then[["filename", "channel"]].to_numpy().tolist()
    )
    # After a join, the windows may lie up to a step from where they did.
    np.testing.assert_allclose(now["end"], then["end"], atol=0.1)
    np.testing.assert_allclose(now["score"], then["score"], atol=0.01)


@pytest.mark.parametrize(("release", "job"), VERDICTS)
def test_a_review_keeps_its_verdicts_and_its_days(release, root, job, no_scanning):
    folder, stored = root / job, RELEASES / release / job
    for _ in range(2):
        for table in ("reviewed.csv", "presence.csv"):  # Or verdicts could be restored from there.
            (folder / table).unlink(missing_ok=True)
        counts = review(folder)["verdicts"]
        states = ("confirmed", "unsure", "rejected", "unreviewed")
        assert tuple(counts[state] for state in states) == VERDICTS[release, job]
        assert_same_table(folder / "reviewed.csv", stored / "reviewed.csv")
        if job != "search":
            assert_same_days(folder / "presence.csv", stored / "presence.csv")


@second_release
def test_a_review_keeps_its_audit_its_reviewers_and_its_settings(root, repeat):
    folder = root / "detect"
    repeat("detect")  # The scan's own zone must not replace the review's.
    metrics = review(folder)
    assert metrics["agreement"] == {"compared": 2, "agreed": 1}
    audit = metrics["audit"]["upcall"]
    assert [audit[key] for key in ("stretches", "seconds", "calls", "found")] == [2, 32, 3, 2]
    assert_same_days(folder / "presence.csv", RELEASES / SECOND / "detect/presence.csv")
    remembered = (folder / "presence.csv").read_bytes()
    rule = {"min_calls": 2, "min_effort_hours": 0.001, "max_delay_s": 0.5, "spreading": 20}
    review(folder, timezone="-04:00", **rule)
    assert (folder / "presence.csv").read_bytes() == remembered


@second_release
def test_merging_an_old_copy_changes_no_verdict(root):
    copy = shutil.copytree(root / "detect", root / "copy")
    before = review(root / "detect")
    assert review(root / "detect", merge=[copy]) == before
    assert_same_table(root / "detect/reviewed.csv", RELEASES / SECOND / "detect/reviewed.csv")


@second_release
def test_a_review_remembers_where_its_recordings_have_moved(root):
    def asks_for_recordings():
        return any("--recordings" in text for text in review(root / "moved_scan")["warnings"])

    assert not asks_for_recordings()
    shutil.rmtree(root / "archive")
    assert asks_for_recordings()


@first_release
def test_a_scan_by_the_first_bundled_model_is_reported_without_it(root, no_scanning):
    shutil.rmtree(root / "recordings")
    config = narw_tf.ReportConfig(directories=[root / "bundled_scan"], output_dir=root / "report")
    metrics = narw_tf.write_report(config).metrics
    assert (metrics["days"]["POSSIBLY_DETECTED"], metrics["labels"]) == (1, ["upcall"])
    assert (root / "report/report.html").exists()


@second_release
def test_a_report_is_written_anew_and_spares_the_edited_sheet(root, repeat, no_scanning):
    folder = root / "report"
    sheet = pd.read_csv(folder / "deployments.csv", dtype=str).assign(site_code="Bay")
    sheet.to_csv(folder / "deployments.csv", index=False)
    edited, then = (folder / "deployments.csv").read_bytes(), read_json(folder / "metrics.json")
    (folder / "report.html").unlink()
    repeat("report")
    now = read_json(folder / "metrics.json")
    assert (now["recorders"], now["labels"]) == (then["recorders"], then["labels"])
    assert (now["days"]["DETECTED"], now["days"]["POSSIBLY_DETECTED"]) == (3, 1)
    assert (folder / "report.html").exists()
    assert (folder / "deployments.csv").read_bytes() == edited


@first_release
def test_a_zone_that_only_the_review_was_given_still_places_the_calls(root):
    folder = root / "bundled_scan"
    config = read_json(folder / "config.json") | {"timezone": None}
    (folder / "config.json").write_text(json.dumps(config))
    with closing(sqlite3.connect(folder / "review.sqlite")) as database, database:
        database.execute("""REPLACE INTO settings VALUES ('timezone', '"-03:00"')""")
    assert set(narw_tf.open_scan(folder).presence["timezone"]) == {"UTC-03:00"}
