"""Write a model for another runtime: TensorFlow, LiteRT, ONNX or PAMGuard.

  python -m narw_tf.export --format=onnx
  python -m narw_tf.export --model=runs/first --format=pamguard

Every export takes waveforms at 1 kHz and returns class probabilities. It is loaded again and
checked against the model before it is written.
"""

import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import run_command
from narw_tf.exports.config import ExportConfig


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, ExportConfig, _export, argv)


def _export(config: ExportConfig) -> int:
    result = narw_tf.export_model(config)
    facts = result.metrics
    ties = f", apart from {facts['ties']} with tied neighbours" if facts["ties"] else ""
    print(
        f"Wrote:   {result.output_dir / facts['file']}\n"
        f"Input:   waveforms, float32 (batch, {facts['clip_samples']}), at "
        f"{facts['sample_rate_hz']} Hz\n"
        f"Output:  probabilities of {', '.join(facts['class_names'])}; for scanning, the threshold "
        f"is {facts['detection_threshold']:.6g}\n"
        f"Checked: in {facts['runtime']}, {facts['clips']} simulated clips score within "
        f"{facts['largest_difference']:.1e} of the model{ties}"
    )
    for note in facts["notes"]:
        print(note)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv))
