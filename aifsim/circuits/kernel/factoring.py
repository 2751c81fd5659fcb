"""The loops of a square-root filter: Givens rotations, and products that keep their rounding.

`aifsim.circuits.sources` has the equations, and `aifsim.circuits.matrices` writes PRODUCT's layout.
"""

from typing import Any

from aifsim.circuits.kernel import codes
from aifsim.circuits.kernel.arithmetic import exact_fma, fma, if_less, magnitude
from aifsim.circuits.kernel.compiling import inline, piece
from aifsim.circuits.kernel.memory import any_less, filled, load, store

_JOLT = 2.0**-51  # the least that `_jolt` changes a number by; the most is twice that


@inline
def _turn(registers: Any, pivot: int, other: int, turn: Any, cancels: bool, width: int) -> None:
    """Rotates one cell of each of two sources."""
    lead, cosine, sine, cancelled = turn
    a, b = load(registers, pivot, width), load(registers, other, width)
    kept, added = fma(cosine, a, sine * b), fma(0.0 - lead, a, b)
    if cancels:
        kept = if_less(magnitude(kept), cancelled * magnitude(sine * b), 0.0, kept)
        added = if_less(magnitude(added), cancelled * magnitude(b), 0.0, added)
    store(registers, pivot, kept)
    store(registers, other, added)


@inline
def _turn_cells(
    registers: Any, pivot: int, other: int, cells: int, turn: int, cancelled: int, width: int
) -> None:
    """With one lane a strip of cells stands in for the lanes. Strips are counted from the end,
    which stays put from one pivot to the next."""
    factors = [load(registers, k, width) for k in (turn, turn + width, turn + 2 * width, cancelled)]
    cancels = any_less(0.0, factors[3])
    if width == 1:
        spread = [filled(codes.STRIP, factor) for factor in factors]
        while cells >= codes.STRIP:
            cells -= codes.STRIP
            _turn(registers, pivot + cells, other + cells, spread, cancels, codes.STRIP)
    while cells > 0:
        cells -= 1
        _turn(registers, pivot + cells * width, other + cells * width, factors, cancels, width)


@inline
def _jolt(registers: Any, first: int, count: int, jolt: Any, seed: int) -> None:
    """Changes the last bits of each register, by a fixed pattern times `jolt`."""
    if any_less(0.0, magnitude(jolt)):
        for register in range(first, first + count):
            seed = seed * 48271 % 2147483647  # Park and Miller's generator
            share = (1.0 + float(seed & 6) / 6) * (_JOLT if seed & 1 else -_JOLT)
            value = load(registers, register * jolt.width, jolt.width)
            store(registers, register * jolt.width, fma(value, jolt * share, value))


@piece
def absorb(code: Any, at: int, pool: Any, registers: Any, out: int, width: int) -> None:
    """Rotates each pivot in turn with each other source.

    Layout: the pivots, the other sources and the cells of a source; the jolt, and the share below
    which a sum has cancelled; where the pool has the least variance; how many cells each source
    uses, then those cells. A source's cells are its variance and its loadings. The output has the
    sources, then three numbers a turn.
    """
    pivots, others, cells = code[at], code[at + 1], code[at + 2]
    jolt = load(registers, code[at + 3] * width, width)
    cancelled, least, ends = code[at + 4] * width, pool[code[at + 5]], at + 6
    given = ends + pivots + others
    for source in range(pivots + others):
        for cell in range(code[ends + source]):
            value = load(registers, code[given + cell] * width, width)
            store(registers, (out + source * cells + cell) * width, value)
        _jolt(registers, out + source * cells, code[ends + source], jolt, 7919 * (source + cells))
        given += code[ends + source]
    turn, zero = (out + (pivots + others) * cells) * width, filled(width, 0.0)
    for k in range(pivots):
        pivot, place = (out + k * cells) * width, (k + 1) * width
        variance = load(registers, pivot, width)
        for source in range(pivots, pivots + others):
            other = (out + source * cells) * width
            weight, lead = load(registers, other, width), load(registers, other + place, width)
            total = fma(weight * lead, lead, variance)
            cosine = if_less(total, least, 1.0, variance / total)
            sine = if_less(total, least, 0.0, weight * lead / total)
            variance = if_less(total, least, variance, total)
            store(registers, other, weight * cosine)
            store(registers, turn, lead)
            store(registers, turn + width, cosine)
            store(registers, turn + 2 * width, sine)
            if any_less(zero, magnitude(lead)):
                after, left = place + width, code[ends + source] - k - 2
                _turn_cells(registers, pivot + after, other + after, left, turn, cancelled, width)
            turn += 3 * width
        store(registers, pivot, variance)
    for source in range(pivots + others):
        _jolt(registers, out + source * cells, code[ends + source], jolt, 6007 * (source + cells))


@piece
def rotate(code: Any, at: int, registers: Any, out: int, width: int) -> None:
    """Applies the turns of `absorb` to a number for each source.

    Layout: the pivots, the other sources, the numbers, then the three registers of each turn.
    """
    pivots, others = code[at], code[at + 1]
    for source in range(pivots + others):
        value = load(registers, code[at + 2 + source] * width, width)
        store(registers, (out + source) * width, value)
    turn = at + 2 + pivots + others
    for k in range(pivots):
        a = load(registers, (out + k) * width, width)
        for source in range(pivots, pivots + others):
            b = load(registers, (out + source) * width, width)
            cosine = load(registers, code[turn + 1] * width, width)
            sine = load(registers, code[turn + 2] * width, width)
            store(registers, (out + source) * width, fma(cosine, b, 0.0 - sine * a))
            a = fma(load(registers, code[turn] * width, width), b, a)
            turn += 3
        store(registers, (out + k) * width, a)


@piece
def product(code: Any, at: int, pool: Any, registers: Any, out: int, width: int) -> None:
    """A constant matrix times a vector: the rounded sums, then what rounding took from each.

    This is Dot2 of Ogita, Rump and Oishi. Layout: rows, columns, where the pool has the matrix
    column by column, then the vector.
    """
    rows, zero = code[at], filled(width, 0.0)
    for row in range(2 * rows):
        store(registers, (out + row) * width, zero)
    for column in range(code[at + 1]):
        x = load(registers, code[at + 3 + column] * width, width)
        for row in range(rows if any_less(zero, magnitude(x)) else 0):
            factor = pool[code[at + 2] + column * rows + row]
            if factor:
                high, low = (out + row) * width, (out + rows + row) * width
                before, term = load(registers, high, width), x * factor
                after = before + term
                taken = after - before
                lost = (before - (after - taken)) + (term - taken)
                lost = lost + exact_fma(x, factor, 0.0 - term)
                store(registers, high, after)
                store(registers, low, load(registers, low, width) + lost)
