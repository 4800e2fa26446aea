"""The headers that each kind of column goes by.

A kind is a tuple of patterns, the best first. They match a header's key, so `Begin Time (s)`,
`begin_time_s` and R's `Begin.Time..s.` are all `begintimes`.
"""

import re
import unicodedata

Kind = tuple[str, ...]

_SECONDS = r"((in)?(s|secs?|seconds))"
_UNIT = rf"({_SECONDS}|(h?h)?mmsss?)?"
_CLOCK = r"(iso(8601)?)?(utc|gmt|local)?"
_STAMP = r"(datetime|timestamp|clocktime|(time)?(?=utc|gmt|local))"

FILE: Kind = (
    "beginpath",
    "beginfile",
    "(sound|audio|wav)?(file)?path",
    "filename",
    "(sound|audio|wav|recording|in)?files?(name)?|recording(name)?|wav|fname",
)
PATH: Kind = (FILE[0], FILE[2])
BARE_FILE: Kind = (FILE[1], *FILE[3:])
CHANNEL: Kind = ("channel", "chan|ch|channel(number|no|id)")
SELECTION: Kind = ("selection",)
VIEW: Kind = ("view",)
RAVEN_BEGIN: Kind = ("begintimes",)
FILE_OFFSET: Kind = (f"fileoffset{_SECONDS}?",)
START: Kind = (
    f"(start|begin|onset)(time)?{_SECONDS}",
    "start",
    f"(call)?(start|begin|onset)(time)?{_UNIT}|t(ime)?(min|start)",
)
# After an onset, the offset is the end.
END: Kind = (
    f"(end|stop)(time)?{_SECONDS}",
    "end",
    f"(call)?(end|stop|finish)(time)?{_UNIT}|t(ime)?(max|end)",
)
ONSET: Kind = (f"onset(time)?{_UNIT}",)
OFFSET: Kind = (f"offset(time)?{_UNIT}",)
DURATION: Kind = (f"deltatime{_SECONDS}?", f"(duration|dur){_UNIT}")
POINT: Kind = (f"calltime{_UNIT}", f"time{_SECONDS}|{_SECONDS}", f"time(stamp|point)?{_UNIT}")
CLOCK_START: Kind = (f"(detection)?(start|begin){_STAMP}{_CLOCK}", f"{_STAMP}{_CLOCK}")
CLOCK_END: Kind = (f"(detection)?(end|stop){_STAMP}{_CLOCK}",)
DATE: Kind = (f"(start|begin)date{_CLOCK}", f"date{_CLOCK}")
ZONE: Kind = ("(timezone|tz|tzone)(name|offset)?|(utc|gmt)offset(h|hours)?",)
LABEL: Kind = (
    "labels?",
    "annotations?|tags?|class(name)?|category|species(code|name)?|commonname|(call|sound)?type"
    "|call|sound|soundidspecies",
    "detectioncalltypecode",
    "detectionsoundsourcecode",
)
SCORE: Kind = (
    "scores?",
    "(detection|detector|model|max|peak|class)?(score|confidence|conf|probability|prob)s?"
    "(pct|percent)?|likelihood|logit|similarity",
)
_HERTZ = r"(in)?k?hz"
LOW_FREQUENCY: Kind = (f"((low(est)?|min)f(req(uency)?)?|f(req(uency)?)?(min|low)|low)({_HERTZ})?",)
HIGH_FREQUENCY: Kind = (
    f"(high(est)?f(req(uency)?)?|f(req(uency)?)?(max|high)|high)({_HERTZ})?",
    f"maxf(req(uency)?)?({_HERTZ})?",  # In Raven that is the loudest, and High Freq the edge.
)
ANNOTATOR: Kind = ("(annotator|analyst|observer|label+er)(name|id|initials)?",)
SPLIT: Kind = ("split",)
COMMENT: Kind = (r"\w*(comments?|notes?|remarks?)",)

TIMES = RAVEN_BEGIN + FILE_OFFSET + START + POINT + CLOCK_START
KNOWN = TIMES + FILE + CHANNEL + SELECTION + VIEW + END + DURATION + CLOCK_END + DATE + LABEL


def header_key(header: str) -> str:
    """A header in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def is_kind(header: str, kind: Kind) -> bool:
    return re.fullmatch("|".join(kind), header_key(header)) is not None
