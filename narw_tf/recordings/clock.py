"""Clock times from the names of recordings, and time zones. A zone is never guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from narw_tf.errors import InputError

# AMAR, AudioMoth, Song Meter, Cornell and NOAA write year to second, with various separators.
_YEAR_FIRST = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<dash>[-_.]?)(?P<month>\d\d)(?P=dash)(?P<day>\d\d)"
    r"(?P<gap>[Tt_ $-]?)(?P<hour>\d\d)(?P<colon>[-_.:]?)(?P<minute>\d\d)(?P=colon)(?P<second>\d\d)"
    r"(?P<fraction>\.\d{3,6})?(?!\d)"
)
# A year of two digits could be a day, so it is read only in these recorders' names.
_SHORT_YEAR = {
    "SoundTrap": re.compile(r"(?<!\d)\d{3,10}\.(\d{12})(?!\d)"),
    "SanctSound": re.compile(r"(?:SanctSound_.*|(?<!\d)\d{8,10})_(\d{12})(?!\d)", re.I),
    "HARP": re.compile(r"(?<!\d)(\d{6}[_-]\d{6})(?!\d).*\.x\.\w+$", re.I),
    "Noise Reference Station": re.compile(r"NRS_?\d+.*?[_-](\d{6}[_-]\d{6})(?!\d)", re.I),
}
_CORNELL_ZONE = re.compile(r"(?<![A-Za-z])UTC([mp+-])(\d\d?(?:\d\d)?)(?=[_. ])")
_OFFSET = r"[+-](?:0\d|1[0-4]):?(?:00|30|45)"
_NAMED_ZONE = re.compile(r"(?:Z|[_ -]?(?:UTC|GMT)(?P<offset>[+-]\d[\d:]*)?)(?![A-Za-z])", re.I)
# Only after a buoy's name: on its own, EST may as well be a site in an estuary.
_NOAA_BUOY_IN_EST = re.compile(r"NOPP\d+[a-z]?_EST_$", re.I)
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
    name = re.split(r"[/\\]", name)[-1]
    for found in _YEAR_FIRST.finditer(name):
        fields = found.group("year", "month", "day", "hour", "minute", "second")
        with suppress(ValueError):  # Digits that are no date, such as a serial number.
            moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*fields))
            moment += timedelta(seconds=float(found["fraction"] or 0))
            return moment.replace(tzinfo=_stated_zone(name, found))
    for form in _SHORT_YEAR.values():
        if stamp := form.search(name):
            return _by_pattern(re.sub(r"\D", "", stamp[1]), "%y%m%d%H%M%S")
    return None


def without_time(path: str, start: datetime | None, pattern: str | None = None) -> tuple[str, ...]:
    """Return what the POSIX paths of one recorder's files share: folders, and last the name.

    Dates are cut from the folders, and the time and the ending from the name. The name of a file
    without a `start` says nothing of its recorder, and is empty.
    """
    if start is None:
        return (*filter(None, path.split("/")[:-1]), "")
    if pattern and _by_pattern(path, pattern):
        path = _pattern_regex(pattern).sub("*", path)
    folder, _, name = path.rpartition("/")
    name = re.sub(rf"\*(Z|{_OFFSET}(?!\d))", "*", _YEAR_FIRST.sub("*", name))
    for form in _SHORT_YEAR.values():
        name = form.sub(lambda found: found[0].replace(found[1], "*"), name)
    name = re.sub(r"(\.x)?\.\w+$", "", name, flags=re.I)
    folders = map(_tidied, _dates_regex(start.year).sub("*", folder).split("/"))
    return (*filter(None, folders), _tidied(name))


def _tidied(text: str) -> str:
    """Close up the places, marked *, from which a time was cut."""
    return "_".join(filter(None, re.split(r"[-_. ]*\*[-_. ]*", text)))


@cache
def _dates_regex(year: int) -> re.Pattern[str]:
    """Match dates in folders. Short ones must be near the file's year, or may be serial numbers."""
    month, day = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
    near = f"(?:{year - 1}|{year}|{year + 1})"
    forms = (
        rf"(?:(?:19|20)\d\d/)?(?:19|20)\d\d[-_./]?{month}[-_./]?{day}(?:/[0-2]\d(?![^/]))?",
        rf"{near}[-_./][0-3]\d\d",
        rf"(?:{near}/)?{near}[-_./]?{month}",
        rf"(?<![^/])(?:{near}|{year % 100:02d}{month}{day})(?![^/])",
    )
    return re.compile(rf"(?<!\d)(?:{'|'.join(forms)})(?!\d)")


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


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" is whichever zone this computer is in, which would be a guess.
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}


def _stated_zone(name: str, stamp: re.Match[str]) -> tzinfo | None:
    before, after = name[: stamp.start()], name[stamp.end() :]
    if named := _NAMED_ZONE.match(after):
        return parse_zone(named["offset"] or "UTC")
    if offset := _CORNELL_ZONE.search(f"{before}*{after}"):
        return parse_zone(("+" if offset[1] in "p+" else "-") + offset[2])
    # Outside ISO 8601's form, -0700 is as likely to be the time at which the recording ended.
    if stamp["gap"] == "T" and (offset := re.match(rf"{_OFFSET}(?!\d)", after)):
        return parse_zone(offset[0])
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
