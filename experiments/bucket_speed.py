"""Scanning and reviewing audio in a bucket, against the same files on disk. Needs `make s3-server`.

  python -m experiments.bucket_speed [many] [latency] [tile] [--files=1500] [--hours=6]

many     whether many small files give the same detections.csv, also if the server stops in mid-scan
latency  the time of the whole command for audio at 2 kHz, with 50 ms added to each request
tile     the bytes that the review page fetches to show one detection in a WAV file of 1 GB

The audio is simulated: noise, with a rising sweep now and then.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path
from urllib.request import urlopen

import numpy as np

import narw_tf
from experiments import s3_server
from experiments.scan_speed import write_recordings
from experiments.watch_speed import detect, write_file

LATENCY_S = 0.05


def timed(source: Path | str, out: Path, model: str) -> float:
    began = time.monotonic()
    subprocess.run(detect(source, out, model), check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def compared(one: Path, other: Path) -> str:
    first, second = ((folder / "detections.csv").read_bytes() for folder in (one, other))
    return f"{'the same' if first == second else 'DIFFERENT'} {len(first.splitlines()) - 1:,} rows"


def many(server: s3_server.Server, work: Path, model: str, files: int) -> None:
    for number in range(files):
        write_file(work / "many", number, number % 10 == 0)
    url = server.upload(work / "many", "many")
    timed(work / "many", work / "disk", model)
    server.requests = 0
    with subprocess.Popen(detect(url, work / "bucket", model)) as process:
        while server.requests < files // 2 and process.poll() is None:
            time.sleep(0.1)
        server.stop()
        stopped = time.monotonic()
    print(f"Without its server: status {process.returncode} in {time.monotonic() - stopped:.0f} s")
    server.start()
    timed(url, work / "bucket", model)
    statuses = json.loads((work / "bucket/metrics.json").read_text())["statuses"]
    print(f"Repeated: {compared(work / 'disk', work / 'bucket')}, statuses {statuses}", flush=True)


def latency(server: s3_server.Server, work: Path, model: str, hours: int) -> None:
    for file_s in 900, 3600 * hours:
        data = write_recordings(work / f"of{file_s}", 2000, [file_s] * (3600 * hours // file_s))
        url, outs = server.upload(data, data.name), [work / f"{n}{file_s}" for n in "ab"]
        server.delay_s, server.requests, server.fetched_bytes = LATENCY_S, 0, 0
        disk_s, bucket_s = timed(data, outs[0], model), timed(url, outs[1], model)
        server.delay_s = 0
        print(
            f"{hours} h in files of {file_s:,} s: disk {disk_s:.1f} s, bucket {bucket_s:.1f} s, "
            f"ratio {bucket_s / disk_s:.2f}; {server.requests} requests, "
            f"{server.fetched_bytes / 1e6:.0f} MB; {compared(*outs)}",
            flush=True,
        )


def tile(server: s3_server.Server, work: Path) -> None:
    rate_hz, minutes = 48_000, 175
    data, out, table = work / "big", work / "scan", work / "table.csv"
    data.mkdir()
    minute = np.random.default_rng(0).normal(0, 600, 60 * rate_hz).astype(np.int16).tobytes()
    with wave.open(str(data / "a.wav"), "wb") as file:
        file.setparams((1, 2, rate_hz, 60 * rate_hz * minutes, "NONE", ""))
        for _ in range(minutes):
            file.writeframesraw(minute)
    url = server.upload(data, "big")
    table.write_text("filename,start,end,label\na.wav,5000,5003,upcall\n")
    narw_tf.serve_review(directory=out, detections=table, recordings=url, serve=False)
    server.fetched_bytes = 0
    command = [sys.executable, "-m", "narw_tf.review", str(out), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            page = re.findall(r"http://127\S+/", process.stdout.readline())[0]
            key = re.findall(
                r'"id":\s*"([^"]+)"', urlopen(f"{page}api/detections").read().decode()
            )[0]
            picture = urlopen(f"{page}spectrogram/{key}.png").read()
        finally:
            process.kill()
    print(
        f"One tile ({len(picture):,} bytes) of {(data / 'a.wav').stat().st_size / 1e9:.2f} GB at "
        f"{rate_hz:,} Hz: {server.fetched_bytes / 1e6:.2f} MB fetched"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["many", "latency", "tile"])
    parser.add_argument("--files", type=int, default=1500)
    parser.add_argument("--hours", type=int, default=6)
    parser.add_argument("--model", default="bundled")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, s3_server.running(Path(scratch)) as server:
        if "many" in arguments.parts:
            many(server, Path(scratch), arguments.model, arguments.files)
        if "latency" in arguments.parts:
            latency(server, Path(scratch), arguments.model, arguments.hours)
        if "tile" in arguments.parts:
            tile(server, Path(scratch))


if __name__ == "__main__":
    main()
