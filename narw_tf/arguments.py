"""Checks for the arguments of losses and layers. Errors say what is allowed and what came."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


def non_negative(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= value < math.inf:
        raise ValueError(f"`{name}` must be a finite number, 0 or more. Received: {name}={value!r}")
    return float(value)


def positive(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < math.inf:
        raise ValueError(f"`{name}` must be a finite number above 0. Received: {name}={value!r}")
    return float(value)


def positive_integer(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"`{name}` must be an integer, 1 or more. Received: {name}={value!r}")
    return int(value)


def one_of(name: str, value: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"`{name}` must be one of {list(allowed)}. Received: {name}={value!r}")
    return value


def class_labels(name: str, value: Iterable[int] | None) -> list[int] | None:
    if value is None:
        return None
    labels = list(value) if isinstance(value, Iterable) else []
    if not labels or not all(isinstance(label, Integral) for label in labels):
        raise ValueError(
            f"`{name}` must be None or a non-empty list of integer labels. "
            f"Received: {name}={value!r}"
        )
    return [int(label) for label in labels]


def require_shape(name: str, shape: Iterable[Any], *expected: int | str) -> None:
    """Check a shape against sizes, where a word stands for any size."""
    shape = tuple(shape)
    if len(shape) != len(expected) or any(
        isinstance(size, int) and isinstance(wanted, int) and size != wanted
        for size, wanted in zip(shape, expected, strict=True)
    ):
        allowed = ", ".join(map(str, expected))
        raise ValueError(f"`{name}` must have shape ({allowed}). Received: {name}.shape={shape}")
