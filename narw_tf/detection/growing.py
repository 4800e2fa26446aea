"""Changing the rows of a few recordings in a table, without writing it anew where that can be."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from narw_tf.outputs import as_text, replaced_atomically

Row = Mapping[str, str]  # Cells as they stand in the file, by column.


def cell_of(name: str) -> str:
    """Return a recording's name as the tables write it."""
    return str(as_text(name)).encode(errors="backslashreplace").decode()


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**30)  # A file's dropouts are all listed in one cell.
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        yield from csv.DictReader(file)


def put_rows(path: Path, rows: Mapping[str, Sequence[Row]], replaced: Collection[str]) -> list[Row]:
    """Add the rows of each `filename` at the end, and return the rows that were taken out.

    Args:
        replaced: The filenames whose old rows go. With none, the table is only appended to.
    """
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
