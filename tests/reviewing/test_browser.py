"""The grid in headless Chromium."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.reviewing.folders import (
    FIRST,
    detection,
    read_csv,
    serving,
    verdicts_in,
    write_folder,
    write_tones,
)
from tests.reviewing.pages import OPEN, C, R, Server, U, at_rest, press, tiles

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(three_days):
    return three_days


def test_open_play_judge_undo_kill_and_reopen(folder, open_tab):
    kept = {0: C, 3: R, 6: U, 12: C}
    with serving(folder) as address:
        page = open_tab(address)
        widths = page.locator(".tile img").evaluate_all("all => all.map(i => i.naturalWidth)")
        assert widths == [200] * 12
        press(page, "Space")
        expect(page.locator("audio")).not_to_have_js_property("currentTime", 0)
        expect(page.locator("audio")).to_have_js_property("duration", 6 / 4)
        press(page, "c", "x", "u", "c", "x")
        press(page, "z")
        press(page, "z")
        assert tiles(page)[:6] == [C, R, U, OPEN, OPEN, OPEN]
        press(page, "ArrowRight", "c")
    assert verdicts_in(folder) == kept

    # A verdict that is given while the server is away is shown as unsaved, and then sent.
    page.keyboard.press("x")
    expect(page.locator("#problem")).to_contain_text("1 verdict(s) are not saved")
    (folder / "reviewed.csv").unlink()
    with serving(folder, urlsplit(address).port):
        at_rest(page)
        assert tiles(open_tab(address))[:7] == [C, R, U, OPEN, C, R, OPEN]
    assert verdicts_in(folder) == kept | {15: R}


def test_two_tabs_and_the_mouse(folder, open_tab):
    with Server(folder) as address:
        first, second = open_tab(address), open_tab(address)
        second.route("**/api/status*", lambda route: route.abort())  # So that it stays behind.
        first.locator(".tile").nth(2).get_by_label("Confirm").click()
        at_rest(first)
        second.locator("#reject-rest").click()
        expect(second.locator("#position")).to_have_text("13–18 of 18")
        at_rest(second)  # The page turns without waiting for the verdicts to be saved.
        assert verdicts_in(folder) == dict.fromkeys(range(0, 36, 3), R) | {6: C}
        expect(first.locator(".tile[data-verdict=rejected]")).to_have_count(11)
        first.locator(".tile").nth(0).get_by_label("Unsure").click()
        at_rest(first)
        second.unroute("**/api/status*")
        second.locator("#undo").click()
        assert tiles(at_rest(second)) == [U, OPEN, C] + [OPEN] * 9
        second.select_option("[name=verdict]", C)
        expect(second.locator("#position")).to_have_text("1–1 of 1")
    assert verdicts_in(folder) == {0: U, 6: C}


def test_a_tab_that_outlives_its_detections_drops_no_verdict_silently(folder, open_tab, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    with Server(folder) as address:
        page = open_tab(address)
    with Server(other, port := urlsplit(address).port):
        page.keyboard.press("c")
        expect(page.locator("#problem")).to_contain_text("not saved yet. Another folder")
    write_folder(tmp_path, [detection(FIRST, 50)])
    with Server(folder, port):
        expect(page.locator("#notice")).to_contain_text("06:00:00: not saved, as a new scan")
        expect(page.locator("#position")).to_have_text("1–1 of 1")
    assert verdicts_in(folder) == verdicts_in(other) == {}


def test_day_by_day_moves_on_when_a_day_is_settled(folder, open_tab):
    with Server(folder) as address:
        page = open_tab(address)
        title = page.locator("#day-title")
        press(page, "d")
        press(page, "Shift+X")
        press(page, "c", "u")
        expect(title).to_contain_text("2024-05-02")
        press(at_rest(page), "z")
        expect(title).to_contain_text("2024-05-01")
        press(page, "b")
        press(page, "c", "c")
        expect(title).to_contain_text("2024-05-02")
        press(at_rest(page), "Shift+X")
        expect(title).to_contain_text("2024-05-03")
        press(at_rest(page), "ArrowRight", "u")
        press(page, "x")
        expect(title).to_contain_text("every day is settled")
    results = [row["result"] for row in read_csv(folder / "presence.csv")]
    assert results == ["DETECTED", "NOT_DETECTED", "POSSIBLY_DETECTED"]


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no < in a file's name")
def test_markup_in_names_stays_text_and_moved_recordings_are_found(tmp_path, open_tab):
    markup = "<b id=made>&amp;"
    name = f"{markup}/{markup}20240501T060000Z.wav"
    write_tones(tmp_path / "moved" / name, rate_hz=1000)
    folder = write_folder(tmp_path, [detection(name, 1), detection(name, 5, 1, label=markup)])
    with Server(folder) as address:
        page = open_tab(address)
        expect(page.locator("#moved")).to_contain_text(name)
        expect(page.locator(".fault").first).to_contain_text(f"{name} is missing")
        press(page, "Shift+X")
        assert not verdicts_in(folder)  # Nobody has seen them.
        page.fill("#moved input", str(tmp_path / "moved"))
        page.keyboard.press("Enter")
        expect(page.locator("#moved")).to_be_hidden()
        expect(page.locator(".fault:visible")).to_have_count(0)
        expect(page.locator(".label").first).to_have_text(markup)
        press(at_rest(page), "d")
        expect(page.locator("#days h3")).to_have_text(f"{markup}/{markup}")
        expect(page.locator("#about-file")).to_have_text(name)
        expect(page.locator("#made")).to_have_count(0)
