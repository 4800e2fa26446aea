"""A scan of simulated upcalls, and of a song whose units the model takes for better ones."""

import numpy as np
import soundfile
from narw_tf.review.store import Store

import narw_tf
from narw_tf.review.review import Change, Review

RATE_HZ, SLOT_S, SLOTS = 1000, 12, 16


def write_recordings(folder, seed=0):
    """Two files, in which a call and a unit of song take turns, each in the middle of a slot."""
    rng, time_s = np.random.default_rng(seed), np.arange(RATE_HZ) / RATE_HZ
    folder.mkdir(parents=True)
    for day in (1, 2):
        slots = rng.normal(0, 0.02, (SLOTS, SLOT_S * RATE_HZ))
        for number, slot in enumerate(slots):
            low_hz, rise_hz, level = (70, 60, 0.03) if number % 2 else (130, 80, 0.011)
            cycles = (low_hz + rng.uniform(-4, 4)) * time_s + rise_hz * time_s**3 / 3
            sweep = level * rng.uniform(0.9, 1.2) * np.sin(2 * np.pi * cycles)
            slot[SLOT_S * RATE_HZ // 2 :][:RATE_HZ] += sweep
        soundfile.write(folder / f"2024050{day}T060000Z.wav", slots.ravel(), RATE_HZ)
    return folder


def scan(recordings, folder, model="bundled-1", **settings):
    usual = {"paths": recordings, "model": model, "threshold": 0.3, "output_dir": folder}
    narw_tf.scan_recordings(narw_tf.DetectConfig(**usual | settings))
    return opened(folder)


def opened(folder):
    return Review(folder, Store(folder))


def kinds(review):
    """Which rows are calls, and which are song."""
    slots, within_ms = np.divmod(review.rows["start_ms"].to_numpy(), SLOT_S * 1000)
    is_sound = np.abs(within_ms - 5500) < 1500
    return is_sound & (slots % 2 == 0), is_sound & (slots % 2 == 1)


def judge(review, numbers=None):
    """Confirm the calls among these rows, or among all, and reject the rest."""
    is_call, ids = kinds(review)[0], review.rows["id"]
    numbers = range(len(ids)) if numbers is None else numbers
    review.judge([Change(ids[n], "confirmed" if is_call[n] else "rejected") for n in numbers])
