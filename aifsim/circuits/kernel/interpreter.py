"""Runs a circuit's instructions on one block of lanes.

Register r of lane k is registers[r·width + k]. `aifsim.circuits.circuit` writes the layouts.
"""

from typing import Any

from aifsim.circuits.kernel import codes
from aifsim.circuits.kernel.arithmetic import (
    ELEMENTARY,
    OPERATIONS,
    if_equal,
    if_less,
    shifted,
    smaller,
)
from aifsim.circuits.kernel.compiling import inline, piece
from aifsim.circuits.kernel.factoring import absorb, product, rotate
from aifsim.circuits.kernel.loading import fitting_lanes
from aifsim.circuits.kernel.memory import (
    Span,
    any_less,
    copy_cells,
    filled,
    joined,
    load,
    load_first,
    store,
)
from aifsim.circuits.kernel.sums import contract, sums

_FEW_CHOICES = 8  # among which a wide block picks by comparing, and not lane by lane


def _get(registers: Any, register: int, width: int) -> Any:
    return load(registers, register * width, width)


def _set(registers: Any, register: int, value: Any) -> None:
    store(registers, register * value.width, value)


def _may_be_short(width: int) -> bool:
    """Whether a block of this `width` can have spare lanes."""
    return 1 < width < codes.WIDEST


def _parts(width: int) -> list[int]:
    """The widths in which such a block's rows may be stored, the widest first."""
    return [width >> k for k in range(width.bit_length() if _may_be_short(width) else 1)]


@inline
def _load(array: Any, rows: int, block: Any, registers: Any, out: int, width: int) -> None:
    """Lanes wrap around: a short array repeats, and a block's spare lanes hold valid numbers."""
    (cells, stride, lanes), (lane, left) = array, block
    first = lane % lanes if lane >= lanes else lane
    if width > 1 and lanes == 1:
        for row in range(rows):
            _set(registers, out + row, filled(width, load(cells, row * stride, 1)))
    elif _may_be_short(width) and left < width and first + left <= lanes:
        for row in range(rows):
            _set(registers, out + row, load_first(cells, row * stride + first, left, width))
    elif width > 1 and first + width > lanes:
        wrapped = first
        for k in range(width):
            for row in range(rows):
                registers[(out + row) * width + k] = load(cells, row * stride + wrapped, 1)
            wrapped = wrapped + 1 if wrapped + 1 < lanes else 0
    elif cells.item == "float64" and rows > codes.WIDE and stride == width and lanes == width:
        copy_cells(registers, out * width, cells, 0, rows * width)
    else:
        for row in range(rows):
            _set(registers, out + row, load(cells, row * stride + first, width))


@inline
def _store(array: Any, code: Any, at: int, block: Any, registers: Any, width: int) -> None:
    """Layout: rows, whether their registers are consecutive, then the first or all of them."""
    (cells, stride, lanes), (lane, left), rows, is_run = array, block, code[at], code[at + 1]
    if cells.item == "float64" and rows > codes.WIDE and is_run and lanes == width:
        copy_cells(cells, 0, registers, code[at + 2] * width, rows * width)
        return
    # A short block's rows go in two parts that overlap. A masked store is slow on many processors.
    for part in _parts(width):
        if left >= part:
            for row in range(rows):
                first = (code[at + 2] + row if is_run else code[at + 2 + row]) * width
                for k in (0, left - part) if part < width else (0,):
                    store(cells, row * stride + lane + k, load(registers, first + k, part))
            return


@piece
def _elementary(function: int, registers: Any, first: int, end: int, width: int) -> None:
    """In place, `width` cells at a time."""
    for code, series in ELEMENTARY.items():
        if function == code:
            for cell in range(first, end, width):
                store(registers, cell, series(load(registers, cell, width)))


@inline
def _map(code: Any, at: int, registers: Any, out: int, rows: int, width: int) -> None:
    """Layout: the function, then three operands a row."""
    function = code[at]
    for known, operation in OPERATIONS.items():
        if function == known:
            for row in range(rows):
                operands = [_get(registers, code[at + k + 3 * row], width) for k in (1, 2, 3)]
                _set(registers, out + row, operation(*operands))
            return
    # A lone lane's cells are stored a strip at a time, since reading them so would otherwise stall.
    together = range(codes.STRIP if width == 1 else 1)
    for first in range(0, rows, len(together)):
        places = [at + 1 + 3 * min(first + k, rows - 1) for k in together]
        a, b = [
            joined([_get(registers, code[place + k], width) for place in places]) for k in (0, 1)
        ]
        store(registers, (out + first) * width, shifted(a, b))
    # Any wider, the series would not fit the processor's registers.
    strip = codes.STRIP if width == 1 else 2 * codes.STRIP
    _elementary(function, registers, out * width, (out + rows) * width, strip)


def _picking(width: int) -> int:
    """The lanes that pick among choices at once. Each keeps several numbers at hand."""
    return min(width, fitting_lanes(4))


@inline
def _sample(code: Any, at: int, end: int, registers: Any, out: int, width: int) -> None:
    """Layout: a uniform number, then probabilities. Rounding never lands on a zero."""
    part = _picking(width)
    for lane in range(0, width, part):
        number = load(registers, code[at] * width + lane, part)
        chosen = total = filled(part, 0.0)
        for row in range(end - at - 1):
            probability = load(registers, code[at + 1 + row] * width + lane, part)
            candidate = if_less(0.0, probability, float(row), chosen)
            chosen = if_less(number, total, chosen, candidate)
            total = total + probability
        store(registers, out * width + lane, chosen)


@piece
def _lookup(code: Any, at: int, pool: Any, registers: Any, out: int, rows: int, width: int) -> None:
    """Layout: the index, the choices, whether they are in the pool, then where they are."""
    index, last, pooled, first = code[at] * width, code[at + 1] - 1, code[at + 2], code[at + 3]
    if width > 1 and last < _FEW_CHOICES:
        part = _picking(width)
        for lane in range(0, width, part):
            wanted = load(registers, index + lane, part)
            for row in range(rows):
                chosen = filled(part, 0.0)
                for choice in range(last + 1):
                    cell = choice * rows + row
                    other = (
                        filled(part, pool[first + cell])
                        if pooled
                        else load(registers, code[at + 3 + cell] * width + lane, part)
                    )
                    chosen = if_less(wanted, float(choice), chosen, other) if choice else other
                store(registers, (out + row) * width + lane, chosen)
        return
    for k in range(width):
        start = min(max(int(registers[index + k]), 0), last) * rows
        for row in range(rows):
            registers[(out + row) * width + k] = (
                pool[first + start + row]
                if pooled
                else registers[code[at + 3 + start + row] * width + k]
            )


@piece
def _walk(code: Any, at: int, registers: Any, out: int, width: int) -> None:
    """Layout: the number of leaves, the root, then nodes: a register and a target a value.

    A target below the number of leaves is a leaf; any other is that much past a node's offset.
    """
    leaves = code[at]
    for k in range(width):
        target = code[at + 1]
        while target >= leaves:
            node = at + 2 + target - leaves
            target = code[node + 1 + max(int(registers[code[node] * width + k]), 0)]
        registers[out * width + k] = float(target)


@inline
def _loop(code: Any, at: int, registers: Any, lap: int, width: int) -> Any:
    """Ends a lap; true if any lane needs another. A lane that has settled keeps its state.

    Layout: the body's length, the most laps, the state's size and first register, the settled
    flag, then the new state. After the state come a `running` flag and the trail of its last row.
    """
    laps, size, state = code[at + 1], code[at + 2], code[at + 3]
    running = _get(registers, state + size, width)
    for row in range(size):
        old = _get(registers, state + row, width)
        new = _get(registers, code[at + 5 + row], width)
        _set(registers, state + row, if_equal(running, 0.0, old, new))
    running = smaller(running, 1.0 - _get(registers, code[at + 4], width))
    _set(registers, state + size, running)
    again = lap + 1 < laps and any_less(0.0, running)
    for later in range(lap, lap + 1 if again else laps):
        _set(registers, state + size + 1 + later, _get(registers, state + size - 1, width))
    return again


@inline
def _transfer(
    instruction: int,
    code: Any,
    at: int,
    rows: int,
    steps: Any,
    slot: int,
    block: Any,
    registers: Any,
    out: int,
    width: int,
) -> None:
    """A LOAD or a STORE. Layout: the array's slot and its first row, and then a STORE's own."""
    stride, lanes = steps[slot + 1], steps[slot + 2]
    size = ((rows if instruction == codes.LOAD else code[at + 2]) - 1) * stride + lanes
    for whole, (item, item_bytes) in enumerate([("float64", 8), ("int32", 4)]):
        if steps[slot + 3] == whole:
            array = (
                Span(steps[slot] + code[at + 1] * stride * item_bytes, size, item),
                stride,
                lanes,
            )
            if instruction == codes.LOAD:
                _load(array, rows, block, registers, out, width)
            else:
                _store(array, code, at + 2, block, registers, width)


@piece
def run_block(
    code: Any,
    length: int,
    pool: Any,
    registers: Any,
    steps: Any,
    slots: int,
    block: Any,
    width: int,
) -> None:
    """`steps[slots:]` describes the arrays that the circuit loads and stores.

    `block` is the first lane, and how many are left from there on.
    """
    _set(registers, 0, filled(width, 0.0))
    _set(registers, 1, filled(width, 1.0))
    here = lap = 0
    while here < length:
        instruction, out, rows = code[here], code[here + 2], code[here + 3]
        at = here + codes.HEADER
        here += code[here + 1]
        if instruction == codes.SUMS:
            sums(code, at, pool, registers, out, rows, width)
        elif instruction == codes.MAP:
            _map(code, at, registers, out, rows, width)
        elif instruction == codes.CONTRACT:
            contract(code, at, pool, registers, out, width)
        elif instruction == codes.CONSTANT:
            for row in range(rows):
                _set(registers, out + row, filled(width, pool[code[at] + row]))
        elif instruction == codes.CUMULATE:
            total = filled(width, 0.0)
            for row in range(rows):
                total = total + _get(registers, code[at + row], width)
                _set(registers, out + row, total)
        elif instruction == codes.LOOKUP:
            _lookup(code, at, pool, registers, out, rows, width)
        elif instruction == codes.WALK:
            _walk(code, at, registers, out, width)
        elif instruction == codes.SAMPLE:
            _sample(code, at, here, registers, out, width)
        elif instruction == codes.LOOP:
            lap = lap + 1 if _loop(code, at, registers, lap, width) else 0
            if lap:
                here = at - codes.HEADER - code[at]
        elif instruction == codes.ABSORB:
            absorb(code, at, pool, registers, out, width)
        elif instruction == codes.ROTATE:
            rotate(code, at, registers, out, width)
        elif instruction == codes.PRODUCT:
            product(code, at, pool, registers, out, width)
        else:
            slot = slots + codes.SLOT * code[at]
            _transfer(instruction, code, at, rows, steps, slot, block, registers, out, width)
