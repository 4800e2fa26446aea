"""Folders like those of `detect`, and ways to open them."""

import csv
import uuid

import numpy as np
import soundfile
from werkzeug.test import Client

from experiments import review_analyst
from narw_tf import ReviewConfig, serve_review
from narw_tf.review.review import Review
from narw_tf.review.serving import Site
from tests.scans import UPCALL, write_scan
from tests.support import ROOT

FIRST, SECOND, THIRD = (f"buoy/2024050{day}T060000Z.wav" for day in (1, 2, 3))


def detection(filename, start_s, score=0.9, channel=1, label="upcall"):
    return filename, channel, start_s, start_s + 2, label, score


def scanned(filename, duration_s=60, **fields):
    """A recording, with the fields that `write_scan` takes."""
    return filename, {"duration_s": duration_s, **fields}


def write_folder(root, detections, recordings=None, class_names=("noise", "upcall"), **settings):
    """The output is root/out. It names recordings under root/audio, which need not exist."""
    classes = [UPCALL if label == "upcall" else {"label": label} for label in class_names[1:]]
    classes = [sound | {"band_hz": [50, 400]} for sound in classes]
    recordings = recordings and dict(recordings)
    settings = {"classes": classes} | settings
    return write_scan(root / "out", root / "audio", detections, recordings, **settings)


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
    """The page's requests, without a browser. It opens a review, unless it is given a `site`."""

    def __init__(self, folder, reviewer="", site=None):
        self.reviewer, self.site = reviewer, site or Site(Review(folder))
        self.review = next(iter(self.site.reviews.values()))
        self.client = Client(self.site.app)
        self.calls, self.seen = {}, {}

    def get(self, path, **query):
        return self._learn(self.client.get(path, query_string={"reviewer": self.reviewer} | query))

    def page(self, **query):
        return self.get("/api/detections", **query)

    def items(self, **query):
        return self.page(**{"size": 1000, "sort": "file"} | query)["items"]

    def status(self, **query):
        return self.get("/api/status", **query)

    def request(self, *changes):
        """A change has a `call`, or the `id` of one that the tab has been shown."""
        changes = [{"call": self.calls.get(change.get("id"))} | change for change in changes]
        body = {"reviewer": self.reviewer, "changes": changes, "seen": dict(self.seen)}
        return body | {"id": str(uuid.uuid4())}

    def post(self, request):
        return self._learn(self.client.post("/api/verdicts", json=request))

    def send(self, *changes):
        return self.post(self.request(*changes))

    def box(self, start_s, label="upcall", file=FIRST, length_s=1):
        place = {"filename": file, "sound": self.review.scan.recordings[file].sound, "channel": 1}
        size = {"start": start_s, "end": start_s + length_s, "low_hz": 90, "high_hz": 210}
        return {"kind": "box", "label": label, **place, **size}

    def add(self, *place, **more):
        """Draw a box, and return the outcome."""
        box = self.box(*place, **more)
        (outcome,) = self.send({"call": box, "verdict": "confirmed"})["outcomes"]
        self.calls.setdefault(outcome["id"], box)
        return outcome

    def judge(self, *verdicts):
        """Judge the detections in the order of file and time. None passes one over."""
        pairs = zip(self.items(), verdicts, strict=False)
        return self.send(*({"id": i["id"], "verdict": verdict} for i, verdict in pairs if verdict))

    def _learn(self, response):
        answer = response.json
        self.seen |= {call: record["by"] for call, record in answer.get("records", {}).items()}
        for item in answer.get("items", ()):
            self.calls[item["id"]] = item
            item["verdict"] = answer["records"][item["id"]]["result"]["verdict"]
        return answer


def serving(folder, port=0):
    return review_analyst.serving(review_analyst.review_command(folder, port), ROOT)
