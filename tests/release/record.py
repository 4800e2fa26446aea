"""Have a release store one example of each format, from simulated audio, and list its interface.

  PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/record.py NAME

The result is tests/release/stored/NAME, which the tests open from then on. TensorBoard's logs are
left out, as they hold the name of the machine.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import interface
import numpy as np
import soundfile
from examples import JOBS, MODIFIED_NS, NEUTRAL_ROOT, RELEASES, arguments, copy_examples

import narw_tf

RATE_HZ = 2000
# The first two files join, with a call across the cut.
CALLS_S = {"buoy_20240501_235950.wav": [4, 9.5], "buoy_20240502_000000.wav": [5]}
STEREO = "pair_20240504_120000.wav"


def sea(rng, seconds, calls_s=(), rate_hz=RATE_HZ):
    """Noise, with an upsweep of one second from each of these times."""
    samples, time_s = rng.normal(0, 0.03, seconds * rate_hz), np.arange(rate_hz) / rate_hz
    for start in (round(start_s * rate_hz) for start_s in calls_s):
        phase = 2 * np.pi * (rng.uniform(80, 110) + rng.uniform(30, 50) * time_s) * time_s
        samples[start : start + rate_hz] += 0.1 * np.hanning(rate_hz) * np.sin(phase)
    return samples


def write_audio(root):
    def write(name, samples, rate_hz=RATE_HZ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / name, samples, rate_hz)
        os.utime(root / name, ns=(MODIFIED_NS, MODIFIED_NS))

    rng = np.random.default_rng(0)
    for split, count in (("train", 12), ("test", 3)):
        for index in range(count):
            for label, calls_s in (("noise", []), ("upcall", [0.5])):
                write(f"clips/{split}/{label}/{index:02d}.wav", sea(rng, 2, calls_s, 1000), 1000)
    for name, half in zip(CALLS_S, np.split(sea(rng, 20, [4, 9.5, 15]), 2), strict=True):
        write(f"recordings/{name}", half)
    write(f"recordings/{STEREO}", np.stack([sea(rng, 8), sea(rng, 8, [3])], axis=1))
    calls = {**CALLS_S, STEREO: [3]}
    rows = [f"{name},{at},{at + 1},upcall\n" for name, times in calls.items() for at in times]
    (root / "calls.csv").write_text("filename,start,end,label\n" + "".join(rows))


def kill_at_first_checkpoint(command, flags, folder):
    with subprocess.Popen([sys.executable, "-m", f"narw_tf.{command}", *flags]) as process:
        while not (folder / "checkpoint.npz").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()


def judge(folder):
    """Give each verdict, withdraw one, and have the folder remember a setting."""
    with interface.serving(folder) as ask:
        keys = [item["id"] for item in ask("api/detections")["items"]]
        verdicts = ["confirmed", "confirmed", "confirmed", "unsure", "rejected", "rejected"]
        for key, verdict in [*zip(keys, verdicts, strict=False), (keys[5], "unreviewed")]:
            ask("api/verdicts", {"changes": [{"id": key, "verdict": verdict}]})
    narw_tf.serve_review(narw_tf.ReviewConfig(directory=folder, serve=False, min_calls=1))


def write_interface(path, root):
    flags = {
        command: {flag: interface.choices(text) for flag, text in interface.flags(command).items()}
        for command in interface.COMMANDS
    }
    offered = {
        "names": {name: interface.parameters(name) for name in interface.public_names()},
        "flags": flags,
        "routes": interface.routes(root / "detect", root / "recordings"),
    }
    path.write_text(json.dumps(offered, indent=1) + "\n")


def main(name):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        write_audio(root)
        for job in JOBS:
            command, *flags = arguments(job, root)
            if job == "killed":
                kill_at_first_checkpoint(command, flags, root / job)
            else:
                assert importlib.import_module(f"narw_tf.{command}").main([command, *flags]) == 0
        judge(root / "detect")
        stored = copy_examples(root, RELEASES / name, root, NEUTRAL_ROOT)
        write_interface(stored / "interface.json", root)


if __name__ == "__main__":
    main(*sys.argv[1:])
