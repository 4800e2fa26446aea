"""How many of a search's 20 best hits are annotated calls, for ten different calls as the query.

    python -m experiments.search_precision ../shared/data/recordings [--model=PATH] [--seconds=2]

The queries are evenly spaced in the table of annotations, and cut at their recording's own rate.
All the recordings are searched, humpback song included. The query's own event is not counted.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import narw_tf

QUERIES, TOP = 10, 20
TOLERANCE_S = 1.5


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="A folder with annotations.csv.")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--seconds", type=float, default=2.0, help="The length of each query.")
    arguments = parser.parse_args()
    folder = arguments.recordings
    calls = narw_tf.read_annotations(folder / "annotations.csv", recordings=folder)
    calls["centre_s"] = (calls["start"] + calls["end"]) / 2
    precisions = []
    for own in np.linspace(0, len(calls) - 1, QUERIES).round().astype(int):
        call = calls.loc[own]
        with tempfile.TemporaryDirectory() as scratch:
            query, output = Path(scratch, "query.wav"), Path(scratch, "hits")
            cut_query(folder / call["filename"], call["centre_s"], arguments.seconds, query)
            narw_tf.search_recordings(
                narw_tf.SearchConfig(
                    paths=folder, query=query, model=arguments.model, top=TOP + 1, output_dir=output
                )
            )
            precisions.append(precision(pd.read_csv(output / "detections.csv"), calls, own))
        print(f"{call['filename']:<48} {call['centre_s']:7.1f} s  {precisions[-1]:.2f}", flush=True)
    print(
        f"Precision of the top {TOP}: median {np.median(precisions):.3f}, "
        f"from {min(precisions):.2f} to {max(precisions):.2f}"
    )


if __name__ == "__main__":
    main()
