"""How well `search` and the page's order find real sounds, and how fast.

  python -m experiments.search ../shared/data [--parts queries verdicts song speed]

queries   The precision of the 20 best hits, with each of ten real upcalls as a 2 s query file.
verdicts  One example, and then 30 verdicts, five at a time, with the annotations as the analyst.
song      Real humpback song among real upcalls, and three rejections.
speed     A search for upcalls in a day of 2 kHz audio against `detect`, and a new order there.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

import narw_tf
from experiments.learning import await_embeddings
from experiments.review_analyst import ask, review_command, send, serving

QUERIES, TOP, TOLERANCE_S = 10, 20, 1.5
DRAWS, ROUNDS, VERDICTS_A_ROUND, PAGE = 3, 6, 5, 12
UPCALL_HZ = {"low_hz": 60, "high_hz": 280}
# Each task's folders, its tables, its label, and its band where the tables have none.
TASKS: dict[str, tuple[list[str], list[str], str, dict[str, int]]] = {
    "upcall": (
        ["recordings/stellwagen", "recordings/humpback"],
        ["recordings/annotations.csv"],
        "upcall",
        UPCALL_HZ,
    ),
    "fin": (
        ["fin/train", "fin/test"],
        ["fin/train.csv", "fin/test.csv"],
        "fin_20hz",
        {"low_hz": 15, "high_hz": 30},
    ),
    "gibbon": (["sounds/forest"], ["sounds/forest.csv"], "gibbon", {}),
    "argus": (["sounds/forest"], ["sounds/forest.csv"], "argus", {}),
    "finch_a": (["sounds/finch"], ["sounds/finch.csv"], "syllable_a", {}),
    "finch_i": (["sounds/finch"], ["sounds/finch.csv"], "syllable_i", {}),
    "meerkat": (["sounds/meerkat"], ["sounds/meerkat.csv"], "call", {}),
    "hermit": (["sounds/hermit"], ["sounds/hermit.csv"], "note_a", {}),
}
NO_CALL = -1


def cut_query(recording: Path, centre_s: float, seconds: float, path: Path) -> None:
    rate_hz = soundfile.info(recording).samplerate
    first = max(round((centre_s - seconds / 2) * rate_hz), 0)
    samples, _ = soundfile.read(recording, round(seconds * rate_hz), first)
    soundfile.write(path, samples, rate_hz, "FLOAT")


def precision(hits: pd.DataFrame, calls: pd.DataFrame, own: int) -> float:
    """Each call counts once, so a second hit on any call, the query's included, is false."""
    free, outcomes = calls, []
    for hit in hits.itertuples():
        gaps_s = (free["centre_s"] - (hit.start + hit.end) / 2).abs()
        near_s = gaps_s[(free["filename"] == hit.filename) & (gaps_s <= TOLERANCE_S)]
        if near_s.empty or near_s.idxmin() != own:
            outcomes.append(not near_s.empty)
        if not near_s.empty:
            free = free.drop(near_s.idxmin())
    return sum(outcomes[:TOP]) / TOP


def queries(data: Path, scratch: Path) -> None:
    folder, precisions = data / "recordings", []
    calls = narw_tf.read_annotations(folder / "annotations.csv", recordings=folder)
    calls["centre_s"] = (calls["start"] + calls["end"]) / 2
    for own in np.linspace(0, len(calls) - 1, QUERIES).round().astype(int):
        query, output = scratch / "query.wav", scratch / f"query{own}"
        cut_query(folder / calls["filename"][own], calls["centre_s"][own], 2.0, query)
        narw_tf.search_recordings(paths=folder, query=query, top=TOP + 1, output_dir=output)
        precisions.append(precision(pd.read_csv(output / "detections.csv"), calls, own))
    print(
        f"Precision of the top {TOP}: median {np.median(precisions):.2f}, of {sorted(precisions)}"
    )


def calls_of(data: Path, task: str) -> pd.DataFrame:
    folders, tables, label, band_hz = TASKS[task]
    names = [file.name for folder in folders for file in (data / folder).iterdir()]
    calls = pd.concat(pd.read_csv(data / table) for table in tables)
    calls = calls[(calls["label"] == label) & calls["filename"].isin(names)]
    return calls.reset_index(drop=True).assign(**band_hz)


def search(paths: list[Path], examples: pd.DataFrame, folder: Path) -> Path:
    table = folder.with_suffix(".csv")
    examples.to_csv(table, index=False)
    return narw_tf.search_recordings(paths=paths, examples=table, output_dir=folder).output_dir


def unjudged(address: str, calls: pd.DataFrame, count: int = 1000) -> list[dict[str, Any]]:
    """The first items of "Likeliest first", each with the `call` that its centre lies in."""
    items = ask(f"{address}api/detections?verdict=unreviewed&sort=likeliest&size={count}")["items"]
    lengths_s, centres_s = calls["end"] - calls["start"], (calls["start"] + calls["end"]) / 2
    reach_s = (lengths_s / 2 + lengths_s.median() / 10).to_numpy()
    names, middles_s = calls["filename"].to_numpy(), centres_s.to_numpy()
    for item in items:
        beyond_s = np.abs(middles_s - (item["start"] + item["end"]) / 2) - reach_s
        beyond_s[names != Path(item["filename"]).name] = np.inf
        item["call"] = int(beyond_s.argmin()) if beyond_s.min() <= 0 else NO_CALL
    return list(items)


def judge(address: str, items: list[dict[str, Any]]) -> None:
    send(address, [(i, "rejected" if i["call"] == NO_CALL else "confirmed") for i in items])


def average_precision(items: list[dict[str, Any]], known: set[int], calls: int) -> float:
    """Of the calls that are not `known`. Further hits in a call count neither way."""
    found, is_true = set(known), []
    for call in (item["call"] for item in items if item["call"] not in found):
        is_true.append(call != NO_CALL)
        found |= {call} - {NO_CALL}
    precisions = np.cumsum(is_true) / np.arange(1, len(is_true) + 1)
    return float(precisions @ is_true) / (calls - len(known))


def verdicts(data: Path, scratch: Path) -> None:
    rows = []
    for task, (folders, *_) in TASKS.items():
        calls = calls_of(data, task)
        # With fewer, no call is left to measure on.
        for draw in range(DRAWS if len(calls) > 1 + ROUNDS * VERDICTS_A_ROUND else 0):
            example, judged = int(np.random.default_rng(draw).permutation(len(calls))[0]), []
            paths = [data / folder for folder in folders]
            folder = search(paths, calls.loc[[example]], scratch / f"{task}{draw}")
            with serving(review_command(folder)) as address:
                await_embeddings(address)
                before = unjudged(address, calls)
                for _ in range(ROUNDS):
                    judged += unjudged(address, calls, VERDICTS_A_ROUND)
                    judge(address, judged[-VERDICTS_A_ROUND:])
                after = unjudged(address, calls)
            ids, known = {i["id"] for i in judged}, {example, *(i["call"] for i in judged)}
            orders = [item for item in before if item["id"] not in ids], after
            rows.append(
                [task, *(average_precision(o, known - {NO_CALL}, len(calls)) for o in orders)]
            )
    table = (
        pd.DataFrame(rows, columns=["task", "before", "after"]).groupby("task", sort=False).mean()
    )
    table.loc["mean"] = table.mean()
    print(table.assign(gain=table["after"] - table["before"]).round(3))


def song(data: Path, scratch: Path) -> None:
    """The analyst goes down the list until the third unit of song is rejected."""
    calls, songs = calls_of(data, "upcall"), ["recordings/humpback", "other_sounds/humpback"]
    paths = [data / folder for folder in ("recordings/stellwagen", *songs)]
    singers = {file.name for folder in songs for file in (data / folder).iterdir()}
    folders = {"detect": scratch / "song"}
    narw_tf.scan_recordings(paths=paths, threshold=0.1, output_dir=folders["detect"])
    for draw in range(5):
        example = np.random.default_rng(draw).permutation(len(calls))[:1]
        folders[f"search {draw}"] = search(paths, calls.loc[example], scratch / f"song{draw}")
    for name, folder in folders.items():
        with serving(review_command(folder)) as address:
            await_embeddings(address)
            items = unjudged(address, calls)
            is_song = [Path(item["filename"]).name in singers for item in items]
            last = int(np.flatnonzero(is_song)[2]) + 1
            judge(address, items[:last])
            before, after = items[last:][:PAGE], unjudged(address, calls, PAGE)
        units = {item["id"] for item in before if Path(item["filename"]).name in singers}
        left = units - {item["id"] for item in after}
        upcalls = [sum(item["call"] != NO_CALL for item in page) for page in (before, after)]
        print(
            f"{name}: after {last} verdicts, {len(left)} of {len(units)} other units left the "
            f"first page, which has {upcalls[1]} upcalls in place of {upcalls[0]}"
        )


def processor_s(*arguments: object) -> float:
    began = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime - began.ru_utime - began.ru_stime


def speed(data: Path, scratch: Path) -> None:
    paths, day = sorted((data / "recordings/stellwagen").iterdir()), scratch / "day"
    real = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths])
    day.mkdir()
    for hour in range(24):
        samples = np.resize(np.roll(real, 1009 * hour), 3600 * 2000)
        soundfile.write(day / f"20240501T{hour:02}0000Z.wav", samples, 2000)
    example = calls_of(data, "upcall")[:1]
    example.assign(filename=paths[0].with_name(example["filename"][0])).to_csv(scratch / "box.csv")
    commands = {"detect": [], "search": [f"--examples={scratch / 'box.csv'}"]}
    for name, flags in commands.items():
        began_s = time.perf_counter()
        used_s = processor_s(f"narw_tf.{name}", day, *flags, f"--output_dir={scratch / name}")
        print(
            f"{name}: {time.perf_counter() - began_s:.1f} s, and {used_s:.1f} s of processor time"
        )
    with serving(review_command(scratch / "search")) as address:
        began_s, times_s = time.perf_counter(), []
        await_embeddings(address)
        print(f"The page embeds all the candidates in {time.perf_counter() - began_s:.1f} s")
        for number in range(30):
            began_s = time.perf_counter()
            items = ask(f"{address}api/detections?verdict=unreviewed&sort=likeliest")["items"]
            times_s.append(time.perf_counter() - began_s)
            send(address, [(items[0], "confirmed" if number % 3 else "rejected")])
    print(f"A new order: median {np.median(times_s):.3f} s, slowest {max(times_s):.3f} s")


PARTS = {part.__name__: part for part in (queries, verdicts, song, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](options.data.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
