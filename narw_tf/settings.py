"""Settings as fields of frozen dataclasses, from which the commands make their flags."""

import dataclasses
import errno
import math
import os
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from narw_tf.errors import InputError

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a field accepts.

    Attributes:
        kind: `int`, `float`, `bool` or `str`; `tuple` for paths that can be repeated.
        is_path: Whether a `str` is a path.
        decides_result: False for what only says where things are, or how to treat the folder.
    """

    help: str
    kind: type
    choices: Collection[str] | None = None
    minimum: float = -math.inf
    maximum: float = math.inf
    is_path: bool = False
    decides_result: bool = True

    def checked(self, name: str, value: Any) -> Any:
        if self.kind is tuple:
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(self._text(name, each) for each in values)
        if self.kind is str:
            return self._text(name, value)
        if self.kind is bool:
            if not isinstance(value, bool):
                raise InputError(f"--{name}={value} is not allowed; it must be True or False")
            return value
        is_number = isinstance(value, Integral if self.kind is int else Real)
        if not (is_number and math.isfinite(value) and self.minimum <= value <= self.maximum):
            noun = "a whole number" if self.kind is int else "a number"
            limit = "up" if self.maximum == math.inf else f"to {self.maximum}"
            raise InputError(
                f"--{name}={value} is not allowed; it must be {noun} from {self.minimum} {limit}"
            )
        return self.kind(value)

    def _text(self, name: str, value: Any) -> str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if self.choices is not None and text not in self.choices:
            raise InputError(f"--{name}={text} is unknown; choose from {', '.join(self.choices)}")
        if not text:
            raise InputError(f"--{name} is empty; give it a value, or leave it out")
        if self.is_path or self.kind is tuple:
            usable_path(f"--{name}", text)
        return text


def usable_path(name: str, value: PathLike) -> Path:
    """The path with `~` expanded. It need not exist, but asking whether it does must not fail."""
    text = os.fspath(value)
    where = f"{name}={text if len(text) <= 200 else text[:80] + '...'}"
    try:
        path = Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"{where} starts with an unknown user; write the full path") from None
    try:
        path.stat()
    except ValueError:
        raise InputError(f"{name} holds a character that no path can; correct it") from None
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR):
            raise InputError(f"{where} cannot be used ({error.strerror}); check the path") from None
    return path


def setting(default: Any, help: str, kind: type = str, **rules: Any) -> Any:
    return dataclasses.field(default=default, metadata={"setting": Setting(help, kind, **rules)})


def settings_of(config: Any) -> Iterable[tuple[dataclasses.Field[Any], Setting]]:
    return [(field, field.metadata["setting"]) for field in dataclasses.fields(config)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Checks its fields when it is made. None, where it is given, means the default."""

    def __post_init__(self) -> None:
        for field, rules in settings_of(self):
            value = getattr(self, field.name)
            value = field.default if value is None else rules.checked(field.name, value)
            object.__setattr__(self, field.name, value)

    def values(self, *, deciding: bool) -> dict[str, Any]:
        """The settings that decide the result, or else the rest."""
        return {
            field.name: getattr(self, field.name)
            for field, rules in settings_of(self)
            if rules.decides_result == deciding
        }
