"""From a circuit's instructions to the kernel's code: order, merging and registers."""

import collections
import heapq
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from aifsim.circuits.kernel import codes
from aifsim.circuits.tape import Array

# Until it has a place, a register is named (instruction << SHIFT) + offset. Instruction 0 stands
# for the two fixed registers, so that a plain integer in a layout passes through unchanged.
SHIFT = 32
_KIND_FIELDS = {codes.SUMS: 2, codes.MAP: 1}  # which begin the layout
_WINDOW = 256  # outputs of the instructions that may trade places; more would leave the cache


Packed: TypeAlias = tuple[int, int, bytes]  # an instruction's code, size and int64 layout


class Instruction(NamedTuple):
    code: int
    size: int
    layout: Array
    needs: frozenset[int]

    @classmethod
    def of(cls, code: int, size: int, packed: bytes) -> "Instruction":
        sources = (layout := np.frombuffer(packed, np.int64)) >> SHIFT
        if len(sources) > 256:
            sources = np.flatnonzero(np.bincount(sources))
        return cls(code, size, layout, frozenset(sources.tolist()))

    @property
    def state(self) -> int:
        """For the end of a loop: the instruction that holds its state, and so begins it."""
        return int(self.layout[3]) >> SHIFT


Instructions: TypeAlias = Mapping[int, Instruction]  # by their places in the circuit


def needed(packed: Sequence[Packed]) -> Instructions:
    """The instructions that the outputs need, with what a loop does not change moved before it."""
    instructions, live = dict[int, Instruction](), set[int]()
    for index in range(len(packed) - 1, 0, -1):
        if index in live or packed[index][0] == codes.STORE:
            instructions[index] = Instruction.of(*packed[index])
            live |= instructions[index].needs
    order = sorted(instructions)
    for end in [index for index in order if instructions[index].code == codes.LOOP]:
        state = instructions[end].state
        first, last = order.index(state), order.index(end)
        changing, fixed = {state}, []
        for index in order[first + 1 : last]:
            if instructions[index].needs.isdisjoint(changing):
                fixed.append(index)
            else:
                changing.add(index)
        order[first:last] = fixed + sorted(changing)
    return {index: instructions[index] for index in order}


def _kinds(instructions: Instructions, window: list[int]) -> dict[int, object]:
    """Instructions of one kind can be run as one. So can those that read adjoining cells."""
    kinds: dict[int, object] = {}
    ends: dict[tuple[int, ...], object] = {}
    for index in window:
        code, size, layout, _ = instructions[index]
        if code in _KIND_FIELDS:
            kinds[index] = code, *layout[: _KIND_FIELDS[code]].tolist()
        elif code in (codes.LOAD, codes.CONSTANT):
            *slot, first = layout.tolist()
            kinds[index] = ends[code, *slot, first + size] = ends.pop((code, *slot, first), index)
        else:
            kinds[index] = index
    return kinds


def _scheduled(instructions: Instructions, window: list[int]) -> list[list[int]]:
    """Groups of one kind. What has the longest chain after it goes first, with any like it."""
    if len(window) == 1:
        return [window]
    users: dict[int, list[int]] = {index: [] for index in window}
    chains, waits = dict.fromkeys(window, 0), dict.fromkeys(window, 0)
    for index in reversed(window):
        for need in instructions[index].needs:
            if need in users:
                users[need].append(index)
                waits[index] += 1
                chains[need] = max(chains[need], chains[index] + 1)
    kinds, groups = _kinds(instructions, window), []
    ready: dict[object, list[int]] = {}
    queue: list[tuple[int, int]] = []

    def admit(index: int) -> None:
        ready.setdefault(kinds[index], []).append(index)
        heapq.heappush(queue, (-chains[index], index))

    for index in window:
        if not waits[index]:
            admit(index)
    while queue:
        if (first := heapq.heappop(queue)[1]) in waits:
            groups.append(ready.pop(kinds[first]))
            for index in groups[-1]:
                del waits[index]
                for user in users[index]:
                    waits[user] -= 1
                    if not waits[user]:
                        admit(user)
    return groups


def _grouped(instructions: Instructions) -> list[list[int]]:
    """Joins independent neighbours of one kind, since each instruction has a cost."""
    loops = ((k, item.state) for k, item in instructions.items() if item.code == codes.LOOP)
    fences = set(itertools.chain(*loops))
    groups: list[list[int]] = []
    window: list[int] = []
    size = 0
    for index, item in instructions.items():
        if index in fences or size + item.size > _WINDOW:
            groups += _scheduled(instructions, window)
            window, size = [], 0
        if index in fences:
            groups.append([index])
        else:
            window.append(index)
            size += item.size
    return groups + _scheduled(instructions, window)


def _allocate(instructions: Instructions, groups: list[list[int]]) -> tuple[Array, int]:
    """Each instruction's first register. Registers are reused once nothing needs them."""
    position_of = {index: position for position, group in enumerate(groups) for index in group}
    needs = [
        {position_of[n] for index in group for n in instructions[index].needs if n}
        for group in groups
    ]
    last_use = list(range(len(groups)))
    for position, group in enumerate(groups):
        for need in needs[position]:
            last_use[need] = position
        if instructions[group[0]].code == codes.LOOP:
            start = position_of[instructions[group[0]].state]
            for need in itertools.chain(*needs[start + 1 : position]):
                if need <= start:
                    last_use[need] = position
    places, top = [0] * (max(instructions, default=0) + 1), 2
    free: dict[int, list[int]] = collections.defaultdict(list)
    released: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    for position, group in enumerate(groups):
        size = -(-sum(instructions[index].size for index in group) // codes.STRIP) * codes.STRIP
        if free[size]:
            first = free[size].pop()
        else:
            first, top = top, top + size
        released[last_use[position]].append((size, first))
        for index in group:
            places[index], first = first, first + instructions[index].size
        for size, first in released.pop(position, ()):
            free[size].append(first)
    return np.array(places), top


def _merged(items: Sequence[Instruction]) -> Array:
    if len(items) == 1 or items[0].code not in _KIND_FIELDS:
        return items[0].layout
    if items[0].code == codes.MAP:
        return np.concatenate([items[0].layout[:1], *(item.layout[1:] for item in items)])
    pairs = [item.layout[2 + item.size :] for item in items]
    starts = itertools.accumulate(map(len, pairs), initial=0)
    ends = [
        item.layout[2 : 2 + item.size] + start for item, start in zip(items, starts, strict=False)
    ]
    return np.concatenate([items[0].layout[:2], *ends, *pairs])


def assemble(instructions: Instructions) -> tuple[Array, int]:
    """The code, and the number of registers that it uses."""
    groups = _grouped(instructions)
    places, registers = _allocate(instructions, groups)
    parts: list[Array | list[int]] = [np.empty(0, np.int64)]
    ends, length = dict[int, int](), 0
    for group in groups:
        items = [instructions[index] for index in group]
        layout, size = _merged(items), sum(item.size for item in items)
        if items[0].code == codes.LOOP:
            layout = np.append(length - ends[items[0].state], layout[1:])
        parts += [items[0].code, codes.HEADER + len(layout), group[0] << SHIFT, size], layout
        ends[group[0]] = length = length + codes.HEADER + len(layout)
    names = np.concatenate(parts)
    code = names.astype(np.int32)  # the offsets
    names >>= SHIFT
    code += places.astype(np.int32)[names]
    return code, registers
