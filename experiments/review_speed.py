"""How long the review page takes to show its next 12 tiles, with 100,000 detections.

  python -m experiments.review_speed [--detections=100000] [--judged=20000]
  python -m experiments.learning ../shared/data --parts=time   # A new order for "Likeliest first".

Times are taken in headless Chromium, from the key to the first frame after every spectrogram has
loaded. The folder is a year of one recorder, with a file of simulated noise for each day.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from playwright.sync_api import Page, sync_playwright

import narw_tf
from experiments.review_analyst import review_command, serving

DAYS, FILE_S, RATE_HZ = 365, 3600, 2000
TURNS = 15
LOOKING_MS = 500  # On each page, far less than an analyst needs.

_TIME_A_TURN = """async ({key, shiftKey, maxScore}) => {
  const grid = document.querySelector("#grid"), shown = grid.firstChild.dataset.id;
  const turned = new Promise((resolve) => new MutationObserver((_, observer) => {
    if (grid.ariaBusy === "true" || grid.firstChild.dataset.id === shown) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(resolve));
  }).observe(grid, {attributes: true}));
  const filters = document.querySelector("#filters"), began = performance.now();
  if (maxScore) filters.max_score.value = maxScore;
  const press = new KeyboardEvent("keydown", {key, shiftKey, bubbles: true});
  if (key) document.body.dispatchEvent(press);
  else filters.dispatchEvent(new Event("change"));
  const late = new Promise((_, reject) => setTimeout(reject, 10_000, "the page did not turn"));
  await Promise.race([turned, late]);
  if (![...grid.querySelectorAll("img")].every((image) => image.naturalWidth)) throw "no picture";
  return (performance.now() - began) / 1000;
}"""


_TIME_A_VERDICT = """async () => {
  const saved = document.querySelector("#saved"), began = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "x", bubbles: true}));
  while (saved.textContent === "Saving…") await new Promise((resolve) => setTimeout(resolve));
  if (saved.textContent !== "Saved") throw "the verdict was not saved";
  return (performance.now() - began) / 1000;
}"""


def write_folder(folder: Path, detections: int, judged: int, model: str = "bundled") -> None:
    rng = np.random.default_rng(0)
    soundfile.write(noise := folder / "noise.wav", rng.normal(0, 0.1, FILE_S * RATE_HZ), RATE_HZ)
    days = pd.date_range("2024-01-01", periods=DAYS, tz="UTC")
    names = np.array([f"buoy/{day:%Y%m%dT%H%M%S}Z.wav" for day in days])
    (folder / "buoy").mkdir()
    for name in names:
        (folder / name).hardlink_to(noise)
    effort = {"filename": names, "channel": 1, "seconds_scanned": FILE_S, "status": "ok"}
    known = {"start_time": days, "path": [folder / name for name in names]}
    pd.DataFrame(effort | known).to_csv(folder / "effort.csv", index=False)
    file, window = np.divmod(rng.choice(DAYS * FILE_S // 2, detections, replace=False), FILE_S // 2)
    rows = pd.DataFrame(
        {"filename": names[file], "channel": 1, "start": 2 * window, "end": 2 * window + 2}
    ).assign(label="upcall")
    scores = np.sort(rng.random(detections))[::-1]
    rows.assign(score=scores).to_csv(folder / "detections.csv", index=False)
    # The first day has no confirmed call, so that it takes many pages to settle.
    verdicts = np.where((rng.random(judged) < 0.5) & (file[:judged] > 0), "confirmed", "rejected")
    rows[:judged].assign(verdict=verdicts).to_csv(folder / "reviewed.csv", index=False)
    config = {"format_version": 1, "command": "detect", "model": model}
    (folder / "config.json").write_text(json.dumps(config))


def time_turns(page: Page) -> None:
    ways: dict[str, list[dict[str, object]]] = {
        "a page that was not fetched ahead": [{"maxScore": 0.7 - n / 50} for n in range(TURNS)],
        "next page": [{"key": "n"}] * TURNS,
        "12 verdicts, then the next page": [{"key": "X", "shiftKey": True}] * TURNS,
        "to or from day by day": [{"key": "d"}] * 5,
        "day by day, 12 verdicts and the next page": [{"key": "X", "shiftKey": True}] * TURNS,
    }
    for title, turns in ways.items():
        report(page, title, _TIME_A_TURN, turns)
    report(page, "a verdict is in the store and both tables", _TIME_A_VERDICT, [{}] * 10)


def report(page: Page, title: str, script: str, arguments: list[dict[str, object]]) -> None:
    times_s = []
    for argument in arguments:
        page.wait_for_timeout(LOOKING_MS)
        times_s.append(page.evaluate(script, argument))
    print(f"{title}: median {np.median(times_s):.3f} s, slowest {max(times_s):.3f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detections", type=int, default=100_000)
    parser.add_argument("--judged", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_folder(Path(folder), options.detections, options.judged)
        narw_tf.serve_review(narw_tf.ReviewConfig(directory=folder, serve=False))  # Reads verdicts.
        began_s = time.perf_counter()
        with serving(review_command(Path(folder))) as address:
            print(f"start: {time.perf_counter() - began_s:.1f} s")
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 860})
            page.goto(address)
            page.wait_for_selector("#grid[aria-busy=false] .tile")
            time_turns(page)


if __name__ == "__main__":
    main()
