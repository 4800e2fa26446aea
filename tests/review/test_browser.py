"""The page in headless Chromium."""

import os
import random
import re
import shutil
from collections import defaultdict
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from narw_tf import DetectConfig, scan_recordings
from narw_tf.review.review import read_review
from narw_tf.review.store import Store
from tests.review.folders import (
    FIRST,
    Tab,
    detection,
    read_csv,
    scanned,
    serving,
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
        expect(page.locator("#end h2")).to_have_text("All done: every day is settled")
        expect(page.locator("#end")).to_be_visible()
        expect(page.locator("#end")).to_contain_text(f"python -m narw_tf.report {folder}")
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


@pytest.mark.parametrize("first_back", [0, 1])
def test_the_later_of_two_tabs_verdicts_stands_with_a_notice(server, open_tab, folder, first_back):
    tabs = [open_tab(server.address) for _ in range(2)]
    server.kill()
    for tab, key in zip(tabs, "cx", strict=True):
        tab.keyboard.press(key)
        expect(tab.locator("#saved")).to_have_text("Not saved")
    late = tabs[1 - first_back]
    # A request that was already on its way would reach the new server before the other tab's.
    with late.expect_event("requestfailed", lambda request: "/api/verdicts" in request.url):
        late.route("**/api/verdicts*", lambda route: route.abort())
    server.restart()
    at_rest(tabs[first_back])
    late.unroute("**/api/verdicts*")
    expect(at_rest(late).locator("#notice")).to_contain_text("another tab")
    expect(tabs[0].locator("#notice")).to_contain_text("rejected")
    assert verdicts_in(folder) == {0: R}
    assert tiles(tabs[0])[0] == tiles(tabs[1])[0] == R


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


def test_undo_needs_no_server(page, server, folder):
    press(page, "c")
    server.kill()
    for key in "xzzu":
        page.keyboard.press(key)
    expect(page.locator("#problem")).to_contain_text("not saved yet")
    assert tiles(page)[:2] == [U, OPEN]
    server.restart()
    at_rest(page)
    assert verdicts_in(folder) == {0: U}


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


def test_a_search_shows_its_query_beside_the_matches(tmp_path, open_tab):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    write_tones(query := tmp_path / "example.wav", [(0.5, 100, 1)], seconds=2)
    folder = write_folder(tmp_path, [detection(FIRST, 1)], command="search", query=[str(query)])
    with Server(folder) as address:
        page = open_tab(address)
        expect(page.locator("#queries figcaption")).to_have_text("example.wav")
        expect(page.locator("#queries img")).to_have_js_property("naturalWidth", 200)
        page.click("#queries img")
        expect(page.locator("audio")).to_have_js_property("duration", 6 / 4)


def test_another_recorders_folder_is_refused_and_a_renamed_one_is_found(tmp_path, open_tab):
    names = [FIRST, FIRST.replace("buoy", "pier")]
    for seed, path in enumerate([*(f"audio/{name}" for name in names), f"other/{FIRST}"]):
        write_tones(tmp_path / path, [(3, 100, 1)], seconds=6, seed=seed)
    settings = {"model": "bundled-1", "threshold": 0, "output_dir": tmp_path / "out"}
    folder = scan_recordings(DetectConfig(paths=tmp_path / "audio", **settings)).output_dir
    for old, new in (("buoy", "west"), ("pier", "east")):
        (tmp_path / "audio" / old).rename(tmp_path / "audio" / new)
    with Server(folder) as address:
        page = open_tab(address)
        for place, answer in (("other", "holds other sound"), ("audio", "2 found there")):
            expect(page.locator("#moved")).to_be_visible()
            page.fill("#moved input", str(tmp_path / place))
            page.keyboard.press("Enter")
            expect(page.locator("#moved-answer")).to_contain_text(answer)
        expect(page.locator(".fault:visible")).to_have_count(0)
    assert read_review(folder).locations.open(FIRST)[0].parent.name == "west"


def test_labels_notes_and_a_second_opinion(folder, open_tab):
    Tab(folder, "ann").judge(C, C)
    with Server(folder, reviewer="bob") as address:
        page = open_tab(address)
        expect(page.locator(".remarks").first).to_have_text("ann: confirmed")
        page.select_option("[name=verdict]", "not_mine")
        expect(page.locator(".remarks").first).to_be_empty()  # Until bob has judged it himself.
        at_rest(page)
        for key, text in (("t", "cuts out"), ("l", "humpback")):
            page.keyboard.press(key)
            page.keyboard.type(f"{text}\n")
            expect(page.locator(".tile").first).to_contain_text(text)
        press(page, "c")
        expect(page.locator("#reviewer")).to_have_text("bob · 50% agreement (1 of 2)")
        page.select_option("[name=verdict]", "disputed")
        expect(page.locator(".badge")).to_have_text(["rejected: humpback"])
    first = read_csv(folder / "reviewed.csv")[0]
    assert (first["verdict"], first["reviewer"], first["note"]) == (U, "ann; bob", "cuts out")


def at_rest_in_recording(page):
    expect(page.locator("#canvas[aria-busy=false] img[src]")).to_be_visible()
    expect(page.locator("#saved")).to_have_text("Saved")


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
        with page.expect_response("**/api/calls*"):  # An undo that overtakes its box.
            page.route("**/api/calls*", lambda route: (page.keyboard.press("z"), route.continue_()))
            drag(page, 0.1, 0.25, 0.2, 0.75)
        expect(page.locator("#band")).to_be_hidden()
        expect(page.locator(".mark")).to_have_count(1)
        at_rest_in_recording(page)
        page.keyboard.press("n")
        expect(page.locator("#browse [name=file]")).to_have_value(names[1])
        at_rest_in_recording(page)
    assert verdicts_in(folder) == {56: C}


def test_an_audit_gives_recall(tmp_path, open_tab):
    write_tones(tmp_path / "audio" / FIRST, seconds=30, rate_hz=1000)
    with Server(write_folder(tmp_path, [detection(FIRST, 5)], [scanned(FIRST, 30)])) as address:
        page = open_tab(address)
        page.click("#mode-audit")
        expect(page.locator(".mark[aria-current=true]")).to_be_visible()
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("First judge the 1 detection")
        page.keyboard.press("c")
        drag(page, 0.6, 0.5, 0.63, 0.7)
        expect(page.locator(".mark[data-verdict=confirmed]")).to_have_count(2)
        page.route("**/recording.png*grey*", lambda _: None)  # A slow picture drops no click.
        page.select_option("[name=palette]", "grey")
        page.click("#audit-done")
        expect(page.locator("#recall")).to_contain_text("50% (95% interval 0% to 100%) · 1 of 2")


def test_new_detections_join_an_open_page_and_move_no_tile(tmp_path, open_tab):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    server = Server(write_folder(tmp_path, [detection(FIRST, 5, 0.5)]))
    with server as address:
        page = open_tab(address)
        (first,) = tiles(page, "id")
        write_folder(tmp_path, [detection(FIRST, 5, 0.5), detection(FIRST, 20, 0.9)])
        server.live.refresh()
        expect(page.locator(".tile")).to_have_count(2)
        expect(page.locator("#arrivals")).to_have_text("Show 1 new")
        assert tiles(page, "id")[0] == selected(page).get_attribute("data-id") == first


def test_likeliest_first_learns_between_pages_and_moves_no_tile(page, server, monkeypatch):
    def likelihoods(review):  # A rejection turns the order round.
        return review.rows["score"].to_numpy() * (-1 if review.among(R).any() else 1)

    monkeypatch.setattr(server.live.ranker, "likelihoods", likelihoods)
    page.select_option("[name=sort]", "likeliest")
    shown = tiles(at_rest(page), "id")
    press(page, "x", "c")
    assert tiles(page, "id") == shown
    press(page, "n")
    expect(page.locator(".score")).to_have_text([f"{0.83 + n / 100:.3f}" for n in range(6)])
    expect(page.locator("#position")).to_have_text("13–18 of 18")
    press(page, "b")
    assert tiles(page, "id") == shown


@pytest.mark.parametrize("seed", range(3))
def test_two_tabs_undo_and_kills_leave_what_each_analyst_was_shown(server, open_tab, seed):
    rng, tabs = random.Random(seed), [open_tab(server.address) for _ in range(2)]
    steps, last, judged_by = [[], []], {}, defaultdict(dict)
    alone = defaultdict(lambda: OPEN)  # What a tile has if only one tab has judged it.
    for tab in tabs:
        tab.evaluate("""window.told = ""; new MutationObserver(() => told += notice.textContent)
            .observe(notice, {childList: true, subtree: true})""")

    def stored():
        verdicts = {each.start_ms // 3000: each.verdict for each in Store(server.folder).verdicts()}
        return [verdicts.get(tile, OPEN) for tile in range(12)]

    def die(*_):
        raise Killed

    for _ in range(30):
        who, action = rng.randrange(2), rng.choices(["judge", "undo", "kill"], [6, 2, 2])[0]
        if action == "kill" and server.app:
            # At once; before the next verdict is stored; or after that, but before its answer.
            name = rng.choice([None, "judge", "write_tables"])
            setattr(server.live.review, name, die) if name else server.kill()
        elif action == "kill":
            server.restart()
        elif action == "undo" and steps[who]:
            tile, before = steps[who].pop()
            alone[tile] = before
            tabs[who].keyboard.press("z")
            last[tile] = judged_by[tile][who] = None
        else:
            tile = rng.choice([0, 1, 2 + who])  # Two are shared, and each tab has one of its own.
            verdict, key = rng.choice([(C, "c"), (R, "x"), (U, "u"), (OPEN, "0")])
            tabs[who].evaluate("n => import('/static/grid.js').then(g => g.select(n))", tile)
            tabs[who].keyboard.press(key)
            steps[who].append((tile, alone[tile]))
            alone[tile] = last[tile] = judged_by[tile][who] = verdict
        own = tabs[who].locator(".tile").nth(2 + who)
        is_saved, shown = own.evaluate("t => [!t.matches('.unsaved'), t.dataset.verdict]")
        assert shown == alone[2 + who]
        assert not is_saved or stored()[2 + who] == shown

    server.restart()
    for tab in tabs:
        at_rest(tab)
    final = stored()
    for tile, verdict in last.items():
        if len(judged_by[tile]) == 1 or verdict:
            assert final[tile] == (verdict or alone[tile])
    for who, tab in enumerate(tabs):
        tab.evaluate("dispatchEvent(new Event('focus'))")
        for tile in range(4):
            expect(tab.locator(".tile").nth(tile)).to_have_attribute("data-verdict", final[tile])
            if judged_by[tile].get(who) not in (None, final[tile]):
                assert f"06:00:0{3 * tile}: another tab" in tab.evaluate("told")
    assert verdicts_in(server.folder) == {3 * n: v for n, v in enumerate(final) if v != OPEN}
