"""Report daily presence, with the effort and the noise, and write NOAA's PARS files.

  python -m narw_tf.report runs/site_a runs/site_b --output_dir=report
  python -m narw_tf.report runs/site_a runs/site_b --output_dir=report --deployments=table.csv

Without --deployments it writes deployments.csv, for you to fill in. It needs no audio. The verdicts
and the rule for presence are those of review.
"""

import shlex
import sys
from collections.abc import Sequence

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.report.config import ReportConfig


def _report(config: ReportConfig) -> int:
    result = narw_tf.write_report(config)
    folder = result.output_dir
    days = ", ".join(f"{n:,} {name}" for name, n in result.metrics["days"].items() if n)
    summary = f"Days:   {days}\nReport: {folder / 'report.html'}\n"
    if config.deployments:
        summary += (
            f"PARS:   {folder / 'pars'}\nThe codes of organisations, platforms, devices and "
            "detectors are yours, and were not checked against NOAA's lists."
        )
    else:
        table = folder / "deployments.csv"
        flags = (*config.folders, f"--output_dir={folder}", f"--deployments={table}")
        summary += f"For NOAA's PARS files and for night in the figures, fill in {table} and run:\n"
        summary += f"  {shlex.join([sys.executable, '-m', 'narw_tf.report', *flags])}"
    return print_result(result, summary)


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, ReportConfig, _report, argv, positional="directories")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
