"""conditions.csv, from simulated audio through the meter."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import narw_tf
from experiments.dead_hydrophone import DEAD, read
from narw_tf.audio.decoder import AudioInfo
from narw_tf.recordings.recording import Recording
from narw_tf.scan import conditions
from narw_tf.scan.deployments import Sheet
from narw_tf.scan.noise import MINUTE, NoiseMeter
from tests.presence.seasons import GRID, RATE_HZ, measured, sea, white

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


def table(files, gaps_s=None, sensitivity_db=None):
    """The hours of files, each a start or a `Recording` with its channels' samples."""
    recordings, durations_s, noise, gaps = [], {}, {}, {}
    for number, (start, *channels) in enumerate(files):
        file = start if isinstance(start, Recording) else Recording(str(number), Path(), start, "b")
        own = (gaps_s or {}).get(number, [])
        recordings.append(file)
        durations_s[file.name] = len(channels[0]) / RATE_HZ
        noise[file.name] = np.concatenate([measured(samples, own) for samples in channels])
        gaps[file.name] = dict.fromkeys(range(1, len(channels) + 1), own)
    stored = (recordings, durations_s, gaps, lambda file: noise[file.name])
    return conditions.listening_conditions(*stored, GRID, Sheet(), sensitivity_db)


def days(*audio, file_s=3600, **options):
    """The hours of a recorder that has this audio at noon, day after day."""
    files = [
        (NOON + timedelta(day, first / RATE_HZ), samples[first : first + file_s * RATE_HZ])
        for day, samples in enumerate(audio)
        for first in range(0, len(samples), file_s * RATE_HZ)
    ]
    return table(files, **options)


def states(hours):
    return list(hours["state"])


def dead(kind, seconds=600, seed=0, day=0):
    generators = np.random.default_rng(seed), np.random.default_rng([seed, day, 1])
    return 1e-4 * DEAD[kind](*generators, seconds * RATE_HZ)


def counts(seconds):
    return np.random.default_rng(0).integers(-2, 3, seconds * RATE_HZ) / 32768


def test_the_level_of_flat_noise_is_its_power_in_the_band():
    (hour,) = days(white(300, 0.1)).itertuples()
    share = (hour.high_hz - hour.low_hz) / 500
    assert hour.level_p50_db == pytest.approx(-20 + 10 * np.log10(share), abs=0.3)
    assert (hour.start_time, hour.seconds) == ("2024-05-01T12:00:00+00:00", 300)


@pytest.mark.parametrize("file_s", [600, 10])
@pytest.mark.parametrize("kind", DEAD)
def test_a_dead_hydrophone_is_found_alone_and_where_it_outnumbers_the_sea(kind, file_s):
    audio = [dead(kind, day=day) for day in range(3)]
    assert states(days(*audio, file_s=file_s)) == ["dead"] * 3
    hours = days(*(100 * samples for samples in audio[:2]), sea(600), audio[2], file_s=file_s)
    assert states(hours) == ["dead", "dead", "ok", "dead"]


def test_a_minute_an_hour_is_judged_by_the_day():
    hours = [NOON + timedelta(hours=n) for n in range(24)]
    audio = [sea(60, seed=n) if n < 12 else dead("pink", 60, day=n) for n in range(24)]
    assert states(table(zip(hours, audio, strict=True))) == ["ok"] * 12 + ["dead"] * 12


@pytest.mark.parametrize("samples", [counts(60), counts(60) + 0.1, counts(60) * 2000])
def test_a_minute_of_a_few_counts_is_dead_at_any_gain(samples):
    assert states(days(samples)) == ["dead"]


def test_days_of_half_a_minute_are_judged_together():
    audio = [*(sea(30, seed=n) for n in range(7)), *np.split(counts(210), 7)]
    assert states(days(*audio)) == ["ok"] * 7 + ["dead"] * 7


def test_clips_of_a_few_seconds_are_not_called_dead_for_being_alike():
    assert set(states(table([(None, sea(7, seed=n)) for n in range(60)]))) == {"ok"}


def test_steady_noise_is_alive_only_with_the_shape_and_the_level_of_the_sea():
    def shaped(hz, seed):
        spectrum, bins_hz = np.fft.rfft(white(900, 0.001, seed)), np.fft.rfftfreq(900_000, 0.001)
        return np.fft.irfft(spectrum * (1 + 3 * np.exp(-(((bins_hz - hz) / 30) ** 2))))

    restless = shaped(100, 0) * (1 + 0.3 * np.sin(np.arange(900_000) / 5000))
    hours = days(restless, shaped(100, 1) / 1.5, shaped(300, 2), shaped(100, 3) / 30)
    assert states(hours) == ["ok", "ok", "dead", "dead"]


def test_digital_silence_is_dead_and_a_sliver_of_an_hour_is_not():
    files = [(NOON - timedelta(minutes=5), sea(300.17)), (NOON + timedelta(1), np.zeros(60_000))]
    hours = table(files, {1: [(0, 60)]})
    assert list(zip(hours["seconds"], hours["state"], strict=True)) == [
        (300, "ok"),
        (0.17, "ok"),
        (0, "dead"),
    ]
    assert states(days(sea(0.1))) == ["ok"]


@pytest.mark.parametrize("gain_db", [-70, 110])
def test_the_sea_is_alive_at_any_gain(gain_db):
    assert states(days(sea(600, gain_db))) == ["ok"]


def test_noise_masks_an_hour_and_a_tone_does_not():
    tone = 0.1 * np.sin(2 * np.pi * 0.133 * np.arange(120_000))
    hours = days(sea(120), sea(120, 10), sea(120, 20), sea(120) + tone)
    assert states(hours) == ["ok", "ok", "masked", "ok"]
    assert list(hours["noise_rise_db"]) == pytest.approx([0, 10, 20, 0], abs=0.7)


def test_a_whole_day_under_a_ship_does_not_outweigh_a_quiet_hour():
    ship = [(NOON + timedelta(hours=12 + n), sea(600, 20, n)) for n in range(12)]
    assert states(table([(NOON, sea(600)), *ship])) == ["ok"] + ["masked"] * 12


def test_a_quiet_scrap_does_not_mask_the_rest():
    assert states(days(sea(5, -20), sea(300), sea(300, seed=1))) == ["ok"] * 3


@pytest.mark.parametrize("limit", [1, 0.4])
def test_clipping_is_found_also_below_full_scale(limit):
    samples = np.clip(sea(120, 50) * limit, -limit, limit)
    (hour,) = days(samples).itertuples()
    assert hour.state == "clipped"
    assert hour.clipped_share == pytest.approx(np.mean(abs(samples) == limit), abs=0.03)


def test_each_channel_has_its_own_gain_and_state():
    hours = table([(NOON, sea(120), sea(120, 25), counts(120))])
    assert (list(hours["channel"]), states(hours)) == ([1, 2, 3], ["ok", "ok", "dead"])


def test_dropouts_are_left_out_of_the_seconds_and_the_level():
    broken = sea(300) * (np.arange(300_000) % 10_000 < 3000)
    gaps_s = {1: [(s + 3, s + 10) for s in range(0, 300, 10)]}
    whole, rest = days(sea(300), broken, gaps_s=gaps_s).itertuples()
    assert (rest.seconds, rest.state) == (90, "ok")
    assert rest.level_p10_db == pytest.approx(whole.level_p10_db, abs=1)


def test_hours_are_those_of_the_clock_and_levels_those_of_the_calibration():
    files = [(datetime.fromisoformat("2024-05-01T23:59+05:30"), np.append(sea(60), sea(30, 6)))]
    plain, calibrated = table(files), table(files, sensitivity_db=-170)
    assert calibrated[["start_time", "seconds", "level_re"]].to_numpy().tolist() == [
        ["2024-05-01T23:00:00+05:30", 60, "1 uPa"],
        ["2024-05-02T00:00:00+05:30", 30, "1 uPa"],
    ]
    levels_db = np.append(plain["level_p50_db"], calibrated["level_p50_db"])
    assert levels_db - levels_db[0] == pytest.approx([0, 6, 170, 176], abs=1)


def test_the_stretches_of_a_duty_cycled_file_lie_in_their_own_hours():
    file = Recording("a", Path(), NOON, "b", ((120, NOON + timedelta(hours=3)),))
    hours = table([(file, np.append(sea(120), sea(120, 20)))])
    assert list(hours["start_time"].str[11:16]) == ["12:00", "15:00"]
    assert states(hours) == ["ok", "masked"]


def test_files_without_a_clock_have_their_own_rows():
    hours = table([(None, sea(3660)), (None, counts(400))])
    assert hours[["start_time", "filename", "offset_s", "state"]].to_numpy().tolist() == [
        ["", "0", 0, "ok"],
        ["", "0", 3600, "ok"],
        ["", "1", 0, "dead"],
    ]


def test_an_hour_that_is_dead_in_two_bands_is_one_hour():
    hours = days(counts(120), sea(120))
    assert conditions.hours_by_state(hours.iloc[[0, 0, 1]]) == {"dead": 1, "ok": 1}


def test_batches_change_no_hour(monkeypatch):
    files = [(NOON + timedelta(n, 42_900), sea(600, 6 * n, n)) for n in range(4)]
    whole = table(files)
    monkeypatch.setattr(conditions, "_BATCH_MINUTES", 1)
    assert table(files).equals(whole)


def test_minutes_without_a_floor_or_detail_still_tell_the_dead_from_the_sea():
    form = [("level_db", "f4", 32), ("spectrum_db", "f4", 6), ("unsteadiness", "f4")]
    form += [("rms", "f4"), ("distinct_values", "f4"), ("clipped_share", "f4")]
    noise = {}
    for number, samples in enumerate([sea(600), dead("white"), dead("pink"), dead("hum")]):
        minutes = measured(samples)
        noise[str(number)] = np.zeros(minutes.shape, form)
        for field in ("level_db", "spectrum_db"):
            noise[str(number)][field] = minutes[field]
    files = [Recording(n, Path(), NOON + timedelta(int(n)), "b") for n in (*noise, "4")]
    sizes = ({file.name: value for file in files} for value in (600, {1: []}))
    hours = conditions.listening_conditions(
        files, *sizes, lambda f: noise.get(f.name), GRID, Sheet(), None
    )
    assert states(hours) == ["ok", "dead", "dead", "dead", "not_measured"]


@pytest.mark.parametrize("band_hz", [(15, 28), (26, 438)])
def test_the_measurement_does_not_depend_on_how_the_audio_arrives(band_hz):
    samples = np.column_stack([sea(530), sea(530, seed=1)]).astype(np.float32)
    grid = replace(GRID, window_samples=4000, band_hz=band_hz)
    meter = NoiseMeter(grid, AudioInfo(RATE_HZ, 2, len(samples), "ok"))
    for piece in np.array_split(samples, 397):
        meter.add(piece, piece[:0])
        meter.add(piece[:0], piece)
    in_pieces, whole = meter.finish([[], []])[1], measured(samples[:, 1], grid=grid)[0]
    for field in MINUTE.names:
        tolerance = 1 if field == "detail" else 1e-3
        np.testing.assert_allclose(in_pieces[field], whole[field], atol=tolerance)


@pytest.mark.slow
def test_no_five_minutes_of_the_real_recordings_are_dead(shared_data):
    for path in sorted((shared_data / "recordings").glob("*/*")):
        samples = read(path)
        for piece in np.array_split(samples, len(samples) // 300_000):
            assert states(days(piece)) == ["ok"], path


@pytest.mark.slow
def test_a_scan_of_the_real_recordings_has_only_usable_hours(shared_data, tmp_path):
    narw_tf.scan_recordings(paths=shared_data / "recordings", output_dir=tmp_path)
    assert set(states(narw_tf.open_scan(tmp_path).conditions)) == {"ok"}
