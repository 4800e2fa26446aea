"""Train a classifier on clips or annotated recordings, and report on its test clips.

  python -m narw_tf.run --loss=triplet_pp_pa --scenario=imbalanced_scratch --data=clips
  python -m narw_tf.run --data=recordings --annotations=calls.selections.txt

Without --data the audio is simulated. Repeating the command resumes a run that was stopped.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_clip_result, print_comparison, run_command
from narw_tf.run.config import RunConfig


def main(argv: Sequence[str]) -> int:
    def job(config: RunConfig) -> int:  # Its imports wait until the flags have passed.
        return (print_comparison if config.seeds else print_clip_result)(narw_tf.train(config))

    return run_command(__doc__, RunConfig, job, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv))
