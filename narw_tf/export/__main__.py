"""Write a model for another runtime: TensorFlow, LiteRT, ONNX or PAMGuard.

  python -m narw_tf.export --format=onnx
  python -m narw_tf.export --model=runs/first --format=pamguard

Every export takes waveforms at the model's rate and returns class probabilities. It is loaded
again and checked against the model before it is written.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.export.config import ExportConfig


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, ExportConfig, _export, argv)


def _export(config: ExportConfig) -> int:
    result = narw_tf.export_model(config)
    metrics = result.metrics
    thresholds = zip(metrics["class_names"][1:], metrics.get("class_thresholds", ()), strict=False)
    by_class = ", ".join(f"{value:.6g} for {label}" for label, value in thresholds)
    threshold = by_class or f"{metrics['detection_threshold']:.6g}"
    ties = f", apart from {metrics['ties']} with tied neighbours" if metrics["ties"] else ""
    summary = (
        f"Wrote:   {result.output_dir / metrics['file']}\n"
        f"Input:   waveforms, float32 (batch, {metrics['clip_samples']}), at "
        f"{metrics['sample_rate_hz']} Hz\n"
        f"Output:  probabilities of {', '.join(metrics['class_names'])}; for scanning, the "
        f"threshold is {threshold}\n"
        f"Checked: in {metrics['runtime']}, {metrics['clips']} simulated clips score within "
        f"{metrics['largest_difference']:.1e} of the model{ties}"
    )
    return print_result(result, "\n".join([summary, *metrics["notes"]]))


if __name__ == "__main__":
    sys.exit(main(sys.argv))
