"""The page in headless Chromium."""

import io
import os
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from narw_tf import DetectConfig, scan_recordings, search_recordings
from narw_tf.scan.review_log import read_log
from tests.review.folders import (
    FIRST,
    SECOND,
    THIRD,
    Tab,
    detection,
    read_csv,
    scanned,
    serving,
    update,
    verdicts_in,
    write_folder,
    write_tones,
)
from tests.review.pages import (
    OPEN,
    C,
    Killed,
    R,
    Server,
    U,
    at_rest,
    click,
    press,
    selected,
    tiles,
)
from tests.search.test_search import SWEEP, SWEEPS_S, TONE, TONES_S, audio, table, write

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(three_days):
    return three_days


def give_name(page, name, *, adopts=False):
    page.fill("#name-dialog [name=reviewer]", name)
    if adopts:
        page.check("#adopts input")
    page.click("#name-dialog [value=save]")
    at_rest(page)


def answer(page, key, text):
    """Open a dialog by its key, and save a text in it."""
    page.keyboard.press(key)
    expect(page.locator("dialog[open]")).to_be_visible()
    page.keyboard.type(f"{text}\n")


def stay_behind(page):
    """Let a tab's requests for the status pass, but without the verdicts in them."""

    def without_verdicts(route):
        route.continue_(url=re.sub(r"(ids|also)=[^&]*", "", route.request.url))

    page.route("**/api/status*", without_verdicts)
    page.evaluate("import('./static/tab.js').then((tab) => tab.refresh())")


def test_open_play_judge_undo_kill_and_reopen(folder, open_tab):
    kept = {0: C, 3: R, 6: U, 12: C}
    with serving(folder) as address:
        page = open_tab(address, waits=False)
        give_name(page, "ann")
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

    expect(page.locator("#problem")).to_contain_text("takes no verdicts")
    page.keyboard.press("x")
    (folder / "reviewed.csv").unlink()
    with serving(folder, urlsplit(address).port):
        press(at_rest(page), "u")
        again = open_tab(address)  # It does not ask for the name.
        assert tiles(again)[:7] == [C, R, U, OPEN, C, U, OPEN]
    assert verdicts_in(folder) == kept | {15: U}
    assert {row["reviewer"] for row in read_csv(folder / "reviewed.csv")} == {"ann"}


def test_two_tabs_and_the_mouse(folder, open_tab):
    with Server(folder) as address:
        first, second = open_tab(address), open_tab(address)
        stay_behind(second)
        click(first, 2, "Confirm")
        at_rest(first)
        second.locator("#reject-rest").click()
        expect(second.locator("#notice")).to_contain_text("06:00:06: “rejected” is not saved")
        assert tiles(at_rest(second)) == [R, R, C] + [R] * 9
        expect(first.locator(".tile[data-verdict=rejected]")).to_have_count(11)
        click(first, 0, "Unsure")
        at_rest(first)
        second.locator("#undo").click()
        assert tiles(at_rest(second)) == [U, OPEN, C] + [OPEN] * 9
        expect(second.locator("#notice")).to_contain_text("06:00:00: the undo is not saved")
    assert verdicts_in(folder) == {0: U, 6: C}


def test_a_tab_that_outlives_its_detections_drops_no_verdict(folder, open_tab, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    server = Server(folder)
    with server as address:
        page = open_tab(address)
        die_in(server, "judge")
        page.keyboard.press("c")
        expect(page.locator("#saved")).to_have_text("Not saved")
    with Server(other, port := urlsplit(address).port):
        expect(page.locator("#problem")).to_contain_text("Another folder")
    write_folder(tmp_path, [detection(FIRST, 50)])
    with Server(folder, port):
        expect(page.locator("#position")).to_contain_text("of 2")
    assert (verdicts_in(folder), verdicts_in(other)) == ({0: C}, {})


def die_in(server, step):
    """Have the server killed when it next comes to a step of a verdict."""

    def die(*_):
        raise Killed

    setattr(server.review, step, die)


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
        expect(page.locator("#end h2")).to_have_text("All done: every day is settled")
        expect(page.locator("#end")).to_be_visible()
        expect(page.locator("#end")).to_contain_text(f"python -m narw_tf.report {folder}")
    results = [row["result"] for row in read_csv(folder / "presence.csv")]
    assert results == ["DETECTED", "NOT_DETECTED", "POSSIBLY_DETECTED"]


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no < in a file's name")
def test_markup_in_names_stays_text_and_moved_recordings_are_found(tmp_path, open_tab):
    markup = "<b id=made>&amp;"
    name = f"{markup}/{markup}20240501T060000Z.wav"
    write_tones(tmp_path / "audio" / name, rate_hz=1000)
    rows = [detection(name, 1), detection(name, 5, 1, label=markup)]
    folder = write_folder(tmp_path, rows, class_names=["noise", "upcall", markup])
    (tmp_path / "audio").rename(tmp_path / "moved")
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


@pytest.fixture
def server(folder):
    server = Server(folder)
    with server:
        yield server


@pytest.fixture
def page(server, open_tab):
    return open_tab(server.address)


def test_filters_take_text_and_tab_moves_on(page, folder):
    page.click("[name=min_score]")
    page.keyboard.type("0.852")
    page.keyboard.press("Tab")
    expect(page.locator("[name=max_score]")).to_be_focused()
    expect(page.locator("#position")).to_have_text("1–12 of 15")
    page.click("#filters [name=file]")
    page.keyboard.type("buoy/20240502")
    page.keyboard.press("Enter")
    expect(page.locator("#position")).to_have_text("1–1 of 1")
    assert not verdicts_in(folder)


def test_letters_in_a_menu_are_no_verdicts(page, folder):
    menu = page.locator("[name=verdict]")
    menu.focus()
    page.keyboard.type("unsu")
    expect(menu).to_have_value(U)
    expect(menu).to_be_focused()
    page.select_option("[name=verdict]", "")
    at_rest(page).click("[name=sort]")
    for key in "lcxu":
        page.keyboard.press(key)
    assert tiles(at_rest(page)) == [OPEN] * 12
    assert not verdicts_in(folder)


@pytest.mark.parametrize("step", ["judge", "write_tables"])  # Before it is logged, and after.
def test_nothing_is_lost_while_the_server_is_away(server, open_tab, folder, step):
    first, second = open_tab(server.address), open_tab(server.address)
    die_in(server, step)
    first.keyboard.press("c")
    expect(first.locator("#problem")).to_contain_text("Your last change is sent when it is back")
    expect(second.locator("#problem")).to_contain_text("takes no verdicts")
    for key in ("t", "Shift+X", "x", "z"):
        first.keyboard.press(key)
        second.keyboard.press(key)
    assert tiles(first) == tiles(second) == [OPEN] * 12
    server.restart()
    assert tiles(at_rest(first)) == [C] + [OPEN] * 11
    expect(at_rest(second).locator(".tile").first).to_have_attribute("data-verdict", C)
    assert (verdicts_in(folder), len(read_log(folder))) == ({0: C}, 1)


@pytest.mark.parametrize("first_back", [0, 1])
def test_a_note_that_was_being_written_meanwhile_leaves_the_verdict(
    server, open_tab, folder, first_back
):
    tabs = [open_tab(server.address) for _ in range(2)]
    tabs[1].keyboard.press("t")
    expect(tabs[1].locator("#note-dialog")).to_be_visible()
    die_in(server, "judge")
    tabs[0].keyboard.press("c")
    expect(tabs[0].locator("#saved")).to_have_text("Not saved")
    tabs[1].keyboard.type("faint\n")
    late = tabs[1 - first_back]
    # A request that was already on its way would reach the new server before the other tab's.
    with late.expect_event("requestfailed", lambda request: "/api/verdicts" in request.url):
        late.route("**/api/verdicts*", lambda route: route.abort())
    server.restart()
    at_rest(tabs[first_back])
    late.unroute("**/api/verdicts*")
    at_rest(late)
    assert [(row["verdict"], row["note"]) for row in read_csv(folder / "reviewed.csv")] == [
        (C, "faint")
    ]


def test_two_notes_on_one_call_and_every_other_conflict_get_a_notice(server, open_tab, folder):
    first, second = open_tab(server.address), open_tab(server.address)
    second.keyboard.press("t")
    expect(second.locator("#note-dialog")).to_be_visible()
    answer(first, "t", "mine")
    expect(second.locator(".remarks").first).to_have_text("mine")
    second.keyboard.type("yours\n")
    notices = second.locator("#notice p")
    expect(notices).to_contain_text(["your note “yours” is not saved, as another tab has changed"])
    stay_behind(second)
    press(first, *"ccccc")
    press(second, "Shift+X")
    expect(notices).to_have_count(6)
    answer(second, "t", "ours")  # Now that it has seen the first, which is told in turn.
    expect(first.locator("#notice")).to_contain_text("“mine” to confirmed with the note “ours”")
    assert list(verdicts_in(folder).values()) == [C] * 5 + [R] * 7


def test_a_filter_does_not_change_while_the_server_is_away(page, server):
    def die(route):
        server.kill()
        route.abort()

    page.route("**/api/detections*verdict=confirmed*", die)
    page.select_option("[name=verdict]", C)
    expect(page.locator("#saved")).to_have_text("Paused")
    expect(page.locator("[name=verdict]")).to_have_value("")
    expect(page.locator("main")).to_have_js_property("inert", True)
    server.restart()
    expect(at_rest(page).locator("#position")).to_have_text("1–12 of 18")
    expect(page.locator("[name=verdict]")).to_have_value("")


@pytest.mark.parametrize("button", [".tile [data-verdict=confirmed]", "#confirm"])
def test_a_click_after_clearing_the_file_filter_judges_the_tile_shown(page, folder, button):
    field = page.locator("#filters [name=file]")
    field.fill("0502")
    expect(page.locator("#position")).to_have_text("1–2 of 2")
    held = []
    page.route("**/api/detections*", lambda route: held.append(route), times=1)
    box = at_rest(page) and field.bounding_box()
    with page.expect_request("**/api/detections*"):
        page.mouse.click(box["x"] + box["width"] - 14, box["y"] + box["height"] / 2)  # Its ×.
    page.locator(button).first.click()
    held[0].continue_()
    expect(page.locator("#position")).to_have_text("1–12 of 18")
    assert tiles(at_rest(page)) == [OPEN] * 12
    assert [row["filename"] for row in read_csv(folder / "reviewed.csv")] == [SECOND]


def test_keys_that_are_typed_ahead_are_taken_but_not_for_an_unseen_page(page, folder):
    page.select_option("[name=layout]", "3x2")
    at_rest(page).evaluate("""[..."cxucxucc"].forEach((key) =>
        document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true})))""")
    assert tiles(at_rest(page)) == [OPEN] * 6
    assert list(verdicts_in(folder).values()) == [C, R, U] * 2
    expect(page.locator("#notice")).to_contain_text("not taken")


def test_a_note_after_another_label_is_on_that_tile_and_a_class_is_picked(tmp_path, open_tab):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    rows = [detection(FIRST, start_s) for start_s in (1, 11)]
    folder = write_folder(tmp_path, rows, class_names=["noise", "upcall", "gunshot"])
    with Server(folder) as address:
        page = open_tab(address)
        answer(page, "l", "Gunshot")
        answer(page, "t", "two units")
        press(page, "ArrowRight")
        page.keyboard.press("l")
        page.select_option("#label-dialog select", "gunshot")
        page.click("#label-dialog [value=save]")
        at_rest(page)
    said = [(row["other_label"], row["note"]) for row in read_csv(folder / "reviewed.csv")]
    assert said == [("Gunshot", "two units"), ("gunshot", "")]
    assert [day["detection_n_validated"] for day in read_csv(folder / "presence.csv")] == ["0", "1"]


@pytest.mark.parametrize("size", [(768, 1024), (1024, 768), (600, 960)])
def test_forty_tiles_on_a_tablet_are_pictures(tmp_path, open_tab, size):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    with Server(write_folder(tmp_path, [detection(FIRST, n) for n in range(40)])) as address:
        page = open_tab(address, size)
        page.select_option("[name=layout]", "8x5")
        expect(page.locator(".tile")).to_have_count(40)
        assert min(page.locator(".tile img").evaluate_all("a => a.map(i => i.height)")) >= 40


def test_a_tie_after_a_merge_is_shown_as_unsure(folder, open_tab, tmp_path):
    Tab(theirs := shutil.copytree(folder, tmp_path / "bob"), "bob").judge(R)
    Tab(folder, "ann").judge(C, U)
    update(folder, merge=theirs)
    with Server(folder) as address:
        page = open_tab(address)
        expect(page.locator(".badge").first).to_have_text(U)
        expect(page.locator(".remarks").first).to_have_text("you: confirmed · bob: rejected")
        tie, unsure, *_ = page.locator(".tile").evaluate_all(
            "all => all.map(tile => getComputedStyle(tile).borderColor)"
        )
        assert (tiles(page)[0], tie) == (U, unsure)


def test_verdicts_without_a_name_can_be_taken_as_ones_own(folder, open_tab):
    Tab(folder).judge(C, C)
    with Server(folder, reviewer="") as address:
        page = open_tab(address, waits=False)
        give_name(page, "ann", adopts=True)
        click(page, 0, "Reject")
        at_rest(page)
    said = [(row["verdict"], row["reviewer"]) for row in read_csv(folder / "reviewed.csv")]
    assert said == [(R, "ann"), (C, "ann")]


def test_recordings_whose_files_were_swapped_are_refused(tmp_path, open_tab):
    paths = [tmp_path / "audio" / name for name in (FIRST, SECOND)]
    for seed, path in enumerate(paths):
        write_tones(path, seconds=6, seed=seed)
    scan_recordings(DetectConfig(paths=tmp_path / "audio", threshold=0, output_dir=tmp_path / "o"))
    with Server(tmp_path / "o") as address:
        press(open_tab(address), "c")
        for old, new in ((paths[0], tmp_path / "a"), paths[::-1], (tmp_path / "a", paths[1])):
            old.rename(new)
        page = open_tab(address, waits=False)
        page.route("**/*.png*", lambda route: route.continue_())  # It turns off the cache.
        page.reload()
        for fault in at_rest(page).locator(".tile .fault").all():
            expect(fault).to_contain_text("holds other sound")
        press(page, "x")
        expect(page.locator("#notice")).to_contain_text("Not judged")
    assert list(verdicts_in(tmp_path / "o").values()) == [C]


def test_a_double_click_rejects_one_page_and_one_day(page, folder):
    def double_click():  # At its worst: the second click lands once the new tiles are there.
        shown = tiles(page, "id")[0]
        page.click("#reject-rest")
        expect(page.locator(".tile").first).not_to_have_attribute("data-id", shown)
        at_rest(page).mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    double_click()
    assert tiles(at_rest(page)) == [OPEN] * 6
    press(page, "d")
    page.click("#play")
    page.dblclick("#reject-rest")
    expect(page.locator("#day-title")).to_contain_text("2024-05-02")
    assert tiles(at_rest(page)) == [OPEN] * 2
    assert len(verdicts_in(folder)) == 14


def test_keys_do_nothing_after_the_last_tile(page, folder):
    press(page, "n")
    for key in "ccccccxxu":
        press(page, key)
    assert list(verdicts_in(folder).values()) == [C] * 6
    expect(page.locator("#end")).to_contain_text("12 detection(s) are still unreviewed")
    page.click("#go-on")
    expect(page.locator("#position")).to_have_text("1–12 of 18")


def test_a_tile_without_its_audio_is_not_judged(server, open_tab, folder, tmp_path):
    (tmp_path / "audio" / FIRST).unlink()
    page = open_tab(server.address)
    press(page, "x")
    click(page, 1, "Reject")
    expect(page.locator("#notice")).to_contain_text("Not judged")
    assert tiles(at_rest(page)) == [OPEN] * 12
    assert not verdicts_in(folder)


def test_counts_match_the_table_under_a_filter(page, folder):
    page.select_option("[name=verdict]", OPEN)
    press(at_rest(page), "c", "x", "x")
    expect(page.locator("#position")).to_have_text("1–9 of 15")
    press(page, "Shift+X")
    expect(page.locator("#position")).to_have_text("1–6 of 6")
    expect(page.locator(".counts b")).to_have_text(["1", "0", "11", "6"])
    assert list(verdicts_in(folder).values()) == [C] + [R] * 11


def test_the_selection_stays_when_the_look_changes(page):
    press(page, "ArrowDown", "ArrowDown")
    chosen = selected(page).get_attribute("data-id")
    page.select_option("[name=palette]", "grey")
    expect(selected(page).locator("img")).to_have_attribute("src", re.compile("grey"))
    for layout, count in (("3x2", 6), ("6x4", 18)):
        page.select_option("[name=layout]", layout)
        expect(page.locator(".tile")).to_have_count(count)
        expect(selected(at_rest(page))).to_have_attribute("data-id", chosen)


def test_an_upright_tablet_shows_every_control(server, open_tab):
    page = open_tab(server.address, size=(768, 1024))
    hidden = """() => [...document.querySelectorAll(
      ":is(header, main) :is(button, select, input), .tile .time")].filter((each) => {
        if (!each.offsetParent) return Boolean(each.closest(".tile")?.offsetParent);
        const box = each.getBoundingClientRect();
        return [box.left + 2, box.right - 2].some(
          (x) => !each.contains(document.elementFromPoint(x, box.top + box.height / 2)));
      }).map((each) => each.outerHTML)"""
    assert page.evaluate(hidden) == []
    press(page, "d")
    assert page.evaluate(hidden) == []
    page.click("#mode-audit")
    at_rest_in_recording(page)
    assert page.evaluate(hidden) == []


def test_a_click_in_the_wide_view_seeks(page):
    page.select_option("[name=speed]", "1")
    box = page.locator("#wide").bounding_box()
    page.evaluate("""document.querySelector("audio").addEventListener("seeked", ({target}) =>
        target.dataset.sought = Math.floor(target.currentTime / 10))""")
    page.mouse.click(box["x"] + 0.7 * box["width"], box["y"] + 5)
    expect(page.locator("audio")).to_have_attribute("data-sought", "2")
    assert page.evaluate("document.querySelector('audio').seekable.end(0)") == 30


def test_another_recorders_folder_is_refused_and_a_renamed_one_is_found(tmp_path, open_tab):
    names = [FIRST, FIRST.replace("buoy", "pier")]
    for seed, path in enumerate([*(f"audio/{name}" for name in names), f"other/{FIRST}"]):
        write_tones(tmp_path / path, [(3, 100, 1)], seconds=6, seed=seed)
    settings = {"threshold": 0, "output_dir": tmp_path / "out"}
    folder = scan_recordings(DetectConfig(paths=tmp_path / "audio", **settings)).output_dir
    for old, new in (("buoy", "west"), ("pier", "east")):
        (tmp_path / "audio" / old).rename(tmp_path / "audio" / new)
    with Server(folder) as address:
        page = open_tab(address)
        for place, answer in (("other", "hold other sound"), ("audio", "2 found there")):
            expect(page.locator("#moved")).to_be_visible()
            page.fill("#moved input", str(tmp_path / place))
            page.keyboard.press("Enter")
            expect(page.locator("#moved-answer")).to_contain_text(answer)
        expect(page.locator(".fault:visible")).to_have_count(0)
    assert Tab(folder).review.audio.open(FIRST)[0].parent.name == "west"


def test_labels_notes_and_a_second_opinion(folder, open_tab):
    Tab(folder, "ann").judge(C, C)
    with Server(folder, reviewer="bob") as address:
        page = open_tab(address)
        expect(page.locator(".remarks").first).to_have_text("ann: confirmed")
        page.select_option("[name=verdict]", "not_mine")
        expect(page.locator(".remarks").first).to_be_empty()  # Until bob has judged it himself.
        at_rest(page)
        for key, text in (("t", "cuts out"), ("l", "humpback")):
            answer(page, key, text)
            expect(page.locator(".tile").first).to_contain_text(text)
        press(page, "ArrowRight", "c")
        expect(page.locator("#reviewer")).to_have_text("bob · 50% agreement (1 of 2)")
        page.select_option("[name=verdict]", "disputed")
        expect(page.locator(".remarks")).to_contain_text(["you: rejected: humpback"])
    first = read_csv(folder / "reviewed.csv")[0]
    assert (first["verdict"], first["reviewer"], first["note"]) == (U, "ann; bob", "cuts out")


def at_rest_in_recording(page):
    expect(page.locator("body[aria-busy=false] #canvas[aria-busy=false] img[src]")).to_be_visible()


def drag(page, left, top, right, bottom):
    box = page.locator("#canvas").bounding_box()
    page.mouse.move(box["x"] + left * box["width"], box["y"] + top * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + right * box["width"], box["y"] + bottom * box["height"])
    page.mouse.up()


def test_zooming_across_a_join_and_dragging_a_box_adds_a_call(tmp_path, open_tab):
    names = [FIRST, "buoy/20240501T060100Z.wav"]
    for name in names:
        write_tones(tmp_path / "audio" / name, rate_hz=1000)
    folder = write_folder(tmp_path, [detection(FIRST, 56)], [scanned(name) for name in names])
    with Server(folder) as address:
        page = open_tab(address)
        for key in "r+]":  # To 49.5 to 64.5 s, and 100 to 300 Hz.
            page.keyboard.press(key)
            at_rest_in_recording(page)
        expect(page.locator(".join")).to_have_text(names[1])
        drag(page, 0.8, 0.25, 0.9, 0.75)
        expect(page.locator(".mark.box")).to_have_text("upcall")
        (call,) = read_csv(folder / "reviewed.csv")
        box = [float(call[name]) for name in ("start", "end", "low_hz", "high_hz")]
        assert (call["filename"], box) == (names[1], pytest.approx([1.5, 3, 150, 250], rel=0.03))
        at_rest_in_recording(page)
        page.keyboard.press("z")
        expect(page.locator(".mark.box")).to_have_count(0)
        at_rest_in_recording(page)
        drag(page, 0.47, 0.25, 0.53, 0.75)  # Around the detection, which is not added twice.
        expect(page.locator(".mark")).to_have_attribute("data-verdict", C)
        drag(page, 0.1, 0.25, 0.2, 0.75)
        page.keyboard.press("z")  # It does not overtake its box.
        at_rest_in_recording(page)
        expect(page.locator("#band")).to_be_hidden()
        expect(page.locator(".mark")).to_have_count(1)
        at_rest_in_recording(page)
        page.keyboard.press("n")
        expect(page.locator("#browse [name=file]")).to_have_value(names[1])
        at_rest_in_recording(page)
    assert verdicts_in(folder) == {56: C}


def test_a_click_or_a_line_in_a_recording_adds_nothing(page, folder):
    page.keyboard.press("r")
    at_rest_in_recording(page)
    for right, bottom in ((0.2, 0.5), (0.2, 0.6), (0.3, 0.5)):
        drag(page, 0.2, 0.5, right, bottom)
        at_rest_in_recording(page)
    assert not read_log(folder)


def test_a_box_is_of_its_class_though_a_tablet_has_capitalised_the_name(page, folder):
    page.keyboard.press("r")
    at_rest_in_recording(page)
    page.get_by_label("Drag a box to add").fill("Upcall")
    drag(page, 0.8, 0.25, 0.83, 0.75)
    expect(page.locator("#undo")).to_be_enabled()
    assert [entry.label for entry in read_log(folder)] == ["upcall"]


def test_an_audit_counts_each_call_once_and_undo_restores_the_estimate(tmp_path, open_tab):
    names = [FIRST, "buoy/20240501T060030Z.wav"]
    for seed, name in enumerate(names):
        write_tones(tmp_path / "audio" / name, seconds=30, rate_hz=1000, seed=seed)
    rows, effort = (
        [detection(names[0], 10), detection(names[1], 0)],
        [scanned(n, 30) for n in names],
    )
    with Server(write_folder(tmp_path, rows, effort)) as address:
        page = open_tab(address)
        recall = page.locator("#recall")

        def box(start_s, end_s):  # In seconds from the stretch's start.
            at_rest_in_recording(page)
            drag(page, (start_s + 2) / 34, 0.5, (end_s + 2) / 34, 0.7)
            at_rest_in_recording(page)

        page.click("#mode-audit")
        at_rest_in_recording(page)
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("first judge the 1 detection")
        for _ in names:
            if page.input_value("#browse [name=file]") == names[0]:
                box(9, 16)  # Loosely around the detection.
            else:
                box(-0.5, 1.6)  # Across the join, on the detection after it.
            page.keyboard.press("Enter")
            at_rest_in_recording(page)
        expect(recall).to_contain_text("2 of 2 calls in 2 random")
        box(20, 21)
        expect(recall).to_contain_text("Recall of upcall: 67%")
        for restored in ("2 of 2 calls in 2 random", "1 of 1 calls in 1 random"):
            page.keyboard.press("z")
            expect(recall).to_contain_text(restored)
        page.select_option("#audit-kind", "absence_audit")
        expect(page.locator("#audit-task")).to_contain_text("No stretch of a NOT_DETECTED day")


def test_new_detections_join_an_open_page_and_move_no_tile(tmp_path, open_tab):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    server = Server(write_folder(tmp_path, [detection(FIRST, 5, 0.5)]))
    with server as address:
        page = open_tab(address)
        (first,) = tiles(page, "id")
        write_folder(tmp_path, [detection(FIRST, 5, 0.5), detection(FIRST, 20, 0.9)])
        server.site.refresh()
        expect(page.locator(".tile")).to_have_count(2)
        expect(page.locator("#arrivals")).to_have_text("Show 1 new")
        assert tiles(page, "id")[0] == selected(page).get_attribute("data-id") == first


def test_likeliest_first_learns_between_pages_and_moves_no_tile(page, server, monkeypatch):
    def likelihoods(_, calls):  # A rejection turns the order round.
        return calls["score"].to_numpy() * (-1 if (calls["verdict"] == R).any() else 1)

    monkeypatch.setattr(server.review.ranker, "likelihoods", likelihoods)
    page.select_option("[name=sort]", "likeliest")
    shown = tiles(at_rest(page), "id")
    press(page, "x", "c")
    assert tiles(page, "id") == shown
    press(page, "n")
    expect(page.locator(".score")).to_have_text([f"{0.83 + n / 100:.3f}" for n in range(6)])
    expect(page.locator("#position")).to_have_text("13–18 of 18")
    press(page, "b")
    assert tiles(page, "id") == shown


def test_a_day_that_could_not_be_heard_says_so_and_every_day_is_listed(tmp_path, open_tab):
    for seed, name in enumerate((FIRST, THIRD)):
        write_tones(tmp_path / "audio" / name, rate_hz=1000, seed=seed)
    with Server(write_folder(tmp_path, [detection(FIRST, 1), detection(THIRD, 1)])) as address:
        page = open_tab(address)
        press(page, "d")
        expect(page.locator("#days b")).to_contain_text(["Could not hear"] * 3)


def test_a_search_shows_its_own_example_with_a_box_around_the_sound(tmp_path, open_tab):
    write(tmp_path / "site/a.wav", audio(40, SWEEPS_S, TONES_S))
    port = 0
    for example in (SWEEP, TONE):  # The second search takes the first one's folder and port.
        examples = table(tmp_path / "boxes.csv", example | {"label": "sound"})
        settings = {"examples": examples, "output_dir": tmp_path / "out", "overwrite": True}
        with Server(
            search_recordings(paths=tmp_path / "site", **settings).output_dir, port
        ) as address:
            page, port = open_tab(address), urlsplit(address).port
            expect(page.locator("[name=sort]")).to_have_value("likeliest")
            expect(page.locator("#examples figcaption")).to_contain_text(f"{example['start']}")
            picture = page.locator("#examples img")
            expect(picture).to_have_js_property("naturalWidth", 200)
            png = page.request.get(picture.evaluate("image => image.src")).body()
            rows, columns = np.nonzero(np.asarray(Image.open(io.BytesIO(png))) > 200)
            whole, box = picture.bounding_box(), page.locator("#examples .outline").bounding_box()
            for places, at, size in ((columns, "x", "width"), (rows, "y", "height")):
                middle = whole[at] + np.median(places) / 200 * whole[size]
                assert box[at] < middle < box[at] + box[size] < box[at] + 0.7 * whole[size]
            page.click("#examples figure")
            expect(page.locator("audio")).not_to_have_js_property("currentTime", 0)


def test_find_more_like_this_opens_a_search_for_the_box(tmp_path, open_tab, context):
    write(tmp_path / "audio" / FIRST, audio(40, SWEEPS_S, TONES_S))
    folder = tmp_path / "out"
    scan_recordings(paths=tmp_path / "audio", output_dir=folder, threshold=1)
    with Server(folder) as address:
        page = open_tab(address, waits=False)
        expect(page.locator("#empty")).to_be_visible()
        page.keyboard.press("r")
        at_rest_in_recording(page)
        page.fill("#browse [name=label]", "hum")
        drag(page, 12.5 / 30, 1 - 330 / 437.5, 13.5 / 30, 1 - 290 / 437.5)
        expect(page.locator(".mark.box")).to_have_text("hum")
        page.click("#find-more")
        with context.expect_page() as opened:
            page.click("#notice a")
        hits = at_rest(opened.value)
        times_s = [int(text[-2:]) for text in hits.locator(".time").all_inner_texts()[:2]]
        assert sorted(times_s) == pytest.approx(TONES_S, abs=1.5)
        press(hits, "c")
        (found,) = tmp_path.glob("out_like_hum_*")
        expect(hits.locator("#examples")).to_contain_text(f"narw_tf.adapt {found}")
    assert [(r["label"], r["reviewer"]) for r in read_csv(found / "reviewed.csv")] == [
        ("hum", "ann")
    ]
