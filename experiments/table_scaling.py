"""Whether the time to read an annotation table grows in proportion to its rows.

  python -m experiments.table_scaling [--rows=100000]

Each format is read at that size and at ten times that size, against 100 recordings, in one run.
A ratio near 10 is in proportion. Times are of the processor, so other work disturbs them little.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import soundfile

import narw_tf

RECORDINGS, DURATION_S, RATE_HZ = 100, 60, 1000
BEGAN = [datetime(2024, 5, 1, tzinfo=UTC) + timedelta(minutes=n) for n in range(RECORDINGS)]
NAMES = [f"buoy_{moment:%Y%m%dT%H%M%S}Z.wav" for moment in BEGAN]


def ketos_row(number: int, file: int, start_s: float) -> str:
    return f"{NAMES[file]},{start_s:.3f},{start_s + 1:.3f},upcall"


def spreadsheet_row(number: int, file: int, start_s: float) -> str:
    times = f"0:{start_s:06.3f};0:{start_s + 1:06.3f}".replace(".", ",")
    return f"D:\\audio\\{NAMES[file]};{times};Upcall"


def raven_row(number: int, file: int, start_s: float) -> str:
    begin_s = file * DURATION_S + start_s
    times = f"{begin_s:.4f}\t{begin_s + 1:.4f}"
    return f"{number}\tSpectrogram 1\t1\t{times}\t{NAMES[file]}\t{start_s:.4f}\tupcall"


def clock_row(number: int, file: int, start_s: float) -> str:
    start = BEGAN[file] + timedelta(seconds=start_s)
    return f"{start.isoformat()},{(start + timedelta(seconds=1)).isoformat()},RIWH"


FORMATS: dict[str, tuple[str, Callable[[int, int, float], str]]] = {
    "Ketos": ("filename,start,end,label", ketos_row),
    "spreadsheet": ("File;Start;End;Label", spreadsheet_row),
    "Raven": (
        "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tTags",
        raven_row,
    ),
    "clock times": ("Start_DateTime_ISO8601,End_DateTime_ISO8601,Species", clock_row),
}


def time_reading_s(folder: Path, format_name: str, rows: int) -> float:
    header, write_row = FORMATS[format_name]
    rng = np.random.default_rng(0)
    files = rng.integers(RECORDINGS, size=rows).tolist()
    starts_s = rng.uniform(0, DURATION_S - 2, size=rows).tolist()
    path = folder / "calls.txt"
    path.write_text("\n".join([header, *map(write_row, range(rows), files, starts_s)]))
    began_s = time.process_time()
    calls = narw_tf.read_annotations(path, recordings=folder)
    elapsed_s = time.process_time() - began_s
    assert np.allclose(calls["start"], starts_s, atol=1e-3)
    return elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in NAMES:
            soundfile.write(folder / name, np.zeros(DURATION_S * RATE_HZ), RATE_HZ)
        print(f"| Format | {rows:,} rows | {10 * rows:,} rows | Ratio |\n|---|---|---|---|")
        for name in FORMATS:
            time_reading_s(folder, name, 100)  # Imports and caches.
            small_s, large_s = (time_reading_s(folder, name, size) for size in (rows, 10 * rows))
            print(f"| {name} | {small_s:.2f} s | {large_s:.1f} s | {large_s / small_s:.1f} |")


if __name__ == "__main__":
    main()
