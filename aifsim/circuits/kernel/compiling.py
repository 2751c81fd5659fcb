"""Translates the kernel's functions, which are plain Python, into LLVM's instructions.

A function is run on the symbols of `memory` and `arithmetic`, whose operators write instructions.
Only its control flow needs translating. Whatever is a Python constant, such as the width of a
vector, is worked out on the way, and a function is written once for each set of constant arguments.

The subset is assignment, `if`, `while`, `for`, `return`, lists and tuples. A `for` over a `range`
is a loop, and over anything else it is unrolled. A name that is assigned once may be used only
after that assignment has run, and one that is assigned again keeps its first type.
"""

import ast
import builtins
import collections
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
from llvmlite import ir

from aifsim.circuits.kernel.arithmetic import INT64, Lanes, spread
from aifsim.circuits.kernel.memory import BUILTINS, Int, Span, symbol, variable, writing

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@attrs.frozen
class Piece:
    """A function of the kernel. Any other that the kernel calls runs as it is translated."""

    function: Callable[..., Any]
    inlined: bool


def inline(function: Callable[..., Any]) -> Any:
    """A piece of the kernel that is merged into its callers."""
    return Piece(function, True)


def piece(function: Callable[..., Any]) -> Any:
    """A piece of the kernel that stays a function."""
    return Piece(function, False)


def _mapped(change: Callable[..., Any], *values: Any) -> Any:
    """`change` of each number or symbol inside the `values`, which are nested alike."""
    if isinstance(first := values[0], Span):
        address, size = _mapped(change, *((v.address, v.size) for v in values))
        return Span(address, size, first.item)
    if isinstance(first, tuple | list):
        return tuple(_mapped(change, *items) for items in zip(*values, strict=True))
    return change(*values)


def _is_symbol(value: Any) -> bool:
    return isinstance(value, Int | Lanes)


def _symbols(values: Any) -> list[Any]:
    """LLVM's values for the symbols inside `values`, in order."""
    found: list[Any] = []
    _mapped(found.append, values)
    return [x.value for x in found if _is_symbol(x)]


@functools.cache
def _syntax(module: Any) -> dict[str, ast.FunctionDef]:
    body = ast.parse(inspect.getsource(module)).body
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef)}


def _reassigned(node: ast.FunctionDef) -> set[str]:
    counts = collections.Counter(argument.arg for argument in node.args.args)
    for each in ast.walk(node):
        if isinstance(each, ast.Assign | ast.AugAssign):
            targets = each.targets if isinstance(each, ast.Assign) else [each.target]
            names = (n for target in targets for n in ast.walk(target) if isinstance(n, ast.Name))
            counts.update(name.id for name in names if isinstance(name.ctx, ast.Store))
    return {name for name, count in counts.items() if count > 1}


class _Function:
    """Writes `piece` into `module`, for arguments like these. `written` has the other pieces."""

    def __init__(
        self, module: Any, written: dict[Any, Any], piece: Piece, arguments: Sequence[Any]
    ) -> None:
        self._module, self._written, self._globals = module, written, piece.function.__globals__
        node = _syntax(inspect.getmodule(piece.function))[piece.function.__name__]
        kinds = [value.type for value in _symbols(arguments)]
        # A result is left in memory that the caller gives, since its type is not yet known.
        signature = ir.FunctionType(ir.VoidType(), [INT64.as_pointer(), *kinds])
        self.function = ir.Function(module, signature, module.get_unique_name(node.name))
        self.function.linkage, self.result = "internal", None
        self.function.attributes.add("alwaysinline" if piece.inlined else "noinline")
        self._builder = builder = ir.IRBuilder(self.function.append_basic_block())
        builder.branch(first := self.function.append_basic_block())
        builder.position_at_end(first)
        self._in_memory, self._names = _reassigned(node), dict[str, Any]()
        given: Iterator[Any] = iter(self.function.args[1:])
        with writing(builder):
            own = _mapped(
                lambda x: type(x)(builder, next(given)) if _is_symbol(x) else x, arguments
            )
            for argument, value in zip(node.args.args, own, strict=True):
                self._assign(ast.Name(argument.arg), value)
            self._run(node.body)
        if not builder.block.is_terminated:
            builder.ret_void()

    def _call(self, piece: Piece, arguments: Sequence[Any]) -> Any:
        kinds = _mapped(lambda x: str(x.value.type) if _is_symbol(x) else (type(x), x), arguments)
        if (key := (piece, kinds)) not in self._written:
            self._written[key] = _Function(self._module, self._written, piece, arguments)
        called, builder = self._written[key], self._builder
        slot = variable(called.result.value.type if called.result else INT64)
        builder.call(
            called.function, [builder.bitcast(slot, INT64.as_pointer()), *_symbols(arguments)]
        )
        return called.result and type(called.result)(builder, builder.load(slot))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
        elif isinstance(target, ast.Subscript):
            self._value(target.value)[self._value(target.slice)] = value
        elif isinstance(target, ast.Name) and target.id in self._in_memory:
            value = _mapped(symbol, value)
            if target.id not in self._names:
                slots = _mapped(lambda x: variable(x.value.type), value)
                self._names[target.id] = slots
            _mapped(self._store, self._names[target.id], value)
        else:
            assert isinstance(target, ast.Name)
            self._names[target.id] = value

    def _store(self, slot: Any, x: Int | Lanes) -> None:
        wide = isinstance(x, Lanes)
        value = spread(self._builder, x.value, slot.allocated_type.count) if wide else x.value
        self._builder.store(value, slot)

    def _load(self, slot: Any) -> Any:
        kind = Int if slot.allocated_type == INT64 else Lanes
        return kind(self._builder, self._builder.load(slot))

    def _branch(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """What `then` or `otherwise` gives. A constant `test` leaves the other one out."""
        if not _is_symbol(test):
            return then() if test else otherwise()
        builder, ends = self._builder, []
        *arms, after = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(Int.truth(test), *arms)
        for block, arm in zip(arms, (then, otherwise), strict=True):
            builder.position_at_end(block)
            ends.append((arm(), builder.block))
            if not builder.block.is_terminated:
                builder.branch(after)
        builder.position_at_end(after)

        def merged(*values: Any) -> Any:
            if not any(map(_is_symbol, values)) and values[0] == values[1]:
                return values[0]
            phi = builder.phi((first := symbol(values[0])).value.type)
            for value, (_, block) in zip(values, ends, strict=True):
                phi.add_incoming(symbol(value).value, block)
            return type(first)(builder, phi)

        return _mapped(merged, ends[0][0], ends[1][0])

    def _loop(self, test: Callable[[], Any], body: Callable[[], Any]) -> None:
        builder = self._builder
        top, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(top)
        builder.position_at_end(top)
        builder.cbranch(Int.truth(test()), inside, after)
        builder.position_at_end(inside)
        body()
        builder.branch(top)
        builder.position_at_end(after)

    def _count(self, node: ast.For, *bounds: Any) -> None:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        self._store(counter := variable(INT64), symbol(start))

        def lap() -> None:
            self._assign(node.target, count := self._load(counter))
            self._run(node.body)
            self._store(counter, count + step)

        self._loop(lambda: self._load(counter) < stop, lap)

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for node in (node for node in statements if not self._builder.block.is_terminated):
            match node:
                case ast.Assign(targets=targets, value=value):
                    result = self._value(value)
                    for target in targets:
                        self._assign(target, result)
                case ast.AugAssign(target=target, op=op, value=value):
                    self._assign(target, self._value(ast.BinOp(target, op, value)))
                case ast.If(test=test, body=body, orelse=other):
                    arms = (functools.partial(self._run, arm) for arm in (body, other))
                    self._branch(self._value(test), *arms)
                case ast.While(test=test, body=body):
                    self._loop(
                        functools.partial(self._value, test), functools.partial(self._run, body)
                    )
                case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=bounds)):
                    self._count(node, *map(self._value, bounds))
                case ast.For(target=target, iter=items, body=body):
                    for item in self._value(items):
                        self._assign(target, item)
                        self._run(body)
                case ast.Return(value=value):
                    if value:
                        self.result = symbol(self._value(value))
                        pointer = self.result.value.type.as_pointer()
                        slot = self._builder.bitcast(self.function.args[0], pointer)
                        self._builder.store(self.result.value, slot)
                    self._builder.ret_void()
                case ast.Expr(value=value):
                    self._value(value)
                case _:
                    assert isinstance(node, ast.Pass), ast.unparse(node)

    def _values(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        parts = (
            self._value(n.value) if isinstance(n, ast.Starred) else [self._value(n)] for n in nodes
        )
        return tuple(value for part in parts for value in part)

    def _value(self, node: ast.expr) -> Any:
        value = self._value
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name) if name in self._names:
                own = self._names[name]
                return _mapped(self._load, own) if name in self._in_memory else own
            case ast.Name(id=name):
                return collections.ChainMap(self._globals, BUILTINS, vars(builtins))[name]
            case ast.Attribute(value=owner, attr=name):
                return getattr(value(owner), name)
            case ast.Subscript(value=owner, slice=index):
                return value(owner)[value(index)]
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return self._values(items)
            case ast.ListComp(elt=item, generators=[loop]):
                return tuple(self._assign(loop.target, x) or value(item) for x in value(loop.iter))  # type: ignore[func-returns-value]
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._branch(value(operand), lambda: 0, lambda: 1)
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
                return _OPERATORS[type(op)](value(a), value(b))
            case ast.BoolOp(op=op, values=[first, *rest]):
                others = functools.partial(value, ast.BoolOp(op, rest) if rest[1:] else rest[0])
                arms = (others, lambda: 0) if isinstance(op, ast.And) else (lambda: 1, others)
                return self._branch(value(first), *arms)
            case ast.IfExp(test=test, body=body, orelse=other):
                return self._branch(value(test), lambda: value(body), lambda: value(other))
            case ast.Call(func=function, args=arguments, keywords=keywords):
                called, given = value(function), self._values(arguments)
                if isinstance(called, Piece):
                    return self._call(called, given)
                return called(*given, **{str(k.arg): value(k.value) for k in keywords})
        raise NotImplementedError(ast.unparse(node))


def translated(entry: Piece, name: str) -> Any:
    """LLVM's module with the function `name`, which is `entry` from integers to an integer."""
    module = ir.Module()
    signature = ir.FunctionType(INT64, [INT64] * entry.function.__code__.co_argcount)
    function = ir.Function(module, signature, name)
    builder = ir.IRBuilder(function.append_basic_block())
    body = _Function(module, {}, entry, [Int(builder, argument) for argument in function.args])
    builder.call(body.function, [result := builder.alloca(INT64), *function.args])
    builder.ret(builder.load(result))
    return module
