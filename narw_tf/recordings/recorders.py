"""Which recorder made each file, from its folders and its name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cache
from itertools import groupby, pairwise

from narw_tf.recordings import clock
from narw_tf.recordings.storage import printable

_SLACK = timedelta(days=1)  # Folders may be dated in another zone than their files.


@dataclass
class _Series:
    """The files in one folder whose names differ only in their times.

    Attributes:
        dates: What reads as a date in the folder's path.
        kept: The indices of those dates that turn out to be a part of the recorder's name.
    """

    folder: str
    stem: str
    names: list[str] = field(default_factory=list)
    starts: list[datetime] = field(default_factory=list)
    dates: list[re.Match[str]] = field(default_factory=list)
    kept: set[int] = field(default_factory=set)

    def folders(self) -> list[str]:
        """Return the folders' names less their dates. One that is only a date is empty."""
        text = self.folder
        for index, found in reversed(list(enumerate(self.dates))):
            if index not in self.kept:
                text = text[: found.start()] + re.sub("[^/]+", "*", found[0]) + text[found.end() :]
        return [clock.close_cuts(name) for name in text.split("/")]

    def parts(self) -> tuple[str, ...]:
        return (*filter(None, self.folders()), self.stem)


def name_recorders(
    paths: Mapping[str, str], starts: Mapping[str, datetime | None], pattern: str | None
) -> dict[str, str]:
    """Name each file's recorder by its sub-folders, or by as many folders as tell it apart.

    Args:
        paths: Each file's whole POSIX path, by its name in the tables.
        starts: The times in the names.
    """
    all_series = _find_series(paths, starts, pattern)
    for index in range(max((len(series.dates) for series in all_series), default=0)):
        for family in _by_parts(all_series).values():
            _keep_if_a_name([series for series in family if index < len(series.dates)], index)
    recorders = _by_parts(all_series)
    depths = {}
    for parts, (series, *_) in recorders.items():
        own_folders = series.folders()[::-1][: series.names[0].count("/")]
        depths[parts] = max(sum(map(bool, own_folders)), 1) + 1
    labels = _unique_labels(depths)
    return {
        name: printable(labels[parts])
        for parts, family in recorders.items()
        for series in family
        for name in series.names
    }


def _find_series(
    paths: Mapping[str, str], starts: Mapping[str, datetime | None], pattern: str | None
) -> list[_Series]:
    found: dict[tuple[str, str, bool], _Series] = {}
    for name, path in paths.items():
        start = starts[name]
        # A name without a time says nothing of its recorder.
        folder, stem = clock.without_time(path, pattern) if start else (path.rpartition("/")[0], "")
        key = folder, stem, start is None
        if key not in found:
            found[key] = _Series(folder, stem)
        found[key].names.append(name)
        if start:
            found[key].starts.append(start.replace(tzinfo=None))
    for series in found.values():
        if series.starts:
            year = sorted(series.starts)[len(series.starts) // 2].year
            series.dates = list(_dates_regex(year).finditer(series.folder))
    return list(found.values())


def _by_parts(all_series: list[_Series]) -> dict[tuple[str, ...], list[_Series]]:
    families = defaultdict(list)
    for series in all_series:
        families[series.parts()].append(series)
    return families


def _keep_if_a_name(family: list[_Series], index: int) -> None:
    """Keep a folder's date where it names a station or a deployment, such as CCB-2024-01.

    It does if its files were recorded at the same time as another folder's. Within a longer name,
    it also does if it is not the date of the files.
    """
    counts: Counter[str] = Counter()
    fitting: Counter[str] = Counter()
    for series in family:
        found = series.dates[index]
        counts[found[0]] += len(series.starts)
        fitting[found[0]] += _count_fitting(found, series.starts)
    names = set(_simultaneous(family, index))
    names |= {text for text in counts if 2 * fitting[text] <= counts[text]}
    if 2 * sum(counts[text] for text in names) >= counts.total() and fitting != counts:
        names = set(counts)  # The others fit by chance.
    for series in family:
        if series.dates[index][0] in names:
            series.kept.add(index)


def _simultaneous(family: list[_Series], index: int) -> Iterator[str]:
    """Yield the dates of folders whose files share a start, or alternate, with another's."""
    files = sorted((start, series.dates[index][0]) for series in family for start in series.starts)
    for (start, text), (next_start, next_text) in pairwise(files):
        if start == next_start and text != next_text:
            yield from (text, next_text)
    # Two turns may come of a clock that was reset.
    turns = Counter(text for text, _ in groupby(text for _, text in files))
    yield from (text for text, count in turns.items() if count > 2)


def _count_fitting(found: re.Match[str], starts: list[datetime]) -> int:
    """Count the starts within a folder's date. A bare date may be that of a download: all fit."""
    around = found.string[found.start() - 1 : found.start()] + found.string[found.end() :][:1]
    if not around.strip("/"):
        return len(starts)
    digits = re.sub(r"\D", "", re.sub(r"^\d{4}/(?=\d{4})", "", found[0]))
    year, rest = int(digits[:4]), digits[4:8]
    if len(rest) == 3:
        first, days = date(year, 1, 1) + timedelta(int(rest) - 1), 1
    else:
        first = date(year, int(rest[:2]), 1) + timedelta(int(rest[2:] or 1) - 1)
        days = 1 if rest[2:] else 31
    earliest, end = first - _SLACK, first + timedelta(days) + _SLACK
    return sum(earliest <= start.date() < end for start in starts)


@cache
def _dates_regex(year: int) -> re.Pattern[str]:
    """Match dates in folders. Short ones must be near the files' year, or may be serial numbers."""
    month, day = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
    near = f"(?:{year - 1}|{year}|{year + 1})"
    forms = (
        rf"(?:(?:19|20)\d\d/)?(?:19|20)\d\d[-_./]?{month}[-_./]?{day}(?:/[0-2]\d(?![^/]))?",
        rf"{near}[-_./][0-3]\d\d",
        rf"(?:{near}/)?{near}[-_./]?{month}",
        rf"(?<![^/])(?:{near}|{year % 100:02d}{month}{day})(?![^/])",
    )
    return re.compile(rf"(?<!\d)(?:{'|'.join(forms)})(?!\d)")


def _unique_labels(depths: dict[tuple[str, ...], int]) -> dict[tuple[str, ...], str]:
    """Label each path by its last `depth` parts, or by more where two labels would be the same."""
    while True:
        labels = {
            parts: "/".join(filter(None, parts[-depth:])) or "." for parts, depth in depths.items()
        }
        counts = Counter(labels.values())
        clashes = [
            parts for parts in depths if counts[labels[parts]] > 1 and depths[parts] < len(parts)
        ]
        if not clashes:
            return labels
        for parts in clashes:
            depths[parts] += 1
