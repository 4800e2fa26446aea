"""How long a changed deployment sheet takes to give new tables, and a report, on recorder-years.

  python -m experiments.report_speed [--recorders=1] [--days=365] [--file_s=3600] [--keep=FOLDER]

The scans are simulated without audio: files without a pause, 55 detections a day of which 3 have a
verdict, a gap, a dead hydrophone, weather and passing ships. Each command is a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.presence.seasons import call, heard, season

DETECTIONS_A_DAY, VERDICTS_A_DAY = 55, 3
DEPLOYMENT = {
    **dict.fromkeys(("deployment_organization_code", "analysis_organization_code"), "SIMULATED"),
    **dict.fromkeys(("project_name", "project_funding", "points_of_contact"), "simulated"),
    **dict.fromkeys(("recording_device_code", "recording_device_type_code"), "SIMULATED"),
    **dict.fromkeys(("site_code", "analysis_detector_code", "analysis_protocol_reference"), "SIM"),
    **{"deployment_latitude": 42.4, "deployment_longitude": -70.3},
    **{"deployment_water_depth_m": 60, "recording_device_depth_m": 58},
    "deployment_platform_type_code": "BOTTOM_MOUNTED_MOORING",
    **{"monitoring_start_datetime": "2023-01-01T10:30Z", "clock_offset_s": 2},
}


def write_year(root: Path, days: int, file_s: int, rng: np.random.Generator) -> Path:
    starts = pd.date_range("2023-01-01", periods=days * 86_400 // file_s, freq=f"{file_s}s")
    gap = rng.integers(len(starts))
    starts = starts.delete(slice(gap, gap + len(starts) // 30))
    names = np.array(starts.strftime(f"{root.name}/%Y%m%dT%H%M%SZ.wav"))
    weather_db = rng.gamma(2, 1.6, days)[(starts - starts[0]).days]
    rises_db = weather_db + rng.exponential(1.5, len(starts))
    is_dead = np.arange(len(starts)) > 0.96 * len(starts)
    recordings = {
        name: heard(file_s, "dead" if dead else rise_db)
        for name, dead, rise_db in zip(names, is_dead, rises_db, strict=True)
    }
    migration = np.exp(-(((starts.day_of_year - rng.integers(60, 150)) / 25) ** 2)).to_numpy()
    chances = (migration + 0.0003) * (1.1 + np.cos((starts.hour - 2) * np.pi / 12).to_numpy())
    files = rng.choice(names, DETECTIONS_A_DAY * days, p=chances / chances.sum())
    places = sorted(set(zip(files, rng.integers(0, file_s // 3, len(files)) * 3, strict=True)))
    shares = np.array([0.6, 0.35, 0.05]) * VERDICTS_A_DAY / DETECTIONS_A_DAY
    verdicts = rng.choice(
        ["confirmed", "rejected", "unsure", ""], len(places), p=[*shares, 1 - shares.sum()]
    )
    calls = [call(str(n), int(s), str(v)) for (n, s), v in zip(places, verdicts, strict=True)]
    return Path(season(root, recordings, calls)).rename(root.parent / f"scan_{root.name}")


def timed(title: str, *arguments: object) -> None:
    began_s, argv = time.perf_counter(), [sys.executable, "-m", *map(str, arguments)]
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(argv)}")
    print(
        f"{title}: {time.perf_counter() - began_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s "
        f"of CPU, {usage.ru_maxrss / 1024:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorders", type=int, default=1)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--file_s", type=int, default=3600)
    parser.add_argument("--keep", type=Path, help="a new folder for the scans and the report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        root.mkdir(exist_ok=True)
        names = [f"buoy{letter}" for letter in map(chr, range(65, 65 + options.recorders))]
        scans = [
            write_year(root / name, options.days, options.file_s, np.random.default_rng(seed))
            for seed, name in enumerate(names)
        ]
        rows = [{"recorder": name, "deployment_code": name, **DEPLOYMENT} for name in names]
        pd.DataFrame(rows).to_csv(root / "table.csv", index=False)
        sheet = f"--deployments={root / 'table.csv'}"
        timed("A scan's tables, before any sheet", "narw_tf.review", scans[0], "--noserve")
        timed("Its tables with a changed sheet", "narw_tf.review", scans[0], "--noserve", sheet)
        title = f"A report of {options.recorders * options.days / 365:.3g} simulated recorder-years"
        timed(title, "narw_tf.report", *scans, sheet, f"--output_dir={root / 'report'}")


if __name__ == "__main__":
    main()
