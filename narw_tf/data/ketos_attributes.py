"""The sample rate of a Ketos table, which Ketos keeps in a pickled dictionary.

Unpickling can run any code. `pickletools` only lists a pickle's instructions.
"""

import pickletools
import struct
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

_CLASS = object()  # Stands for any class or function that a pickle names.


def sample_rate_hz(attributes: Mapping[str, Any]) -> float | None:
    """The rate, or None where there is none or more than one."""
    if isinstance(rate_hz := attributes.get("rate"), Real):
        return float(rate_hz)
    pickled = attributes.get("audio_repres")
    if isinstance(pickled, np.void):
        pickled = pickled.tobytes()
    if not isinstance(pickled, bytes):
        return None
    try:
        values = list(_literals(pickled))
    except ValueError:
        return None
    keys = [index for index, value in enumerate(values) if value == "rate"]
    rates_hz = {_number(values[index + 1 :]) for index in keys}
    return rates_hz.pop() if len(rates_hz) == 1 else None


def _literals(pickled: bytes) -> Iterator[Any]:
    """The texts and numbers in order, with references to earlier ones filled in."""
    memo: dict[Any, Any] = {}
    latest = None
    for code, argument, _ in pickletools.genops(pickled):
        if code.name.endswith("PUT") or code.name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = latest
            continue
        latest = memo.get(argument) if code.name.endswith("GET") else argument
        if code.name.endswith("GLOBAL"):
            latest = _CLASS
        if code.name == "NONE" or latest is not None:
            yield latest


def _number(values: list[Any]) -> float | None:
    """The number that `values` start with. NumPy's are eight bytes, after their class."""
    first = values[0] if values else None
    if isinstance(first, int | float):
        return float(first)
    if _CLASS not in values[:3]:  # Its name may come first, in two parts.
        return None
    for value in values:
        raw = value.encode("latin1", "replace") if isinstance(value, str) else value
        if isinstance(raw, bytes) and len(raw) == 8:
            is_integer = raw[7] == 0  # That byte holds a float's exponent.
            return float(struct.unpack("<q" if is_integer else "<d", raw)[0])
    return None
