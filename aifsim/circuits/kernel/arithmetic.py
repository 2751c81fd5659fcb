"""The arithmetic of a circuit, as LLVM's vector instructions.

The interpreter and native code are both made from these definitions, so they agree bit for bit.
Every operation treats lanes alike and none reorders arithmetic. A lane's result is therefore the
same at any width and beside any other lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir

from aifsim.circuits.kernel import codes

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
Number: TypeAlias = "Lanes | float"

_BIAS = 2.0**52 + 1023
# ln 2 in two parts, the first short enough that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# The bits of √½, of 1 and of 2⁵².
_SQRT_HALF, _ONE, _TWO_TO_52 = 0x3FE6A09E667F3BCD, 0x3FF0000000000000, 0x4330000000000000


def spread(builder: Any, value: Any, width: int) -> Any:
    """LLVM's `value` as a vector. A scalar, or a lone lane, goes into every lane."""
    if not isinstance(value.type, ir.VectorType):
        value = builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT32(0))
    if value.type.count == width:
        return value
    return builder.shuffle_vector(value, value, ir.VectorType(INT32, width)(None))


def _alike(*operands: Number) -> tuple[Any, ...]:
    """The builder, and then the operands as vectors of one width."""
    widest = max((x for x in operands if isinstance(x, Lanes)), key=lambda x: x.width)
    builder, width = widest.builder, widest.width
    return builder, *(
        spread(builder, x.value, width) if isinstance(x, Lanes) else widest.value.type(float(x))
        for x in operands
    )


def _operator(instruction: str, reflected: bool = False) -> Callable[[Lanes, Number], Lanes]:
    def apply(self: Lanes, other: Number) -> Lanes:
        builder, *operands = _alike(other, self) if reflected else _alike(self, other)
        return Lanes(builder, getattr(builder, instruction)(*operands))

    return apply


class Lanes:
    """A vector of float64 in the function that `builder` is writing."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    @property
    def width(self) -> int:
        return int(self.value.type.count)

    __add__, __sub__ = _operator("fadd"), _operator("fsub")
    __mul__, __truediv__ = _operator("fmul"), _operator("fdiv")
    __radd__, __rsub__, __rmul__ = (_operator(name, True) for name in ("fadd", "fsub", "fmul"))


def _intrinsic(name: str, *operands: Number) -> Lanes:
    builder, *vectors = _alike(*operands)
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}f64"
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(kind, [kind] * len(vectors)), name
    )
    return Lanes(builder, builder.call(function, vectors))


def fma(a: Number, b: Number, c: Number) -> Lanes:
    """a·b + c"""
    return _intrinsic("fmuladd", a, b, c)


def exact_fma(a: Number, b: Number, c: Number) -> Lanes:
    """a·b + c with one rounding, even where the processor has no instruction for that."""
    return _intrinsic("fma", a, b, c)


def magnitude(a: Lanes) -> Lanes:
    return _intrinsic("fabs", a)


def truncated(a: Lanes) -> Lanes:
    return _intrinsic("trunc", a)


def _select(test: str, *operands: Number) -> Lanes:
    builder, a, b, then, otherwise = _alike(*operands)
    return Lanes(builder, builder.select(builder.fcmp_ordered(test, a, b), then, otherwise))


def if_less(a: Number, b: Number, then: Number, otherwise: Number) -> Lanes:
    return _select("<", a, b, then, otherwise)


def if_equal(a: Number, b: Number, then: Number, otherwise: Number) -> Lanes:
    return _select("==", a, b, then, otherwise)


def larger(a: Number, b: Number) -> Lanes:
    return if_less(a, b, b, a)


def smaller(a: Number, b: Number) -> Lanes:
    return if_less(a, b, a, b)


def _on_bits(x: Lanes, *steps: tuple[str, int]) -> Lanes:
    """Each step is an integer instruction and its constant."""
    builder, integers = x.builder, ir.VectorType(INT64, x.width)
    bits = builder.bitcast(x.value, integers)
    for instruction, constant in steps:
        bits = getattr(builder, instruction)(bits, integers(constant))
    return Lanes(builder, builder.bitcast(bits, x.value.type))


def exp(x: Lanes) -> Lanes:
    """To within a few units in the last place; 0 below -708, where it would be denormal."""
    bounded = smaller(larger(x, -708.0), 709.0)
    biased = fma(bounded, 1.4426950408889634, _BIAS)
    whole = biased - _BIAS
    r = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, bounded))
    # The Taylor series, grouped to keep the chain of dependent steps short.
    r2 = r * r
    r4 = r2 * r2
    low = fma(r2, fma(r, 1 / 120, 1 / 24), fma(r, 1 / 6, 0.5))
    middle = fma(r2, fma(r, 1 / 362880, 1 / 40320), fma(r, 1 / 5040, 1 / 720))
    high = fma(r2, fma(r, 1 / 6227020800, 1 / 479001600), fma(r, 1 / 39916800, 1 / 3628800))
    series = fma(r2, fma(r4, fma(r4, high, middle), low), r) + 1.0
    return if_less(x, -708.0, 0.0, series * _on_bits(biased, ("shl", 52)))


def _finite_log(x: Lanes) -> Lanes:
    """ln x = e·ln 2 + ln m, where x = m·2ᵉ and √½ ≤ m < √2. It is about -709 for zero."""
    centred = "add", _ONE - _SQRT_HALF
    m = _on_bits(x, centred, ("and_", 2**52 - 1), ("add", _SQRT_HALF))
    e = _on_bits(x, centred, ("lshr", 52), ("or_", _TWO_TO_52)) - _BIAS
    s = (m - 1.0) / (m + 1.0)
    # ln m = 2 atanh s
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = fma(z2, fma(z, 2 / 9, 2 / 7), fma(z, 2 / 5, 2 / 3))
    high = fma(z2, fma(z, fma(z, 2 / 19, 2 / 17), 2 / 15), fma(z, 2 / 13, 2 / 11))
    series = fma(z, fma(z4, high, low), 2.0)
    return fma(e, 0.6931471805599453, s * series)


def log(x: Lanes) -> Lanes:
    return if_less(0.0, x, _finite_log(x), -math.inf)


def shifted(a: Lanes, b: Lanes) -> Lanes:
    """a − b, where -inf less -inf is -inf."""
    return a - larger(b, -1e300)


def lifted(total: Lanes, possible: Lanes) -> Lanes:
    """A sum that is at least TINY where `possible` is positive."""
    return if_less(0.0, possible, larger(total, codes.TINY), total)


# What MAP applies to a, b and c.
OPERATIONS: dict[int, Callable[[Lanes, Lanes, Lanes], Lanes]] = {
    codes.COPY: lambda a, b, c: a,
    codes.ADD: lambda a, b, c: a + b,
    codes.SUBTRACT: lambda a, b, c: a - b,
    codes.DIVIDE: lambda a, b, c: if_equal(b, 0.0, 0.0, a / b),
    codes.MAXIMUM: lambda a, b, c: larger(a, b),
    codes.LESS: lambda a, b, c: if_less(a, b, 1.0, 0.0),
    codes.EQUAL: lambda a, b, c: if_equal(a, b, 1.0, 0.0),
    codes.WHERE: lambda a, b, c: if_equal(a, 0.0, c, b),
    codes.GAP: lambda a, b, c: larger(a - b, b - a),
    codes.SHARE: lambda a, b, c: if_equal(c, -math.inf, 0.0, larger(a / b, codes.TINY)),
}
# And what it applies to `shifted(a, b)`.
ELEMENTARY: dict[int, Callable[[Lanes], Lanes]] = {
    codes.EXP: exp,
    codes.LOG: log,
    codes.XLOGX: lambda x: x * _finite_log(x),
}
