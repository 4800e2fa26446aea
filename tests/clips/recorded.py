"""Recordings and databases whose samples say where they came from."""

import pickle

import h5py
import numpy as np
import soundfile

from narw_tf import RunConfig
from narw_tf.run.plan import make_plan
from tests.support import sound


def write_recording(path, seconds, calls_s=(), channels=1):
    """Noise that no other file or channel shares, with a sweep of 0.5 s at each call."""
    rng = np.random.default_rng(list(str(path.parts[-2:]).encode()))
    samples = rng.normal(0, 0.02, (round(seconds * 1000), channels))
    for start_s in calls_s:
        samples[round(start_s * 1000) :][:500, 0] = sound(rng, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 1000)


def write_table(path, rows, header="filename,start,end,label"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def write_deployment(root, calls_s, seconds=120, extra_rows=()):
    """The flags for recordings with calls at the given times, and a table among them."""
    for name, starts_s in calls_s.items():
        write_recording(root / name, seconds, starts_s)
    rows = [(name, s, s + 0.5, "upcall") for name, starts_s in calls_s.items() for s in starts_s]
    return {"data": root, "annotations": write_table(root / "calls.csv", [*rows, *extra_rows])}


def write_database(path, groups, rate_hz=1000, protocol=0, seconds=0.5):
    """Ketos's layout. `groups` maps a group's name to rows of filename, offset and label."""
    rng = np.random.default_rng(0)
    kind = [
        ("data", "<f4", (round(rate_hz * seconds),)),
        *[("filename", "S100"), ("id", "<u4"), ("label", "u1"), ("offset", "<f8")],
    ]
    attributes = {"transform_log": [], "rate": rate_hz, "type": "Waveform"}
    with h5py.File(path, "w") as file:
        for group, places in groups.items():
            rows = [
                (sound(rng, label, rate_hz, seconds), name.encode(), index, label, offset_s)
                for index, (name, offset_s, label) in enumerate(places)
            ]
            table = file.create_dataset(
                f"{group}/data", data=np.array(rows, kind), compression="gzip", fletcher32=True
            )
            table.attrs["audio_repres"] = np.bytes_(pickle.dumps(attributes, protocol))
    return path


def database_rows(*filenames, clips=10):
    return [(name, 2 * index, index % 2) for name in filenames for index in range(clips)]


def plan_for(**settings):
    return make_plan(RunConfig(scenario="imbalanced_scratch", **settings))


def places(clips, label=None):
    """The recording, start in seconds and channel that each clip's name states."""
    names = clips.filenames if label is None else clips.filenames[clips.labels == label]
    parts = [[*name.split("@"), "ch1"] for name in names]
    return [(part[0], float(part[1][:-1]), int(part[2][2:])) for part in parts]


def everywhere(plan, label=None):
    return [place for clips in plan.clips.by_name().values() for place in places(clips, label)]


def has_note(plan, *phrases):
    return any(all(phrase in note for phrase in phrases) for note in plan.notes)
