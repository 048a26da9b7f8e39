"""What a command says, as data. rich draws it in a terminal, and only then is its console imported.

A pipe gets `plain`, with one line for each message, for grep. Text from a model passes through `text`, so it is never
markup or a control code.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size

from ..words import printable

if TYPE_CHECKING:
    import rich.padding
    import rich.table
    import rich.text

_INDENT = _GAP = 2


class Text:
    def __init__(self, *spans: tuple[str, str]) -> None:
        """Each span is words and their style."""
        self._spans = spans

    def __add__(self, other: Text) -> Text:
        return Text(*self._spans, *other._spans)

    def __str__(self) -> str:
        return "".join(words for words, _ in self._spans)

    def plain(self) -> list[str]:
        return [str(self)]

    def __rich__(self) -> rich.text.Text:
        import rich.text

        return rich.text.Text.assemble(*self._spans)


class Table:
    def __init__(self, rows: Iterable[Sequence[Text]]) -> None:
        self._rows = list(rows)

    def plain(self) -> list[str]:
        rows = [list(map(str, row)) for row in self._rows]
        widths = [max(map(cell_len, column)) + _GAP for column in zip(*rows, strict=True)]
        return ["".join(map(set_cell_size, row, widths)) for row in rows]

    def __rich__(self) -> rich.table.Table:
        import rich.table

        grid = rich.table.Table.grid(padding=(0, _GAP))
        for row in self._rows:
            grid.add_row(*row)
        for column in grid.columns[:-1]:
            column.no_wrap = True
        return grid


class Indented:
    def __init__(self, line: Line) -> None:
        self._line = line

    def plain(self) -> list[str]:
        return [" " * _INDENT + each for each in self._line.plain()]

    def __rich__(self) -> rich.padding.Padding:
        import rich.padding

        return rich.padding.Padding(self._line.__rich__(), (0, 0, 0, _INDENT), expand=False)


Line = Text | Table | Indented
Lines = Iterator[Line]


def text(words: str, style: str = "") -> Text:
    return Text((printable(words), style))
