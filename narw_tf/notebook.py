"""A scanned folder as DataFrames."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from narw_tf.presence.daily import presence_table
from narw_tf.scan import exports, review_log
from narw_tf.scan.results import read_results
from narw_tf.scan.verdicts import read_verdicts
from narw_tf.settings import PathLike, usable_path

_NUMBERS = (
    *("channel", "start", "end", "score", "call_start", "call_end", "low_hz", "high_hz"),
    *("peak_hz", "snr_db", "seconds_scanned", "duration_s", "sample_rate_hz", "channels"),
    "bit_depth",
)


class ScanTables:
    """The tables of a scanned folder, each with the columns of the CSV file of its name.

    They come from the folder's databases, so they are current even if its files are not. Clock
    times are ISO 8601 text, as each recorder may have its own zone, or none.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._results = read_results(folder, review_log.read_settings(folder).get("time_pattern"))

    def __repr__(self) -> str:
        detections = exports.counted(len(self._results.detections), "detection")
        recordings = exports.counted(len(self._results.recordings), "recording")
        return f"<scan of {recordings} with {detections} in {self.folder}>"

    @cached_property
    def detections(self) -> pd.DataFrame:
        """A row for each detection."""
        cells = list(exports.detection_cells(self._results))
        return _with_numbers(pd.DataFrame(cells, columns=exports.DETECTION_COLUMNS))

    @cached_property
    def effort(self) -> pd.DataFrame:
        """A row for each recording and channel."""
        cells = [exports.effort_cells(row) for row in self._results.effort]
        return _with_numbers(pd.DataFrame(cells, columns=exports.EFFORT_COLUMNS))

    @property
    def conditions(self) -> pd.DataFrame:
        """A row for each recorder, channel and hour."""
        return self._results.conditions

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """A row for each call that has a verdict, as in `reviewed.csv`."""
        return read_verdicts(self.folder, self._results).table()

    @cached_property
    def presence(self) -> pd.DataFrame:
        """A row for each recorder, day and class."""
        return presence_table(self.folder)


def open_scan(folder: PathLike) -> ScanTables:
    """Open the output folder of `detect` or `search`. It needs no audio, and changes nothing.

    Returns:
        An object with the DataFrames `detections`, `effort`, `conditions`, `verdicts` and
        `presence`.

    Raises:
        InputError: If the folder holds no scan, or a damaged one.

    Example:
        scan = narw_tf.open_scan("calls")
        best = scan.detections.nlargest(10, "score")
    """
    return ScanTables(usable_path("folder", folder))


def _with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    columns = [name for name in _NUMBERS if name in table]
    return table.assign(**{name: pd.to_numeric(table[name], errors="coerce") for name in columns})
