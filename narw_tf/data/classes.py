"""Telling the background and the class of interest by their names."""

import re
import unicodedata
from collections.abc import Collection

from narw_tf.errors import InputError

_CALL = (
    r"(narw|rw|riwh|(northatlantic)?rightwhale)?(upcall|call)s?"
    r"|narw|riwh|(northatlantic)?(right)?whales?|positives?|pos|signal|target|present|true|yes|1"
)
_BACKGROUND = (
    r"(background|ambient)?noise|background|ambient|negatives?|neg|absent|false|none|no|0"
    rf"|(no|non|not)({_CALL})"
)


def name_key(name: str) -> str:
    """The same for spellings of one name that differ in letter case, padding or Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def order_classes(
    names: Collection[str], positive_class: str | None, background_class: str | None
) -> tuple[str, ...]:
    """Return the background, the class of interest, and the others in alphabetical order."""
    ordered = sorted(names)
    if len(ordered) < 2:
        raise InputError(
            f"the data holds only the class {', '.join(ordered) or 'of blank labels'}; training "
            "needs calls and background, as one sub-folder each or as labels in a table"
        )
    positive = positive_class and named("positive_class", positive_class, ordered)
    background = background_class and named("background_class", background_class, ordered)
    if positive and positive == background:
        raise InputError(f"--positive_class and --background_class are both {positive}; change one")
    positive = positive or _recognised(_CALL, [name for name in ordered if name != background])
    background = background or _recognised(_BACKGROUND, [n for n in ordered if n != positive])
    others = [name for name in ordered if name not in (positive, background)]
    if len(others) == 1 and not (positive and background):
        last = others.pop()
        positive, background = positive or last, background or last
    if not positive:
        raise InputError(
            f"cannot tell which of {', '.join(others)} is the class of interest; "
            "name it with --positive_class"
        )
    if not background:
        raise InputError(
            f"cannot tell which of {', '.join(others)} is the background; "
            "name it with --background_class"
        )
    return (background, positive, *others)


def named(flag: str, wanted: str, names: Collection[str]) -> str:
    """The data's own spelling of a class that a flag names."""
    for name in names:
        if name_key(name) == name_key(wanted):
            return name
    raise InputError(f"--{flag}={wanted} is not in the data; choose from {', '.join(names)}")


def is_call_name(name: str) -> bool:
    return _matches(_CALL, name)


def is_background_name(name: str) -> bool:
    return _matches(_BACKGROUND, name)


def _recognised(pattern: str, names: list[str]) -> str | None:
    matches = [name for name in names if _matches(pattern, name)]
    return matches[0] if len(matches) == 1 else None


def _matches(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"(?<=.)[ _-]", "", name_key(name))) is not None
