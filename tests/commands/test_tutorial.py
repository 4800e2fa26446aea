"""The commands of docs/tutorial.md, as they stand there, with a table of calls as the analyst."""

import io
import json
import re
import runpy
import shlex
import sys

import pandas as pd
import pytest

from experiments.review_analyst import judge_best, serving
from tests.support import ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


def commands():
    for line in "".join(blocks("sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "python"
        yield [sys.executable, *arguments]


def run_here(arguments):
    """As `python` would, but without loading the libraries again for each command."""
    is_module = arguments[0] == "-m"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", arguments[is_module:])
        try:
            (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
        except SystemExit as ending:
            assert ending.code == 0, arguments


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_tutorial_leads_from_recordings_to_daily_presence(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    folder, pages_to_judge, verdicts, reports = tmp_path / "runs/calls", [5, 80], [], []
    for command in commands():
        if "narw_tf.review" in command and "--noserve" not in command:
            calls = pd.read_csv(tmp_path / "runs/recordings/calls.csv")
            with serving(command, tmp_path) as address:
                judge_best(address, calls, 12 * pages_to_judge.pop(0))
            verdicts.append({*(folder / "reviewed.csv").read_text().splitlines()})
            reports.append(pd.read_csv(folder / "presence.csv"))
        else:
            run_here(command[1:])

    assert "site_model" in json.loads((folder / "config.json").read_text())["model"]
    assert verdicts[0] <= verdicts[1]
    assert (tmp_path / "runs/report/report.html").is_file()
    printed = re.findall(r"^  Average precision +(\S+) +\(", capsys.readouterr().out, re.M)
    scores = list(map(float, printed))
    assert len(scores) == 2
    assert min(scores) > 0.3  # Well above chance, whichever model is bundled.
    assert scores[1] > scores[0] - 0.02  # Adapting does no harm.

    # A day with one or two faint calls depends on the model, which may find none of them.
    shown = pd.read_csv(io.StringIO(blocks("csv")[0]))
    is_sure = shown["result"] != "POSSIBLY_DETECTED"
    pd.testing.assert_frame_equal(reports[1][shown.columns][is_sure], shown[is_sure])
    assert set(reports[1]["result"][~is_sure]) <= {"POSSIBLY_DETECTED", "NOT_DETECTED"}
    with_one_call = reports[1]["result"].replace("POSSIBLY_DETECTED", "DETECTED")
    assert pd.read_csv(folder / "presence.csv")["result"].equals(with_one_call)
