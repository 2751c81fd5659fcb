"""Rows of probabilities that miss 1 only because their digits were rounded."""

from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from aifsim.toolkit import Array, Variable

Refusal = Callable[[str, tuple[int, ...]], Exception]  # from the cause, and the row's case
CLOSE = 1e-5  # a spec rescales such a row itself
_HIDDEN_BY_ZEROS = 0.01  # at most, so that a wide row of zeros excuses no mistake


def _is_rounded(numerals: Sequence[str], excess: float) -> bool:
    """Whether rounding can have added `excess` to the sum of these numbers.

    Each is within half a unit of its last digit. But nobody rounds to one decimal, so 0.5 stands
    for 0.50, or for as many digits as the longest in its row. A bare 0 is exact.
    """
    numbers = [Decimal(numeral) for numeral in numerals]
    places = [-int(number.as_tuple().exponent) for number in numbers]
    longest = max([2, *(len(number.as_tuple().digits) for number in numbers)])
    slack = hidden = 0.0
    for number, own in zip(numbers, places, strict=True):
        half = 0.5 * 10.0 ** -(own if own > 1 else longest)
        if number:
            slack += half
        elif own > 0 and excess < 0:
            hidden += half
    if abs(excess) <= slack + min(hidden, _HIDDEN_BY_ZEROS) + 1e-12:
        return True
    # Equal shares can mean nothing else, even as 0.3 0.3 0.3.
    shares = [(number, own) for number, own in zip(numbers, places, strict=True) if number]
    return len(set(shares)) == 1 and shares[0][1] == 1 and abs(excess) < 0.0499 * len(shares)


def unexplained(numerals: Sequence[str], total: float) -> str:
    """What to say of probabilities that sum to `total`, or "" if rounding explains that."""
    # An exponent of many digits is past what Decimal takes, and is no rounding.
    plain = all(len(text.lower().partition("e")[2]) < 5 for text in numerals)
    if 0 < total < 2 and plain and _is_rounded(numerals, total - 1):
        return ""
    return (
        f"sum to {total:.6g}, which the rounding of their digits does not explain. Make them sum "
        "to 1."
    )


def rescale(
    cells: Array, numerals: Array, name: str, parents: Sequence[Variable], refusal: Refusal
) -> None:
    """Makes the rounded rows of `cells` (parents…, value) sum to 1, and refuses wrong ones.

    It works in place on the table called `name`. `numerals` has each cell's text, or None where it
    was not written as a number.
    """
    with np.errstate(all="ignore"):
        totals = cells.sum(axis=-1)
    if (close := np.abs(totals - 1) <= CLOSE).all():
        return
    for case in map(tuple, np.argwhere(~close).tolist()):
        if cause := unexplained([text for text in numerals[case] if text], float(totals[case])):
            given = ", ".join(
                f"{p.name} = {p.labels[k]!r}" for p, k in zip(parents, case, strict=True)
            )
            subject = f"the probabilities of {name}{' given ' * bool(given)}{given}"
            raise refusal(f"{subject} {cause}", case)
        cells[case] /= totals[case]
