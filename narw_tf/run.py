"""Train a classifier on clips or annotated recordings, and report on its test clips.

  python -m narw_tf.run --loss=triplet_pp_pa --scenario=imbalanced_scratch --data=clips
  python -m narw_tf.run --data=recordings --annotations=calls.selections.txt

Without --data the audio is simulated. Repeating the command resumes a run that was stopped.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_clip_result, run_command
from narw_tf.training.config import RunConfig


def main(argv: Sequence[str]) -> int:
    # The lambda leaves the job's imports until the flags have passed.
    return run_command(
        __doc__, RunConfig, lambda config: print_clip_result(narw_tf.train(config)), argv
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv))
