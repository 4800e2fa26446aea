"""A scan of simulated upcalls, and of a song whose units the model takes for better ones."""

import numpy as np
import soundfile

import narw_tf
from narw_tf.scan.results import read_results
from narw_tf.scan.verdicts import read_verdicts
from tests.review.folders import Tab

RATE_HZ, SLOT_S, SLOTS = 1000, 12, 16


def write_recordings(folder, seed=0):
    """Two files, in which a call and a unit of song take turns, each in the middle of a slot."""
    rng, time_s = np.random.default_rng(seed), np.arange(RATE_HZ) / RATE_HZ
    folder.mkdir(parents=True)
    for day in (1, 2):
        slots = rng.normal(0, 0.02, (SLOTS, SLOT_S * RATE_HZ))
        for number, slot in enumerate(slots):
            low_hz, rise_hz, level = (90, 100, 0.03) if number % 2 else (150, 70, 0.012)
            cycles = (low_hz + rng.uniform(-4, 4)) * time_s + rise_hz * time_s**3 / 3
            sweep = level * rng.uniform(0.9, 1.2) * np.sin(2 * np.pi * cycles)
            slot[SLOT_S * RATE_HZ // 2 :][:RATE_HZ] += sweep
        soundfile.write(folder / f"2024050{day}T060000Z.wav", slots.ravel(), RATE_HZ)
    return folder


def scan(recordings, folder, model="bundled", **settings):
    usual = {"paths": recordings, "model": model, "threshold": 0.3, "output_dir": folder}
    narw_tf.scan_recordings(narw_tf.DetectConfig(**usual | settings))
    return opened(folder)


def opened(folder):
    return read_verdicts(folder, read_results(folder))


def kinds(verdicts):
    """Which rows are calls, and which are song."""
    slots, within_ms = np.divmod(verdicts.calls["start_ms"].to_numpy(), SLOT_S * 1000)
    is_sound = np.abs(within_ms - 5500) < 1500
    return is_sound & (slots % 2 == 0), is_sound & (slots % 2 == 1)


def judge(folder, numbers=None, verdict=None):
    """Confirm the calls among these rows, or among all, and reject the rest."""
    verdicts, tab = opened(folder), Tab(folder)
    is_call, ids = kinds(verdicts)[0], verdicts.calls["id"]
    tab.items()
    changes = [
        {"id": ids[n], "verdict": verdict or ("confirmed" if is_call[n] else "rejected")}
        for n in (range(len(ids)) if numbers is None else numbers)
    ]
    tab.send(*changes)
    tab.site.close()
    return opened(folder)
