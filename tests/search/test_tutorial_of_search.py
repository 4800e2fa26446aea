"""The commands of docs/search.md, as they stand there, with a table of calls as the analyst."""

import json
import re
import shlex
import sys

import pandas as pd
import pytest

from experiments.review_analyst import judge_best, serving
from narw_tf.models.metadata import read_metadata
from tests.commands.test_tutorial import run_here
from tests.support import ROOT

PAGE = (ROOT / "docs" / "search.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_one_box_leads_to_a_month_of_presence(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    judged = []
    for line in "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)).splitlines():
        arguments = shlex.split(line)[1:]
        if "narw_tf.review" in arguments:
            calls = pd.read_csv("runs/month/calls.csv")
            with serving([sys.executable, *arguments], tmp_path) as address:
                judged.append(judge_best(address, calls, 60))
        else:
            run_here(arguments)
    assert re.search(r"```text\n(.*?)\n```", PAGE, re.S)[1] in capsys.readouterr().err

    # The detector finds the pulses, and makes no more false alarms than it states.
    is_true = pd.Series([bool(item["calls"]) for item in judged[1]])
    model = read_metadata(tmp_path / "runs/fin")
    (stated,) = model.false_alarms
    assert is_true.sum() >= 0.95 * len(calls) and is_true.mean() > 0.9
    assert (~is_true).sum() / stated.hours <= stated.high < 10
    assert model.species_codes == {"fin": ("FIWH", "FIWH_20HZ")}
    checked = json.loads((tmp_path / "runs/fin/metrics.json").read_bytes())
    assert checked["average_precision_after"] >= checked["average_precision_before"] > 0.9

    run_here(["-m", "narw_tf.review", "runs/calls", "--noserve"])
    days = pd.read_csv("runs/calls/presence.csv")
    has_pulses = days["date"].str.replace("-", "").isin(calls["filename"].str[10:18])
    assert len(days) == 31
    assert (
        days["result"].tolist()
        == has_pulses.map({True: "DETECTED", False: "NOT_DETECTED"}).tolist()
    )
    assert (tmp_path / "runs/report/report.html").is_file()
