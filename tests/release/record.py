"""Have a release store its examples in tests/release/stored/NAME, from simulated audio.

  PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/record.py NAME

Examples that are stored already are left as they are. Each release has a function here, as it
drives that release's own review page. TensorBoard's logs are left out, as they hold the name of
the machine.
"""

import contextlib
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import examples
import interface
import numpy as np
import soundfile
from examples import DELETED, FIRST, MODIFIED_NS, NEUTRAL_ROOT, RELEASES, SECOND, SHARED

RATE_HZ = 2000
JOINED, STEREO = "buoy_20240501_235950.wav", "pair_20240504_120000.wav"
OTHER_TOOLS_TABLE = f"""filename,channel,start,end,label,score
{JOINED},1,4,5,NARW,12.5
{JOINED},1,7,8,NARW,3.5
{STEREO},2,3,4,NARW,9
{STEREO},1,5,6,gunshot,4
"""


def sea(rng, seconds, calls_s=(), rate_hz=RATE_HZ):
    """Noise, with an upsweep of one second from each of these times. All stored audio is this."""
    samples, time_s = rng.normal(0, 0.03, seconds * rate_hz), np.arange(rate_hz) / rate_hz
    for start in (round(start_s * rate_hz) for start_s in calls_s):
        phase = 2 * np.pi * (rng.uniform(80, 110) + rng.uniform(30, 50) * time_s) * time_s
        samples[start : start + rate_hz] += 0.1 * np.hanning(rate_hz) * np.sin(phase)
    return samples


def command(name, *flags):
    assert importlib.import_module(f"narw_tf.{name}").main([name, *map(str, flags)]) == 0


@contextlib.contextmanager
def serving(folder, *flags):
    """Yield a function that asks a review of this folder for a page, or posts to it."""
    words = [sys.executable, "-m", "narw_tf.review", str(folder), "--port=0", *flags]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]

            def ask(page, body=None):
                data = body and json.dumps(body).encode()
                request = Request(address + page, data, {"Content-Type": "application/json"})
                with build_opener(ProxyHandler({})).open(request) as response:
                    return json.load(response)

            yield ask
        finally:
            process.kill()


def judge(ask, call, **change):
    ask("api/verdicts", {"changes": [{"id": call["id"], **change}]})


def judge_best(folder, verdicts, *flags):
    with serving(folder, *flags) as ask:
        for call, verdict in zip(ask("api/detections")["items"], verdicts, strict=False):
            judge(ask, call, verdict=verdict)


def judge_as_two_reviewers(folder):
    """Give every kind of verdict. They go by the score, which here tells sweeps from noise."""
    settings = ("--min_calls=2", "--min_effort_hours=0.001", "--max_delay_s=0.5", "--spreading=20")
    with serving(folder, "--reviewer=ann", "--timezone=-04:00", *settings) as ask:
        found = ask("api/detections?label=upcall&size=100")["items"]
        calls = [call for call in found if call["score"] > 0.5]
        noises = found[len(calls) :]
        for call in found:
            judge(ask, call, verdict="confirmed" if call in calls else "rejected")
        judge(ask, noises[0], verdict="rejected", other_label="humpback")
        judge(ask, calls[0], note='Clear, "textbook"; très net')
        judge(ask, noises[-1], verdict="unreviewed")
        judge(ask, noises[-2], verdict="unsure")
        box = {"channel": 1, "start": 0.4, "end": 1.3, "low_hz": 90, "high_hz": 210}
        ask("api/calls", {"file": STEREO, "label": "upcall", **box})
        for _ in range(2):
            ask("api/audit?label=upcall", ask("api/audit?label=upcall")["next"])
        ask("api/detections?sort=likeliest")
        while not (folder / "embeddings.sqlite").exists():
            time.sleep(0.2)
        time.sleep(5)
    with serving(folder, "--reviewer=bob") as ask:
        judge(ask, calls[0], verdict="confirmed")
        judge(ask, calls[1], verdict="rejected", note="Too short")
        judge(ask, ask("api/detections?label=sweep")["items"][0], verdict="confirmed")


def write_interface(path):
    """Write it with a line for each name and command."""
    sections = []
    for section, entries in interface.shown_in_manual().items():
        lines = [f'  "{name}": {json.dumps(entry)}' for name, entry in entries.items()]
        sections.append(f' "{section}": {{\n' + ",\n".join(lines) + "\n }")
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def record_first(root):
    """Its other examples were made by this script as it stands in bbe4e29."""
    examples.unpack(FIRST, root)
    command(*examples.arguments(FIRST, "bundled_scan", root))
    judge_best(root / "bundled_scan", ["confirmed", "rejected"])


def record_second(root):
    def run(job, *flags):
        command(*examples.arguments(SECOND, job, root), *flags)

    for name in (*SHARED, "recordings"):
        examples.copy_examples(RELEASES / FIRST / name, root / name, NEUTRAL_ROOT, root)
    recordings = root / "recordings"
    shutil.copy2(recordings / STEREO, recordings / f"spare_{STEREO}")
    soundfile.write(recordings / DELETED, sea(np.random.default_rng(1), 24, [3, 9, 20]), RATE_HZ)
    os.utime(recordings / DELETED, ns=(MODIFIED_NS, MODIFIED_NS))

    run("field")
    run("detect", examples.on_detection(root / "delivered.jsonl", refused_filename=JOINED))
    (root / "delivered.py").unlink()
    judge_as_two_reviewers(root / "detect")
    run("adapted")
    (recordings / DELETED).unlink()
    run("detect")
    command("review", root / "detect", "--noserve")
    run("report")
    for job in ("bundled_scan", "search"):
        run(job)
        judge_best(root / job, ["confirmed", "rejected"])
    run("adapted_scan")
    (root / "adapted_scan/detections.csv").rename(root / "adapted_detections.csv")
    shutil.rmtree(root / "adapted_scan")

    (root / "card").mkdir()
    shutil.copy2(recordings / JOINED, root / "card")
    run("moved_scan")
    (root / "card").rename(root / "archive")
    judge_best(root / "moved_scan", ["confirmed"], f"--recordings={root / 'archive'}")

    (root / "theirs.csv").write_text(OTHER_TOOLS_TABLE)
    flags = (f"--detections={root / 'theirs.csv'}", f"--recordings={recordings}")
    judge_best(root / "imported", ["confirmed", "unsure", "rejected"], *flags, "--band_hz=60,300")
    for name in SHARED:
        shutil.rmtree(root / name)
    write_interface(root / "interface.json")


def main(name):
    with tempfile.TemporaryDirectory() as scratch:
        root, neutral = Path(scratch).resolve() / "made", Path(scratch) / "neutral"
        {FIRST: record_first, SECOND: record_second}[name](root)
        (RELEASES / name).mkdir(exist_ok=True)
        for example in list(examples.copy_examples(root, neutral, root, NEUTRAL_ROOT).iterdir()):
            if not (RELEASES / name / example.name).exists():
                shutil.move(example, RELEASES / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
