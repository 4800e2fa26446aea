"""Every name, argument, flag and route of a release is still offered. More are allowed."""

import re

import pytest

from tests.release import interface

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def test_every_call_that_worked_still_means_the_same(offered):
    for name, then in offered["names"].items():
        now = interface.parameters(name)
        in_order = [each for each, (kind, _) in then.items() if kind in POSITIONAL]
        assert list(now)[: len(in_order)] == in_order, name
        for parameter, (kind, default) in then.items():
            assert parameter in now, name
            assert now[parameter][0] in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
            assert default in (None, now[parameter][1]), (name, parameter)
        added = [now[parameter] for parameter in now.keys() - then.keys()]
        assert all(default or kind.startswith("VAR_") for kind, default in added), name


@pytest.mark.parametrize("command", interface.COMMANDS)
def test_every_flag_and_each_of_its_choices_is_in_the_help(offered, command):
    now = interface.flags(command)
    assert now.keys() >= offered["flags"][command].keys()
    for flag, choices in offered["flags"][command].items():
        assert set(re.findall(r"\w+", now[flag])) >= set(choices), flag


def test_every_route_answers_with_all_that_it_did(offered, root):
    now = interface.routes(root / "detect", root / "recordings")
    for route, keys in offered["routes"].items():
        assert set(now[route]) >= set(keys), route
