"""Writes a taped tick as LLVM's instructions, by running the tape on symbols.

The tape is of one run, so each cell of its memory is one number of that run. In the translation a
cell is a vector over several runs, or a lone lane if it is the same for them all.
"""

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from aifsim.circuits.kernel import arithmetic, codes
from aifsim.circuits.kernel.arithmetic import DOUBLE, INT64, Lanes, if_less, larger, spread
from aifsim.circuits.tape import Array

_MOST_OPERATIONS = 40_000  # known before they are written. LLVM would be too slow over more
_MOST_COEFFICIENTS = 3_000  # more are quicker in the interpreter's loops than written out
_MOST_INLINED = 8_000  # past these, calls of exp and log compile and run faster than copies


class UntranslatableError(Exception):
    """The tape is left to the interpreter."""


def _memory(address: int, count: int, kind: Any) -> Array:
    return np.frombuffer((kind * count).from_address(address), kind)


class _Loop:
    """Begins a loop whose LOOP instruction has this `layout`. The registers `held` change with it.

    As in the interpreter, a lane that has settled keeps its state until all have.
    """

    def __init__(self, builder: Any, held: dict[int, Lanes], layout: list[int], width: int) -> None:
        self._builder, self._held, self._width = builder, held, width
        _, self._laps, self._size, self._first, self._settled, *self._new = layout
        # The state, whether the lane is running, and the trail of the state's last number.
        self._carried = range(self._first, self._first + self._size + 1 + self._laps)
        firsts = [*(self._wide(held[register]) for register in self._carried), INT64(0)]
        entry, self._top = builder.block, builder.append_basic_block()
        builder.branch(self._top)
        builder.position_at_end(self._top)
        self._phis = [builder.phi(first.type) for first in firsts]
        for phi, first in zip(self._phis, firsts, strict=True):
            phi.add_incoming(first, entry)
        held |= {k: Lanes(builder, phi) for k, phi in zip(self._carried, self._phis, strict=False)}

    def _wide(self, value: Lanes) -> Any:
        return spread(self._builder, value.value, self._width)

    def close(self) -> None:
        builder, held, lap = self._builder, self._held, self._phis[-1]
        old = [held[register] for register in self._carried]
        state, running = [held[register] for register in self._new], old[self._size]
        again = builder.icmp_signed("<", following := builder.add(lap, INT64(1)), INT64(self._laps))
        if self._settled:  # register 0 is never set
            state = [arithmetic.if_equal(running, 0.0, *p) for p in zip(old, state, strict=False)]
            running = arithmetic.smaller(running, held[1] - held[self._settled])
            going = builder.fcmp_ordered(">", running.value, running.value.type(0.0))
            bits = builder.bitcast(going, ir.IntType(self._width))
            again = builder.and_(again, builder.icmp_unsigned("!=", bits, bits.type(0)))
        values = [*map(self._wide, state), running.value]
        values += [
            builder.select(builder.icmp_signed(">", lap, INT64(k)), past.value, values[-2])
            for k, past in enumerate(old[self._size + 1 :])
        ]
        for phi, value in zip(self._phis, [*values, following], strict=True):
            phi.add_incoming(value, builder.block)
        builder.cbranch(again, self._top, after := builder.append_basic_block())
        builder.position_at_end(after)
        held |= {k: Lanes(builder, value) for k, value in zip(self._carried, values, strict=True)}


class Translation:
    """Appends a tick to `builder`'s function.

    `cells` gives what is carried into the tick, by address, and afterwards has what it leaves.
    `series` gives the present item of each row that is read at the tick. Any other memory that the
    tape reads must be constant. `halted` is not 0 in the lanes where the tape would have stopped.
    It gives up once the function has more than `most` instructions.
    """

    def __init__(
        self, builder: Any, cells: Mapping[int, Lanes], series: Mapping[int, Lanes], most: float
    ) -> None:
        self._builder, self._series, self.cells = builder, series, dict(cells)
        self._constant: set[int] = set()
        self._operations, self._coefficients, self._most = 0, 0, most
        self._width = max(cell.width for cell in cells.values())

    @property
    def halted(self) -> Lanes:
        return self.cells.get(0) or self._number(0.0)  # no array has this address

    def _number(self, value: float) -> Lanes:
        return Lanes(self._builder, ir.VectorType(DOUBLE, 1)(float(value)))

    def _read(self, address: int, whole: int) -> Lanes:
        if address in self.cells:
            return self.cells[address]
        self._constant.add(address)
        return self._number(
            (ctypes.c_int32 if whole else ctypes.c_double).from_address(address).value
        )

    def _write(self, address: int, value: Lanes) -> None:
        if address in self._constant:  # it is carried, and its first value is not known
            raise UntranslatableError
        self.cells[address] = value

    def _count(self, operations: int) -> None:
        self._operations += operations
        written = sum(len(block.instructions) for block in self._builder.function.blocks)
        if self._operations > _MOST_OPERATIONS or written > self._most:
            raise UntranslatableError

    def steps(self, steps: Sequence[int], here: int = 0, end: int | None = None) -> None:
        """Translates these of a tape's steps, whose layouts are in `kernel.steps`."""
        while here < (end or len(steps)):
            step, fields = steps[here], steps[here + 2 : here + steps[here + 1]]
            here += steps[here + 1]
            if step == codes.CIRCUIT:
                for lane in range(fields[4]):
                    self._circuit(fields, lane)
            elif step == codes.MOVE:
                self._move(*fields)
            elif step == codes.COUNT:
                self._write(fields[0], self._read(fields[0], True) + 1.0)
            elif step == codes.HALT:
                raised = map(arithmetic.magnitude, self._flags(*fields))
                self.cells[0] = functools.reduce(larger, raised, self.halted)
            elif step == codes.SKIP:
                with self._unless(self._flags(*fields[:2])):
                    self.steps(steps, here, fields[2])
                here = fields[2]
            elif step != codes.STOPWATCH:
                raise UntranslatableError

    def _flags(self, address: int, count: int) -> list[Lanes]:
        return [self._read(address + 4 * k, True) for k in range(count)]

    @contextlib.contextmanager
    def _unless(self, flags: list[Lanes]) -> Iterator[None]:
        """What is written inside is skipped where all `flags` are set, in every lane."""
        builder, before = self._builder, dict(self.cells)
        least = functools.reduce(arithmetic.smaller, map(arithmetic.magnitude, flags))
        unset = builder.fcmp_ordered("==", least.value, least.value.type(0.0))
        bits = builder.bitcast(unset, ir.IntType(least.width))
        work, skip, after = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(builder.icmp_unsigned("!=", bits, bits.type(0)), work, skip)
        builder.position_at_end(work)
        yield
        merged = []
        for address, new in self.cells.items():
            if (old := before.get(address)) is not new:
                # What exists only inside is never used after a skip.
                old = old or self._number(0.0)
                width = max(old.width, new.width)
                with builder.goto_block(skip):
                    skipped = spread(builder, old.value, width)
                merged.append((address, spread(builder, new.value, width), skipped))
        worked = builder.block
        builder.branch(after)
        with builder.goto_block(skip):
            builder.branch(after)
        builder.position_at_end(after)
        for address, done, skipped in merged:
            either = builder.phi(done.type)
            either.add_incoming(done, worked)
            either.add_incoming(skipped, skip)
            self.cells[address] = Lanes(builder, either)

    def _move(
        self, counter: int, counts: int, rows: int, lanes: int, size: int, *sides: int
    ) -> None:
        self._count(rows * lanes // 8)
        targets, sources = (
            [
                first + row * row_step + lane * lane_step
                for row in range(rows)
                for lane in range(lanes)
            ]
            for first, row_step, _, lane_step in (sides[:4], sides[4:])
        )
        if self._series.keys() >= set(sources):
            values = [self._series[source] for source in sources]
        elif counts == 1:
            values = [self._read(source, size == 4) for source in sources]
        else:
            raise UntranslatableError
        for target, value in zip(targets, values, strict=True):
            self._write(target, value)

    def _circuit(self, fields: Sequence[int], lane: int) -> None:
        """The layouts of instructions are in `kernel.interpreter`."""
        self._count(fields[1] // 4)
        code = _memory(fields[0], fields[1], ctypes.c_int32).tolist()
        pool = _memory(fields[2], fields[3], ctypes.c_double)
        registers, instructions, here = {0: self._number(0.0), 1: self._number(1.0)}, {}, 0
        while here < len(code):
            instruction, length, out, rows = code[here : here + codes.HEADER]
            instructions[here] = instruction, out, rows, code[here + codes.HEADER : here + length]
            here += length
        ends = {
            here - layout[0]: layout
            for here, (instruction, _, _, layout) in instructions.items()
            if instruction == codes.LOOP
        }
        for here, (instruction, out, rows, layout) in instructions.items():
            if here in ends:
                loop = _Loop(self._builder, registers, ends[here], self._width)
            if instruction in (codes.LOAD, codes.STORE):
                slot = 7 + codes.SLOT * layout[0]
                address, stride, lanes, whole = fields[slot : slot + codes.SLOT]
                size = 4 if whole else 8
                first, step = address + size * (layout[1] * stride + lane % lanes), size * stride
            if instruction == codes.LOAD:
                registers |= {out + k: self._read(first + k * step, whole) for k in range(rows)}
            elif instruction == codes.STORE:
                count, consecutive, *stored = layout[2:]
                for k in range(count):
                    value = registers[stored[0] + k if consecutive else stored[k]]
                    self._write(first + k * step, arithmetic.truncated(value) if whole else value)
            elif instruction == codes.LOOP:
                loop.close()
            else:
                values = self._values(instruction, layout, rows, registers, pool)
                registers |= {out + row: value for row, value in values.items()}

    def _values(
        self, instruction: int, layout: list[int], rows: int, held: dict[int, Lanes], pool: Array
    ) -> dict[int, Lanes]:
        """An instruction's outputs, by their offsets."""
        match instruction:
            case codes.CONSTANT:
                return {row: self._number(pool[layout[0] + row]) for row in range(rows)}
            case codes.MAP:
                triples = np.reshape(layout[1:], (-1, 3)).tolist()
                return {k: self._map(layout[0], held, *each) for k, each in enumerate(triples)}
            case codes.SUMS:
                return dict(enumerate(self._sums(layout, rows, held, pool)))
            case codes.CONTRACT:
                return self._contract(layout, held, pool)
            case codes.CUMULATE:
                totals = [held[0]]
                totals += (totals[-1] + held[register] for register in layout)
                return dict(enumerate(totals[1:]))
            case codes.LOOKUP:
                return self._lookup(layout, rows, held, pool)
        raise UntranslatableError

    def _map(self, function: int, held: dict[int, Lanes], a: int, b: int, c: int) -> Lanes:
        if function in arithmetic.ELEMENTARY:
            return self._elementary(function, arithmetic.shifted(held[a], held[b]))
        # A copy's second operand only orders it, and may hold nothing.
        return arithmetic.OPERATIONS[function](held[a], held.get(b, held[0]), held[c])

    def _elementary(self, function: int, x: Lanes) -> Lanes:
        """As a call, so that the series is written once, and dropped whole if nothing needs it."""
        module, name = self._builder.module, f"elementary{function}x{x.width}"
        if name not in module.globals:
            series = ir.Function(module, ir.FunctionType(x.value.type, [x.value.type]), name)
            series.linkage = "internal"
            for attribute in ("alwaysinline", "readnone", "nounwind"):
                series.attributes.add(attribute)
            inner = ir.IRBuilder(series.append_basic_block())
            inner.ret(arithmetic.ELEMENTARY[function](Lanes(inner, series.args[0])).value)
        self._count(8)
        if self._operations > _MOST_INLINED:
            module.globals[name].attributes.discard("alwaysinline")
            module.globals[name].attributes.add("noinline")
        return Lanes(self._builder, self._builder.call(module.globals[name], [x.value]))

    def _sums(
        self,
        layout: list[int],
        rows: int,
        held: dict[int, Lanes],
        pool: Array,
        a: int = 0,
        b: int = 0,
    ) -> Iterator[Lanes]:
        """`a` and `b` are added to the first and the second cell of each pair."""
        ring, pooled, ends, cells = layout[0], layout[1], layout[2 : 2 + rows], layout[2 + rows :]
        self._coefficients += pooled * len(cells) // 2
        if self._coefficients > _MOST_COEFFICIENTS:
            raise UntranslatableError
        for start, end in zip([0, *ends], ends, strict=False):
            pairs = [
                (held[a + x], self._number(pool[b + y]) if pooled else held[b + y])
                for x, y in zip(cells[start:end:2], cells[start + 1 : end : 2], strict=True)
            ]
            yield self._sum(ring, pairs)

    def _sum(self, ring: int, pairs: list[tuple[Lanes, Lanes]]) -> Lanes:
        total = zero = self._number(0.0)
        if ring <= codes.GUARDED:
            for x, y in pairs:
                total = x * y if total is zero else arithmetic.fma(x, y, total)
            if ring == codes.PLAIN:
                return total
            least = (arithmetic.smaller(x, y) for x, y in pairs)
            return arithmetic.lifted(total, functools.reduce(larger, least, zero))
        terms = [x + y for x, y in pairs]
        best = functools.reduce(larger, terms, self._number(-math.inf))
        if ring == codes.MAX_PLUS:
            return best
        shift = larger(best, -1e300)
        total = sum((self._elementary(codes.EXP, term - shift) for term in terms), zero)
        return self._elementary(codes.LOG, total) + shift

    def _contract(self, layout: list[int], held: dict[int, Lanes], pool: Array) -> dict[int, Lanes]:
        a, b, rows, row_step, cells, out_step, a_step, b_step, outers = layout[:9]
        body, values = layout[9 + 3 * outers :], dict[int, Lanes]()
        self._count(outers * cells * len(body) // 2)
        for out, x, y in np.reshape(layout[9 : 9 + 3 * outers], (-1, 3)).tolist():
            for k in range(cells):
                sums = self._sums(body, rows, held, pool, a + x + k * a_step, b + y + k * b_step)
                values |= {out + row * row_step + k * out_step: v for row, v in enumerate(sums)}
        return values

    def _lookup(
        self, layout: list[int], rows: int, held: dict[int, Lanes], pool: Array
    ) -> dict[int, Lanes]:
        index, count, pooled, *where = layout
        self._count(count * rows)
        values = {}
        for row in range(rows):
            cells = range(row, count * rows, rows)
            chosen, *later = (
                self._number(pool[where[0] + cell]) if pooled else held[where[cell]]
                for cell in cells
            )
            for k, choice in enumerate(later, 1):
                chosen = if_less(held[index], k, chosen, choice)
            values[row] = chosen
        return values
