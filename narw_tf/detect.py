"""Find calls in recordings of any length.

  python -m narw_tf.detect /data/deployment
  python -m narw_tf.detect site_a site_b --model=runs/mine --threshold=0.9 --output_dir=calls

Repeating the command scans only new files, so it also resumes. The exit status is 3 if a file was
unreadable or damaged; effort.csv names it, and the rest are scanned.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import run_command
from narw_tf.detection.config import DetectConfig


def _detect(config: DetectConfig) -> int:
    result = narw_tf.scan_recordings(config)
    metrics, folder = result.metrics, result.output_dir
    print(
        f"Detections: {metrics['detections']:,} at a threshold of {metrics['threshold']:.15g}\n"
        f"Files:      {metrics['files']:,}, with {metrics['hours_scanned']:,.2f} channel-hours\n"
        f"Table:      {folder / 'detections.csv'}\n"
        f"Report:     {folder / 'report.html'}"
    )
    for warning in metrics["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    return 3 if metrics["faulty_files"] else 0


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, DetectConfig, _detect, argv, positional="paths")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
