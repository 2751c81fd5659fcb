"""A row of a POMDP file's table, as its cells that are not 0."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from aifsim import toolkit
from aifsim.toolkit import Variable
from aifsim_plugins.formats.rounding import CLOSE, unexplained

Row = dict[int, float]  # by index, in order
Written = Mapping[int, str | float]  # a numeral as the file has it, or an exact number; zeros too
_LISTED = 100  # equal probabilities, at most


def normalised(cells: Written, refusal: Callable[[str], Exception]) -> Row:
    """Probabilities that sum to 1. `refusal` is given the rest of a sentence about them."""
    row = {k: number for k in sorted(cells) if (number := float(cells[k]))}
    if (least := min(row.values(), default=0.0)) < 0:
        raise refusal(f"include {least:.6g}. Make it 0 or more.")
    total = math.fsum(row.values()) if max(row.values(), default=0.0) < 2 else sum(row.values())
    if abs(total - 1) > CLOSE and (
        cause := unexplained([text for text in cells.values() if isinstance(text, str)], total)
    ):
        raise refusal(cause)
    return row if abs(total - 1) <= 1e-14 else {k: number / total for k, number in row.items()}


def is_uniform(row: Row, variable: Variable) -> bool:
    return len(row) == variable.size and len(set(row.values())) == 1


def written_row(row: Row, variable: Variable) -> Any:
    """As a spec says it."""
    is_long = variable.size > _LISTED
    return (
        "uniform" if is_long and is_uniform(row, variable) else toolkit.written_row(row, variable)
    )
