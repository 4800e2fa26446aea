"""Which recordings go on where others end, by the clock times in their names."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import UTC

import pandas as pd

from narw_tf.recordings.clock import start_time
from narw_tf.recordings.reading import AudioInfo

_SLACK_S = 2.0  # Names are rounded to a second, and a recorder needs a moment to change files.


def contiguous_pairs(
    names: Sequence[str], infos: Sequence[AudioInfo], time_pattern: str | None
) -> pd.DataFrame:
    """The numbers of the `earlier` and the `later` recording of each pair."""
    dated = sorted(
        # One recorder's names share a zone, so it does not matter which one stands in for it.
        (began.replace(tzinfo=began.tzinfo or UTC).timestamp(), number)
        for number, name in enumerate(names)
        if (began := start_time(name, time_pattern))
    )
    starts_s = [start_s for start_s, _ in dated]
    pairs = []
    for start_s, earlier in dated:
        end_s = start_s + infos[earlier].duration_s
        near = dated[
            bisect_left(starts_s, end_s - _SLACK_S) : bisect_right(starts_s, end_s + _SLACK_S)
        ]
        pairs += [(earlier, later) for later_s, later in near if later_s > start_s]
    return pd.DataFrame(pairs, columns=["earlier", "later"], dtype="int64")
