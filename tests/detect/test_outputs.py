import json
import os
from functools import partial

import numpy as np
import pytest
from bs4 import BeautifulSoup

import narw_tf
from narw_tf.scan import scorer
from narw_tf.scan.scorer import Scorer
from tests.detect.tones import GRID, audio, rows, write, write_facts


def page(folder):
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


def bars(folder):
    return [bar.text for bar in page(folder).select("rect:not([fill='#b3261e']) > title")]


def test_the_raven_table_runs_on_over_files_and_reads_back(detect, data):
    write(data / "a.wav", audio(10.0005))
    (data / "b.wav").write_text("not audio")
    write(data / "c.wav", np.stack([audio(20), audio(20, [5])], axis=1))
    write(data / "d/e.wav", audio(10, [7]))
    folder = detect()
    found, table = rows(folder / "detections.csv"), folder / "detections.selections.txt"
    selections = rows(table, "\t")
    assert [row["Selection"] + row["Channel"] for row in selections] == ["12", "21"]
    for selection, row, offset_s in zip(selections, found, [10.0005, 30.0005], strict=True):
        assert selection["Begin Path"] == str(data / row["filename"])
        assert selection["File Offset (s)"] == f"{float(row['call_start']):.3f}"
        times_s = [float(selection[f"{edge} Time (s)"]) - offset_s for edge in ("Begin", "End")]
        assert times_s == pytest.approx(
            [float(row["call_start"]), float(row["call_end"])], abs=1e-6
        )
    labels = ["c.wav.channel2.labels.txt", "d/e.wav.labels.txt"]
    for tables, of in ([table], "call_"), ([folder / "audacity" / name for name in labels], ""):
        read = [each for path in tables for each in narw_tf.read_annotations(path).itertuples()]
        assert [(each.start, each.end, each.label) for each in read] == [
            (float(row[f"{of}start"]), float(row[f"{of}end"]), "upcall") for row in found
        ]


def test_a_call_is_measured_once_and_raven_draws_its_box(detect, data, monkeypatch):
    for name, half in zip(("00", "20"), np.split(audio(40, [5, 20.2], [12]), 2), strict=True):
        write(data / f"20240501_0000{name}.wav", half)
    found = rows(detect() / "detections.csv")
    names = ["call_start", "call_end", "low_hz", "high_hz", "peak_hz"]
    measured = np.array([[float(row[name]) for name in names] for row in found])
    np.testing.assert_allclose(measured[:, :2], [[4.5, 5.5], [11.5, 12.5], [0, 0.7]], atol=0.06)
    np.testing.assert_allclose(measured[:, 2:], np.repeat([[150], [300], [150]], 3, 1), atol=12)
    selections = rows(detect() / "detections.selections.txt", "\t")
    assert [row["High Freq (Hz)"] for row in selections] == [row["high_hz"] for row in found]
    assert narw_tf.read_annotations(detect() / "detections.csv")["start"][0] == float(
        found[0]["start"]
    )
    monkeypatch.setattr("narw_tf.scan.detections.measure_call", None)
    assert rows(detect(threshold=0.9) / "detections.csv") == found


def test_scores_that_are_1_in_float32_still_rank(detect, data, monkeypatch):
    logits = [5, 12, 20, 20.01, 30]

    def probabilities(signal):
        values = np.full(GRID.windows(len(signal)), -20, np.float32)
        values[50:500:100] = logits
        return 1 / (1 + np.exp(np.stack([values, -values, 50 + 0 * values], axis=1)))

    monkeypatch.setattr(
        scorer,
        "make_scorer",
        lambda model: Scorer(partial(scorer.call_scores, model, probabilities)),
    )
    write(data / "a.wav", audio(70))
    folder = detect()
    written = [row["score"] for row in rows(folder / "detections.csv")]
    assert written[:3] == ["0.993307", "0.999993856", "0.999999997939"]
    assert [-np.log(1 - float(score)) for score in written[1:]] == pytest.approx(logits[1:], 1e-3)
    assert sorted(set(written)) == written
    assert [row["Score"] for row in rows(folder / "detections.selections.txt", "\t")] == written
    assert len(rows(detect(threshold=float(written[3])) / "detections.csv")) == 2


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids these names")
def test_odd_names_stay_text(detect, data, tmp_path):
    names = ['=1+1\t<script>,".wav', "é" * 125 + ".wav", os.fsdecode(b"\xff.wav")]
    for seed, name in enumerate(names):
        write(data / "plain.wav", audio(10, [5], seed=seed)).rename(data / name)
    folder = detect(model=write_facts(tmp_path / "odd.keras", ["noise", "@<script>", "b"]))
    found = rows(folder / "detections.csv")
    assert (found[0]["filename"], found[0]["label"]) == ("'" + names[0], "'@<script>")
    selections = rows(folder / "detections.selections.txt", "\t")
    assert [row["Label"] for row in selections] == ["'@<script>"] * 3
    assert len(list((folder / "audacity").iterdir())) == 3
    assert not page(folder).select("script") and "@<script>" in page(folder).text


def test_the_report_shows_the_best_first_and_the_weakest_as_doubtful(detect, data):
    gains = np.linspace(0.3, 0.72, 30)
    calls = [gain * (audio(130, [3 + 4 * n]) - audio(130)) for n, gain in enumerate(gains)]
    write(data / "a.wav", audio(130) + sum(calls))
    folder = detect(threshold=0)
    scores = sorted(float(row["score"]) for row in rows(folder / "detections.csv"))
    best, doubtful = (
        [float(caption.text.split()[1]) for caption in gallery.select("figcaption b")]
        for gallery in page(folder).select(".gallery")
    )
    assert best == pytest.approx(scores[:-13:-1], abs=1e-3)
    assert doubtful == pytest.approx(scores[:12], abs=1e-3)
    assert len(page(folder).select("image[href^='data:image/png']")) == 24


def test_the_timeline_tells_no_effort_from_no_calls(detect, data):
    write(data / "20240501_120000.wav", audio(60, [5, 15]))
    write(data / "20240601_120000.wav", np.append(audio(30), np.zeros(60_000)))
    write(data / "20240801_120000.wav", np.zeros(60_000))
    assert bars(detect()) == [
        "2024-05-01 12:00: 2 detections",
        "2024-05-01 12:00: 1.00 minutes",
        "2024-06-01 12:00: 0.50 minutes",
    ]
    write(data / "undated.wav", audio(10, [2.5]))
    assert "0:02:30: 1 detections" in bars(detect())


def test_a_scan_with_nothing_to_hear_still_has_all_its_outputs(detect, data):
    write(data / "a.wav", audio(1))
    folder = detect()
    assert (folder / "detections.csv").read_text().startswith("filename,channel,start,end,label,sc")
    assert json.loads((folder / "metrics.json").read_text())["statuses"] == {"too_short": 1}
    assert "shorter than the model's window" in page(folder).text


def test_a_dead_week_stands_out_and_the_report_says_what_to_do_next(detect, data, open_page):
    for day in range(10, 24):
        dead = np.random.default_rng(day).integers(-2, 3, 600_000).astype(np.int16)
        live = audio(300, [5], seed=day) * np.repeat(
            np.random.default_rng(day).uniform(1, 3, 30), 20_000
        )
        write(data / f"202405{day}_120000.wav", dead if day >= 17 else live)
    tab = open_page(detect() / "report.html")
    deaf = tab.locator("rect[fill='#b3261e'] > title").all_text_contents()
    assert [title[8:10] for title in deaf] == [str(day) for day in range(17, 24)]
    assert (
        tab.locator("rect.deaf").count() == 7 and tab.get_by_text("could not hear (").is_visible()
    )
    assert tab.locator("pre").first.inner_text() == "python -m narw_tf.review ."


def test_false_alarms_are_quoted_only_at_the_threshold_that_they_were_measured_at(
    detect, data, open_page
):
    write(data / "a.wav", audio(10, [5]))
    assert "about 1 false alarms an hour" in open_page(detect() / "report.html").inner_text("body")
    text = open_page(detect(threshold=0.02) / "report.html").inner_text("body")
    assert "false alarms an hour" not in text and "have not been measured" in text


def test_a_later_call_takes_back_a_days_absence_without_another_review(detect, data):
    def day():
        row = rows(folder / "presence.csv")[0]
        return row["result"], row["reason"]

    write(data / "north_20240501_000000Z.wav", audio(20))
    folder = detect()
    assert not (folder / "presence.csv").exists()
    narw_tf.serve_review(directory=folder, serve=False, min_effort_hours=0.001)
    before = day()
    write(data / "north_20240501_010000Z.wav", audio(20, [5]))
    detect()
    after = day()
    assert after != before and "review" in after[1]
    narw_tf.serve_review(directory=folder, serve=False)
    assert day() == after and not list(folder.glob("*.edited-*"))
