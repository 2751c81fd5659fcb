"""A compiled circuit, as a function of arrays."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.assembly import Instruction, Packed, assemble, needed
from aifsim.circuits.kernel import codes
from aifsim.circuits.pending import pending
from aifsim.circuits.tape import Array, address, in_lanes, launch
from aifsim.errors import LimitError
from aifsim.wording import memory

_SIDE_BY_SIDE = ((codes.WIDE, 6), (codes.STRIP, 2.5), (0, 1))  # a lone lane's gain, by cells
_REMEMBERED_BYTES = 2**17  # of the instructions of a program whose code is kept
_BRIEF_CELLS = 100_000  # registers times lanes, for about 100 µs
_CACHED_CELLS = 2**11  # registers of a wide block that stay in the processor's nearer caches
_SMALL_CELLS = 2**8  # registers; of the widest block, more would not stay near the processor
_WIDE_CELLS = 2**18  # registers; a larger program runs a lane at a time, to stay near the cache


@attrs.frozen(eq=False)
class Output:
    shape: tuple[int, ...]
    dtype: type


class Program:
    """A compiled circuit, which `Circuit.compile` makes.

    It is made from the circuit's `instructions`, its `pool` of constants, the number of rows of
    each of its `inputs`, and the shape and type of each of its `outputs`.
    """

    def __init__(
        self,
        instructions: Sequence[Packed],
        pool: Array,
        inputs: Sequence[int],
        outputs: Sequence[Output],
    ) -> None:
        is_short = sum(len(layout) for _, _, layout in instructions) <= _REMEMBERED_BYTES
        lay_out = _laid_out if is_short else _laid_out.__wrapped__
        self._code, self.registers, fewest, rotates = lay_out(tuple(instructions))
        if self.registers > limits.WORKING_CELLS:
            raise LimitError(
                f"this needs {memory(8 * self.registers)} of working memory, past the limit of "
                f"{memory(8 * limits.WORKING_CELLS)}"
            )
        self._fewest = min(fewest, codes.WIDE) if self.registers <= _WIDE_CELLS else 2**62
        self.runs_wide = max(fewest, self._fewest) <= codes.WIDE  # whether it gains by many lanes
        # How many lanes it takes at once, given enough. Rotations gain nothing by the widest.
        is_small = self.runs_wide and self.registers <= _SMALL_CELLS and not rotates
        self.widest = codes.WIDEST if is_small else codes.WIDE if self.runs_wide else 1
        self._pool = pool
        self.input_rows, self._outputs = list(inputs), list(outputs)
        self._fields = [address(self._code), len(self._code), address(pool), len(pool)]

    def __call__(self, *arrays: Array, into: Sequence[Array | None] = ()) -> list[Array]:
        """Runs on `arrays`, a (row, lane) one for each input, and returns a list of the outputs.

        An input with fewer lanes than the others repeats. An output has its values' shape, and then
        the lanes. `into` may give contiguous arrays for some outputs to be written to.
        """
        given, lanes = list(map(in_lanes, arrays)), 1
        for array in given:
            lanes = max(lanes, array.shape[-1])
        results: list[Array] = [np.empty((*out.shape, lanes), out.dtype) for out in self._outputs]
        for position, target in enumerate(into):
            if target is not None:
                if (target.shape, target.dtype) != (
                    results[position].shape,
                    results[position].dtype,
                ) or not target.flags.c_contiguous:
                    raise ValueError(f"output {position} does not fit {target.dtype}{target.shape}")
                results[position] = target
        widest = max(
            codes.WIDE if lanes >= self._fewest else 1, self.widest * (lanes >= self.widest)
        )
        fields = [*self._fields, lanes, self._fewest, widest]
        for array, rows in itertools.zip_longest(given, self.input_rows):
            # The kernel trusts these shapes.
            shape = () if array is None else array.shape
            if len(shape) != 2 or shape[0] != rows or not shape[1] or lanes % shape[1]:
                shapes = [each.shape for each in given]
                raise ValueError(
                    f"expected inputs of {self.input_rows} rows, and got shapes {shapes}"
                )
            size = array.itemsize
            fields += (address(array), array.strides[0] // size, shape[1], size == 4)
        for array in results:
            fields += (address(array), lanes, lanes, array.itemsize == 4)
        launch(
            codes.CIRCUIT,
            fields,
            (self, *given, *results),
            self.registers * widest,
            self.registers * lanes < _BRIEF_CELLS,
        )
        return pending(results)


@functools.lru_cache(maxsize=256)
def _laid_out(packed: tuple[Packed, ...]) -> tuple[Array, int, int, bool]:
    """The code, its registers, `_fewest_wide`, and whether it has rotations.

    None depends on the constants, so a model that is built again with other numbers shares them.
    """
    instructions = needed(packed)
    code, registers = assemble(instructions)
    rotates = any(item.code >= codes.ABSORB for item in instructions.values())
    return code, registers, _fewest_wide(instructions.values(), registers), rotates


def _fewest_wide(instructions: Iterable[Instruction], registers: int) -> int:
    """The fewest lanes for which one wide block is quicker than a pass for each.

    A lone lane is slow at listed sums, but runs a contraction's cells side by side.
    """
    single = block = 1.0
    for item in instructions:
        work = len(item.layout)
        if item.code == codes.CONTRACT:
            inner, outer = item.layout[4], item.layout[8]
            work = int((work - 3 * outer) * outer * inner)
            single += work / next(gain for least, gain in _SIDE_BY_SIDE if inner >= least)
        elif item.code == codes.ABSORB:
            work = int(item.layout[0] * item.layout[1] * (item.layout[2] + 2 * codes.STRIP))
            single += work / 1.5
        else:
            single += work
        block += (2.5 if registers < _CACHED_CELLS else 4) * work
    return math.ceil(block / single)
