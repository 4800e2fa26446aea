"""Random histories of tabs, reviewers, merges, rescans and kills."""

import itertools
import random
import shutil
from contextlib import suppress

import pytest

from narw_tf.scan import review_log
from narw_tf.scan.review_log import Opinion, read_log
from tests.review.folders import (
    FIRST,
    Tab,
    detection,
    read_csv,
    scanned,
    update,
    write_folder,
    write_tones,
)
from tests.review.pages import OPEN, C, Killed, R, U

NAMES = [FIRST, "buoy/20240501T060020Z.wav", "buoy/20240502T060000Z.wav"]  # Two of them are joined.
TABLES = ("reviewed.csv", "presence.csv")


def scan(root, rng, moved=""):
    """Some of the calls, each a little off its place, as another model would find them."""
    places = [(name, s) for name in NAMES for s in (0.5, 6, 12, 17.5) if rng.random() < 0.7]
    rows = [detection(moved + n, s + rng.choice([-0.2, 0, 0.2]), rng.random()) for n, s in places]
    effort = [scanned(moved + name, 20) for name in NAMES]
    return write_folder(root, rows, effort, class_names=["noise", "upcall", "gunshot"])


def tables(folder):
    return [(folder / name).read_bytes() for name in TABLES]


def tables_from(entries, folder, copy):
    """The tables of a folder's scan with nothing but these entries."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("review*", "presence*"))
    review_log.append(copy, entries)
    update(copy)
    return tables(copy)


class Desk:
    """A folder with its server, and three tabs that stay open: two of one reviewer's."""

    def __init__(self, root, reviewers, rng):
        for seed, name in enumerate(NAMES):
            write_tones(root / "audio" / name, seconds=20, rate_hz=1000, seed=seed)
        self.root, self.rng, self.moved = root, rng, ""
        self.folder = scan(root, rng)
        self.tabs = [Tab(self.folder, reviewer) for reviewer in reviewers]
        self.undos = {tab: [] for tab in self.tabs}
        self.saved = {}
        self.restart()

    def restart(self):
        server = Tab(self.folder)
        for tab in self.tabs:
            tab.site, tab.review, tab.client = server.site, server.review, server.client
            if not tab.calls:
                tab.items()

    def rescan(self):
        if not self.moved and self.rng.random() < 0.5:
            self.moved = "archive/"
            shutil.move(self.root / "audio/buoy", self.root / "audio/archive/buoy")
        scan(self.root, self.rng, self.moved)
        self.tabs[0].site.refresh()

    def change(self, tab):
        rng, call = self.rng, self.rng.choice(list(tab.calls.values()))
        if rng.random() < 0.25:
            file, length_s = self.moved + rng.choice(NAMES), rng.choice([1, 4])
            box = tab.box(rng.randrange(20), file=file, length_s=length_s)
            return {"call": box, "verdict": C}
        if rng.random() < 0.25:
            return {"call": call, "note": f"note {rng.random()}"}
        label = rng.choice(["", "gunshot", "whale"])
        verdict = rng.choice([C, R, U, OPEN])
        return {"call": call, "verdict": verdict, "other_label": label * (verdict == R)}

    def send(self, tab, change, *, is_killed):
        request, before = tab.request(change), dict(tab.review.verdicts.standing)
        if is_killed:  # Before the change is logged, or before the tables are written.

            def die(*_):
                raise Killed

            setattr(tab.review, self.rng.choice(["_append", "write_tables"]), die)
            with suppress(Killed):
                tab.post(request)
            self.restart()
        (outcome,) = tab.post(request)["outcomes"]
        if outcome["refusal"]:
            return
        said = {name: value for name, value in change.items() if name != "call"}
        self.saved[f"{request['id']}-0"] = said | {"reviewer": tab.reviewer}
        # It has overwritten nothing of the reviewer's that the tab had not seen.
        own = review_log.opinions(before.get(outcome["id"], [])).get(tab.reviewer, Opinion())
        seen = request["seen"].get(outcome["id"], request["seen"].get(change["call"].get("id"), {}))
        old = {name: seen.get(tab.reviewer, Opinion()._asdict())[name] for name in said}
        assert old == {name: getattr(own, name) for name in said}
        return {"call": change["call"], **old}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_history_loses_a_verdict_and_the_tables_follow_from_the_log(tmp_path, seed):
    rng = random.Random(seed)
    people = {"ann": ("ann", "ann", "bob"), "bob": ("bob", "bob", "ann"), "cy": ("cy",)}
    desks = [Desk(tmp_path / name, reviewers, rng) for name, reviewers in people.items()]
    for _ in range(90):
        desk, other = rng.sample(desks, 2)
        tab, logged = rng.choice(desk.tabs), read_log(desk.folder)
        step = rng.choices(["change", "undo", "look", "merge", "rescan"], [14, 3, 3, 2, 1])[0]
        if step == "change":
            undo = desk.send(tab, desk.change(tab), is_killed=rng.random() < 0.15)
            desk.undos[tab] += [undo] if undo else []
        elif step == "undo" and desk.undos[tab]:
            desk.send(tab, desk.undos[tab].pop(), is_killed=False)
        elif step == "look":
            tab.items()
        elif step == "merge":
            update(desk.folder, merge=other.folder)
            desk.saved |= other.saved
            desk.restart()
        elif step == "rescan":
            desk.rescan()
        assert read_log(desk.folder)[: len(logged)] == logged

    for desk in desks:
        entries = read_log(desk.folder)
        by_id = {entry.id: entry._asdict() for entry in entries}
        assert by_id.keys() == desk.saved.keys()
        assert all(by_id[key].items() >= said.items() for key, said in desk.saved.items())
        assert tables_from(rng.sample(entries, len(entries)), desk.folder, tmp_path / "copy") == (
            tables(desk.folder)
        )

    merged = set()
    for order in itertools.permutations(desks[1:]):
        shutil.rmtree(tmp_path / "copy")
        copy = shutil.copytree(desks[0].folder, tmp_path / "copy")
        update(copy, merge=[desk.folder for desk in order * 2])
        merged.add((frozenset(read_log(copy)), *tables(copy)))
    update(desks[1].folder, merge=[desks[2].folder, desks[0].folder])
    (only,) = merged
    assert set(read_log(desks[1].folder)) == only[0]
    assert len(read_csv(copy / "reviewed.csv")) > 5
