"""Keeping the outputs of a scan current while its recordings change, a few files at a time.

A new file is scanned and set among its neighbours, and its rows are appended to `effort.csv` and
`detections.csv`. What depends on the whole archive is written anew on another thread.
"""

import csv
import io
import shutil
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from narw_tf.outputs import FORMAT_VERSION, METRICS_FILE, replaced_atomically, write_json
from narw_tf.scan import tables
from narw_tf.scan.folder import OUTPUTS, ScanFolder, finish_scan
from narw_tf.scan.scanning import Scan
from narw_tf.scan.tables import Row, cell_of, read_rows

Rows = dict[str, list[Row]]  # By the cell `filename`.

_TABLES = (tables.EFFORT_FILE, tables.DETECTIONS_FILE)  # A detection's file is in the effort first.
_REMEMBERED_FILES = 256


class LiveTables:
    """The outputs of a folder, which were whole when this was made.

    Attributes:
        is_behind: Whether the outputs that only a refresh writes lack some change.
    """

    def __init__(self, folder: ScanFolder, metrics: Mapping[str, Any]) -> None:
        self._folder, self._metrics, self.is_behind = folder, dict(metrics), False
        self._scratch = folder.path / ".refresh"
        self._recent: dict[str, OrderedDict[str, list[Row]]] = {t: OrderedDict() for t in _TABLES}
        self._since_refresh: dict[str, Rows] | None = None

    @property
    def detections(self) -> int:
        return int(self._metrics["detections"])

    def put(self, scans: Sequence[Scan], names: Collection[str], new: Collection[str]) -> Rows:
        """Give the named files their rows from scans that hold their neighbours too.

        A file that the scans lack loses its rows. Returns the detections.

        Args:
            new: The names that have no rows yet.
        """
        effort = (row for row in tables.effort_rows(scans) if row.recording.name in names)
        detections = self._folder.detections(scans, names)
        rows = {
            tables.EFFORT_FILE: self._as_rows(tables.write_effort, effort, names),
            tables.DETECTIONS_FILE: self._as_rows(tables.write_detections, detections, names),
        }
        self._folder.keep_clips(scans, names)  # A file may be deleted as soon as it has a row.
        if self._metrics.pop("fingerprint", None):  # So that a scan after a kill writes all anew.
            self._write_metrics()
        new_cells = set(map(cell_of, new))
        for table, own in rows.items():
            recent = self._recent[table]
            changed = {name: some for name, some in own.items() if recent.get(name) != some}
            replaced = [
                name for name in changed if name not in new_cells and recent.get(name) != []
            ]
            self._put(self._folder.path / table, changed, replaced)
            for name, some in own.items():
                recent[name] = some
                recent.move_to_end(name)
            while len(recent) > _REMEMBERED_FILES:
                recent.popitem(last=False)
            if self._since_refresh:
                self._since_refresh[table] |= changed
        self._write_metrics()
        self.is_behind = True
        return rows[tables.DETECTIONS_FILE]

    def begin_refresh(
        self, make_scans: Callable[[], list[Scan]]
    ) -> Callable[[], Callable[[], None]]:
        """Return the work of writing every output, which another thread may do during `put`s.

        That work returns the last step, which puts the outputs in place, and is for this thread.
        """
        since: dict[str, Rows] = {table: {} for table in _TABLES}
        self._since_refresh, self.is_behind = since, False

        def work() -> Callable[[], None]:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir()
            scans = make_scans()
            metrics = self._folder.write_outputs(self._scratch, scans)
            return lambda: self._finish_refresh(scans, metrics, since)

        return work

    def drop_refresh(self) -> None:
        self._since_refresh, self.is_behind = None, True
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _finish_refresh(
        self, scans: Sequence[Scan], metrics: dict[str, Any], since: Mapping[str, Rows]
    ) -> None:
        self._since_refresh, self._metrics = None, metrics
        for table, rows in since.items():
            if rows:
                self._put(self._scratch / table, rows, rows)
        for name in OUTPUTS:
            if (path := self._folder.path / name).is_dir():
                path.rename(self._scratch / "old")
            (self._scratch / name).replace(path)
        shutil.rmtree(self._scratch)
        if self.is_behind:
            self._write_metrics()
        else:
            self._metrics = finish_scan(self._folder.output, scans, metrics).metrics

    def _as_rows(
        self, write: Callable[[Path, Any], None], items: Iterable[Any], names: Collection[str]
    ) -> Rows:
        write(scratch := self._folder.path / ".rows.csv", items)
        rows: Rows = {cell_of(name): [] for name in sorted(names)}
        for row in read_rows(scratch):
            rows[row["filename"]].append(row)
        scratch.unlink()
        return rows

    def _put(self, path: Path, rows: Rows, replaced: Collection[str]) -> None:
        """Change a table, and the totals that its readers check it by."""
        if not (replaced or any(rows.values())):
            return
        taken = _put_rows(path, rows, set(replaced))
        added = [row for some in rows.values() for row in some]
        if path.name == tables.EFFORT_FILE:
            before, after = ({row["filename"] for row in some} for some in (taken, added))
            self._metrics["files"] += len(after) - len(before)
            return
        counts = Counter(self._metrics["detections_by_label"])
        labels = {cell_of(label): label for label in counts}
        counts.update(labels[row["label"]] for row in added)
        counts.subtract(labels.get(row["label"], row["label"]) for row in taken)
        self._metrics |= {"detections": counts.total(), "detections_by_label": dict(counts)}

    def _write_metrics(self) -> None:
        write_json(
            self._folder.path / METRICS_FILE, {"format_version": FORMAT_VERSION, **self._metrics}
        )


def _put_rows(path: Path, rows: Rows, replaced: Collection[str]) -> list[Row]:
    """Add rows at the end of a table, and return the rows of the `replaced` files, which go."""
    added = io.StringIO()
    csv.writer(added).writerows(row.values() for own in rows.values() for row in own)
    if not replaced:
        with path.open("ab") as end:
            end.write(added.getvalue().encode())
        return []
    taken: list[Row] = []
    csv.field_size_limit(2**30)
    with (
        replaced_atomically(path) as scratch,
        path.open(encoding="utf-8", errors="replace", newline="") as old,
        scratch.open("w", encoding="utf-8", newline="") as new,
    ):
        reader, writer = csv.reader(old), csv.writer(new)
        writer.writerow(header := next(reader, []))
        for cells in filter(None, reader):
            if cells[0] in replaced:
                taken.append(dict(zip(header, cells, strict=False)))
            else:
                writer.writerow(cells)
        new.write(added.getvalue())
    return taken
