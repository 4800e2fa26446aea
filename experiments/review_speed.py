"""How long a verdict, the next page and the start of a review take, with 100,000 detections.

  python -m experiments.review_speed [--detections=100000] [--judged=20000]

Times are taken in headless Chromium: a verdict from its key until it is in the log and both tables,
and a page until the first frame with all 12 spectrograms. The server's own processor time stands
beside each. The folder is a year of one recorder, with a file of simulated noise for each day.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import soundfile
from playwright.sync_api import Page, sync_playwright

import narw_tf
from experiments.review_analyst import review_command, serving

DAYS, FILE_S, RATE_HZ = 365, 3600, 2000
TURNS = 15
LOOKING_MS = 500  # On each page, far less than an analyst needs.

_TIME_A_KEY = """async ({key, shiftKey, maxScore, turns}) => {
  const grid = document.querySelector("#grid"), shown = grid.firstChild.dataset.id;
  const filters = document.querySelector("#filters"), began = performance.now();
  const done = new Promise((resolve) => new MutationObserver((_, observer) => {
    if (document.body.ariaBusy === "true") return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(resolve));
  }).observe(document.body, {attributes: true}));
  if (maxScore) filters.max_score.value = maxScore;
  const press = new KeyboardEvent("keydown", {key, shiftKey, bubbles: true});
  if (key) document.body.dispatchEvent(press);
  else filters.dispatchEvent(new Event("change"));
  await done;
  const seconds = (performance.now() - began) / 1000;
  if (turns === (grid.firstChild.dataset.id === shown)) throw "the page did not do as it should";
  if (!document.querySelector("#notice").hidden) throw document.querySelector("#notice").innerText;
  if (![...grid.querySelectorAll("img")].every((image) => image.naturalWidth)) throw "no picture";
  return seconds;
}"""


def write_folder(root: Path, detections: int, judged: int) -> Path:
    """Make a reviewed folder from a table of detections, and return it."""
    rng, folder = np.random.default_rng(0), root / "reviewed"
    soundfile.write(noise := root / "noise.wav", rng.normal(0, 0.1, FILE_S * RATE_HZ), RATE_HZ)
    days = pd.date_range("2024-01-01", periods=DAYS)
    names = np.array([f"buoy/{day:%Y%m%dT%H%M%S}Z.wav" for day in days])
    (root / "audio/buoy").mkdir(parents=True)
    for name in names:
        (root / "audio" / name).hardlink_to(noise)
    file, window = np.divmod(rng.choice(DAYS * FILE_S // 2, detections, replace=False), FILE_S // 2)
    rows = pd.DataFrame(
        {"filename": names[file], "channel": 1, "start": 2 * window, "end": 2 * window + 2}
    ).assign(label="upcall", score=np.sort(rng.random(detections))[::-1])
    rows.to_csv(root / "table.csv", index=False)
    # The first day has no confirmed call, so that it takes many pages to settle.
    verdicts = np.where((rng.random(judged) < 0.5) & (file[:judged] > 0), "confirmed", "rejected")
    folder.mkdir()
    rows[:judged].assign(verdict=verdicts, reviewer="a").to_csv(
        folder / "reviewed.csv", index=False
    )
    narw_tf.serve_review(
        directory=folder,
        detections=root / "table.csv",
        recordings=root / "audio",
        reviewer="a",
        serve=False,
    )
    return folder


def time_keys(page: Page, server: psutil.Process) -> None:
    ways: dict[str, list[dict[str, object]]] = {
        "a verdict": [{"key": "x", "turns": False}] * 11,
        "the next page": [{"key": "n"}] * TURNS,
        "12 verdicts, then the next page": [{"key": "X", "shiftKey": True}] * TURNS,
        "a page that was not fetched ahead": [{"maxScore": 0.7 - n / 50} for n in range(TURNS)],
    }
    for title, keys in ways.items():
        times_s, used_s = [], []
        for key in keys:
            page.wait_for_timeout(LOOKING_MS)
            before_s = processor_s(server)
            times_s.append(page.evaluate(_TIME_A_KEY, {"turns": True} | key))
            used_s.append(processor_s(server) - before_s)
        print(
            f"{title}: median {np.median(times_s):.3f} s, slowest {max(times_s):.3f} s; the "
            f"server's mean {np.mean(used_s):.3f} s",
            flush=True,
        )


def processor_s(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detections", type=int, default=100_000)
    parser.add_argument("--judged", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, sync_playwright() as playwright:
        folder = write_folder(Path(root), options.detections, options.judged)
        began_s = time.perf_counter()
        with serving(review_command(folder)) as address:
            start_s = time.perf_counter() - began_s
            server = max(psutil.Process().children(), key=psutil.Process.create_time)
            print(f"start: {start_s:.2f} s; the server's {processor_s(server):.2f} s", flush=True)
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 860})
            page.goto(address)
            page.wait_for_selector("body[aria-busy=false] .tile")
            while page.locator(".tile[data-verdict=unreviewed]").count() < 12:
                page.evaluate(_TIME_A_KEY, {"key": "n", "turns": True})
            time_keys(page, server)


if __name__ == "__main__":
    main()
