"""Settings as fields of frozen dataclasses, from which the commands make their flags."""

import dataclasses
import datetime
import errno
import math
import os
from collections.abc import Collection, Iterable, Mapping, Set
from numbers import Real
from pathlib import Path
from typing import Any, Self

from narw_tf.errors import InputError
from narw_tf.logins import is_url, without_credentials

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a field accepts, from a flag or from Python.

    Attributes:
        kind: `int`, `float`, `bool` or `str`; `tuple` for paths that can be repeated; `list` for
            text with commas, which Python may give as a list; `dict` for `old=new` text or a dict.
        is_path: Whether a `str` is a path.
        decides_result: False for what only says where things are, or how to treat the folder.
    """

    help: str
    kind: type = str
    choices: Collection[str] | None = None
    minimum: float = -math.inf
    maximum: float = math.inf
    is_path: bool = False
    decides_result: bool = True

    def checked(self, name: str, value: Any) -> Any:
        """The value in the plain form that a config holds. Raises InputError if it does not fit."""
        if self.kind is dict and hasattr(value, "items"):  # A pandas Series too.
            return {str(old): self._text(name, new) for old, new in value.items()}
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays, without importing NumPy.
            value = value.tolist()
        if self.kind in (tuple, list):
            items = sorted(value, key=str) if isinstance(value, Set) else value
            texts = [self._text(name, each) for each in (items if _is_list(items) else [items])]
            return tuple(texts) if self.kind is tuple else self._text(name, ",".join(texts))
        if self.kind in (str, dict):
            return self._text(name, value)
        if self.kind is bool:
            if not isinstance(value, bool):
                raise InputError(f"--{name}={value} is not allowed; it must be True or False")
            return value
        return self._number(name, value)

    def _number(self, name: str, value: Any) -> Any:
        is_number = isinstance(value, Real) and math.isfinite(value)
        is_in_range = is_number and self.minimum <= value <= self.maximum
        if is_in_range and (self.kind is float or value % 1 == 0):
            return self.kind(value)
        noun = "a whole number" if self.kind is int else "a number"
        if self.minimum > -math.inf:
            noun += f" from {self.minimum} "
            noun += "up" if self.maximum == math.inf else f"to {self.maximum}"
        raise InputError(f"--{name}={value!r} is not allowed; it must be {noun}")

    def _text(self, name: str, value: Any) -> str:
        if value is None or isinstance(value, Mapping) or _is_list(value):
            raise InputError(f"--{name}={value} is not allowed; give one name or path there")
        if isinstance(value, datetime.timezone):  # Its own name could be any word.
            value = datetime.timezone(value.utcoffset(None))
        if isinstance(value, bool) and "on" in (self.choices or ()):
            value = "on" if value else "off"
        text = os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)
        if self.choices is not None and text not in self.choices:
            raise InputError(f"--{name}={text} is unknown; choose from {', '.join(self.choices)}")
        if not text:
            raise InputError(f"--{name} is empty; give it a value, or leave it out")
        if is_url(text) and (self.is_path or self.kind is tuple):
            return without_credentials(text, remember=True)
        if self.is_path or self.kind is tuple:
            usable_path(f"--{name}", text)
        return text


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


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
    """A field of a config, which is also a flag. `rules` are further attributes of `Setting`."""
    return dataclasses.field(default=default, metadata={"setting": Setting(help, kind, **rules)})


_SHARED = {
    "model": Setting("A model.keras, or the run folder that holds it.", is_path=True),
    "label_column": Setting("The annotations' column of labels. Default: found by name."),
    "label_map": Setting("Renames labels: old=new,old2=new2.", dict),
    "timezone": Setting(
        "The zone of clock times that state none, such as -05:00 or America/Halifax."
    ),
    "time_pattern": Setting(
        "The start time in recordings' names, such as %d%m%y-%H%M%S. Default: found by form."
    ),
    "output_dir": Setting("Where the results go. Default: a folder under runs/.", is_path=True),
    "overwrite": Setting("Replace earlier results in --output_dir, and no other file.", bool),
}


def shared_setting(name: str, default: Any = None, **changes: Any) -> Any:
    """A field that several commands have. These only say where things are and how to read them."""
    rules = dataclasses.replace(_SHARED[name], **{"decides_result": False, **changes})
    default = bool(default) if rules.kind is bool else default
    return dataclasses.field(default=default, metadata={"setting": rules})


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

    @classmethod
    def given(cls, config: Self | None, flags: Mapping[str, Any]) -> Self:
        """Return the settings of a call that got a config, flags as keywords, or both."""
        if config is None:
            return cls(**flags)
        if not isinstance(config, cls):
            raise InputError(
                f"{config!r:.80} is no {cls.__name__}; give one, or give the flags as keywords"
            )
        return dataclasses.replace(config, **flags) if flags else config

    def values(self, *, deciding: bool) -> dict[str, Any]:
        """The settings that decide the result, or else the rest."""
        return {
            field.name: getattr(self, field.name)
            for field, rules in settings_of(self)
            if rules.decides_result == deciding
        }
