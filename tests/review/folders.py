"""Folders like those of `detect`, and ways to open them."""

import csv
import json

import numpy as np
import soundfile

from experiments import review_analyst
from narw_tf import ReviewConfig, serve_review
from narw_tf.outputs import write_csv
from narw_tf.recordings.clock import start_time
from narw_tf.review.app import make_app
from narw_tf.review.session import LiveReview
from narw_tf.review.store import Store
from tests.support import ROOT

FIRST, SECOND, THIRD = (f"buoy/2024050{day}T060000Z.wav" for day in (1, 2, 3))
EFFORT = ["filename", "channel", "seconds_scanned", "status", "duration_s", "start_time"]
EFFORT += ["silent_spans_s", "path", "message"]


def detection(filename, start_s, score=0.9, channel=1, label="upcall"):
    return filename, channel, start_s, start_s + 2, label, score


def scanned(filename, seconds=60, channel=1, silent="", duration_s=None, status="ok"):
    began = start_time(filename)
    times = (duration_s or seconds or "", began.isoformat() if began else "")
    return filename, channel, seconds, status, *times, silent


def write_folder(root, detections, effort=None, more=None, **config):
    """The output is root/out. It names recordings under root/audio, which need not exist.

    `more` holds further columns of effort.csv, which scans by older releases lack.
    """
    folder = root / "out"
    folder.mkdir(parents=True, exist_ok=True)
    if effort is None:
        effort = [scanned(n, channel=c) for n, c in dict.fromkeys(row[:2] for row in detections)]
    usual = {"format_version": 1, "command": "detect", "class_names": ["noise", "upcall"]}
    (folder / "config.json").write_text(json.dumps(usual | {"timezone": None} | config))
    more = more or {}
    rows = [(*row, root / "audio" / row[0], "") for row in effort]
    rows = [(*row, *cells) for row, *cells in zip(rows, *more.values(), strict=True)]
    write_csv(folder / "effort.csv", [*EFFORT, *more], rows)
    header = ["filename", "channel", "start", "end", "label", "score"]
    write_csv(folder / "detections.csv", header, detections)
    return folder


def write_tones(path, tones=(), seconds=60, channels=1, rate_hz=2000, seed=0):
    """Faint noise, with a second of tone for each (start_s, frequency_hz, channel)."""
    samples = np.random.default_rng(seed).normal(0, 0.01, (seconds * rate_hz, channels))
    for start_s, frequency_hz, channel in tones:
        tone = 0.3 * np.sin(2 * np.pi * frequency_hz * np.arange(rate_hz) / rate_hz)
        samples[round(start_s * rate_hz) :][:rate_hz, channel - 1] += tone
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz)


def update(folder, **settings):
    return serve_review(ReviewConfig(directory=folder, serve=False, **settings))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def verdicts_in(folder):
    return {float(row["start"]): row["verdict"] for row in read_csv(folder / "reviewed.csv")}


class Tab:
    """The page's requests, without a browser."""

    def __init__(self, folder, reviewer=""):
        self.live = LiveReview(folder, Store(folder), reviewer)
        self.client = make_app(self.live).test_client()

    def page(self, **query):
        return self.client.get("/api/detections", query_string=query).json

    def items(self, **query):
        return self.page(**{"size": 1000, "sort": "file"} | query)["items"]

    def send(self, *changes):
        return self.client.post("/api/verdicts", json={"changes": changes}).json

    def status(self, **query):
        return self.client.get("/api/status", query_string=query).json

    def add(self, start_s, label="upcall", file=FIRST):
        box = {"start": start_s, "end": start_s + 1, "low_hz": 90, "high_hz": 210}
        call = {"file": file, "channel": 1, "label": label, **box}
        return self.client.post("/api/calls", json=call).json

    def judge(self, *verdicts):
        """Judge the detections in the order of file and time. None passes one over."""
        pairs = zip(self.items(), verdicts, strict=False)
        return self.send(*({"id": i["id"], "verdict": verdict} for i, verdict in pairs if verdict))


def serving(folder, port=0):
    return review_analyst.serving(review_analyst.review_command(folder, port), ROOT)
