"""The expression language: a subset of Python, parsed by `ast` and never passed to `eval`."""

from __future__ import annotations

import ast
import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from aifsim import limits
from aifsim.circuits.tracing import fix
from aifsim.errors import Error
from aifsim.model.variables import Variable
from aifsim.spec.operations import (
    FAILURES,
    FUNCTIONS,
    OPERATORS,
    SEQUENCES,
    RefusalError,
    explain,
    index,
    listed,
)
from aifsim.wording import suggest

Case: TypeAlias = Mapping[str, Any]  # variables' labels by name
Other = TypeVar("Other")


@attrs.frozen
class Scope:
    """The names that an expression may use."""

    parameters: Mapping[str, Any] = attrs.Factory(dict)
    variables: Mapping[str, Variable] = attrs.Factory(dict)
    families: Mapping[str, Mapping[tuple[str, ...], Variable]] = attrs.Factory(dict)
    indices: Mapping[str, Any] = attrs.Factory(dict)  # of the family member being read
    has_past: bool = False  # whether `before` may be called

    def __contains__(self, name: str) -> bool:
        groups = self.parameters, self.variables, self.families, self.indices
        return any(name in group for group in groups)

    def names(self) -> list[str]:
        return [*self.indices, *self.parameters, *self.families, *self.variables]


@attrs.define
class Meter:
    """Counts work. The expressions of one table share one."""

    steps: int = 0


class UnsetError(Exception):
    """An answer needs `variable`, which the case does not have yet."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable


@attrs.frozen
class Part:
    """A compiled subexpression."""

    run: Callable[[Any], Any]  # of a case; in a `Formula`, of a frame
    constant: bool = False
    literal: bool = False  # written out or named, so a mistyped label would show here
    variables: tuple[Variable, ...] = ()  # if its value is the label of one of these
    items: tuple[Part, ...] = ()  # of a list written out


def _constant(value: Any, literal: bool = False) -> Part:
    return Part(lambda case: value, constant=True, literal=literal)


def _read(variable: Variable, case: Case) -> Any:
    if variable.name not in case:
        raise UnsetError(variable)
    return case[variable.name]


@functools.lru_cache(maxsize=4096)
def parse(text: str, statement: bool = False) -> tuple[Any, int]:
    """The tree of an expression or of a `statement`, and its size. Either may span lines."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise RefusalError(
            f"it is longer than the limit of {limits.EXPRESSION_LENGTH:,} characters"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            joined = "\\\n".join(line for line in text.strip().splitlines() if line.strip())
            tree = ast.parse(joined) if statement else ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError) as error:
        kind = "a statement" if statement else "an expression"
        raise RefusalError(f"it is not {kind} ({getattr(error, 'msg', error)})") from None
    except (RecursionError, MemoryError):
        raise RefusalError(f"it nests deeper than the limit of {limits.NESTING}") from None
    if not text.strip():
        raise RefusalError("it is empty")
    return tree, sum(isinstance(node, ast.expr) for node in ast.walk(tree))


def subscripts(node: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """What is indexed, and by what: `a[i, j][k]` gives a, and i, j and k."""
    keys: list[ast.expr] = []
    while isinstance(node, ast.Subscript):
        keys[:0] = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    if len(keys) > limits.NESTING:
        raise RefusalError(f"it nests deeper than the limit of {limits.NESTING}")
    return node, keys


class Expression:
    """The expression `text` of a spec, which may use the names of `scope`.

    Call it with the labels of the variables that it needs. `fail` makes an error from a message.
    """

    def __init__(self, text: str, scope: Scope, fail: Callable[[str], Error]) -> None:
        self.text, self._scope, self._fail = text, scope, fail
        self.mentions: dict[str, Variable] = {}  # those it names outright, read or not
        # All that it could read, by their names in a case, and how many ticks ago.
        self.named: dict[str, tuple[Variable, int]] = {}
        self.meter, self._depth, self._ticks_ago = Meter(), 0, 0
        try:
            self._part = self._read(text)
        except RefusalError as error:
            raise self.error(str(error)) from None

    def _read(self, text: str) -> Part:
        tree, self._cost = parse(text)
        return self._compile(tree)

    def __call__(self, case: Case | None = None) -> Any:
        """Raises UnsetError for a variable that `case` lacks."""
        try:
            self._charge(self._cost)
            return self._part.run(case or {})
        except FAILURES as error:
            raise self.error(explain(error), case) from None

    def constant(self) -> Any:
        """Its value, if it reads parameters alone. Otherwise it raises."""
        try:
            return self()
        except UnsetError as unset:
            raise self.error(
                f"only parameters can be used here, not {unset.variable.name}"
            ) from None

    def rewritten(self, kind: Callable[[str, Scope, Callable[[str], Error]], Other]) -> Other:
        """The same text in the same place, as an expression of another `kind`."""
        return kind(self.text, self._scope, self._fail)

    def renew(self) -> None:
        """Starts the count of work again, for another batch."""
        self.meter = Meter()

    def references(self) -> tuple[Variable, ...]:
        """The variables that it stands for, if it is a name such as `door[k]` or `door`."""
        items = self._part.items or (self._part,)
        if any(len(item.variables) != 1 for item in items):
            raise self.error("it does not name a variable")
        return tuple(item.variables[0] for item in items)

    def error(self, cause: str, case: Case | None = None) -> Error:
        """The error to raise, which quotes the expression, the labels of `case`, and `cause`."""
        shown = self.text if len(self.text) <= 80 else self.text[:79] + "…"
        labels = {**self._scope.indices, **(case or {})}
        return self._fail(
            f"in {shown!r}{where(labels)}: {cause.rstrip('.')}" + "." * (cause[-1] != "?")
        )

    def _charge(self, steps: int) -> None:
        self.meter.steps += steps
        if self.meter.steps > limits.EXPRESSION_STEPS:
            raise RefusalError(f"it takes more than the limit of {limits.EXPRESSION_STEPS:,} steps")

    def _compile(self, node: ast.expr) -> Part:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise RefusalError(f"it nests deeper than the limit of {limits.NESTING}")
        part = self._translate(node)
        self._depth -= 1
        return part

    def _translate(self, node: ast.expr) -> Part:
        match node:
            case ast.Constant(value=str() | int() | float() as value):
                return _constant(value, literal=True)
            case ast.Name(id=name):
                return self._name(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self._list([self._compile(item) for item in items])
            case ast.UnaryOp(op=symbol, operand=operand) if type(symbol) in OPERATORS:
                return self._apply(OPERATORS[type(symbol)], self._compile(operand))
            case ast.BinOp(op=symbol) if type(symbol) in OPERATORS:
                return self._arithmetic(node)
            case ast.Compare(left=left, ops=symbols, comparators=others):
                return self._comparison(symbols, [self._compile(n) for n in (left, *others)])
            case ast.BoolOp(op=symbol, values=operands):
                return self._logic(isinstance(symbol, ast.Or), [self._compile(n) for n in operands])
            case ast.IfExp(test=test, body=body, orelse=other):
                return self._conditional(self._compile(test), body, other)
            case ast.Subscript():
                return self._subscript(node)
            case ast.Call(func=ast.Name(id="before"), args=arguments, keywords=[]):
                return self._before(arguments)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in FUNCTIONS:
                    raise RefusalError(f"there is no function {name!r}. {suggest(name, FUNCTIONS)}")
                return self._apply(FUNCTIONS[name], *map(self._compile, arguments))
        raise RefusalError(f"{type(node).__name__} is a part of Python that specs do not have")

    def _name(self, name: str) -> Part:
        scope = self._scope
        if name in scope.indices:
            return _constant(scope.indices[name])
        if name in scope.parameters:
            return self._parameter(scope.parameters[name])
        if name in scope.variables:
            return self._variable(scope.variables[name])
        if name in scope.families:
            self._cost += len(scope.families[name])
            return self._list([self._variable(v) for v in scope.families[name].values()])
        if name in ("true", "false"):
            return _constant(name == "true")
        if name.casefold() == "rest":
            raise RefusalError('the remaining probability is written "rest", and nothing more')
        if any(name in variable.labels for variable in scope.variables.values()):
            raise RefusalError(f"{name} is not defined. A label needs quotes: '{name}'")
        if name in ("trial", "tick"):
            raise RefusalError(
                f"{name} is not defined here. A table that changes with it belongs to the world, "
                f"under [environment.model], and the run may have at most {limits.LABELS:,} {name}s"
            )
        raise RefusalError(f"{name} is not defined. {suggest(name, scope.names())}")

    def _parameter(self, value: Any) -> Part:
        if self._scope.has_past:  # a metric is worked out in NumPy, after the runs
            fix(value)
        return _constant(value, literal=True)

    def _variable(self, variable: Variable) -> Part:
        self.mentions[variable.name] = variable
        variable = self._noted(variable)
        return Part(functools.partial(_read, variable), variables=(variable,))

    def _noted(self, variable: Variable) -> Variable:
        """Under the name that it has in a case."""
        ago = self._ticks_ago
        name = "before(" * ago + variable.name + ")" * ago
        self.named[name] = variable, ago
        return attrs.evolve(variable, name=name) if ago else variable

    def _before(self, arguments: list[ast.expr]) -> Part:
        if not self._scope.has_past:
            raise RefusalError("only a metric can look back with `before`, or an agent's equations")
        if len(arguments) != 1:
            raise RefusalError("`before` takes one variable, as in before(NAME)")
        self._ticks_ago += 1
        part = self._compile(arguments[0])
        self._ticks_ago -= 1
        if part.constant:
            raise RefusalError("`before` takes a variable, and this never changes")
        return part

    def _list(self, items: list[Part]) -> Part:
        return attrs.evolve(self._apply(listed, *items), items=tuple(items))

    def _apply(self, function: Callable[..., Any], *parts: Part) -> Part:
        runs = [part.run for part in parts]

        def run(case: Case) -> Any:
            values = [run(case) for run in runs]
            result = function(*values)
            for value in (result,) if function is index else (result, *values):
                if isinstance(value, SEQUENCES):
                    self._charge(len(value) // 8)
            return result

        if all(part.constant for part in parts):
            try:
                return _constant(run({}))
            except FAILURES:
                self._charge(0)  # any other failure counts only if its branch is taken
        return Part(run)

    def _arithmetic(self, node: ast.expr) -> Part:
        # A long sum nests to the left in `ast`, but not to the person who wrote it.
        chain = []
        while isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            chain.append((OPERATORS[type(node.op)], node.right))
            node = node.left
        return self._fold(self._compile(node), [(f, self._compile(n)) for f, n in reversed(chain)])

    def _fold(self, first: Part, chain: Sequence[tuple[Callable[..., Any], Part]]) -> Part:
        def fold(result: Any, *operands: Any) -> Any:
            for (function, _), operand in zip(chain, operands, strict=True):
                result = function(result, operand)
                if isinstance(result, SEQUENCES):
                    self._charge(len(result) // 8)
            return result

        return self._apply(fold, first, *(part for _, part in chain))

    def _conditional(self, test: Part, body: ast.expr, other: ast.expr) -> Part:
        if test.constant and isinstance(value := test.run({}), int):
            # The other branch is checked, but what only it names is not a dependency.
            mentions, named = dict(self.mentions), dict(self.named)
            self._compile(other if value else body)
            self.named = named
            taken, self.mentions = self._compile(body if value else other), mentions
            return taken
        then, otherwise = self._compile(body), self._compile(other)
        return Part(lambda case: (then if test.run(case) else otherwise).run(case))

    def _comparison(self, symbols: list[ast.cmpop], parts: list[Part]) -> Part:
        tests = []
        for symbol, (left, right) in zip(symbols, itertools.pairwise(parts), strict=True):
            if type(symbol) not in OPERATORS:
                raise RefusalError("write == or != in place of `is`")
            if isinstance(symbol, ast.Eq | ast.NotEq):
                _check_labels([left], [right])
            elif isinstance(symbol, ast.In | ast.NotIn):
                given = right.run({}) if right.literal else None
                named = [_constant(v, True) for v in given] if isinstance(given, list) else []
                # A list in the parameters may serve several variables: one match is enough.
                if not any(v.find(p.run({})) is not None for p in named for v in left.variables):
                    _check_labels([left], list(right.items) or named)
            tests.append(self._apply(OPERATORS[type(symbol)], left, right))
        return tests[0] if len(tests) == 1 else self._logic(False, tests)

    def _logic(self, stop_at: bool, parts: list[Part]) -> Part:
        def run(case: Case) -> Any:
            for part in parts:
                if bool(value := part.run(case)) == stop_at:
                    break
            return value

        return Part(run)

    def _subscript(self, node: ast.Subscript) -> Part:
        base, keys = subscripts(node)
        parts = [self._key(key) for key in keys]
        if isinstance(base, ast.Name) and base.id in self._scope.families:
            return self._member(base.id, self._list(parts))
        return functools.reduce(functools.partial(self._apply, index), parts, self._compile(base))

    def _key(self, node: ast.expr) -> Part:
        if not isinstance(node, ast.Slice):
            return self._compile(node)
        bounds = (node.lower, node.upper, node.step)
        return self._apply(slice, *(self._compile(n) if n else _constant(None) for n in bounds))

    def _labels(self, name: str, key: list[Any]) -> tuple[str, ...]:
        """`key` as it names a member of the family `name`."""
        family, labels = self._scope.families[name], tuple(map(str, key))
        if labels not in family:
            mend = suggest(", ".join(labels), (", ".join(known) for known in family))
            raise RefusalError(f"{name} has no member [{', '.join(labels)}]. {mend}")
        return labels

    def _member(self, name: str, key: Part) -> Part:
        family = self._scope.families[name]

        def find(case: Case) -> Variable:
            return family[self._labels(name, key.run(case))]

        if key.constant:
            try:
                return self._variable(find({}))
            except RefusalError:
                if all(item.literal for item in key.items):
                    raise
        if self._scope.has_past and not key.constant:
            family = {labels: self._noted(member) for labels, member in family.items()}
        return Part(lambda case: _read(find(case), case), variables=tuple(family.values()))


def _check_labels(left: list[Part], right: list[Part]) -> None:
    """Refuses a comparison that can never hold, since it is nearly always a typing mistake."""
    for ones, others in ((left, right), (right, left)):
        variables = [variable for part in ones for variable in part.variables]
        if any(variable.role == "clock" or variable.is_number for variable in variables):
            return  # a shorter run need not reach the tick, and a number has no labels
        if not variables or not all(part.variables for part in ones):
            continue
        for part in others:
            label = part.run({}) if part.literal else None
            if isinstance(label, str | int | float) and all(
                label not in v.labels for v in variables
            ):
                raise RefusalError(variables[0].unknown(label))
    if len(left) == len(right) == 1 and left[0].variables and right[0].variables:
        a, b = ({label for v in side[0].variables for label in v.labels} for side in (left, right))
        if a.isdisjoint(b):
            names = left[0].variables[0].name, right[0].variables[0].name
            raise RefusalError(f"{names[0]} and {names[1]} have no label in common")


def where(case: Case) -> str:
    """A case, for a message."""
    labels = [f"{name} = {label!r}" for name, label in case.items()]
    return " where " + ", ".join(labels[:12] + ["…"] * (len(labels) > 12)) if labels else ""
