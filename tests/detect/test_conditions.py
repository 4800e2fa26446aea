"""conditions.csv, from simulated audio through a whole scan."""

import sqlite3
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest
from scipy import signal

import narw_tf
from narw_tf.audio.decoder import AudioInfo
from narw_tf.outputs import read_json
from narw_tf.scan import scorer
from narw_tf.scan.noise import NoiseMeter
from narw_tf.scan.scores import Grid, Scorer
from tests.detect.tones import rows, write, write_facts
from tests.recordings.harp import write_harp

RATE_HZ = 1000


def white(seconds, rms, seed=0):
    return np.random.default_rng(seed).normal(0, rms, seconds * RATE_HZ)


def sea(seconds, gain_db=0, seed=0):
    """Louder at low frequencies, and swelling by a few decibels."""
    swell = 1 + 0.3 * np.sin(np.arange(seconds * RATE_HZ) / 2700)
    return (
        signal.lfilter([1], [1, -0.6], white(seconds, 0.002, seed)) * swell * 10 ** (gain_db / 20)
    )


def counts(seconds, most=2):
    return np.random.default_rng(0).integers(-most, most + 1, seconds * RATE_HZ) / 32768


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Write files by their names, scan them with a deaf model, and return the hours."""

    def deaf(model):
        grid = Grid.of(model)
        return Scorer(grid, lambda x: np.zeros((grid.windows(len(x)), 1), np.float32), 1)

    monkeypatch.setattr(scorer, "make_scorer", deaf)
    model = write_facts(tmp_path / "model.keras", ("noise", "upcall"))

    def run(files=(), subtype="FLOAT", **settings):
        if not isinstance(files, dict):
            files = {f"b_202405{day:02}T120000Z.wav": each for day, each in enumerate(files, 1)}
        for name, samples in files.items():
            write(tmp_path / "audio" / name, samples, RATE_HZ, subtype=subtype)
        places = {"paths": tmp_path / "audio", "model": model, "output_dir": tmp_path / "out"}
        narw_tf.scan_recordings(narw_tf.DetectConfig(**places | settings))
        return rows(tmp_path / "out" / "conditions.csv")

    return run


def states(hours):
    return [hour["state"] for hour in hours]


def test_the_level_of_flat_noise_is_its_power_in_the_band(scan):
    (hour,) = scan([white(300, 0.1)])
    share = (float(hour["high_hz"]) - float(hour["low_hz"])) / 500
    assert float(hour["level_p50_db"]) == pytest.approx(-20 + 10 * np.log10(share), abs=0.3)
    assert (hour["start_time"], hour["seconds"]) == ("2024-05-01T12:00:00+00:00", "300.0")


@pytest.mark.parametrize(
    ("samples", "subtype"),
    [
        (counts(120), "PCM_16"),
        (counts(120) + 0.1, "PCM_16"),
        (counts(120) * 2000, "PCM_16"),
        (counts(120) * 256, "PCM_U8"),
        (white(120, 1e-5), "PCM_24"),
        (white(120, 1e-3) + 1e-3 * np.sin(np.arange(120_000) * 0.377), "FLOAT"),
        (signal.lfilter([1], [1, -0.8], white(1200, 2 / 32768)), "PCM_16"),
        (np.zeros(120_000), "PCM_16"),
    ],
)
def test_a_wholly_dead_deployment_is_dead_at_any_gain(scan, samples, subtype):
    assert states(scan([samples], subtype)) == ["dead"]


def test_an_hour_that_is_dead_in_two_bands_is_one_hour(scan, tmp_path):
    other = write_facts(tmp_path / "fin.keras", ("noise", "fin"), sample_rate_hz=500)
    assert states(scan([counts(120)], model=[tmp_path / "model.keras", other])) == ["dead"] * 2
    assert read_json(tmp_path / "out" / "metrics.json")["hours_by_state"] == {"dead": 1}


def test_dead_hours_are_not_the_quiet_ones(scan):
    hum = signal.lfilter([1], [1, -0.8], white(1200, 1e-5))
    assert states(scan([counts(120), hum, sea(120), counts(120)])) == ["dead", "dead", "ok", "dead"]


@pytest.mark.parametrize(("gain_db", "subtype"), [(-30, "PCM_16"), (-70, "PCM_24"), (110, "FLOAT")])
def test_the_sea_is_alive_at_any_gain(scan, gain_db, subtype):
    assert states(scan([sea(600, gain_db)], subtype)) == ["ok"]


def test_noise_masks_an_hour_and_a_tone_does_not(scan):
    tone = 0.1 * np.sin(2 * np.pi * 0.133 * np.arange(120_000))
    hours = scan([sea(120), sea(120, 10), sea(120, 20), sea(120) + tone])
    assert states(hours) == ["ok", "ok", "masked", "ok"]
    assert [float(h["noise_rise_db"]) for h in hours] == pytest.approx([0, 10, 20, 0], abs=0.7)


def test_a_whole_day_under_a_ship_does_not_outweigh_a_quiet_hour(scan):
    ship = {f"b_20240502T{hour:02}0000Z.wav": sea(600, 20, hour) for hour in range(12)}
    assert states(scan({"b_20240501T230000Z.wav": sea(600), **ship})) == ["ok"] + ["masked"] * 12


def test_a_quiet_scrap_does_not_mask_the_rest(scan):
    assert states(scan([sea(5, -20), sea(300), sea(300, seed=1)])) == ["ok"] * 3


@pytest.mark.parametrize("limit", [1, 0.4])
def test_clipping_is_found_also_below_full_scale(scan, limit):
    samples = np.clip(sea(120, 50) * limit, -limit, limit)
    (hour,) = scan([samples], "PCM_16")
    assert hour["state"] == "clipped"
    assert float(hour["clipped_share"]) == pytest.approx(np.mean(abs(samples) == limit), abs=0.03)


def test_each_channel_has_its_own_gain_and_state(scan):
    hours = scan([np.column_stack([sea(120), sea(120, 25), counts(120)])])
    assert [(h["channel"], h["state"]) for h in hours] == [("1", "ok"), ("2", "ok"), ("3", "dead")]


def test_dropouts_are_left_out_of_the_seconds_and_the_level(scan):
    broken = sea(300) * (np.arange(300_000) % 10_000 < 3000)
    whole, rest = scan([sea(300), broken])
    assert float(rest["seconds"]) == pytest.approx(90, abs=0.1)
    assert float(rest["level_p10_db"]) == pytest.approx(float(whole["level_p10_db"]), abs=1)


def test_a_new_zone_and_sensitivity_need_no_scan(scan, monkeypatch):
    before = scan({"b_20240501_235900.wav": np.concatenate([sea(60), sea(30, 6)])})
    monkeypatch.setattr(scorer, "make_scorer", lambda _: pytest.fail("It scanned again."))
    after = scan(timezone="+05:30", sensitivity_db=-170)
    assert [(h["start_time"], h["seconds"], h["level_re"]) for h in after] == [
        ("2024-05-01T23:00:00+05:30", "60.0", "1 uPa"),
        ("2024-05-02T00:00:00+05:30", "30.0", "1 uPa"),
    ]
    levels_db = [float(hour["level_p50_db"]) for hour in before + after]
    assert np.subtract(levels_db, levels_db[0]) == pytest.approx([0, 6, 170, 176], abs=1)


def test_the_stretches_of_a_harp_file_lie_in_their_own_hours(scan, tmp_path):
    blocks = [
        (datetime(2017, 7, 16, 3 * n), (sea(75, 20 * n) * 32768).astype("<i2")) for n in (0, 1)
    ]
    (tmp_path / "audio").mkdir()
    write_harp(tmp_path / "audio" / "A_170716_000000.x.wav", blocks, RATE_HZ)
    assert [(h["start_time"][11:], h["seconds"], h["state"]) for h in scan()] == [
        ("00:00:00", "75.0", "ok"),
        ("03:00:00", "75.0", "masked"),
    ]


def test_files_without_a_clock_have_their_own_rows_and_can_be_dated_later(scan, tmp_path):
    hours = scan({"010524-0600.wav": sea(400), "020524-0600.wav": counts(400)})
    assert [(h["start_time"], h["filename"][:2]) for h in hours] == [("", "01"), ("", "02")]
    settings = {"directory": tmp_path / "out", "serve": False, "time_pattern": "%d%m%y-%H%M"}
    narw_tf.serve_review(narw_tf.ReviewConfig(**settings))
    days = rows(tmp_path / "out" / "presence.csv")
    assert [day["result"] for day in days] == ["NOT_DETECTED", "NOT_AVAILABLE"]


def test_files_that_an_earlier_release_scanned_are_not_measured(scan, tmp_path):
    scan([counts(60)])
    with closing(sqlite3.connect(tmp_path / "out" / "scores.sqlite")) as database:
        database.execute("DROP TABLE noise")
    assert states(scan({"b_20240502T120000Z.wav": sea(60)})) == ["not_measured", "ok"]


@pytest.mark.parametrize("band_hz", [(15, 28), (26, 438)])
def test_the_measurement_does_not_depend_on_how_the_audio_arrives(band_hz):
    samples = sea(530).astype(np.float32)[:, None]

    def measured(pieces):
        meter = NoiseMeter(
            Grid(4000, 128, RATE_HZ, band_hz=band_hz), AudioInfo(RATE_HZ, 1, 530_000, "ok")
        )
        for piece in np.array_split(samples, pieces):
            meter.add(piece, piece)
        return meter.finish([[]]).view(np.float32)

    np.testing.assert_allclose(measured(397), measured(1), rtol=1e-5)


@pytest.mark.slow
def test_no_hour_of_the_real_recordings_is_dead_or_masked(scan, shared_data):
    assert set(states(scan(paths=shared_data / "recordings"))) == {"ok"}
