"""Put finished runs in one table and plot, with intervals over seeds and test clips.

  python -m narw_tf.compare runs/first runs/second --output_dir=comparison

Give folders of run, or of evaluate on clips, or a folder that holds several. Runs that differ only
in their seed share a row.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.compare.config import CompareConfig
from narw_tf.html.table import comparison_summary


def main(argv: Sequence[str]) -> int:
    def job(config: CompareConfig) -> int:
        result = narw_tf.compare_runs(config)
        return print_result(result, comparison_summary(result.output_dir, result.metrics))

    return run_command(__doc__, CompareConfig, job, argv, positional="runs")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
