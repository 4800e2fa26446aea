"""Make a detector from the verdicts of `review` on a search or a scan, and check it on them.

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
    "worse": "These verdicts would make the model worse, so its scores are the old ones.",
    "unclear": "The new model is no worse on these verdicts, but not clearly better; review more.",
}
_CLASS = """\
{label}: {confirmed:,} confirmed and {rejected:,} rejected, each scored without its own verdict
  Average precision: {average_precision_before:.3f} before, {average_precision_after:.3f} after
  Confirmed calls found: {confirmed_found_before:,} before, {confirmed_found_after:,} after
  Rejected sounds found: {rejected_found_before:,} before, {rejected_found_after:,} after
  Threshold: {threshold:.6g}"""
_DECLINED = "  Not learnt, as the average precision would fall to {declined_average_precision:.3f}"
_FALSE_ALARMS = (
    "  False alarms: about {per_hour:,g} an hour in these recordings ({low:,g} to {high:,g}, "
    "which more verdicts narrow)"
)


def _adapt(config: AdaptConfig) -> int:
    result = narw_tf.adapt_model(config)
    metrics, lines = result.metrics, []
    for entry in metrics["classes"]:
        lines.append(_CLASS.format_map(entry))
        if "false_alarms" in entry:
            lines.append(_FALSE_ALARMS.format_map(entry["false_alarms"]))
        if "declined_average_precision" in entry:
            lines.append(_DECLINED.format_map(entry))
    gain = metrics["average_precision_after"] - metrics["average_precision_before"]
    low, high = metrics["gain_interval"]
    lines += [
        f"Gain in average precision: {gain:+.3f} (90% interval {low:+.3f} to {high:+.3f})",
        _OUTCOMES[metrics["outcome"]],
        f"Model: {result.output_dir / 'model.keras'}",
    ]
    return print_result(result, "\n".join(lines))


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, AdaptConfig, _adapt, argv, positional="directory")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
