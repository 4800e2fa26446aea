"""Make a model for your site from the verdicts of `review`, and say whether it is better.

  python -m narw_tf.adapt runs/detections --output_dir=runs/site_model

It takes seconds, as the network stays as it is. Scan with detect --model=runs/site_model.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.adapt.config import AdaptConfig
from narw_tf.command_line import print_result, run_command

_OUTCOMES = {
    "better": "The new model is better on these verdicts.",
    "worse": "The new model is worse on these verdicts; keep the old one.",
    "unclear": "The new model is not clearly better or worse; keep the old one, or review more.",
}
_CLASS = """\
{label}: {confirmed:,} confirmed and {rejected:,} rejected, each scored without its own verdict
  Average precision: {average_precision_before:.3f} before, {average_precision_after:.3f} after
  At the threshold of {threshold:.6g}, which stays:
    confirmed calls found: {confirmed_found_before:,} before, {confirmed_found_after:,} after
    rejected sounds found: {rejected_found_before:,} before, {rejected_found_after:,} after"""


def _adapt(config: AdaptConfig) -> int:
    result = narw_tf.adapt_model(config)
    metrics = result.metrics
    gain = metrics["average_precision_after"] - metrics["average_precision_before"]
    low, high = metrics["gain_interval"]
    lines = [
        *map(_CLASS.format_map, metrics["classes"]),
        f"Gain in average precision: {gain:+.3f} (90% interval {low:+.3f} to {high:+.3f})",
        _OUTCOMES[metrics["outcome"]],
        f"Model: {result.output_dir / 'model.keras'}",
    ]
    return print_result(result, "\n".join(lines))


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, AdaptConfig, _adapt, argv, positional="directory")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
