"""Scanned folders made from plain rows, for tests that are not about the scan itself."""

import json

import numpy as np

from narw_tf.audio.decoder import AudioInfo
from narw_tf.models.windows import Grid
from narw_tf.recordings import storage
from narw_tf.scan import inventory
from narw_tf.scan.database import DATABASE_FILE, Entry, Scan, ScoreState, connect, packed
from narw_tf.scan.description import describe

UPCALL = {
    **{"label": "upcall", "species": "RIWH", "call_type": "RW_UPCALL", "threshold": 0.0},
    **{"sample_rate_hz": 1000, "band_hz": [26.0, 437.5], "clip_s": 2.0, "gap_s": 2.0},
}


def write_scan(folder, root, detections, recordings=None, classes=(UPCALL,), **settings):
    """Fill a folder's scores.sqlite, replacing any. `scan.folder.write_tables` gives it its tables.

    Args:
        root: Where the recordings lie. Those that exist are read for their sound and length.
        detections: Rows of `filename, channel, start_s, end_s, label, score`.
        recordings: By filename, a dict with any of `duration_s` (60), `channels`, `rate_hz`,
            `noise` (an array as `NoiseMeter` gives) and the fields of `Entry`, such as
            `gaps_s={1: [(0, 5)]}`, or `info=None, failure="unreadable"`. Default: those of the
            detections.
        classes: As in config.json. What one leaves out is as for the upcall, but for its species.
        settings: Such as `timezone`, `command="search"`, or `sensitivity_db=None`, which says that
            conditions were measured.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DATABASE_FILE).unlink(missing_ok=True)
    if recordings is None:
        recordings = {
            name: {"channels": max(row[1] for row in detections if row[0] == name)}
            for name in dict.fromkeys(row[0] for row in detections)
        }
    classes = [UPCALL | {"species": "", "call_type": ""} | sound for sound in classes]
    first, ids = classes[0], {name: number for number, name in enumerate(recordings, 1)}
    window = round(first["clip_s"] * first["sample_rate_hz"])
    grid = Grid(
        window, 128, first["sample_rate_hz"], gap_s=first["gap_s"], band_hz=first["band_hz"]
    )
    state = ScoreState(0, 0, None, 0, json.dumps({c["label"]: c["threshold"] for c in classes}))
    with connect(folder / DATABASE_FILE, create=True) as database:
        database.execute("PRAGMA synchronous = OFF")
        scan = Scan(folder, database)
        with scan.changing():
            scan.save_model(sha256 := first.get("model_sha256", "0"), grid, classes)
            scan.remember(
                **{"command": "detect", "paths": [str(root)], **settings}, models=[sha256]
            )
            for name, fields in recordings.items():
                fields = dict(fields)
                noise = fields.pop("noise", None)
                scan.save_entries([entry := _entry(ids[name], root / name, **fields)])
                if entry.info:
                    cells = (entry.id, 1, *state, None if noise is None else packed(noise))
                    query = "INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
                    database.execute(query, (*cells, packed(np.zeros((0, 0, 0), np.float32))))
            database.executemany(
                "INSERT INTO detections (recording, channel, start_ms, end_ms, label, score, "
                "centre, model, is_measured) VALUES (?, ?, ?, ?, ?, ?, ?, 1, 1)",
                (
                    (ids[name], channel, round(start * 1000), round(end * 1000), label, score, n)
                    for n, (name, channel, start, end, label, score) in enumerate(detections)
                ),
            )
        scan.reload()
        describe(scan)
    return folder


def _entry(id_, path, duration_s=60, channels=1, rate_hz=2000, **fields):
    if path.is_file():
        entry = inventory.identify(path, storage.stat(path))._replace(id=id_)
    else:
        info = AudioInfo(rate_hz, channels, round(duration_s * rate_hz), "ok", 16)
        entry = Entry(id_, path, info=info, sound=f"sound of {path.parent.name}/{path.name}")
    gaps_s = {n + 1: [] for n in range(entry.info.channels if entry.info else 0)}
    return entry._replace(**fields | {"gaps_s": gaps_s | fields.get("gaps_s", {})})
