"""Scans of simulated seasons, made without audio, and their days."""

import csv
from functools import cache

import numpy as np
from scipy import signal

from narw_tf.audio.decoder import AudioInfo
from narw_tf.models.windows import Grid
from narw_tf.outputs import write_csv
from narw_tf.presence import daily
from narw_tf.presence.days import Calendar
from narw_tf.presence.rule import Rule
from narw_tf.scan.deployments import read_sheet
from narw_tf.scan.noise import NoiseMeter
from narw_tf.scan.results import read_results
from narw_tf.scan.verdicts import read_verdicts
from tests.scans import UPCALL, write_scan

C, R, U = "confirmed", "rejected", "unsure"
RATE_HZ = 1000
GRID = Grid(2000, 128, RATE_HZ, band_hz=(26.0, 437.5))
FIN = {"label": "fin", "species": "FIWH", "call_type": "FIWH_20HZ"}


def white(seconds, rms, seed=0):
    return np.random.default_rng(seed).normal(0, rms, round(seconds * RATE_HZ))


def sea(seconds, gain_db=0, seed=0):
    """Louder at low frequencies, and swelling by a few decibels."""
    noise = signal.lfilter([1], [1, -0.6], white(seconds, 0.002, seed))
    return noise * (1 + 0.3 * np.sin(np.arange(len(noise)) / 2700)) * 10 ** (gain_db / 20)


def measured(samples, gaps_s=(), grid=GRID):
    """What a scan stores of one channel's noise."""
    samples = np.float32(samples)[:, None]
    meter = NoiseMeter(grid, AudioInfo(RATE_HZ, 1, len(samples), "ok"))
    meter.add(samples, samples)
    return meter.finish([gaps_s])


@cache
def _ten_minutes(is_dead):
    return measured(white(600, 1e-4) if is_dead else sea(600))[0]


def heard(duration_s=600, *channels, **fields):
    """A recording for `season`. Each channel is `dead`, `clipped`, or the sea so many dB louder."""
    rows = []
    for channel in channels or [0]:
        minutes = np.resize(_ten_minutes(channel == "dead"), -(-int(duration_s) // 60))
        minutes["clipped_share"] = 0.1 * (channel == "clipped")
        for name in ("level_db", "floor_db", "spectrum_db"):
            minutes[name] += 0 if isinstance(channel, str) else channel
        rows.append(minutes)
    return {"duration_s": duration_s, "channels": len(rows), "noise": np.stack(rows), **fields}


def name(day, hour=6, recorder="buoy", zone="Z"):
    return f"{recorder}/202405{day:02}T{hour:02}0000{zone}.wav"


def call(filename, start_s, verdict=None, channel=1, label="upcall", other_label=""):
    return filename, channel, start_s, start_s + 2, label, verdict, other_label


def write_sheet(path, text):
    path.write_text("\n".join(line.strip() for line in text.strip().splitlines()), encoding="utf-8")
    return path


def season(root, recordings, calls=(), classes=(UPCALL,), sheet=None, **settings):
    """Write root/scan. `recordings` are those of `write_scan`, or names of ten minutes of sea."""
    if not isinstance(recordings, dict):
        recordings = {filename: heard() for filename in recordings}
    root.mkdir(exist_ok=True)
    if sheet:
        settings["deployments"] = read_sheet(write_sheet(root / "sheet.csv", sheet)).to_json()
    detections = [(*row[:5], 0.9) for row in calls]
    settings = {"sensitivity_db": None, **settings}
    folder = write_scan(root / "scan", root / "audio", detections, recordings, classes, **settings)
    judge(folder, calls)
    return folder


def judge(folder, calls):
    header = ["filename", "channel", "start", "end", "label", "verdict", "other_label"]
    write_csv(folder / "reviewed.csv", header, [row for row in calls if row[5]])


def presence(folder, *columns, timezone=None, **rule):
    """Those columns of each row of presence.csv, as text."""
    scan = read_results(folder)
    calendar = Calendar.of(scan, timezone)
    days, calls = calendar.place(read_verdicts(folder, scan).calls)
    rows = daily.presence_rows(daily.Presence(scan, calendar, days, Rule(**rule)).count(calls))
    cells = [tuple(str(row[daily.HEADER.index(column)]) for column in columns) for row in rows]
    return [row[0] for row in cells] if len(columns) == 1 else cells


def warnings_of(folder, timezone=None):
    scan = read_results(folder)
    return " ".join([*scan.warnings, *Calendar.of(scan, timezone).warnings])


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
