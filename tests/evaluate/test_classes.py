import numpy as np
import pytest
import soundfile

import narw_tf
from narw_tf.evaluate.page import event_table
from tests.scans import write_scan

FOUND = [
    ("a.wav", 1, 10, 11, "Fin", 0.9),
    ("a.wav", 1, 30, 31, "Fin", 0.8),
    ("a.wav", 1, 10, 11, "sei", 0.7),
]


@pytest.fixture
def score(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 60_000), 1000)
    (scan := tmp_path / "scan").mkdir()
    calls = ["a.wav,10,11,fin", "a.wav,10,11,sei", "a.wav,30,31,sei", "a.wav,50,51,blue"]
    (tmp_path / "calls.csv").write_text("\n".join(["filename,start,end,label", *calls]))
    lines = [",".join(map(str, row)) for row in FOUND]
    header = "filename,channel,start,end,label,score"
    (scan / "detections.csv").write_text("\n".join([header, *lines]))

    def call(threshold=None, **settings):
        if threshold is not None:
            classes = [{"label": name, "threshold": threshold} for name in ("Fin", "sei", "blue")]
            write_scan(scan, tmp_path, FOUND, classes=classes)
        tables = {"detections": scan, "annotations": tmp_path / "calls.csv"}
        places = {"data": tmp_path / "a.wav", "output_dir": tmp_path / "out", "overwrite": True}
        return narw_tf.evaluate_events(
            narw_tf.EvaluateEventsConfig(**tables, **places, **settings)
        ).metrics

    return call


def figures(metrics):
    return {name: (own["precision"], own["recall"]) for name, own in metrics["per_class"].items()}


def test_every_class_that_both_tables_name_is_scored_on_its_own(score):
    metrics = score()
    assert figures(metrics) == {"fin": (0.5, 1), "sei": (1, 0.5)}
    assert "sei: 1 detections against 2 calls" in event_table(metrics)
    assert "No detection scores under 0.7" in " ".join(metrics["notes"])
    assert figures(score(positive_class="sei")) == {"sei": (1, 0.5)}


def test_a_scan_tells_its_classes_without_detections_and_its_cut(score):
    metrics = score(threshold=0.6)
    assert figures(metrics)["blue"] == (None, 0)
    assert "cut at a threshold of 0.6" in metrics["warnings"][0]
    assert score(threshold=0)["warnings"] == []
