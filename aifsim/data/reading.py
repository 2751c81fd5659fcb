"""Finds the table in delimited text: its header, its separator and its rows."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Collection

import numpy as np
import pandas

from aifsim.data.cells import folded, stem
from aifsim.errors import DataError

_SEPARATORS = "\t;|,"  # a name is likelier to hold a later one
_HEADER_LINES = 20  # searched for the header, below any title


def _merit(line: bytes, names: Collection[str]) -> tuple[int, int]:
    cells = [folded(cell.strip(' "')) for cell in re.split(f"[{_SEPARATORS}]", line.decode())]
    known = {*cells, *(stem(cell).strip() for cell in cells)} & {*map(folded, names)}
    return len(known), sum(cell[:1].isalpha() for cell in cells)


def read_table(
    source: str, text: bytes, names: Collection[str], is_text: Callable[[str], bool]
) -> tuple[pandas.DataFrame, str]:
    """The rows by number, and the separator. The header is the line with most of `names`."""
    *lines, rest = (text + b"\n").split(b"\n", _HEADER_LINES)
    top = max(range(len(lines)), key=lambda k: _merit(lines[k], names))
    titles, body = lines[top].decode(), b"\n".join([*lines[top + 1 :], rest]).rstrip(b"\n ")
    sniffer, sep = csv.Sniffer(), ","
    sniffer.preferred = list(_SEPARATORS)
    with contextlib.suppress(csv.Error):  # one column has no separator
        sep = sniffer.sniff(re.sub('"[^"]*"|\'', "x", titles[:10_000]), _SEPARATORS).delimiter
    try:
        (header,) = csv.reader([titles or '""'], delimiter=sep, skipinitialspace=True)
        # The header's line is blanked and not cut, since pandas takes the width from it.
        blanked = ("\n" * top + '""' + sep * (len(header) - 1) + "\n").encode()
        frame = pandas.read_csv(
            io.BytesIO(blanked + body), sep=sep, decimal="," if sep == ";" else ".", header=None,
            skiprows=top, skipinitialspace=True, skip_blank_lines=False, low_memory=False,
            keep_default_na=False, na_values=["", "\t", "\xa0"],
            dtype={k: object for k, title in enumerate(header) if is_text(title)},
        )[1:]  # fmt: skip
        frame = frame.set_axis(frame.index + top + 1).set_axis(header, axis=1)
        rows = rf"\n(?:[^\n{sep}]*[{sep}]){{{len(header) - 1}}}"
        for _, cells in frame.items() if body.count(b"\n") >= len(frame) > 0 else ():
            for row in frame.index[cells.astype(str).str.contains(rows)][:1]:
                raise ValueError(f"row {row}: a quote mark takes later rows into one cell")
        begun = frame.iloc[:, 0].notna()
        if len(header) > 1 and not begun.all() and re.search(rb'\n[ \t"]*\n', b"\n" + body):
            widths = map(len, csv.reader(io.StringIO(body.decode()), delimiter=sep))
            frame = frame[begun | (np.fromiter(widths, int) > 1)]  # a blank line is no row
    except (ValueError, csv.Error) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        mend = " Write a decimal comma as a point, and quote text that has a comma."
        mend *= sep == "," and "fields" in cause
        raise DataError(f"{source}: this is not a table: {cause}.{mend}") from None
    return frame, sep
