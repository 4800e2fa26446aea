"""A stand-in for the analyst, which sends the page's requests and judges by a table of calls."""

import json
import re
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import pandas as pd

TOLERANCE_S = 1.5  # Between centres, as in the scoring of events.


def review_command(folder: Path, port: int = 0) -> list[str]:
    return [sys.executable, "-m", "narw_tf.review", str(folder), f"--port={port}"]


@contextmanager
def serving(command: Sequence[str], cwd: Path | None = None) -> Iterator[str]:
    """Yield the address of a review in a process of its own, which is killed at the end."""
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout and re.search(r"http://\S+", process.stdout.readline())
            if not address:
                raise RuntimeError(f"{' '.join(command)} serves no page")
            yield address[0]
        finally:
            process.kill()


def judge_best(
    address: str, calls: pd.DataFrame, count: int, sort: str = "score"
) -> list[dict[str, Any]]:
    """Judge the first unreviewed detections, and return them, each with the `calls` near it.

    Args:
        calls: Rows of `filename,start,end`, with the names that the detections have.
    """
    items = ask(f"{address}api/detections?verdict=unreviewed&size={count}&sort={sort}")["items"]
    names, centres_s = calls["filename"].to_numpy(), (calls["start"] + calls["end"]).to_numpy() / 2
    for item in items:
        is_near = abs(centres_s - (item["start"] + item["end"]) / 2) <= TOLERANCE_S
        item["calls"] = calls.index[is_near & (names == item["filename"])].tolist()
        item["verdict"] = "confirmed" if item["calls"] else "rejected"
    send(address, [(item, item["verdict"]) for item in items])
    return list(items)


def send(address: str, verdicts: Sequence[tuple[dict[str, Any], str]]) -> None:
    """Give verdicts on unreviewed items of `api/detections`."""
    changes = [{"call": item, "verdict": verdict} for item, verdict in verdicts]
    request = {"id": str(uuid.uuid4()), "reviewer": "stand-in", "changes": changes, "seen": {}}
    for outcome in ask(f"{address}api/verdicts", request)["outcomes"]:
        if outcome["refusal"]:
            raise RuntimeError(f"a verdict was refused, as {outcome['refusal']}")


def ask(url: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)
