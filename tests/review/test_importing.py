"""Another tool's detections."""

import pytest

from narw_tf import InputError
from tests.review.folders import (
    FIRST,
    SECOND,
    Tab,
    detection,
    read_csv,
    update,
    verdicts_in,
    write_folder,
    write_tones,
)

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tScore\n"
RAVEN += "1\tSpectrogram 1\t1\t20\t21.5\t0.8\n"
TABLES = {
    "calls.csv": f"filename,start,end,label,confidence\n{FIRST},20,21.5,upcall,0.8\n",
    "20240501T060000Z.Table.1.selections.txt": RAVEN,
    "20240501T060000Z.txt": "20\t21.5\tupcall\n",
    "log.csv": "start_datetime,end_datetime\n2024-05-01T06:00:20Z,2024-05-01T06:00:21.5Z\n",
}


@pytest.fixture
def review(tmp_path):
    for name in (FIRST, SECOND):
        write_tones(tmp_path / "audio" / name, seconds=30, rate_hz=1000)

    def review(name="calls.csv", text=None, **settings):
        (tmp_path / name).write_text(text or TABLES[name])
        given = {"detections": tmp_path / name, "recordings": tmp_path / "audio"}
        return update(tmp_path / "out", **given | settings).output_dir

    return review


@pytest.mark.parametrize("name", TABLES)
def test_any_table_is_reviewed_and_no_day_passes_as_free_of_calls(review, name):
    tab = Tab(folder := review(name, min_calls=1))
    (item,) = tab.items()
    assert [item[key] for key in ("filename", "start", "end", "label")] == [
        FIRST,
        20,
        21.5,
        "upcall",
    ]
    assert tab.client.get(f"/spectrogram/{item['id']}.png").status_code == 200
    assert tab.client.get("/api/audit").json["next"]
    tab.judge("confirmed")
    results = [row["result"] for row in read_csv(folder / "presence.csv")]
    assert results == ["DETECTED", "NOT_AVAILABLE"]


def test_repeating_changes_no_table_and_a_longer_table_keeps_the_verdicts(review):
    Tab(folder := review(band_hz=(15, 30))).judge("rejected")
    before = {path: path.read_bytes() for path in [*folder.glob("*.csv"), folder / "review.sqlite"]}
    review()
    assert {
        path: path.read_bytes() for path in [*folder.glob("*.csv"), folder / "review.sqlite"]
    } == before
    tab = Tab(review(text=f"{TABLES['calls.csv']}{SECOND},5,6,upcall,0.3\n"))
    assert [(i["score"], i["verdict"]) for i in tab.items()] == [
        (0.8, "rejected"),
        (0.3, "unreviewed"),
    ]
    assert tab.status()["views"][0]["high_hz"] == 30
    assert verdicts_in(folder) == {20: "rejected"}


def test_mistakes_get_one_line_and_replace_no_scan(review, tmp_path):
    for settings, message in [
        ({"recordings": None}, "needs the audio too"),
        ({"band_hz": "30,15"}, "is no band"),
        ({"detections": None, "band_hz": "15,30"}, "is about --detections"),
        ({"text": "filename,start,end\nother.wav,1,2\n"}, "none of the 1 rows fits"),
        ({"text": "filename,start,end\n"}, "has no rows"),
    ]:
        with pytest.raises(InputError, match=message):
            review(**settings)
    assert not (tmp_path / "out").exists()
    write_folder(tmp_path, [detection(FIRST, 1)])
    with pytest.raises(InputError, match="holds the results of another command, detect"):
        review()
