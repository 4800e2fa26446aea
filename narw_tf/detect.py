"""Find calls in recordings of any length.

  python -m narw_tf.detect /data/deployment
  python -m narw_tf.detect site_a site_b --model=runs/mine --threshold=0.9 --output_dir=calls

Repeating the command scans only new files, so it also resumes. The exit status is 3 if a file was
unreadable or damaged; effort.csv names it, and the rest are scanned.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.detection.config import DetectConfig


def _detect(config: DetectConfig) -> int:
    result = narw_tf.scan_recordings(config)
    metrics, folder = result.metrics, result.output_dir
    return print_result(
        result,
        f"Detections: {metrics['detections']:,} at a threshold of {metrics['threshold']:.15g}\n"
        f"Files:      {metrics['files']:,}, with {metrics['hours_scanned']:,.2f} channel-hours\n"
        f"Table:      {folder / 'detections.csv'}\n"
        f"Report:     {folder / 'report.html'}",
    )


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, DetectConfig, _detect, argv, positional="paths")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
