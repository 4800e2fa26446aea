"""The commands of docs/any_sound.md, as they stand there but for a shorter training."""

import json
import re
import shlex

import pandas as pd
import pytest

import narw_tf
from tests.commands.test_tutorial import run_here
from tests.support import ROOT

PAGE = (ROOT / "docs" / "any_sound.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_a_fin_whale_detector_runs_beside_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)).replace("\\\n", "")
    for line in script.splitlines():
        run_here(shlex.split(line)[1:] + ["--steps=40"] * ("narw_tf.run" in line))

    def read(name):
        return json.loads((tmp_path / "runs" / name).read_text())

    said = re.search(r"```text\n(.*?)\n```", PAGE, re.S)[1].replace("\n", " ")
    assert said in read("fin/metrics.json")["notes"]
    codes = {each["label"]: each["species"] for each in read("both/config.json")["classes"]}
    assert codes == {"upcall": "RIWH", "fin": "FIWH"}
    assert set(pd.read_csv("runs/both/detections.csv")["label"]) == {"upcall", "fin"}
    assert read("fin_check/metrics.json")["average_precision"] > 0.85
    export = narw_tf.export_model(narw_tf.ExportConfig(model="runs/fin"))
    assert export.metrics["band_hz"][1] < 100
