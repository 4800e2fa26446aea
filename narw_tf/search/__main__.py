"""Find the sounds in recordings that are most like one or more examples.

  python -m narw_tf.search /data/deployment --examples=boxes.csv
  python -m narw_tf.search site_a site_b --query=first.wav --query=second.wav --top=50

The hits are a ranking: judge them with narw_tf.review, and narw_tf.adapt makes a detector of that.
Repeating the command resumes it. The exit status is 3 if a recording was unreadable or damaged;
the rest are searched.
"""

import shlex
import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.search.config import SearchConfig


def _search(config: SearchConfig) -> int:
    result = narw_tf.search_recordings(config)
    metrics, folder = result.metrics, result.output_dir
    hits = f"{metrics['detections']:,}"
    if metrics["detections"]:
        hits += f", with scores from {metrics['best_score']:.3f} to {metrics['last_score']:.3f}"
    return print_result(
        result,
        f"Hits:   {hits}\n"
        f"Files:  {metrics['files']:,}, with {metrics['hours_scanned']:,.2f} channel-hours\n"
        f"Table:  {folder / 'detections.csv'}\n"
        + "".join(f"Model:  {folder / name}\n" for name in metrics["models"])
        + f"Review: python -m narw_tf.review {shlex.quote(str(folder))}",
    )


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, SearchConfig, _search, argv, positional="paths")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
