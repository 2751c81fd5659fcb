"""Sums of products: the one loop behind every expectation and every table contraction.

A sum is a list of pairs of cells, one from each operand. An operand is (memory, first index,
step between cells, step between lanes). Each sum waits for its last term, so where several have
the same pairs they are taken side by side.
"""

import math
from typing import Any

from aifsim.circuits.kernel import codes
from aifsim.circuits.kernel.arithmetic import exp, fma, larger, lifted, log, smaller
from aifsim.circuits.kernel.compiling import inline, piece
from aifsim.circuits.kernel.loading import fitting_lanes
from aifsim.circuits.kernel.memory import any_less, filled, gather, scatter, store, symbol

_TOTALS = fitting_lanes(2)  # that are added to at once. Their terms need as much room again
_ABREAST = tuple(range(_TOTALS // codes.WIDE))  # sums that a wide block takes side by side


def _fetch(operand: Any, cell: Any, width: int) -> Any:
    memory, first, cell_step, lane_step = operand
    return gather(memory, first + cell * cell_step, lane_step, width)


def _moved(operand: Any, by: Any) -> Any:
    return operand[0], operand[1] + by, *operand[2:]


def _is_shared(operand: Any) -> bool:
    """Whether all lanes are known to read the same cell."""
    return isinstance(operand[3], int) and not operand[3]


def _general(operand: Any) -> Any:
    """With no constant step between cells, so that callers share one function."""
    return operand[0], symbol(operand[1]), symbol(operand[2]), operand[3]


@piece
def _lifted(code: Any, at: int, end: int, a: Any, b: Any, total: Any) -> Any:
    """A second pass, to lift a sum that underflowed."""
    possible = filled(total.width, 0.0)
    for pair in range(at, end, 2):
        x, y = _fetch(a, code[pair], total.width), _fetch(b, code[pair + 1], total.width)
        possible = larger(possible, smaller(x, y))
    return lifted(total, possible)


@piece
def _log_sum(code: Any, at: int, end: int, a: Any, b: Any, best: Any) -> Any:
    """A second pass, to turn the best log into the log of the sum."""
    shift, total = larger(best, -1e300), filled(best.width, 0.0)
    for pair in range(at, end, 2):
        x, y = _fetch(a, code[pair], best.width), _fetch(b, code[pair + 1], best.width)
        total = total + exp(x + y - shift)
    return log(total) + shift


@inline
def _sums(code: Any, at: int, end: int, pairs: Any, ring: int, out: Any, width: int) -> None:
    """A sum for each of the operands' `pairs`. `out` is (an index for each, step between lanes)."""
    if width <= _TOTALS:
        _fitting_sums(code, at, end, pairs, ring, out, width)
        return
    for lane in range(0, width, _TOTALS):
        moved = [(_moved(a, lane * a[3]), _moved(b, lane * b[3])) for a, b in pairs]
        _fitting_sums(code, at, end, moved, ring, ([k + lane for k in out[0]], 1), _TOTALS)


@inline
def _fitting_sums(
    code: Any, at: int, end: int, pairs: Any, ring: int, out: Any, width: int
) -> None:
    if ring <= codes.GUARDED:
        totals = [filled(width, 0.0) for _ in pairs]
        for term in range(at, end, 2):
            left, right = code[term], code[term + 1]
            # A zero that a whole strip shares, as evidence leaves many, need not fetch the strip.
            if not _is_shared(pairs[0][0]) or _fetch(pairs[0][0], left, 1):
                totals = [
                    fma(_fetch(a, left, width), _fetch(b, right, width), total)
                    for (a, b), total in zip(pairs, totals, strict=True)
                ]
    else:
        totals = [filled(width, -math.inf) for _ in pairs]
        for term in range(at, end, 2):
            totals = [
                larger(total, _fetch(a, code[term], width) + _fetch(b, code[term + 1], width))
                for (a, b), total in zip(pairs, totals, strict=True)
            ]
    for (a, b), total, target in zip(pairs, totals, out[0], strict=True):
        result = total
        if ring == codes.LOG_PLUS:
            result = _log_sum(code, at, end, _general(a), _general(b), total)
        elif ring == codes.GUARDED and any_less(total, codes.TINY):
            result = _lifted(code, at, end, _general(a), _general(b), total)
        if width == 1 or out[1] == 1:
            store(a[0], target, result)
        else:
            scatter(a[0], target, out[1], result)


@inline
def _rows(code: Any, at: int, rows: int, a: Any, b: Any, ring: int, out: int, width: int) -> None:
    terms = start = at + rows
    for row in range(rows):
        end = terms + code[at + row]
        _sums(code, start, end, [(a, b)], ring, ([(out + row) * width], 1), width)
        start = end


@inline
def sums(code: Any, at: int, pool: Any, registers: Any, out: int, rows: int, width: int) -> None:
    """Layout: the ring, whether b is in the pool, each row's end, then the pairs."""
    ring, a = code[at], (registers, 0, width, 1)
    for pooled, b in enumerate([a, (pool, 0, 1, 0)]):
        if code[at + 1] == pooled:
            if ring == codes.PLAIN:  # the common case is compiled by itself
                _rows(code, at + 2, rows, a, b, codes.PLAIN, out, width)
            else:
                _rows(code, at + 2, rows, a, b, ring, out, width)


@piece
def _grid(
    code: Any, at: int, out: int, a: Any, b: Any, moves: Any, abreast: Any, width: int
) -> None:
    """The rows of sums at each cell of the grid.

    `moves` has the step along its inner axis of out, a and b. `abreast` has the offsets along it of
    the sums that are taken side by side, and then the cells that those cover.
    """
    rows, cells, body, scale = code[at + 2], code[at + 4], at + 9 + 3 * code[at + 8], a[2]
    ring, terms, (offsets, covered) = code[body], body + 2 + rows, abreast
    lane_step = 1 if width == scale else moves[0]
    for outer in range(at + 9, body, 3):
        x, y = (code[at] + code[outer + 1]) * scale, (code[at + 1] + code[outer + 2]) * b[2]
        start = terms
        for row in range(rows):
            end, target = terms + code[body + 2 + row], out + code[outer] + row * code[at + 3]
            for begin in range(0, cells, covered):
                cell = min(begin, cells - covered)  # the last strip overlaps the one before it
                first = _moved(a, x + cell * moves[1]), _moved(b, y + cell * moves[2])
                pairs = [
                    (_moved(first[0], k * moves[1]), _moved(first[1], k * moves[2]))
                    for k in offsets
                ]
                targets = [target * scale + (cell + k) * moves[0] for k in offsets]
                _sums(code, start, end, pairs, ring, (targets, lane_step), width)
            start = end


@piece
def _panels(code: Any, at: int, out: int, registers: Any, other: Any) -> None:
    """One lane's vector times a matrix in panels, each of which is an outer cell of the grid."""
    body, a, b = at + 9 + 3 * code[at + 8], (registers, code[at], 1, 0), (other, code[at + 1], 1, 1)
    ring, start = code[body], body + 3
    end = start + code[body + 2]
    # A known action leaves zeros on both sides of its own rows.
    while ring <= codes.GUARDED and start < end and not _fetch(a, code[start], 1):
        start += 2
    while ring <= codes.GUARDED and start < end and not _fetch(a, code[end - 2], 1):
        end -= 2
    for first in range(at + 9, body, 3 * len(_ABREAST)):
        panels = [min(first + 3 * k, body - 3) for k in _ABREAST]  # the last may repeat
        pairs = [(a, _moved(b, code[panel + 2])) for panel in panels]
        _sums(code, start, end, pairs, ring, ([out + code[p] for p in panels], 1), codes.WIDE)


def _is_in_panels(code: Any, at: int) -> Any:
    """Whether it has one row of sums, in several strips of b that all meet the same cells of a."""
    fields = {2: 1, 4: codes.WIDE, 5: 1, 6: 0, 7: 1}
    is_plain = math.prod(code[at + field] == value for field, value in fields.items())
    return is_plain & (code[at + 8] > 2) & (code[at + 7 + 3 * code[at + 8]] == 0)


@inline
def _across_lanes(code: Any, at: int, out: int, a: Any, b: Any, width: int) -> None:
    moves = code[at + 5] * width, code[at + 6] * width, code[at + 7] * b[2]
    if width == codes.WIDEST or code[at + 4] < len(_ABREAST):
        _grid(code, at, out, a, b, moves, ([0], 1), width)
    elif _is_shared(b) and moves[1] == 0:  # a vector times a constant matrix
        _grid(code, at, out, a, b, (moves[0], 0, moves[2]), (_ABREAST, len(_ABREAST)), width)
    else:
        _grid(code, at, out, a, b, moves, (_ABREAST, len(_ABREAST)), width)


@inline
def _along_cells(code: Any, at: int, out: int, registers: Any, other: Any, width: int) -> None:
    """With one lane, a strip of the inner axis stands in for the lanes.

    The common steps along it are spelt out, so that each is compiled with its kind of load.
    """
    step, moves = code[at + 5], (code[at + 6], code[at + 7])
    for x, y in [(1, 0), (0, 1), (1, 1), moves]:
        if moves[0] == x and moves[1] == y:
            a, b = (registers, 0, 1, x), (other, 0, 1, y)
            if width == codes.WIDE and _is_shared(a) and code[at + 4] % (2 * width) == 0:
                _grid(code, at, out, a, b, (step, x, y), ([0, width], 2 * width), width)
            else:
                _grid(code, at, out, a, b, (step, x, y), ([0], width), width)
            return


@inline
def contract(code: Any, at: int, pool: Any, registers: Any, out: int, width: int) -> None:
    """The same rows of sums at every cell of a grid.

    Layout: the first cells of a and b; rows and the step between them; the grid's inner axis
    (count, then the steps of out, a and b); the number of outer cells and their offsets in
    threes; then the layout of `sums`.
    """
    a, pooled = (registers, 0, width, 1), code[at + 10 + 3 * code[at + 8]]
    other = pool if pooled else registers
    if width > 1 and pooled:
        _across_lanes(code, at, out, a, (pool, 0, 1, 0), width)
    elif width > 1:
        _across_lanes(code, at, out, a, a, width)
    elif _is_in_panels(code, at):
        _panels(code, at, out, registers, other)
    elif code[at + 4] < codes.STRIP:
        moves = code[at + 5], code[at + 6], code[at + 7]
        _grid(code, at, out, a, (other, 0, 1, 0), moves, ([0], 1), width)
    elif code[at + 4] < codes.WIDE:
        _along_cells(code, at, out, registers, other, codes.STRIP)
    else:
        _along_cells(code, at, out, registers, other, codes.WIDE)
