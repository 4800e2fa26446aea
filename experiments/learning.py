"""What learning from verdicts saves on the page, what `adapt` gains, and how fast the order is.

  python -m experiments.learning ../shared/data [--machines] [--parts=order,adapt,time]

The recordings are cut into pieces of five minutes. These and the files of unfamiliar sounds are
dealt into two halves at random. The annotations stand in for the analyst on one half, through the
page's routes, and the adapted model scans the other. --machines adds pieces of
background under the simulated machines of `experiments.sturdiness`.
"""

import argparse
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import narw_tf
from experiments.review_analyst import ask, judge_best, review_command, send, serving
from experiments.review_speed import write_folder
from experiments.sturdiness import MACHINES, RATE_HZ, read, write_mixed

CACHE_FILE = "embeddings.sqlite"
PIECE_S, THRESHOLD, RECALL, VERDICTS = 300, 0.1, 0.8, 150
ORDERS = {"fixed": ("score", 12), "each verdict": ("likeliest", 1), "each page": ("likeliest", 12)}


def write_pieces(data: Path, unfamiliar: list[str], folder: Path) -> pd.DataFrame:
    """Write the pieces, and return the calls in them."""
    calls, parts = pd.read_csv(data / "recordings/annotations.csv"), []
    places = [data / "recordings", *(data / "other_sounds" / name for name in unfamiliar)]
    paths = sorted(p for each in places for p in each.rglob("*") if p.suffix in (".wav", ".flac"))
    folder.mkdir()
    for number, path in enumerate(paths):
        own, rate_hz = calls[calls["filename"] == path.name], soundfile.info(path).samplerate
        for piece, samples in enumerate(soundfile.blocks(path, PIECE_S * rate_hz)):
            if len(samples) >= 2 * rate_hz:
                name, start_s = f"file{number}_piece{piece}.wav", piece * PIECE_S
                soundfile.write(folder / name, samples, rate_hz, "FLOAT")
                inside = own[(own["start"] + own["end"]) // (2 * PIECE_S) == piece]
                times = (inside[["start", "end"]] - start_s).clip(0, PIECE_S)
                parts.append(times.assign(filename=name, label="upcall"))
    return pd.concat(parts, ignore_index=True)


def write_machines(data: Path, folder: Path) -> None:
    """Write a piece of each background recording under each machine, at the level of its noise."""
    paths = sorted((data / "recordings/background").iterdir())
    pieces = [read(path)[: PIECE_S * RATE_HZ] for path in paths]
    for name, machine in MACHINES.items():
        write_mixed(scratch := folder.with_name(name), pieces, machine, [0] * len(pieces))
        for path in scratch.iterdir():
            path.rename(folder / f"{name}_piece{path.name}")


def deal(pieces: Path, calls: pd.DataFrame, seed: int, folder: Path) -> list[Path]:
    """Two halves, each with half of the pieces that hold calls and half of the others."""
    paths = np.random.default_rng(seed).permutation(np.array(sorted(pieces.iterdir()))).tolist()
    paths.sort(key=lambda path: path.name in calls["filename"].to_numpy())
    for number, path in enumerate(paths):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / "ab"[number % 2] / path.name).hardlink_to(path)
    return [folder / "a", folder / "b"]


def detect(recordings: Path, model: str | Path, folder: Path) -> Path:
    config = narw_tf.DetectConfig(
        paths=recordings, model=model, threshold=THRESHOLD, output_dir=folder
    )
    return narw_tf.scan_recordings(config).output_dir


def average_precision(scan: Path, recordings: Path, annotations: Path, folder: Path) -> float:
    config = narw_tf.EvaluateEventsConfig(
        detections=scan, annotations=annotations, data=recordings, output_dir=folder
    )
    return float(narw_tf.evaluate_events(config).metrics["average_precision"])


def await_embeddings(address: str) -> None:
    ask(f"{address}api/detections?sort=likeliest")
    while ask(f"{address}api/status")["learning"]["waiting"]:
        time.sleep(0.5)
    learning = ask(f"{address}api/status")["learning"]
    if learning["problem"]:
        raise RuntimeError(learning["problem"])


def rejections(address: str, calls: pd.DataFrame, sort: str, page_size: int) -> float:
    """How many come before `RECALL` of the calls are confirmed."""
    found, rejected = set[int](), 0
    while len(found) < RECALL * len(calls):
        page = judge_best(address, calls, page_size, sort)
        if not page:
            return np.nan
        for item in page:
            rejected += not item["calls"] and len(found) < RECALL * len(calls)
            found.update(item["calls"])
    return rejected


def measure_split(root: Path, model: str, seed: int, parts: list[str]) -> dict[str, float]:
    folder, calls, figures = root / f"split{seed}", pd.read_csv(root / "calls.csv"), {}
    reviewed, other = deal(root / "pieces", calls, seed, folder)
    calls = calls[calls["filename"].isin([path.name for path in reviewed.iterdir()])]
    scan = detect(reviewed, model, folder / "scan")
    for name, way in ORDERS.items() if "order" in parts else ():
        copy = shutil.copytree(scan, folder / name)
        shutil.copy(root / "scan" / CACHE_FILE, copy)
        with serving(review_command(copy)) as address:
            await_embeddings(address)
            figures[name] = rejections(address, calls, *way)
    with serving(review_command(scan)) as address:
        figures["verdicts"] = len(judge_best(address, calls, VERDICTS))
    if "adapt" in parts:
        result = narw_tf.adapt_model(directory=scan, output_dir=folder / "new")
        after = detect(other, result.output_dir, folder / "scan_after")
        for name, found in (("AP before", root / "scan"), ("AP after", after)):
            figures[name] = average_precision(found, other, root / "calls.csv", folder / name)
        figures["gain"] = figures["AP after"] - figures["AP before"]
        figures["called better"] = result.metrics["outcome"] == "better"
        figures["declined"] = result.metrics["outcome"] == "worse"
    print(f"Split {seed}:", ", ".join(f"{k} {v:.3g}" for k, v in figures.items()), flush=True)
    return figures


def time_order(scan: Path, root: Path, detections: int, judged: int) -> None:
    """Time a verdict's new order. The embeddings are a real scan's, repeated with some noise."""
    root.mkdir()
    folder = write_folder(root, detections, judged)
    shutil.copy(scan / CACHE_FILE, folder)
    rows, rng = pd.read_csv(folder / "detections.csv"), np.random.default_rng(0)
    with closing(sqlite3.connect(folder / CACHE_FILE)) as database:
        real = pd.read_sql("SELECT * FROM embeddings", database)
        values = np.array([np.frombuffer(each, "<f2") for each in real["embedding"]], np.float32)
        values = rng.choice(values, detections) * rng.normal(1, 0.2, (detections, values.shape[1]))
        rows = rows.assign(
            start_ms=(rows["start"] * 1000).round(), end_ms=(rows["end"] * 1000).round()
        )
        rows["embedding"] = [each.tobytes() for each in values.astype("<f2")]
        rows["model_sha256"] = real["model_sha256"][0]
        rows[real.columns].to_sql("embeddings", database, if_exists="append", index=False)
    times_s = []
    with serving(review_command(folder)) as address:
        for _ in range(16):
            began_s = time.perf_counter()
            page = ask(f"{address}api/detections?verdict=unreviewed&sort=likeliest")
            times_s.append(time.perf_counter() - began_s)
            send(address, [(page["items"][0], "rejected")])
        if any(ask(f"{address}api/status")["learning"].values()):
            raise RuntimeError("not every detection had its embedding")
    print(
        f"A new order of {detections:,} detections after {judged:,} verdicts: median "
        f"{np.median(times_s[1:]):.2f} s, slowest {max(times_s[1:]):.2f} s; the first, which reads "
        f"the cache, {times_s[0]:.2f} s"
    )


def print_splits(splits: pd.DataFrame) -> None:
    if "fixed" in splits:
        reached = splits[list(ORDERS)].dropna()
        print(f"Recall {RECALL} was reached in {len(reached)} of {len(splits)} splits")
        means = reached.mean()
        for name, mean in means.items():
            print(f"Rejections, {name}: {mean:.1f}, or {mean / means['fixed']:.2f} ×")
    if "gain" in splits:
        before, after = splits["AP before"].mean(), splits["AP after"].mean()
        print(f"AP: {before:.3f} before, {after:.3f} after; worst gain {splits['gain'].min():+.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds recordings/ and other_sounds/.")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--parts", default="order,adapt,time")
    parser.add_argument("--unfamiliar", nargs="*", default=["humpback", "bowhead"])
    parser.add_argument("--machines", action="store_true")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--detections", type=int, default=100_000)
    parser.add_argument("--judged", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, parts = Path(scratch), options.parts.split(",")
        calls = write_pieces(options.data, options.unfamiliar, root / "pieces")
        if options.machines:
            write_machines(options.data, root / "pieces")
        calls.to_csv(root / "calls.csv", index=False)
        scan = detect(root / "pieces", options.model, root / "scan")
        if {"order", "time"} & set(parts):
            with serving(review_command(scan)) as address:
                await_embeddings(address)
        if {"order", "adapt"} & set(parts):
            splits = [measure_split(root, options.model, n, parts) for n in range(options.splits)]
            print_splits(pd.DataFrame(splits))
        if "time" in parts:
            time_order(scan, root / "large", options.detections, options.judged)


if __name__ == "__main__":
    main()
