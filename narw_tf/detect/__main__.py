"""Find calls in recordings of any length.

  python -m narw_tf.detect /data/deployment
  python -m narw_tf.detect site_a site_b --model=runs/mine --threshold=0.9 --output_dir=calls
  python -m narw_tf.detect /data/deployment --model=bundled --model=runs/fin --threshold=fin:0.7
  python -m narw_tf.detect s3://bucket/site --start=2024-05-01 --end=2024-05-31
  python -m narw_tf.detect /data/buoy --watch --on_detection=./alert.py

Repeating the command scans only new files, so it also resumes, and the output folder remembers
its settings. The exit status is 3 if a file was unreadable, damaged or not fetched; effort.csv
names it, and the rest are scanned.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.detect.config import DetectConfig
from narw_tf.html.table import shell_command


def _detect(config: DetectConfig) -> int:
    result = narw_tf.scan_recordings(config)
    metrics, folder = result.metrics, result.output_dir
    counts = "; ".join(
        f"{count:,} {label} at a threshold of {metrics['thresholds'][label]:.15g}"
        for label, count in metrics["detections_by_label"].items()
    )
    return print_result(
        result,
        f"Detections: {counts}\n"
        f"Files:      {metrics['files']:,}, with {metrics['hours_scanned']:,.2f} channel-hours\n"
        f"Table:      {folder / 'detections.csv'}\n"
        f"Report:     {folder / 'report.html'}\n"
        "These are candidates: the scan confirms none. To judge them:\n"
        f"  {shell_command('review', folder)}",
    )


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, DetectConfig, _detect, argv, positional="paths")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
