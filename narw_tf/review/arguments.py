"""Reading a request's arguments and JSON. What does not fit gets status 400 and a message."""

import math
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from flask import abort, request

from narw_tf.review.review import Change
from narw_tf.review.store import STATES

T = TypeVar("T")

MAX_LABEL_CHARACTERS, MAX_NOTE_CHARACTERS = 60, 1000
_MAX_STAMP_US = 9 * 10**15  # JavaScript counts exactly up to here.


def argument(name: str, kind: Callable[[str], T], allowed: Collection[T] | None = None) -> T | None:
    """An argument of the address, or None if it is absent or empty."""
    if not request.args.get(name):
        return None
    value = request.args.get(name, type=kind)
    if value is None or (allowed is not None and value not in allowed):
        abort(400, f"{name}={request.args[name]} is not allowed.")
    return value


def bounded(name: str, low: float, high: float, default: float = math.nan) -> float:
    value = argument(name, float)
    if not low <= (value := default if value is None else value) <= high:
        abort(400, f"{name} must be a number from {low:g} to {high:g}.")
    return value


def listed(name: str) -> list[str]:
    return list(filter(None, request.args.get(name, "").split(",")))


def field(given: Any, name: str, kind: type[T]) -> T:
    value = given.get(name) if isinstance(given, dict) else None
    if not isinstance(value, kind):
        abort(400, f"The request needs {name}, as a {kind.__name__}.")
    return value


def number_field(given: Any, name: str, low: float, high: float) -> float:
    value: Any = given.get(name) if isinstance(given, dict) else None
    if type(value) not in (int, float) or not low <= value <= high:
        abort(400, f"The request needs {name}, as a number from {low:g} to {high:g}.")
    return float(value)


def text_field(given: Any, name: str, max_characters: int) -> str:
    """Typed text, on one line."""
    text = field(given, name, str)[:max_characters].replace("\0", " ")
    return " ".join(text.encode(errors="replace").decode().split())


def stamp_field(given: Any, name: str) -> int | None:
    return int(number_field(given, name, 0, _MAX_STAMP_US)) if name in given else None


def change(given: Any) -> Change:
    call_id = field(given, "id", str)
    verdict = None if "note" in given and "verdict" not in given else field(given, "verdict", str)
    if any(each not in (None, *STATES) for each in (verdict, given.get("only_if"))):
        abort(400, f"A verdict is one of {', '.join(STATES)}.")
    return Change(
        call_id,
        verdict,
        only_if=given.get("only_if"),
        only_after_us=stamp_field(given, "only_after"),
        stamp_us=stamp_field(given, "stamp"),
        other_label=text_field({"other_label": ""} | given, "other_label", MAX_LABEL_CHARACTERS),
        note=text_field(given, "note", MAX_NOTE_CHARACTERS) if "note" in given else None,
    )
