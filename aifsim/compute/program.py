"""Turns a circuit's instructions into a program that the kernel runs."""

import collections
from collections.abc import Sequence

import attrs
import numpy as np

from aifsim import limits
from aifsim.compute.replay import Array, address, in_lanes, launch
from aifsim.errors import LimitError, memory
from aifsim.kernels import codes

# Until it has a place, a register is named (instruction << SHIFT) + offset. Instruction 0 stands
# for the two fixed registers, so that a plain integer in a layout passes through unchanged.
SHIFT = 32
OFFSET = 2**SHIFT - 1
_WIDE_CELLS = 2**18  # registers; a larger program runs a lane at a time, to stay near the cache


@attrs.frozen(eq=False)
class Instruction:
    code: int
    size: int
    layout: Array
    needs: frozenset[int]


@attrs.frozen(eq=False)
class Output:
    shape: tuple[int, ...]
    dtype: type


class Program:
    """A compiled circuit. Call it with one (row, lane) array for each input.

    An input with fewer lanes than the others repeats. Outputs have their rows' shape, then lanes.
    """

    def __init__(
        self,
        instructions: Sequence[Instruction],
        pool: Array,
        inputs: Sequence[int],
        outputs: Sequence[Output],
    ) -> None:
        order = _schedule(instructions)
        places, self.registers = _allocate(instructions, order)
        if self.registers > limits.WORKING_CELLS:
            raise LimitError(
                f"this needs {memory(8 * self.registers)} of working memory, past the limit of "
                f"{memory(8 * limits.WORKING_CELLS)}"
            )
        self.runs_wide = self.registers <= _WIDE_CELLS
        self._code = _encode(instructions, order, places)
        self._pool = pool
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._fields = [address(self._code), len(self._code), address(pool), len(pool)]

    def __call__(self, *arrays: Array) -> list[Array]:
        given = [in_lanes(array) for array in arrays]
        shapes = [array.shape for array in given]
        lanes = max((shape[-1] for shape in shapes), default=1)
        # The kernel trusts these shapes.
        if [shape[:-1] for shape in shapes] != [(rows,) for rows in self._inputs] or any(
            not shape[-1] or lanes % shape[-1] for shape in shapes
        ):
            raise ValueError(f"expected inputs of {self._inputs} rows, and got shapes {shapes}")
        results: list[Array] = [np.empty((*out.shape, lanes), out.dtype) for out in self._outputs]
        widest = codes.WIDE if lanes > 1 and self.runs_wide else 1
        fields = [*self._fields, lanes, widest]
        for array in given:
            stride = array.strides[0] // array.itemsize
            fields += (address(array), stride, array.shape[1], array.itemsize == 4)
        for array in results:
            fields += (address(array), lanes, lanes, array.itemsize == 4)
        launch(codes.CIRCUIT, fields, (self, *given, *results), self.registers * widest)
        return results


def _state_of(loop: Instruction) -> int:
    return int(loop.layout[3]) >> SHIFT


def _schedule(instructions: Sequence[Instruction]) -> list[int]:
    """The instructions that the outputs need, with what a loop does not change moved before it."""
    live = {index for index, item in enumerate(instructions) if item.code == codes.STORE}
    for index in range(len(instructions) - 1, 0, -1):
        if index in live:
            live |= instructions[index].needs
    order = sorted(live - {0})
    for end in [index for index in order if instructions[index].code == codes.LOOP]:
        state = _state_of(instructions[end])
        first, last = order.index(state), order.index(end)
        changing, fixed = {state}, []
        for index in order[first + 1 : last]:
            if instructions[index].needs.isdisjoint(changing):
                fixed.append(index)
            else:
                changing.add(index)
        order[first:last] = fixed + sorted(changing)
    return order


def _allocate(instructions: Sequence[Instruction], order: list[int]) -> tuple[Array, int]:
    """Each instruction's first register. Registers are reused once nothing needs them."""
    last_use = {index: position for position, index in enumerate(order)}
    position_of = dict(last_use)
    for position, index in enumerate(order):
        item = instructions[index]
        for need in item.needs:
            last_use[need] = position
        if item.code == codes.LOOP:
            start = position_of[_state_of(item)]
            for inside in order[start + 1 : position]:
                for need in instructions[inside].needs:
                    if position_of.get(need, 0) <= start:
                        last_use[need] = position
    last_use.pop(0, None)
    released = collections.defaultdict(list)
    for index, position in last_use.items():
        released[position].append(index)
    places = np.zeros(len(instructions), np.int64)
    free: dict[int, list[int]] = collections.defaultdict(list)
    top = 2
    for position, index in enumerate(order):
        size = instructions[index].size
        if free[size]:
            places[index] = free[size].pop()
        else:
            places[index], top = top, top + size
        for done in released[position]:
            free[instructions[done].size].append(int(places[done]))
    return places, top


def _encode(instructions: Sequence[Instruction], order: list[int], places: Array) -> Array:
    parts, starts, length = [np.empty(0, np.int32)], {}, 0
    for index in order:
        item = instructions[index]
        starts[index] = length
        words = np.empty(codes.HEADER + len(item.layout), np.int32)
        words[: codes.HEADER] = item.code, len(words), places[index], item.size
        words[codes.HEADER :] = places[item.layout >> SHIFT] + (item.layout & OFFSET)
        if item.code == codes.LOOP:
            state = _state_of(item)
            body = starts[state] + codes.HEADER + len(instructions[state].layout)
            words[codes.HEADER] = length - body
        parts.append(words)
        length += len(words)
    return np.concatenate(parts)
