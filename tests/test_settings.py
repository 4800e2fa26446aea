"""Configs take what a Python user would give, and commands end with one line."""

from datetime import timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from narw_tf import DetectConfig, EvaluateEventsConfig, InputError, RunConfig
from narw_tf.command_line import run_command

EVENTS = {"detections": "d.csv", "annotations": "a.csv", "data": "audio"}


@pytest.mark.parametrize(
    ("name", "given", "held"),
    [
        ("data", (Path(name) for name in "ab"), ("a", "b")),
        ("data", np.array(["a", "b"]), ("a", "b")),
        ("data", {"b", "a"}, ("a", "b")),
        ("output_dir", Path("run"), "run"),
        ("augment", ["shift", "mask"], "shift,mask"),
        ("augment", [], "none"),
        ("anchor_classes", (1, 2), "1,2"),
        ("label_map", {1: "up, call"}, {"1": "up, call"}),
        ("label_map", pd.Series({"a": "b"}), {"a": "b"}),
        ("steps", np.int64(7), 7),
        ("steps", 1e3, 1000),
        ("margin", np.float32(0.5), 0.5),
        ("squared", np.True_, True),
        ("simulated_calls", False, "off"),
        ("timezone", ZoneInfo("America/Halifax"), "America/Halifax"),
        ("timezone", timezone(timedelta(hours=1), "CET"), "UTC+01:00"),
    ],
)
def test_python_values_become_plain_ones(name, given, held):
    value = getattr(RunConfig(**{name: given}), name)
    assert (value, type(value)) == (held, type(held))


def test_other_commands_take_them_too():
    assert DetectConfig(paths=Path("a"), channels=np.arange(1, 3)).channels == "1,2"
    assert EvaluateEventsConfig(**EVENTS, label_map={"a": "b"}).label_map == {"a": "b"}


@pytest.mark.parametrize(
    ("name", "given"),
    [("positive_class", ["a"]), ("steps", 1.5), ("label_map", {"a": None}), ("data", {"a": 1})],
)
def test_a_value_is_never_replaced_by_its_printed_form(name, given):
    with pytest.raises(InputError, match=f"--{name}=.* not allowed"):
        RunConfig(**{name: given})


def test_a_stray_os_error_gets_one_line(tmp_path, capsys):
    assert run_command("", RunConfig, lambda _: (tmp_path / "gone").read_text(), ["run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert "gone" in line
