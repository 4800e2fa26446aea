"""A table of text cells that knows its columns, and says where a fault is."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from narw_tf.annotations.columns import Kind, is_kind
from narw_tf.errors import InputError


@dataclass(frozen=True)
class Table:
    """The headers and cells of one table.

    Attributes:
        cells: Unpadded text. Its index is the row numbers, and its columns are positions.
        has_header: False for Audacity's labels and bare lists of times, whose `headers` are ours.
        holds_detections: Whether a detector wrote it, whose window may begin before its file does.
        is_unsure: The rows that by their tool's convention are neither a call nor background.
    """

    path: Path
    headers: list[str]
    cells: pd.DataFrame
    separator: str
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    holds_detections: bool = False
    is_unsure: pd.Series | None = None

    def has(self, kind: Kind) -> bool:
        return any(is_kind(header, kind) for header in self.headers)

    def at(self, position: int) -> pd.Series:
        return self.cells[position].rename(self.headers[position])

    def column(self, kind: Kind, remedy: str = "rename or remove one") -> pd.Series | None:
        """The best column of a kind that is not empty, named by its header."""
        for pattern in kind:
            found = [self.at(i) for i, name in enumerate(self.headers) if is_kind(name, (pattern,))]
            filled = [column for column in found if column.astype(bool).any()]
            for other in filled[1:]:
                if not other.equals(filled[0]):
                    raise InputError(
                        f"{self.path}: cannot tell whether to read the column "
                        f"{shown(filled[0].name)} or {shown(other.name)}; {remedy}"
                    )
            if filled:
                return filled[0]
        return None

    def required(self, kind: Kind) -> pd.Series:
        column = self.column(kind)
        if column is None:
            header = next(header for header in self.headers if is_kind(header, kind))
            raise self.fault(self.cells.index[0], f"{shown(header)} is empty; fill it in")
        return column

    def fault(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {row}: {problem}")

    def bad_cell(self, column: pd.Series, row: int, problem: str) -> InputError:
        content = shown(column[row]) if column[row] else "empty"
        return self.fault(row, f"{shown(column.name)} is {content}, {problem}")

    def refuse(self, column: pd.Series, is_bad: pd.Series, problem: str) -> None:
        """Raise for the first bad cell, if there is one."""
        if is_bad.any():
            raise self.bad_cell(column, is_bad.idxmax(), problem)


def shown(text: object) -> str:
    """A cell in a message: quoted, on one line, and short."""
    text = str(text)
    return repr(text if len(text) <= 80 else f"{text[:77]}...")
