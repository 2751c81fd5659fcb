"""Sums of products: the one loop behind every expectation and every table contraction."""

import math
from typing import Any

from aifsim.kernels import codes
from aifsim.kernels.compiling import inline, piece
from aifsim.kernels.elementary import exp, log
from aifsim.kernels.vectors import (
    any_less,
    filled,
    fma,
    gather,
    if_less,
    larger,
    load,
    scatter,
    smaller,
    store,
    strip,
    width_of,
)


@inline
def _fetch(operand: Any, cell: int, like: Any) -> Any:
    """An operand is (memory, first index, step between cells, step between lanes)."""
    memory, first, cell_step, lane_step = operand
    index = first + cell * cell_step
    if lane_step == 1:
        return load(memory, index, like)
    if lane_step == 0:
        return filled(like, memory[index])
    return gather(memory, index, lane_step, like)


@inline
def _plain_sum(code: Any, at: int, end: int, a: Any, b: Any, like: Any) -> Any:
    """Σ a[i]·b[j] over the pairs (i, j) in code[at:end]. Two totals hide the adder's latency."""
    even = odd = filled(like, 0.0)
    while at + 2 < end:
        even = fma(_fetch(a, code[at], like), _fetch(b, code[at + 1], like), even)
        odd = fma(_fetch(a, code[at + 2], like), _fetch(b, code[at + 3], like), odd)
        at += 4
    if at < end:
        even = fma(_fetch(a, code[at], like), _fetch(b, code[at + 1], like), even)
    return even + odd


@inline
def _best_term(code: Any, at: int, end: int, a: Any, b: Any, ring: int, like: Any) -> Any:
    """The largest a + b; or, when guarding, a number that is positive if any product is."""
    best = filled(like, -math.inf)
    while at < end:
        x, y = _fetch(a, code[at], like), _fetch(b, code[at + 1], like)
        best = larger(best, smaller(x, y) if ring == codes.GUARDED else x + y)
        at += 2
    return best


@piece
def _log_sum(code: Any, at: int, end: int, a: Any, b: Any, best: Any) -> Any:
    shift = larger(best, -1e300)
    total = filled(best, 0.0)
    while at < end:
        total = total + exp(_fetch(a, code[at], best) + _fetch(b, code[at + 1], best) - shift)
        at += 2
    return log(total) + shift


@inline
def _sum(code: Any, at: int, end: int, a: Any, b: Any, ring: int, like: Any) -> Any:
    total = like
    if ring <= codes.GUARDED:
        total = _plain_sum(code, at, end, a, b, like)
        if ring == codes.PLAIN or not any_less(total, codes.TINY):
            return total
    best = _best_term(code, at, end, a, b, ring, like)
    if ring == codes.GUARDED:
        return if_less(0.0, best, larger(total, codes.TINY), total)
    if ring == codes.MAX_PLUS:
        return best
    return _log_sum(code, at, end, a, b, best)


@inline
def sums(
    code: Any, at: int, pool: Any, registers: Any, out: int, rows: int, first: Any, like: Any
) -> None:
    """Rows of sums into consecutive registers. Operand cells count from the pair `first`.

    Layout: ring, whether b is in the pool, each row's end, then the pairs.
    """
    width = width_of(like)
    ring = code[at]
    terms = start = at + 2 + rows
    a = (registers, first[0] * width, width, 1)
    # Two loops, so that each is compiled for its kind of operand.
    if code[at + 1]:
        for row in range(rows):
            end = terms + code[at + 2 + row]
            total = _sum(code, start, end, a, (pool, first[1], 1, 0), ring, like)
            store(registers, (out + row * first[2]) * width, total)
            start = end
    else:
        for row in range(rows):
            end = terms + code[at + 2 + row]
            total = _sum(code, start, end, a, (registers, first[1] * width, width, 1), ring, like)
            store(registers, (out + row * first[2]) * width, total)
            start = end


@piece
def _strips(
    code: Any, at: int, other: Any, registers: Any, out: int, rows: int, first: Any, inner: Any
) -> None:
    """`sums` for one lane, with a run of cells standing in for the lanes."""
    like = strip()
    count, out_step, a_step, b_step = inner
    terms = at + 2 + rows
    for begin in range(0, count, codes.STRIP):
        cell = min(begin, count - codes.STRIP)  # the last strip overlaps the one before it
        a = (registers, first[0] + cell * a_step, 1, a_step)
        b = (other, first[1] + cell * b_step, 1, b_step)
        start = terms
        for row in range(rows):
            end = terms + code[at + 2 + row]
            total = _sum(code, start, end, a, b, code[at], like)
            target = out + row * first[2] + cell * out_step
            if out_step == 1:
                store(registers, target, total)
            else:
                scatter(registers, target, out_step, total)
            start = end


@piece
def contract(code: Any, at: int, pool: Any, registers: Any, out: int, like: Any) -> None:
    """The same rows of sums at every cell of a grid.

    Layout: the first cells of a and b; rows and the step between them; the grid's inner axis
    (count, then the steps of out, a and b); the number of outer cells and their offsets in
    threes; then the layout of `sums`.
    """
    rows, row_step = code[at + 2], code[at + 3]
    inner = (code[at + 4], code[at + 5], code[at + 6], code[at + 7])
    body = at + 9 + 3 * code[at + 8]
    for outer in range(at + 9, body, 3):
        target, a, b = out + code[outer], code[at] + code[outer + 1], code[at + 1] + code[outer + 2]
        if width_of(like) == 1 and inner[0] >= codes.STRIP:
            other = pool if code[body + 1] else registers
            _strips(code, body, other, registers, target, rows, (a, b, row_step), inner)
            continue
        for cell in range(inner[0]):
            first = (a + cell * inner[2], b + cell * inner[3], row_step)
            sums(code, body, pool, registers, target + cell * inner[1], rows, first, like)
