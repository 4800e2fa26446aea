"""Judge the detections of `detect` or `search` on a local page, and report daily presence.

  python -m narw_tf.review runs/detections
  python -m narw_tf.review runs/detections --timezone=-05:00 --noserve
  python -m narw_tf.review runs/detections --reviewer=ann --merge=bobs/detections
  python -m narw_tf.review runs/theirs --detections=table.txt --recordings=deployment

Each verdict goes at once into review.sqlite, reviewed.csv and presence.csv, in that folder.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import run_command
from narw_tf.review.config import ReviewConfig


def _review(config: ReviewConfig) -> int:
    result = narw_tf.serve_review(config)
    counts = ", ".join(f"{n:,} {name}" for name, n in result.metrics["verdicts"].items())
    print(f"Verdicts: {result.output_dir / 'reviewed.csv'} ({counts})")
    if (days := result.metrics["days"]) is not None:
        counts = ", ".join(f"{n:,} {name}" for name, n in days.items() if n) or "no days"
        print(f"Presence: {result.output_dir / 'presence.csv'} ({counts})")
    if compared := result.metrics["agreement"]["compared"]:
        agreed = result.metrics["agreement"]["agreed"]
        print(f"Agreement: {agreed / compared:.0%} ({agreed:,} of {compared:,} judged by several)")
    for label, audit in result.metrics["audit"].items():
        if audit["calls"]:
            low, high = audit["interval"]
            print(
                f"Recall of {label}: {audit['recall']:.0%} (95% interval {low:.0%} to {high:.0%}; "
                f"{audit['found']:,} of {audit['calls']:,} calls in the audit)"
            )
    return 0


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, ReviewConfig, _review, argv, positional="directory")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
