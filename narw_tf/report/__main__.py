"""Report daily presence, with the effort and the noise, and write NOAA's PARS files.

  python -m narw_tf.report runs/site_a runs/site_b --output_dir=report
  python -m narw_tf.report runs/site_a runs/site_b --output_dir=report --deployments=table.csv

It drafts a deployments.csv for you to fill in. The verdicts and the rule for presence are those of
review. Only --clips needs the audio.
"""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.report.config import ReportConfig


def _report(config: ReportConfig) -> int:
    result = narw_tf.write_report(config)
    folder, metrics = result.output_dir, result.metrics
    days = ", ".join(f"{n:,} {name}" for name, n in metrics["days"].items() if n)
    lines = [f"Days:   {days}", f"Report: {folder / 'report.html'}"]
    lines.append(f"Sites:  {folder / 'site_presence.csv'}")
    if metrics["has_clips"]:
        lines.append(f"Clips:  {folder / 'clips' / 'index.html'}")
    if metrics["has_pars"]:
        lines.append(
            f"PARS:   {folder / 'pars'}\nThe codes of organisations, platforms, devices and "
            "detectors are yours, and were not checked against NOAA's lists."
        )
    else:
        table = Path(folder, "deployments.csv")
        flags = (*config.folders, f"--output_dir={folder}", f"--deployments={table}")
        lines.append(f"For sites, time on deck or NOAA's PARS files, fill in {table} and run:")
        lines.append(f"  {shlex.join([sys.executable, '-m', 'narw_tf.report', *flags])}")
    return print_result(result, "\n".join(lines))


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, ReportConfig, _report, argv, positional="directories")


if __name__ == "__main__":
    sys.exit(main(sys.argv))
