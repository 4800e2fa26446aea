"""Judge the detections of `detect` or `search` on a local page, and report daily presence.

  python -m narw_tf.review runs/detections
  python -m narw_tf.review runs/detections --min_calls=1 --noserve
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
    metrics = result.metrics
    if metrics["days"] is not None:
        counts = ", ".join(f"{n:,} {name}" for name, n in metrics["days"].items() if n) or "no days"
        print(f"Presence: {result.output_dir / 'presence.csv'} ({counts})")
    agreed, compared = metrics["agreement"]["agreed"], metrics["agreement"]["compared"]
    if compared:
        print(f"Agreement: {agreed / compared:.0%} ({agreed:,} of {compared:,} judged by several)")
    for audit in (*metrics["audit"].values(), *metrics["absence_audit"].values()):
        print(audit["sentence"])
    return 0


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, ReviewConfig, _review, argv, positional="directory")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
