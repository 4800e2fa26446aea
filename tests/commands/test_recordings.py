"""The commands on annotated recordings and on databases."""

import csv
import json

from narw_tf.evaluate import __main__ as evaluate
from narw_tf.run import __main__ as run
from tests.clips.recorded import database_rows, write_database, write_deployment
from tests.support import write_clip_folders

SETTINGS = ["--scenario=imbalanced_scratch", "--steps=30", "--learning_rate=0.02"]


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_run_and_evaluate_on_recordings(tmp_path, tiny_backbone):
    calls_s = {f"={name}.wav": range(5, 100, 8) for name in "abcde"}
    # A further class that only one recording holds.
    moans = [("=a.wav", 101 + 1.5 * n, 102 + 1.5 * n, "moan") for n in range(10)]
    paths = write_deployment(tmp_path / "sea", calls_s, extra_rows=moans)
    flags = [f"--{name}={path}" for name, path in paths.items()]
    out = tmp_path / "run"
    assert run.main(["run", *SETTINGS, *flags, "--clip_seconds=1", f"--output_dir={out}"]) == 0
    assert read_metrics(out)["roc_auc"] > 0.9
    assert "whole recordings" in (out / "report.html").read_text()

    assert evaluate.main(["evaluate", *flags, f"--model={out}", f"--output_dir={out}2"]) == 0
    with (tmp_path / "run2/predictions.csv").open() as file:
        calls = [row["filename"] for row in csv.DictReader(file) if row["label"] == "upcall"]
    assert (len(calls), calls[0]) == (60, "'=a.wav@4.750s")

    clips = write_clip_folders(tmp_path / "clips", {"noise": 3, "sweep": 3}, seconds=1)
    command = ["evaluate", f"--data={clips}", f"--model={out}", "--positive_class=sweep"]
    assert evaluate.main([*command, f"--output_dir={out}3"]) == 0
    # The results name the clips, so they are not those of renamed clips.
    (clips / "sweep/02.wav").rename(clips / "sweep/03.wav")
    assert evaluate.main([*command, f"--output_dir={out}3"]) == 2


def test_run_on_a_database_of_waveforms(tmp_path, tiny_backbone):
    groups = {"train": database_rows(*"abcde", clips=20), "test": database_rows("f", clips=20)}
    path = write_database(tmp_path / "db.h5", groups, rate_hz=2000)
    assert run.main(["run", *SETTINGS, f"--data={path}", f"--output_dir={tmp_path}/run"]) == 0
    assert read_metrics(tmp_path / "run")["roc_auc"] > 0.9


def test_a_real_database_of_spectrograms_gets_the_remedy(shared_data, tmp_path, capsys):
    flags = [f"--data={shared_data}/ketos/database.h5", f"--output_dir={tmp_path}/run"]
    assert run.main(["run", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "holds spectrograms" in line
    assert "--annotations" in line
