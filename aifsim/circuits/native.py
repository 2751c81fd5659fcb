"""A taped tick as native code, which takes blocks of lanes through whole series of data.

What a tick carries then stays in the processor's registers, and what no result needs is dropped.
The numbers are the interpreter's, bit for bit. LLVM compiles some thousands of
instructions a second.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from aifsim.circuits.kernel.arithmetic import DOUBLE, INT64, Lanes, larger, spread
from aifsim.circuits.kernel.loading import linked, machine_code
from aifsim.circuits.tape import Array, Tape, address
from aifsim.circuits.translation import Translation, UntranslatableError

BLOCK = 16  # lanes that go through the same series
_compiling = threading.Lock()


def _rows(arrays: Iterable[Array]) -> list[int]:
    """The address of each row."""
    return [address(a) + row * a.strides[0] for a in arrays if a.size for row in range(len(a))]


class NativeScan:
    """Repeats `tape`, which is one tick of one run, and gives the one row `total`.

    The tick may carry two kinds of (row, 1) array, and no others: those `varying` by lane, among
    which is `total`, and the `shared` ones, which come with their first values. It may read the
    (row, tick, 1) arrays of `series` at the tick, and take about `most` of LLVM's instructions.
    Otherwise this raises UntranslatableError.
    """

    def __init__(
        self,
        tape: Tape,
        varying: Sequence[Array],
        shared: Sequence[tuple[Array, Array]],
        series: Sequence[Array],
        total: Array,
        most: float,
    ) -> None:
        firsts = np.concatenate([first for _, first in shared], axis=None).tolist()
        common = dict(zip(_rows(array for array, _ in shared), firsts, strict=True))
        module = _scan(tape.steps, _rows(varying), common, _rows(series), address(total), most)
        with _compiling:
            self._function, self._engine = _compiled(str(module))

    def __call__(self, varying: Array, series: Array, spans: Array) -> tuple[Array, Array]:
        """Each lane's total, and whether the tape would have halted in it.

        `varying` has the first values as (row, lane), and `series` is (tick, row). Each `BLOCK` of
        lanes has a row of the int64 `spans`: its first tick, and the one after its last.
        """
        results = np.empty((2, varying.shape[1]))
        assert varying.shape[1] == BLOCK * len(spans)  # the code trusts these
        assert all(a.flags.c_contiguous and a.itemsize == 8 for a in (varying, series, spans))
        self._function(*map(address, (varying, series, spans, results)), len(spans))
        return results[0], results[1]


def _scan(
    steps: Sequence[int],
    varying: list[int],
    shared: dict[int, float],
    series: list[int],
    total: int,
    most: float,
) -> Any:
    """The loops over blocks and ticks. Carried cells are variables that LLVM puts in registers."""
    module, wide, lone = ir.Module(), ir.VectorType(DOUBLE, BLOCK), ir.VectorType(DOUBLE, 1)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT64] * 5), "scan")
    given, data, spans, results, blocks = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def pointer(start: Any, row: Any, stride: Any, column: Any, kind: Any) -> Any:
        cell = builder.add(builder.mul(row, stride), column)
        return builder.inttoptr(builder.add(start, builder.mul(cell, INT64(8))), kind.as_pointer())

    def loop(start: Any, stop: Any, body: Callable[[Any], None]) -> None:
        """It runs at least once."""
        entry, top, after = (
            builder.block,
            builder.append_basic_block(),
            builder.append_basic_block(),
        )
        builder.branch(top)
        builder.position_at_end(top)
        count = builder.phi(INT64)
        count.add_incoming(start, entry)
        body(count)
        count.add_incoming(following := builder.add(count, INT64(1)), builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), top, after)
        builder.position_at_end(after)

    carried = {cell: builder.alloca(wide) for cell in varying}
    carried |= {cell: builder.alloca(lone) for cell in shared}
    halted, lanes = builder.alloca(wide), builder.mul(blocks, INT64(BLOCK))

    def tick(count: Any) -> None:
        now = {
            cell: builder.load(pointer(data, count, INT64(len(series)), INT64(k), lone), align=8)
            for k, cell in enumerate(series)
        }
        before = {cell: builder.load(variable) for cell, variable in carried.items()}
        cells, items = ({k: Lanes(builder, v) for k, v in each.items()} for each in (before, now))
        translation = Translation(builder, cells, items, most)
        translation.steps(steps)
        for cell, variable in carried.items():
            if (new := translation.cells[cell]).width > (width := before[cell].type.count):
                raise UntranslatableError
            builder.store(spread(builder, new.value, width), variable)
        stopped = larger(Lanes(builder, builder.load(halted)), translation.halted)
        builder.store(stopped.value, halted)

    def block(count: Any) -> None:
        lane = builder.mul(count, INT64(BLOCK))
        for row, cell in enumerate(varying):
            first = builder.load(pointer(given, INT64(row), lanes, lane, wide), align=8)
            builder.store(first, carried[cell])
            # It costs nothing to run. Without AVX-512, LLVM takes minutes over unordered loads.
            builder.fence("acquire", "singlethread")
        for cell, value in shared.items():
            builder.store(lone(float(value)), carried[cell])
        builder.store(wide(0.0), halted)
        ends = (builder.load(pointer(spans, count, INT64(2), INT64(k), INT64)) for k in (0, 1))
        loop(next(ends), next(ends), tick)
        for row, variable in enumerate((carried[total], halted)):
            target = pointer(results, INT64(row), lanes, lane, wide)
            builder.store(builder.load(variable), target, align=8)

    loop(INT64(0), blocks, block)
    builder.ret_void()
    return module


@functools.lru_cache(maxsize=16)
def _compiled(text: str) -> tuple[Callable[..., None], Any]:
    """The function `scan`, and what owns its machine code."""
    function, engine = linked(machine_code(text), "scan")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(function), engine
