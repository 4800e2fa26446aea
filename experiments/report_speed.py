"""Time and peak memory of `python -m narw_tf.report` on simulated recorder-years.

  python -m experiments.report_speed [--recorders=10] [--days=365] [--keep=FOLDER]

The scans' tables are simulated, not scanned: a file for each hour, 20,000 detections a year of
which 1,000 have a verdict, a gap, a dead hydrophone and passing ships.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

DETECTIONS_A_DAY, VERDICTS_A_DAY = 55, 3
DEPLOYMENT = {
    **dict.fromkeys(("deployment_organization_code", "analysis_organization_code"), "SIMULATED"),
    **dict.fromkeys(("project_name", "project_funding", "points_of_contact"), "simulated"),
    **dict.fromkeys(("recording_device_code", "recording_device_type_code"), "SIMULATED"),
    **dict.fromkeys(("site_code", "analysis_detector_code", "analysis_protocol_reference"), "SIM"),
    **{"deployment_latitude": 42.4, "deployment_longitude": -70.3},
    **{"deployment_water_depth_m": 60, "recording_device_depth_m": 58},
    "deployment_platform_type_code": "BOTTOM_MOUNTED_MOORING",
}


def write_scan(folder: Path, days: int, rng: np.random.Generator) -> None:
    starts = pd.date_range("2023-01-01", periods=24 * days, freq="h", tz="UTC")
    gap = rng.integers(len(starts))
    starts = starts.delete(slice(gap, gap + len(starts) // 30))
    names = np.array(starts.strftime(f"{folder.name}_%Y%m%dT%H%M%SZ.wav"))
    hours = {
        "recorder": folder.name,
        "channel": 1,
        "start_time": starts.map(pd.Timestamp.isoformat),
    }
    files = {"filename": names, "path": f"/{folder.name}/" + names, "status": "ok"}
    files |= {"seconds_scanned": 3600, "duration_s": 3600, "restarts": ""}
    files |= {"sample_rate_hz": 2000, "channels": 1, "bit_depth": 16}

    weather_db = np.repeat(rng.gamma(2, 1.6, days), 24)[: len(starts)]
    rise_db = (weather_db + rng.exponential(1.5, len(starts)) - 2).clip(0).round(2)
    states = np.where(rise_db > 15, "masked", "ok")
    states[-len(starts) // 25 :] = "dead"
    noise = {"seconds": 3600, "level_p50_db": np.where(states == "dead", -91, rise_db - 60)}
    noise |= {"state": states, "noise_rise_db": rise_db, "level_re": "full scale"}
    noise |= {"low_hz": 26, "high_hz": 438, "filename": "", "offset_s": ""}

    season = np.exp(-(((starts.day_of_year - rng.integers(60, 150)) / 25) ** 2)).to_numpy()
    chances = (season + 0.0003) * (1.1 + np.cos((starts.hour - 2) * np.pi / 12).to_numpy())
    rows = np.sort(rng.choice(len(names), DETECTIONS_A_DAY * days, p=chances / chances.sum()))
    calls = pd.DataFrame({"filename": names[rows], "channel": 1, "label": "upcall"})
    calls["start"] = rng.integers(0, 1200, len(calls)) * 3
    calls = calls.drop_duplicates().eval("end = start + 2")
    judged = calls.sample(VERDICTS_A_DAY * days, random_state=rng)
    verdicts = rng.choice(["confirmed", "rejected", "unsure"], len(judged), p=[0.6, 0.35, 0.05])

    folder.mkdir(parents=True)
    tables = {
        "effort": pd.DataFrame(hours | files),
        "conditions": pd.DataFrame(hours | noise),
        "detections": calls.assign(score=rng.uniform(0.5, 1, len(calls)).round(6)),
        "reviewed": judged.assign(verdict=verdicts),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    config = {"format_version": 1, "command": "detect", "class_names": ["noise", "upcall"]}
    config |= {"model": "simulated", "model_sha256": "0" * 64, "band_hz": [26, 438]}
    (folder / "config.json").write_text(json.dumps(config | {"threshold": 0.5}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorders", type=int, default=10)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--keep", type=Path, help="a new folder for the scans and the report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        scans = [root / f"buoy{letter}" for letter in map(chr, range(65, 65 + options.recorders))]
        for seed, folder in enumerate(scans):
            write_scan(folder, options.days, np.random.default_rng(seed))
        rows = [{"recorder": s.name, "deployment_code": s.name, **DEPLOYMENT} for s in scans]
        pd.DataFrame(rows).to_csv(root / "table.csv", index=False)
        flags = [f"--deployments={root / 'table.csv'}", f"--output_dir={root / 'report'}"]
        began_s = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "narw_tf.report", *scans, *flags])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The report failed.")
        print(
            f"{options.recorders * options.days / 365:.3g} simulated recorder-years: "
            f"{time.perf_counter() - began_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of "
            f"CPU, {usage.ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    main()
