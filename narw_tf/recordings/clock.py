"""Clock times from the names of recordings, and time zones. A zone is never guessed."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from itertools import pairwise
from typing import cast
from zoneinfo import ZoneInfo, available_timezones

from narw_tf.errors import InputError

# AMAR, AudioMoth, Song Meter, Cornell and NOAA write year to second, with various separators.
_YEAR_FIRST = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<dash>[-_.]?)(?P<month>\d\d)(?P=dash)(?P<day>\d\d)"
    r"(?P<gap>[Tt_ $-]?)(?P<hour>\d\d)(?P<colon>[-_.:]?)(?P<minute>\d\d)(?P=colon)(?P<second>\d\d)"
    r"(?!\d)"
)
# A year of two digits could be a day, so it is read only in these recorders' names.
_SHORT_YEAR = {
    "SoundTrap": re.compile(r"(?<!\d)\d{3,10}\.(\d{12})(?!\d)"),
    "SanctSound": re.compile(r"(?:SanctSound_.*|(?<!\d)\d{8,10})_(\d{12})(?!\d)", re.I),
    "HARP": re.compile(r"(?<!\d)(\d{6}[_-]\d{6})(?!\d).*\.x\.\w+$", re.I),
    "Noise Reference Station": re.compile(r"NRS_?\d+.*?[_-](\d{6}[_-]\d{6})(?!\d)", re.I),
}
_CORNELL_ZONE = re.compile(r"(?<![A-Za-z])UTC([mp+-])(\d\d?(?:\d\d)?)(?=[_. ])")
_OFFSET = r"[+-](?:0\d|1[0-4]):?(?:00|30|45)(?!\d)"
_ISO_OFFSET = r"[+-](?:0\d|1[0-4])(?:[:_]?(?:00|30|45))?(?![\dA-Za-z])"
_ISO_ENDING = re.compile(rf"(?P<fraction>[.,]\d+|_\d{{3}}(?=Z|\.\w+$))?(?P<zone>Z|{_ISO_OFFSET})?")
# Outside ISO 8601's form, .1 may be a channel, and _123000 the time at which the recording ended.
_OTHER_ENDING = re.compile(
    rf"(?P<fraction>\.\d{{3,9}}(?!\d)|[._]\d+(?=Z(?![A-Za-z]))|[._]\d{{3,9}}(?={_OFFSET})"
    rf"|\.\d+(?={_OFFSET})|_\d{{3}}(?=\.\w+$)|(?<=_\d\d_\d\d)_\d{{6}}(?!\d))?"
    rf"(?P<zone>Z|{_OFFSET})?"
)
_NAMED_ZONE = re.compile(r"(?:Z|[_ -]?(?:UTC|GMT)(?P<offset>[+-]\d[\d:]*)?)(?![A-Za-z])", re.I)
_LAST_NUMBER = re.compile(r"(?<=\d\d)_(\d{3})\.\w+$")
# Only after a buoy's name: on its own, EST may as well be a site in an estuary.
_NOAA_BUOY_IN_EST = re.compile(r"NOPP\d+[a-z]?_EST_$", re.I)
_SAME_STEP_S = 2.001  # One name may be stamped a second early, and the next a second late.
_DAY = timedelta(days=1)
_SERVICE_PAUSE = timedelta(days=7)  # After this long, a recorder's clock may have been set anew.
_FIELDS = {
    "%Y": r"\d{4}",
    "%j": r"\d{3}",
    "%f": r"\d{1,6}",
    "%b": r"[A-Za-z]{3}",
    "%z": r"(?:Z|[+-]\d\d:?\d\d)",
    **dict.fromkeys(["%y", "%m", "%d", "%H", "%M", "%S"], r"\d\d"),
}


@dataclass(frozen=True)
class DateSpan:
    """From `start` up to, but without, `end`. A limit without a zone is on each name's clock."""

    start: datetime | None
    end: datetime | None

    @classmethod
    def parse(cls, start: str | None, end: str | None) -> "DateSpan":
        """Read ISO 8601. An `end` that is a date alone is the last day of the span."""
        span = cls(_limit("start", start, days=0), _limit("end", end, days=1))
        if span.start and span.end and not cls(None, span.end).holds(span.start, UTC):
            raise InputError(f"--end={end} is not after --start={start}; correct one of them")
        return span

    def holds(self, moment: datetime, zone: tzinfo | None) -> bool:
        """Whether a time lies in the span. `zone` is the time's own, if it states none."""

        def is_before(limit: datetime) -> bool:
            if not limit.tzinfo:
                return moment.replace(tzinfo=None) < limit
            if not (own := moment.tzinfo or zone):
                raise InputError(
                    "--start or --end has a time zone, and a name has none; add --timezone"
                )
            return moment.replace(tzinfo=own) < limit

        return not (self.start and is_before(self.start)) and (not self.end or is_before(self.end))


def _limit(flag: str, text: str | None, *, days: int) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text), datetime.min.time()) + timedelta(days)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"--{flag}={text} is not a date; write it like 2024-05-01 or 2024-05-01T06:30"
        ) from None


def start_time(name: str, pattern: str | None = None) -> datetime | None:
    """When a recording began, or None if its name does not say.

    The result is aware only when the name itself states the zone. `pattern` is in `strftime`
    notation and may match any part of the name, such as `%d%m%y-%H%M%S`. It is tried before the
    built-in patterns.
    """
    if pattern and (by_pattern := _by_pattern(name, pattern)):
        return by_pattern
    name = name.rpartition("/")[2].rpartition("\\")[2]
    for stamp in _YEAR_FIRST.finditer(name):
        ending = _ending(stamp)
        fields = stamp.group("year", "month", "day", "hour", "minute", "second")
        try:
            moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*fields))
            zone = _stated_zone(stamp, ending)
        except ValueError:  # Digits that are no date, such as a serial number.
            continue
        if ending["fraction"]:
            moment += timedelta(seconds=float("." + ending["fraction"][1:]))
        return moment.replace(tzinfo=zone) if zone else moment
    for form in _SHORT_YEAR.values():
        found = form.search(name)
        if found:
            digits = re.sub(r"\D", "", found[1])
            century = "19" if digits[:2] >= "69" else "20"
            with suppress(ValueError):
                return datetime.fromisoformat(f"{century}{digits[:6]}T{digits[6:]}")
            break
    return None


def without_time(path: str, pattern: str | None = None) -> tuple[str, str]:
    """Return the folder of a POSIX path, and its name less the time and the ending."""
    if pattern and _by_pattern(path, pattern):
        path = _pattern_regex(pattern).sub("*", path)
    folder, _, name = path.rpartition("/")
    for stamp in reversed(list(_YEAR_FIRST.finditer(name))):
        name = f"{name[: stamp.start()]}*{name[_ending(stamp).end() :]}"
    if sum(map(str.isdigit, name)) >= 12:
        for form in _SHORT_YEAR.values():
            name = form.sub(lambda found: found[0].replace(found[1], "*"), name)
    return folder, _stem(name)


@lru_cache(1024)
def _stem(name: str) -> str:
    name = re.sub(rf"\*(Z|{_OFFSET}|T(?=\.\w+$))", "*", name)
    return close_cuts(re.sub(r"(\.x)?\.\w+$", "", name, flags=re.I))


def close_cuts(text: str) -> str:
    """Close up the places, marked *, from which a time was cut."""
    return "_".join(filter(None, re.split(r"[-_. ]*\*[-_. ]*", text)))


def without_false_milliseconds(paths: dict[str, str]) -> dict[str, str]:
    """Rewrite a last `_001` that numbers channels or stations, so that it is not read as a time.

    It does if two names in a folder differ only in it, as no recorder begins twice in a second.
    """
    matches = {name: _LAST_NUMBER.search(path) for name, path in paths.items()}
    beginnings = {name: found.string[: found.start()] for name, found in matches.items() if found}
    numbers = defaultdict(set)
    for found in filter(None, matches.values()):
        numbers[found.string[: found.start()]].add(found[1])
    numbered = {without_time(f"{text}.wav") for text, seen in numbers.items() if len(seen) > 1}
    return paths | {
        name: f"{beginning}_{paths[name].removeprefix(beginning)}"
        for name, beginning in beginnings.items()
        if numbered and without_time(f"{beginning}.wav") in numbered
    }


@lru_cache(64)
def parse_zone(text: str) -> tzinfo:
    """The zone of an IANA name such as `America/Halifax`, or of an offset such as `-05:00`."""
    key = text.strip().casefold().replace("−", "-")
    if key in ("utc", "gmt", "z"):
        return UTC
    if offset := re.fullmatch(r"(?:utc|gmt)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", key):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-size if offset[1] == "-" else size)
    if key not in _zone_names():
        raise InputError(
            f"--timezone={text} is not a time zone; give an offset from UTC such as -05:00, "
            "or a name such as America/Halifax"
        )
    return ZoneInfo(_zone_names()[key])


def in_zone(moment: datetime, zone: tzinfo) -> datetime | None:
    """`moment` with its own zone, or else `zone`. None if daylight saving repeats or skips it."""
    if moment.tzinfo:
        return moment
    first, second = moment.replace(tzinfo=zone, fold=0), moment.replace(tzinfo=zone, fold=1)
    return first if first.utcoffset() == second.utcoffset() else None


def unchanged_offsets(starts: Iterable[datetime], zone: tzinfo) -> dict[datetime, tzinfo | None]:
    """Find where one recorder's clock ran on through a change of daylight saving.

    Args:
        starts: The times in its files' names, without a zone.

    Returns:
        For each start in such a deployment, the offset from UTC at the deployment's beginning.
        None for each start after a change where the names do not show what the clock did.
    """
    if zone.utcoffset(None) is not None:
        return {}
    deployments: list[list[datetime]] = []
    for start in sorted(set(starts)):
        if not deployments or start - deployments[-1][-1] > _SERVICE_PAUSE:
            deployments.append([])
        deployments[-1].append(start)
    offsets: dict[datetime, tzinfo | None] = {}
    for deployment in deployments:
        signs = list(_signs_of_running_on(deployment, zone))
        first_offset = _offset(deployment[0], zone)
        if not signs:
            offsets |= {start: None for start in deployment if _offset(start, zone) != first_offset}
        elif all(signs):
            offsets |= dict.fromkeys(deployment, timezone(first_offset))
    return offsets


def _signs_of_running_on(starts: list[datetime], zone: tzinfo) -> Iterator[bool]:
    """Yield whether the clock ran on, at each change of daylight saving where the names show it."""
    offsets = [_offset(start, zone) for start in starts]
    for index, start in enumerate(starts):
        if offsets[index] < _offset(start.replace(fold=1), zone):
            yield True  # A clock that follows the zone never shows a skipped hour.
        if index < 2 or offsets[index] == offsets[index - 1]:
            continue
        shift = offsets[index] - offsets[index - 1]
        first = max(bisect_left(starts, starts[index - 1] - abs(shift)) - 1, 0)
        *steps, last_step = (b - a for a, b in pairwise(starts[first : index + 1]))
        if not _is_same_step(min(steps), max(steps)):
            continue
        # A file a day at the same hour is as likely a schedule in local time.
        if _is_same_step(last_step, steps[0]) and last_step < _DAY - abs(shift):
            yield True
        elif _is_same_step(last_step - shift, steps[0]):
            yield False


def _is_same_step(one: timedelta, other: timedelta) -> bool:
    return abs((one - other).total_seconds()) <= 2 * _SAME_STEP_S


def _offset(moment: datetime, zone: tzinfo) -> timedelta:
    return zone.utcoffset(moment) or timedelta()


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" is whichever zone this computer is in, which would be a guess.
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}


def _ending(stamp: re.Match[str]) -> re.Match[str]:
    """Match the fraction of a second and the zone that may follow a time in a name."""
    form = _ISO_ENDING if stamp["gap"] == "T" else _OTHER_ENDING
    return cast(re.Match[str], form.match(stamp.string, stamp.end()))


def _stated_zone(stamp: re.Match[str], ending: re.Match[str]) -> tzinfo | None:
    before = stamp.string[: stamp.start()]
    after = stamp.string[max(stamp.end(), ending.end("fraction")) :]
    named = _NAMED_ZONE.match(after)
    if named:
        return parse_zone(named["offset"] or "UTC")
    cornell = _CORNELL_ZONE.search(f"{before}*{after}")
    if cornell:
        return parse_zone(("+" if cornell[1] in "p+" else "-") + cornell[2])
    offset = ending["zone"] or "Z"
    # Straight after the seconds, -0700 is as likely to be the time at which the recording ended.
    if offset != "Z" and (stamp["gap"] == "T" or ending["fraction"] or offset[0] == "+"):
        return parse_zone(offset.replace("_", ":"))
    # Vesper's form only, as Z is also an axis of a vector sensor.
    if stamp["colon"] == "." and re.match(r"_Z(?![A-Za-z\d])", after):
        return UTC
    if re.search(r"(?<![A-Za-z])(UTC|GMT)[_ -]?$", before):
        return UTC
    return parse_zone("-05:00") if _NOAA_BUOY_IN_EST.search(before) else None


def _by_pattern(name: str, pattern: str) -> datetime | None:
    last_parts = re.split(r"[/\\]", name)[-1 - pattern.count("/") :]
    for found in _pattern_regex(pattern).finditer("/".join(last_parts)):
        with suppress(ValueError):
            return datetime.strptime(found[0], pattern)
    return None


@cache
def _pattern_regex(pattern: str) -> re.Pattern[str]:
    pieces = re.findall(r"%.?|[^%]+", pattern)
    fields = [piece for piece in pieces if piece.startswith("%")]
    used = set(fields)
    has_date = used & {"%Y", "%y"} and ("%j" in used or ("%d" in used and used & {"%m", "%b"}))
    if not has_date or len(used) < len(fields) or not used <= _FIELDS.keys():
        raise InputError(
            f"--time_pattern={pattern} cannot be used; it needs a year, month and day, and each of "
            f"{' '.join(_FIELDS)} at most once, as in %Y%m%d_%H%M%S"
        )
    body = "".join(_FIELDS.get(piece) or re.escape(piece) for piece in pieces)
    # A field at either end must not be a part of a longer number.
    before = r"(?<!\d)" if pieces[0] in _FIELDS else ""
    after = r"(?!\d)" if pieces[-1] in _FIELDS else ""
    return re.compile(before + body + after, re.I)
