"""The reports of `run` and `evaluate` in a browser, with the commands that they advise."""

import importlib
import os
import shlex
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import sync_playwright

import narw_tf
from tests.support import sound

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
NAME = "it's <b> $HOME"  # Of a folder, which must stay one word, and text.


@pytest.fixture(scope="module")
def advice():
    """Opens a folder's report, and returns the text of its next steps and their commands."""
    if not CHROMIUM:
        (pytest.fail if "CI" in os.environ else pytest.skip)("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        page = browser.new_page(viewport={"width": 400, "height": 800})

        def read(folder):
            page.goto((folder.absolute() / "report.html").as_uri())
            assert page.get_by_role("heading", name="What to do next").is_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            return page.locator("#next").inner_text(), page.locator("#next pre").all_inner_texts()

        yield read


@pytest.fixture(scope="module")
def trained(clips_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / NAME
    flags = {"scenario": "balanced_scratch", "backbone": "field", "steps": 50, "batch_size": 8}
    return narw_tf.train(data=clips_folder, output_dir=folder, **flags).output_dir


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    """A call at 10 s, in a folder with the name by which the reports stand in for the user's."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    (tmp_path / "RECORDINGS").mkdir()
    audio = np.concatenate([sound(rng, int(clip == 20)) for clip in range(60)])
    soundfile.write(tmp_path / "RECORDINGS/buoy_20240501_000000.wav", audio, 1000)


def follow(command, *more_flags):
    _, _, module, *arguments = shlex.split(command)
    return importlib.import_module(f"{module}.__main__").main([module, *arguments, *more_flags])


def test_a_run_leads_to_a_scan_and_its_review(advice, trained, tmp_path):
    _, (detect, review, evaluate) = advice(trained)
    assert follow(detect) == follow(review, "--noserve") == 0
    assert (tmp_path / "scan/reviewed.csv").exists()
    assert f"--model={trained}" in shlex.split(evaluate)


def test_an_evaluation_leads_to_a_scan_unless_the_model_is_no_use(advice, trained, clips_folder):
    _, (detect, run) = advice(narw_tf.evaluate_clips(model=trained, data=clips_folder).output_dir)
    assert follow(detect) == 0
    assert f"--init={trained / 'model.keras'}" in shlex.split(run)
    swapped = {"noise": "upcall", "upcall": "noise"}
    result = narw_tf.evaluate_clips(model=trained, data=clips_folder, label_map=swapped)
    text, commands = advice(result.output_dir)
    assert "Do not scan" in text and not commands


@pytest.mark.parametrize("detections", [NAME, "found.csv"])
def test_scored_detections_lead_to_their_review(advice, trained, tmp_path, detections):
    flags = {"paths": "RECORDINGS", "model": trained, "output_dir": NAME, "threshold": 0}
    narw_tf.scan_recordings(narw_tf.DetectConfig(**flags))
    shutil.copy(tmp_path / NAME / "detections.csv", "found.csv")
    (tmp_path / "calls.csv").write_text("filename,start,end\nbuoy_20240501_000000.wav,10,10.5\n")
    result = narw_tf.evaluate_events(
        detections=detections, annotations="calls.csv", data="RECORDINGS"
    )
    _, (review, *others) = advice(result.output_dir)
    assert follow(review, "--noserve") == 0
    threshold = result.metrics["at_false_per_hour"]["threshold"]
    assert others[0].endswith(f"--threshold=upcall:{threshold}") == (detections == NAME)
    if detections == NAME:
        assert follow(others[0], "--output_dir=strict") == 0
        assert len((tmp_path / "strict/detections.csv").read_text().splitlines()) == 2
