"""What measuring the listening conditions and each call adds to a scan.

  python -m experiments.measuring_cost [--hours=12] [--model=bundled]

No flag turns either off, so the functions that do them are timed where they run, by their thread's
CPU time, and set against that of the rest of the scan. Importing is not counted. The audio is
simulated: noise, with a rising sweep every minute. At 48 kHz it is a sixth as long.
"""

import argparse
import pkgutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import narw_tf
from experiments.scan_speed import write_recordings

TIMED = {
    "narw_tf.scan.noise.NoiseMeter.add": "conditions",
    "narw_tf.scan.noise.NoiseMeter.finish": "conditions",
    "narw_tf.scan.results.listening_conditions": "conditions",
    "narw_tf.scan.scoring.measure_call": "calls",
    "narw_tf.scan.detections._measured": "calls",
}


def timed(function: Callable[..., Any], spent_s: list[float]) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        began_s = time.thread_time()
        result = function(*arguments)
        spent_s.append(time.thread_time() - began_s)
        return result

    return wrapper


def added_shares(audio: Path, model: str) -> str:
    scan, spent_s = narw_tf.scan_recordings, defaultdict[str, list[float]](list)
    with ExitStack() as stack:
        for name, part in TIMED.items():
            stack.enter_context(mock.patch(name, timed(pkgutil.resolve_name(name), spent_s[part])))
        began_s = time.process_time()
        result = scan(narw_tf.DetectConfig(paths=audio, model=model, output_dir=f"{audio}_scan"))
        rest_s = time.process_time() - began_s - sum(map(sum, spent_s.values()))
    shares = {part: sum(seconds) / rest_s for part, seconds in spent_s.items()}
    return (
        f"conditions add {shares['conditions']:.1%}, {result.metrics['detections']:,} calls "
        f"{shares['calls']:.1%}, and both {sum(shares.values()):.1%} to {rest_s:.1f} s of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=12)
    parser.add_argument("--model", default="bundled")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for rate_hz, file_s in ((2000, 3600), (48_000, 600)):
            folder = Path(scratch, f"at{rate_hz}")
            audio = write_recordings(folder, rate_hz, [file_s] * options.hours)
            print(f"{rate_hz:,} Hz: {added_shares(audio, options.model)}")


if __name__ == "__main__":
    main()
