"""Score a saved model on clips or annotated recordings.

  python -m narw_tf.evaluate --model=runs/first/model.keras --data=other_clips

Of a folder with train/ and test/, only test/ is scored.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_clip_result, run_command
from narw_tf.training.config import EvaluateConfig


def main(argv: Sequence[str]) -> int:
    # The lambda leaves the job's imports until the flags have passed.
    return run_command(
        __doc__,
        EvaluateConfig,
        lambda config: print_clip_result(narw_tf.evaluate_clips(config)),
        argv,
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv))
