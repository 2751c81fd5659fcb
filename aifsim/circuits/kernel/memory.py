"""The kernel's integers and memory, as symbols whose operators write LLVM's instructions.

With AIFSIM_BOUNDSCHECK set, an index outside its `Span` stops the process.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
from llvmlite import ir

from aifsim.circuits.kernel.arithmetic import DOUBLE, INT32, INT64, Lanes, Number, spread

ITEMS = {"float64": DOUBLE, "int64": INT64, "int32": INT32}
_COMPARED = 8  # lanes at a time
_builder: contextvars.ContextVar[Any] = contextvars.ContextVar("builder")


@contextlib.contextmanager
def writing(builder: Any) -> Iterator[None]:
    """Within this, instructions go to `builder`."""
    token = _builder.set(builder)
    yield
    _builder.reset(token)


def symbol(value: Any) -> Any:
    """A constant as an `Int`, or as `Lanes` of width 1."""
    if isinstance(value, Int | Lanes):
        return value
    if isinstance(value, float):
        return Lanes(_builder.get(), ir.VectorType(DOUBLE, 1)(value))
    return Int(_builder.get(), INT64((int(value) + 2**63) % 2**64 - 2**63))


def variable(kind: Any) -> Any:
    """A place for a value of LLVM's type `kind`. LLVM will keep it in a register."""
    with (builder := _builder.get()).goto_entry_block():
        return builder.alloca(kind)


def _arithmetic(instruction: str, reflected: bool = False) -> Any:
    def apply(self: Int, other: Any) -> Int:
        operands = [self.value, symbol(other).value][:: -1 if reflected else 1]
        return Int(self.builder, getattr(self.builder, instruction)(*operands))

    return apply


def _comparison(test: str) -> Any:
    def apply(self: Int, other: Any) -> Int:
        return Int.flag(self.builder.icmp_signed(test, self.value, symbol(other).value))

    return apply


class Int:
    """64 bits in the function that `builder` is writing. They wrap around, and shift in zeros."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", reflected=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __and__, __xor__, __rshift__ = map(_arithmetic, ("and_", "xor", "lshr"))
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, ("==", "!=", "<", "<=", ">", ">=")
    )

    @staticmethod
    def flag(bit: Any) -> Int:
        return Int(builder := _builder.get(), builder.zext(bit, INT64))

    @staticmethod
    def truth(value: Any) -> Any:
        """LLVM's bit for whether a number, which has one lane, is not 0."""
        if isinstance(x := symbol(value), Int):
            return x.builder.icmp_signed("!=", x.value, INT64(0))
        return x.builder.fcmp_unordered("!=", _scalar(x), DOUBLE(0))


def _scalar(x: Lanes, lane: int = 0) -> Any:
    return x.builder.extract_element(x.value, INT32(lane))


def _int(x: Lanes) -> Int:
    return Int(x.builder, x.builder.fptosi(_scalar(x), INT64))


def _float(x: Any) -> Any:
    if not isinstance(x, Int):
        return x if isinstance(x, Lanes) else float(x)
    return Lanes(x.builder, spread(x.builder, x.builder.sitofp(x.value, DOUBLE), 1))


def _extreme(test: str, a: Any, b: Any) -> Int:
    builder, a, b = _builder.get(), symbol(a).value, symbol(b).value
    return Int(builder, builder.select(builder.icmp_signed(test, a, b), a, b))


BUILTINS: dict[str, Callable[..., Any]] = {
    "int": _int,
    "float": _float,
    "min": functools.partial(_extreme, "<"),
    "max": functools.partial(_extreme, ">"),
}


def _called(name: str, result: Any, *arguments: Any) -> Any:
    """What the outside function `name` gives."""
    builder = _builder.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


@attrs.frozen
class Span:
    """`size` items at `address`. An item of integers reads as an `Int`, and a float as `Lanes`."""

    address: Any
    size: Any
    item: str  # one of ITEMS

    def pointer(self, index: Any, count: Any = 1) -> Any:
        """To `count` items from `index` on."""
        builder, index, kind = _builder.get(), symbol(index), ITEMS[self.item]
        if os.environ.get("AIFSIM_BOUNDSCHECK"):
            with builder.if_then(Int.truth((index < 0) + (index + count > self.size))):
                _called("llvm.trap", ir.VoidType())
        return builder.gep(builder.inttoptr(self.address.value, kind.as_pointer()), [index.value])

    def __getitem__(self, index: Any) -> Any:
        if self.item == "float64":
            return load(self, index, 1)
        builder = _builder.get()
        return Int(builder, builder.sext(builder.load(self.pointer(index)), INT64))

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(x := symbol(value), Lanes):
            store(self, index, x)
        else:
            x.builder.store(x.builder.trunc(x.value, ITEMS[self.item]), self.pointer(index))

    def _vector(self, index: Any, width: int) -> Any:
        kind = ir.VectorType(ITEMS[self.item], width)
        return _builder.get().bitcast(self.pointer(index, width), kind.as_pointer())


def filled(width: int, value: Number) -> Lanes:
    """`value` in each of so many lanes."""
    return Lanes(builder := _builder.get(), spread(builder, symbol(value).value, width))


def joined(lanes: Sequence[Lanes]) -> Lanes:
    """Single `lanes` as one vector; or the one vector that is given."""
    if len(lanes) == 1:
        return lanes[0]
    builder, vector = _builder.get(), ir.VectorType(DOUBLE, len(lanes))(None)
    for position, lane in enumerate(lanes):
        vector = builder.insert_element(vector, _scalar(lane), INT32(position))
    return Lanes(builder, vector)


def split(x: Lanes, width: int = 1) -> list[Lanes]:
    """Its lanes, `width` at a time."""
    builder, places = x.builder, ir.VectorType(INT32, width)
    parts = (places(list(range(first, first + width))) for first in range(0, x.width, width))
    return [Lanes(builder, builder.shuffle_vector(x.value, x.value, part)) for part in parts]


def _as_floats(items: Any) -> Lanes:
    builder, floats = _builder.get(), ir.VectorType(DOUBLE, items.type.count)
    return Lanes(builder, builder.sitofp(items, floats))  # which leaves floats as they are


def _as_items(memory: Span, x: Lanes) -> Any:
    return x.builder.fptosi(x.value, ir.VectorType(ITEMS[memory.item], x.width))


def load(memory: Span, index: Any, width: int) -> Lanes:
    """`width` items from `index` on, which are floats or int32."""
    return _as_floats(_builder.get().load(memory._vector(index, width), align=4))


def store(memory: Span, index: Any, x: Lanes) -> None:
    x.builder.store(_as_items(memory, x), memory._vector(index, x.width), align=4)


def load_first(memory: Span, index: Any, count: Int, width: int) -> Lanes:
    """As `load`, of only `count` items. The other lanes repeat the first."""
    builder, kind = count.builder, ir.VectorType(ITEMS[memory.item], width)
    places = ir.VectorType(INT64, width)(list(range(width)))
    mask = builder.icmp_signed("<", places, spread(builder, count.value, width))
    pointer = builder.bitcast(memory.pointer(index, count), kind.as_pointer())
    first = spread(builder, builder.load(memory.pointer(index)), width)
    name = f"llvm.masked.load.v{width}{kind.element.intrinsic_name}.p0"
    return _as_floats(_called(name, kind, pointer, INT32(4), mask, first))


def gather(memory: Span, index: Any, stride: Any, width: int) -> Lanes:
    """`width` floats from `index` on, `stride` apart. A constant 0 or 1 takes a single load."""
    if width == 1 or (isinstance(stride, int) and stride in (0, 1)):
        return load(memory, index, width) if width > 1 and stride else filled(width, memory[index])
    return joined([memory[index + lane * stride] for lane in range(width)])


def scatter(memory: Span, index: Any, stride: Any, x: Lanes) -> None:
    for lane, value in enumerate(split(x)):
        memory[index + lane * stride] = value


def copy_cells(target: Span, to: Any, source: Span, start: Any, count: Any) -> None:
    """target[to : to + count] = source[start : start + count]"""
    builder, size = _builder.get(), symbol(count * (4 if target.item == "int32" else 8))
    ends: Sequence[Any] = target.pointer(to, count), source.pointer(start, count)
    pointers = [builder.bitcast(end, ir.IntType(8).as_pointer()) for end in ends]
    _called("llvm.memmove.p0.p0.i64", ir.VoidType(), *pointers, size.value, ir.IntType(1)(0))


def prefetch(address: Any) -> None:
    """Asks for the cache line at `address`, which need not exist."""
    pointer = address.builder.inttoptr(address.value, ir.IntType(8).as_pointer())
    _called("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


def any_less(a: Number, b: Number) -> Any:
    """Whether `a` is less than `b` in any lane."""
    builder, width = _builder.get(), max(symbol(x).width for x in (a, b))
    # A part at a time: most processors are slow to gather the flags of a long vector.
    parts = zip(*(split(filled(width, x), min(width, _COMPARED)) for x in (a, b)), strict=True)
    less = functools.reduce(
        builder.or_, (builder.fcmp_ordered("<", x.value, y.value) for x, y in parts)
    )
    bits = builder.bitcast(less, ir.IntType(less.type.count))
    return Int.flag(builder.icmp_unsigned("!=", bits, bits.type(0)))


def from_library(name: str, x: Any) -> Any:
    """The C library's function `name` of one lane."""
    return Lanes(x.builder, spread(x.builder, _called(f"llvm.{name}.f64", DOUBLE, _scalar(x)), 1))


def nanoseconds() -> Int:
    """`time.perf_counter_ns`, without the GIL."""
    builder, answer = _builder.get(), variable(INT64)
    returned = _called("aifsim_clock", INT64, answer)
    # From 3.13 on, CPython's clock answers through its argument.
    return Int(builder, builder.load(answer) if sys.version_info >= (3, 13) else returned)
