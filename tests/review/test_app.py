import io
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
from PIL import Image

from narw_tf import scan_recordings
from tests.review.folders import (
    FIRST,
    SECOND,
    Tab,
    detection,
    scanned,
    update,
    verdicts_in,
    write_folder,
    write_tones,
)

ROWS = [detection(FIRST, 20, 0.7), detection(FIRST, 20, 0.9, 2), detection(SECOND, 0, 0.8)]


@pytest.fixture
def tab(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, [(20.5, 100, 1), (20.5, 300, 2)], channels=2)
    write_tones(tmp_path / "audio" / SECOND, [(0.5, 200, 1)])
    return Tab(write_folder(tmp_path, ROWS))


def picture(tab, index, **query):
    return tab.client.get(f"/spectrogram/{tab.items()[index]['id']}.png", query_string=query)


def brightest(response, top_hz=400):
    """Its place from the left, as a share of the width, and its frequency."""
    levels = np.asarray(Image.open(io.BytesIO(response.data)))
    rows, columns = np.nonzero(levels == levels.max())
    return np.median(columns) / levels.shape[1], top_hz * (1 - np.median(rows) / (len(levels) - 1))


@pytest.mark.parametrize("span", [6, 30])
@pytest.mark.parametrize(("index", "frequency_hz"), [(0, 100), (1, 300), (2, 200)])
def test_the_picture_is_centred_on_its_channel_of_the_detection(tab, index, frequency_hz, span):
    place, found_hz = brightest(picture(tab, index, span=span))
    assert place == pytest.approx(0.5, abs=0.02)
    assert found_hz == pytest.approx(frequency_hz, abs=4)


def test_a_lossy_recording_is_shown(tmp_path):
    write_tones(tmp_path / "audio/a.ogg", [(20.5, 100, 1)], rate_hz=8000)
    tab = Tab(write_folder(tmp_path, [detection("a.ogg", 20)]))
    assert brightest(picture(tab, 0)) == pytest.approx((0.5, 100), rel=0.05)


@pytest.mark.parametrize("speed", [1, 4, 8])
def test_faster_playback_is_shorter_and_higher(tab, speed):
    response = tab.client.get(f"/audio/{tab.items()[0]['id']}.wav?speed={speed}")
    sound, rate_hz = soundfile.read(io.BytesIO(response.data))
    assert len(sound) / rate_hz == pytest.approx(6 / speed)
    peak_hz = np.abs(np.fft.rfft(sound)).argmax() * rate_hz / len(sound)
    assert peak_hz == pytest.approx(100 * speed, rel=0.01)
    assert np.abs(sound).max() == pytest.approx(0.8, abs=0.01)


@pytest.mark.filterwarnings("error")
def test_digital_silence_is_dark_and_quiet(tab, tmp_path):
    soundfile.write(tmp_path / "audio" / SECOND, np.zeros(60_000), 1000)
    tab = Tab(write_folder(tmp_path, ROWS))
    assert not np.asarray(Image.open(io.BytesIO(picture(tab, 2).data))).any()
    response = tab.client.get(f"/audio/{tab.items()[2]['id']}.wav")
    assert not soundfile.read(io.BytesIO(response.data))[0].any()


@pytest.mark.parametrize(
    ("query", "scores"),
    [
        ({"sort": "score"}, [0.9, 0.8, 0.7]),
        ({"sort": "lowest"}, [0.7, 0.8, 0.9]),
        ({"sort": "day"}, [0.7, 0.9, 0.8]),
        ({"sort": "verdict"}, [0.8, 0.7, 0.9]),
        ({"verdict": "unreviewed"}, [0.9]),
        ({"file": "0502t"}, [0.8]),
        ({"file": "%"}, []),
        ({"day": "buoy/2024-05-01"}, [0.7, 0.9]),
        ({"day": "buoy/1999-01-01"}, []),
        ({"label": "gunshot"}, []),
        ({"min_score": 0.8, "max_score": 0.85}, [0.8]),
    ],
)
def test_sorts_and_filters(tab, query, scores):
    tab.judge("rejected", None, "confirmed")
    assert [item["score"] for item in tab.items(**query)] == scores


def test_judging_pages_of_unreviewed_detections_skips_none(tmp_path):
    tab = Tab(write_folder(tmp_path, [detection(FIRST, 2 * n, n % 3) for n in range(23)]))
    pages, cursor = [], {}
    while items := tab.page(verdict="unreviewed", size=5, **cursor)["items"]:
        tab.send(*({"id": item["id"], "verdict": "rejected"} for item in items[1:]))
        pages.append([item["start"] for item in items])
        cursor = {"after": items[-1]["key"]}
    assert sorted(start for page in pages for start in page) == list(range(0, 46, 2))
    earlier = tab.page(size=5, before=cursor["after"] - 2)
    assert ([item["start"] for item in earlier["items"]], earlier["offset"]) == (pages[3], 15)


def test_moved_recordings_are_named_and_can_be_pointed_to(tab, tmp_path):
    moved = shutil.move(tmp_path / "audio/buoy", tmp_path / "disk2")
    assert f"{FIRST} is missing" in picture(tab, 0).json["error"]
    assert tab.client.get("/api/status?look=1").json["missing"] == {"count": 2, "example": FIRST}
    assert "--recordings" in update(tmp_path / "out").metrics["warnings"][0]
    assert tab.client.post("/api/recordings", json={"folder": f'"{moved}"'}).json == {"found": 2}
    assert picture(tab, 0).status_code == picture(Tab(tmp_path / "out"), 2).status_code == 200


def test_another_recording_of_the_same_name_is_refused(tab, tmp_path):
    assert picture(tab, 0).status_code == 200
    write_tones(tmp_path / "audio" / FIRST, channels=2, seed=1)
    assert "holds other sound" in picture(tab, 0).json["error"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "whales.example"},
        {"Host": "localhost.example:8765"},
        {"Host": "whales.example", "Origin": "http://whales.example"},
        {"Origin": "http://whales.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_hosts_and_origins_are_refused(tab, tmp_path, headers):
    key = tab.items()[0]["id"]
    changes = tab.request({"id": key, "verdict": "confirmed"})
    assert tab.client.post("/api/verdicts", json=changes, headers=headers).status_code == 403
    for address in ("/api/detections", f"/audio/{key}.wav", "/static/main.js"):
        assert tab.client.get(address, headers=headers).status_code == 403
    assert not verdicts_in(tmp_path / "out")


def test_only_the_audio_of_the_scan_is_served(tab, tmp_path):
    for address in (f"/audio/{FIRST}", "/audio/0.wav", "/static/../app.py", "/review.sqlite"):
        assert tab.client.get(address).status_code == 404
    assert picture(tab, 0, span=3600).status_code == 400
    write_tones(other := tmp_path / "audio/other.wav")
    for file, span_s, status in [(other, 1, 404), (other.name, 1, 404), (FIRST, 1e6, 400)]:
        window = {"file": file, "start": 0, "span": span_s}
        assert tab.client.get("/recording.wav", query_string=window).status_code == status


@pytest.mark.parametrize(
    "wrong",
    [
        {"id": "1"},
        {"reviewer": None},
        {"seen": {"a": {"ann": 1}}},
        {"changes": [1]},
        {"changes": [{"call": {}, "verdict": "confirmed"}]},
    ],
)
def test_a_malformed_request_gets_a_message(tab, tmp_path, wrong):
    request = tab.request({"id": tab.items()[0]["id"], "verdict": "confirmed"})
    response = tab.client.post("/api/verdicts", json=request | wrong)
    assert (response.status_code, verdicts_in(tmp_path / "out")) == (400, {})
    assert "The request needs" in response.json["error"]


def test_scripts_have_their_type_whatever_the_system_takes_them_for(tab, monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda *_, **__: ("text/plain", None))
    with tab.client.get("/static/main.js") as response:
        assert response.mimetype == "text/javascript"


@pytest.mark.slow
def test_the_largest_picture_and_sound_take_bounded_memory(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, seconds=1800, rate_hz=4000, channels=2)
    tab = Tab(write_folder(tmp_path, [], [scanned(FIRST, 1800)]))
    window = {"file": FIRST, "start": 0, "span": 1800, "speed": 64}
    for path, more in (
        ("/recording.png", {"high_hz": 1333}),
        ("/recording.png", {"high_hz": 2}),
        ("/recording.png", {"high_hz": 2000, "span": 1200}),
        ("/recording.wav", {"high_hz": 1333}),
    ):
        tracemalloc.start()
        status = tab.client.get(path, query_string=window | more).status_code
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (status, peak_bytes < 200e6) == (200, True), peak_bytes
    for more in ({"span": 1801}, {"high_hz": 1400}):
        assert tab.client.get("/recording.png", query_string=window | more).status_code == 400


def test_the_page_follows_the_rate_of_the_scan(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, [(20.5, 600, 1)], rate_hz=4000)
    tab = Tab(
        write_folder(
            tmp_path,
            [detection(FIRST, 20)],
            classes=[{"sample_rate_hz": 2000, "band_hz": [100, 800]}],
        )
    )
    assert tab.status()["views"][0]["high_hz"] == 800
    assert brightest(picture(tab, 0), top_hz=800) == pytest.approx((0.5, 600), rel=0.03)
    response = tab.client.get(f"/audio/{tab.items()[0]['id']}.wav")
    sound, rate_hz = soundfile.read(io.BytesIO(response.data))
    assert np.abs(np.fft.rfft(sound)).argmax() * rate_hz / len(sound) == pytest.approx(600)


@pytest.mark.filterwarnings("error")
def test_one_nan_does_not_blank_the_picture(tab, tmp_path):
    samples, rate_hz = soundfile.read(path := tmp_path / "audio" / FIRST)
    samples[round(18.5 * rate_hz)] = np.nan
    soundfile.write(path, samples, rate_hz, "FLOAT")
    tab = Tab(write_folder(tmp_path, ROWS))
    assert brightest(picture(tab, 0)) == pytest.approx((0.5, 100), rel=0.05)


def loudest_hz(response):
    sound, rate_hz = soundfile.read(io.BytesIO(response.data))
    return np.abs(np.fft.rfft(sound)).argmax() * rate_hz / len(sound)


def test_each_class_is_shown_in_its_own_band_and_time_and_is_audible(tmp_path):
    kinds = {"pulse": (100, [8, 14], 4, 10), "whistle": (48_000, [8000, 22_000], 0.5, 20_000)}
    write_tones(tmp_path / "audio" / FIRST, [(8, 20_000, 1)], seconds=12, rate_hz=48_000)
    classes = [
        {"label": label, "sample_rate_hz": rate_hz, "band_hz": band_hz, "clip_s": clip_s}
        for label, (rate_hz, band_hz, clip_s, _) in kinds.items()
    ]
    rows = [(FIRST, 1, 4, 8, "pulse", 0.9), (FIRST, 1, 7.75, 8.25, "whistle", 0.9)]
    config = {"classes": classes}
    samples, rate_hz = soundfile.read(path := tmp_path / "audio" / FIRST)
    samples[round(8.2 * rate_hz) : 9 * rate_hz] = samples[: round(0.8 * rate_hz)]
    pulse = 0.005 * np.sin(2 * np.pi * 10 * np.arange(rate_hz) / rate_hz)  # Louder fills its band.
    samples[round(5.5 * rate_hz) :][:rate_hz] += pulse
    soundfile.write(path, samples, rate_hz)
    tab = Tab(write_folder(tmp_path, rows, [scanned(FIRST, 12)], **config))
    for index, (view, item) in enumerate(zip(tab.status()["views"], tab.items(), strict=True)):
        *_, clip_s, tone_hz = kinds[view["label"]]
        place, above_hz = brightest(picture(tab, index), view["high_hz"] - view["low_hz"])
        assert view["tile_s"] == 3 * clip_s
        assert (place, view["low_hz"] + above_hz) == pytest.approx((0.53, tone_hz), rel=0.08)
        heard_hz = loudest_hz(tab.client.get(f"/audio/{item['id']}.wav?speed={view['speed']}"))
        assert heard_hz == pytest.approx(tone_hz * view["speed"], rel=0.02)
        assert 300 < heard_hz < 6000


def test_context_goes_on_into_the_next_file_but_not_across_a_pause(tmp_path):
    names = [FIRST, "buoy/20240501T060100Z.wav", "buoy/20240501T060500Z.wav"]
    for seed, name in enumerate(names):
        write_tones(tmp_path / "audio" / name, [(1, 100, 1)], seed=seed)
    rows = [detection(names[0], 58), detection(names[1], 58)]
    tab = Tab(write_folder(tmp_path, rows, [scanned(name) for name in names]))
    assert brightest(picture(tab, 0)) == pytest.approx((5.5 / 6, 100), rel=0.05)
    assert not np.asarray(Image.open(io.BytesIO(picture(tab, 1).data)))[:, 145:].any()
    window = {"file": names[1], "start": -5, "span": 10, "low_hz": 80, "high_hz": 130}
    zoomed = tab.client.get("/recording.png", query_string=window)
    assert brightest(zoomed, 50) == pytest.approx((0.65, 100 - 80), rel=0.05)
    (call,) = tab.client.get("/api/stretch", query_string=window).json["items"]
    assert (call["filename"], call["start"] + call["shift"]) == (FIRST, -2)


def test_a_short_sound_shows_in_a_view_of_many_minutes_and_contrast_darkens_the_noise(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, [(900, 100, 1)], seconds=1200, rate_hz=1000)
    tab = Tab(write_folder(tmp_path, [], [scanned(FIRST, 1200)]))
    address = f"/recording.png?file={FIRST}&start=0&span=1200&contrast="
    usual, stark = (tab.client.get(address + contrast) for contrast in "12")
    assert brightest(usual) == pytest.approx((0.75, 100), rel=0.05)
    levels = [np.asarray(Image.open(io.BytesIO(each.data))) for each in (usual, stark)]
    assert np.median(levels[1]) < np.median(levels[0])


def test_the_clips_of_a_deleted_recording_are_shown_but_not_audited(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, [(2.5, 100, 1)], seconds=6)
    scan_recordings(
        paths=tmp_path / "audio", output_dir=tmp_path / "out", threshold=0, keep_removed=True
    )
    (tmp_path / "audio" / FIRST).unlink()
    tab = Tab(tmp_path / "out")
    assert not tab.status(look=1)["missing"]["count"]
    top_hz = tab.status()["views"][0]["high_hz"]
    assert brightest(picture(tab, 0), top_hz)[1] == pytest.approx(100, rel=0.05)
    assert tab.client.get("/api/audit").json["next"] is None


def test_a_page_goes_on_from_its_last_tile_when_new_detections_have_come(tmp_path):
    rows = [detection(FIRST, 3 * n, 0.5 - n / 100) for n in range(4)]
    tab = Tab(write_folder(tmp_path, rows))
    last = tab.page(size=2)["items"][-1]
    write_folder(tmp_path, [*rows, detection(FIRST, 40), detection(FIRST, 50)])
    tab.site.refresh()
    page = tab.page(size=2, after=last["key"], anchor=last["id"])
    assert ([item["start"] for item in page["items"]], page["total"]) == ([6, 9], 6)
