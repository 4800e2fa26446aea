"""Every name, argument and flag that the last release's manual shows is still offered.

Take one out of interface.json only once CHANGELOG.md has its upgrade step.
"""

import inspect
import json
import re

import pytest

from tests.release import interface
from tests.release.examples import RELEASES, SECOND

SHOWN = json.loads((RELEASES / SECOND / "interface.json").read_text())
CONFIGS = [name for name, shown in SHOWN["names"].items() if "fields" in shown]
CALLS = [name for name, shown in SHOWN["names"].items() if "positional" in shown]


def test_bad_input_is_still_a_value_error():
    assert issubclass(interface.public("InputError"), ValueError)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_has_its_fields(name):
    fields = inspect.signature(interface.public(name)).parameters
    assert fields.keys() >= set(SHOWN["names"][name]["fields"])


@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_its_arguments_in_their_order_and_with_their_defaults(name):
    signature = inspect.signature(interface.public(name))
    positional, keywords = SHOWN["names"][name]["positional"], SHOWN["names"][name]["keywords"]
    signature.bind(*positional, **{key: None for key in keywords if key not in positional})
    for then, now in zip(positional, signature.parameters, strict=False):
        assert then in (None, now)
    for keyword, default in keywords.items():
        assert default in (None, repr(signature.parameters[keyword].default)), keyword


@pytest.mark.parametrize("command", SHOWN["flags"])
def test_each_flag_and_its_choices_are_in_the_help(command):
    now = interface.flags(command)
    assert now.keys() >= SHOWN["flags"][command].keys()
    for flag, choices in SHOWN["flags"][command].items():
        assert set(re.findall(r"\w+", now[flag])) >= set(choices), flag
