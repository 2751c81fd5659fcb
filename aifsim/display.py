"""Sentences and tables as text or HTML, for the command line, `print` and notebooks alike.

Users' text is never read as markup.
"""

from __future__ import annotations

import html
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from aifsim.wording import number

if TYPE_CHECKING:
    import pandas

WIDTH = 100
FRAME_ROWS = 40
# What an object shows of itself. The command line shows everything.
_ROWS, _COLUMNS, _CHARACTERS, _SENTENCES = 64, 20, 300, 40
Class = TypeVar("Class", bound=type)


class Grid(NamedTuple):
    """A table. The first of its `rows` is the header, and the first `left` columns name a row.

    As text, columns that do not fit go into further tables, unless the cells `wrap`. Before that,
    with `folds`, long headings take several lines and the columns move closer.
    """

    rows: Iterable[Sequence[object]]
    left: int = 1
    wrap: bool = False
    folds: bool = False
    length: int | None = None  # without the header, if the rows are made only as they are read


Block: TypeAlias = Grid | str  # an empty string is a blank line


def printable(value: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def frame_grid(frame: pandas.DataFrame, most: int = FRAME_ROWS) -> Grid:
    """One with more than `most` rows shows its first and last."""
    cut, half = len(frame) > max(most, FRAME_ROWS), FRAME_ROWS // 2
    shown = frame.iloc[[*range(half), *range(-half, 0)]] if cut else frame
    names = [name for name in frame.index.names if name is not None]
    rows = [
        [*(key if isinstance(key, tuple) else (key,))[: len(names)], *map(number, row)]
        for key, *row in shown.itertuples(name=None)
    ]
    if cut:
        rows.insert(half, ["…"] * len(rows[0]))
    return Grid([[*names, *frame.columns], *rows], len(names))


def _widths(cells: Sequence[Sequence[str]], gap: int) -> list[int]:
    from rich.cells import cell_len

    return [
        min(max(cell_len(line) for cell in column for line in cell.split("\n")), 40) + gap
        for column in zip(*cells, strict=True)
    ]


def _folded(heading: str, width: int) -> str:
    """On several lines, broken only between words, to stand over cells of this `width`."""
    words = re.findall(r"[^ _.-]*[ _.-]?", heading)
    width, lines = max(width, *(len(word.rstrip()) for word in words)), [""]
    for word in words:
        if len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def _narrowed(cells: list[list[str]], folds: bool) -> tuple[list[list[str]], int, bool]:
    """The cells and the gap between columns, no tighter than need be, and whether they fit."""
    header, *rows = tight = [[cell.replace(" ± ", "±") for cell in row] for row in cells]
    layouts = [(cells, 2), (tight, 2)]
    if folds and rows:
        folded = [list(map(_folded, header, _widths(rows, 0))), *rows]
        layouts += [(folded, 2), (folded, 1)]
    for layout, gap in layouts:
        if sum(_widths(layout, gap)) <= WIDTH + gap:
            return layout, gap, True
    return layouts[-1][0], 2, False


def fits_width(rows: Sequence[Sequence[str]]) -> bool:
    """Whether `as_text` can fold these rows, the header first, into one table."""
    return _narrowed([[printable(cell) for cell in row] for row in rows], True)[2]


def _drawn(grid: Grid) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    left, wrap = grid.left, grid.wrap
    cells, gap, _ = _narrowed([[printable(cell) for cell in row] for row in grid.rows], grid.folds)
    widths = _widths(cells, gap)
    pages: list[list[int]] = [[]]
    for column in range(left, len(cells[0])):
        if (
            not wrap
            and pages[-1]
            and sum(widths[:left]) + sum(widths[k] for k in (*pages[-1], column)) > WIDTH + gap
        ):
            pages.append([])
        pages[-1].append(column)
    console = Console(width=WIDTH, highlight=False, force_terminal=False, force_jupyter=False)
    with console.capture() as capture:
        for position, page in enumerate(pages):
            table = Table(
                box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0)
            )
            for column in (*range(left), *page):
                table.add_column(
                    Text(cells[0][column]),
                    justify="left" if wrap or column < left else "right",
                    overflow="fold",
                )
            for row in cells[1:]:
                table.add_row(*(Text(row[column]) for column in (*range(left), *page)))
            console.print(*[""] * bool(position), table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(
        _drawn(block)
        if isinstance(block, Grid)
        else "\n".join(textwrap.wrap(printable(block), WIDTH, subsequent_indent="  "))
        for block in blocks
    )


def _html_table(grid: Grid) -> str:
    def row(cells: Sequence[object], tag: str) -> str:
        sides = ("left" if grid.wrap or k < grid.left else "right" for k in itertools.count())
        return "".join(
            f'<{tag} style="text-align: {side}; white-space: pre-wrap">{_escaped(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        )

    header, *rows = grid.rows
    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in rows)
    return f"<table><thead><tr>{row(header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def _escaped(text: object) -> str:
    return html.escape(printable(text))


def as_html(blocks: Iterable[Block]) -> str:
    parts = (
        _html_table(block) if isinstance(block, Grid) else f"<p>{_escaped(block)}</p>"
        for block in blocks
        if block
    )
    # These classes keep a notebook from reading $…$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _clipped(cell: object, most: int = _CHARACTERS) -> str:
    return text if len(text := str(cell)) <= most else text[: most - 1] + "…"


def abridged(blocks: Iterable[Block]) -> Iterator[Block]:
    """With only the first rows and columns of a large table, and the first of many sentences."""
    for _, group in itertools.groupby(blocks, lambda block: isinstance(block, Grid)):
        for count, block in enumerate(group):
            if isinstance(block, Grid):
                yield from _abridged(block)
            elif count < _SENTENCES:
                yield _clipped(block, 10 * _CHARACTERS)
            elif count == _SENTENCES:
                yield "…"


def _abridged(grid: Grid) -> Iterator[Block]:
    later = iter(grid.rows)
    rows = list(itertools.islice(later, _ROWS + 1))
    more = {
        "rows": sum(1 for _ in later) if grid.length is None else grid.length - _ROWS,
        "columns": len(rows[0]) - (kept := grid.left + _COLUMNS),
    }
    yield grid._replace(rows=[[*map(_clipped, row[:kept])] for row in rows])
    yield from (f"… and {count:,} more {what}" for what, count in more.items() if count > 0)


def displayed(kind: Class) -> Class:
    """Makes a class show what its method `_blocks` gives, in a notebook and under `print`."""
    members: Any = kind
    members._repr_html_ = lambda self: as_html(abridged(self._blocks()))
    if "__str__" not in vars(kind):
        members.__str__ = lambda self: as_text(abridged(self._blocks()))
    return kind
