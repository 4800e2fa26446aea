"""The settings that turn calls and effort into a day's result."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

MIN_USABLE_S = 300  # Whatever the recorder's schedule.
USUAL_DAY_SHARE = 0.5
LOW_AREA = 0.1  # A day with less of its listening area says so.


@dataclass(frozen=True)
class Rule:
    """What a day needs to be `DETECTED`, and to be `NOT_DETECTED`.

    Attributes:
        min_calls: The confirmed calls that show presence.
        min_effort_hours: The usable hours that can show absence. None asks for `USUAL_DAY_SHARE`
            of what the recorder usually records in a day, and at least `MIN_USABLE_S`.
        max_delay_s: How far apart one call may arrive on the channels of an array.
        spreading: N in a call's loss of N × log10(range) dB.
    """

    min_calls: int = 3
    min_effort_hours: float | None = None
    max_delay_s: float = 0.0
    spreading: float = 15.0

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Rule":
        """Return the rule that a folder's remembered settings give."""
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})
