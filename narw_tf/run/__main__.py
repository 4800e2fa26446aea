"""Train a classifier on clips or annotated recordings, and report on its test clips.

  python -m narw_tf.run --loss=triplet_pp_pa --scenario=imbalanced_scratch --data=clips
  python -m narw_tf.run --data=recordings --annotations=calls.selections.txt

Without --data the audio is simulated. Repeating the command resumes a run that was stopped.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.html.table import clip_summary, comparison_summary
from narw_tf.run.config import RunConfig


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, RunConfig, _run, argv)


def _run(config: RunConfig) -> int:
    result = narw_tf.train(config)  # Its imports wait until the flags have passed.
    summarise = comparison_summary if config.seeds else clip_summary
    status = print_result(result, summarise(result.output_dir, result.metrics))
    # With --seeds, each row is a mean over them.
    roc_auc = min(row["roc_auc"] for row in result.metrics.get("rows", [result.metrics]))
    if roc_auc < (config.min_roc_auc or 0):
        print(
            f"Error: training has failed, as the ROC AUC of {roc_auc:.3f} is under "
            f"--min_roc_auc={config.min_roc_auc:g} (guessing gives 0.5).",
            file=sys.stderr,
        )
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv))
