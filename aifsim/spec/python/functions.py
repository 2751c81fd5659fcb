"""A table's cases from a function of its parents' labels."""

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.errors import Error, LimitError
from aifsim.model.variables import Label
from aifsim.spec.documents import plain
from aifsim.spec.merging import label_key
from aifsim.spec.python.shapes import Shape
from aifsim.wording import amount, listing, suggest

Labels: TypeAlias = Sequence[Label]  # one for each axis
Getter: TypeAlias = Callable[[Labels], Any]
_Parameter = inspect.Parameter
_POSITIONAL = _Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD


def _named(shape: Shape) -> dict[str, Getter]:
    """What an argument gets for its name. A whole family is a dict by member."""
    found: dict[str, Getter] = {}
    places = {axis.variable: k for k, axis in enumerate(shape.parents)}
    for name, family in shape.entry.scope.families.items():
        if all(member in places for member in family.values()):
            keys = {_index(key): places[member] for key, member in family.items()}
            found[name] = lambda case, keys=keys: {key: case[k] for key, k in keys.items()}  # type: ignore[misc]
    for k, axis in enumerate(shape.axes):
        found |= dict.fromkeys(axis.names, lambda case, k=k: case[k])  # type: ignore[misc]
    for name, label in {**shape.given, **shape.indices}.items():
        found[name] = lambda case, label=label: label  # type: ignore[misc]
    return found


def _index(key: tuple[str, ...]) -> Any:
    labels = [int(part) if part.removeprefix("-").isdecimal() else part for part in key]
    return labels[0] if len(labels) == 1 else tuple(labels)


class _Call:
    """Arguments go by name if all have the names of parents, and otherwise in their order."""

    def __init__(self, function: Callable[..., Any], shape: Shape) -> None:
        self._function, self._shape = function, shape
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # some built-in functions have none
            parameters = [_Parameter("labels", _Parameter.VAR_POSITIONAL)]
        kinds, named = {p.kind for p in parameters}, _named(shape)
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        wanted = [p for p in plain if p.default is p.empty or p.name in named]
        own = shape.own.names if shape.own and shape.kind != "normal" else ()
        self._keywords = {p.name: named[p.name] for p in wanted if p.name in named}
        self._positions: list[Getter] = []
        self.reads_own = not self._keywords.keys().isdisjoint(own)
        by_position = any(p.kind is p.POSITIONAL_ONLY for p in wanted)
        if len(self._keywords) < len(wanted) or by_position or _Parameter.VAR_POSITIONAL in kinds:
            self._in_order(wanted, named, _Parameter.VAR_POSITIONAL in kinds)
        elif _Parameter.VAR_KEYWORD in kinds:
            names = *(axis.name for axis in shape.parents), *shape.indices
            self._keywords |= {name: named[name] for name in names}

    def _in_order(self, wanted: list[_Parameter], named: dict[str, Getter], is_open: bool) -> None:
        shape = self._shape
        fixed = {*shape.given, *shape.indices}
        positional = [p for p in wanted if p.kind in _POSITIONAL]
        free = [p for p in positional if p.name not in fixed]
        count = max(len(free), len(shape.parents) * is_open)
        self.reads_own = count > len(shape.parents)
        most = len(shape.parents) + (shape.own is not None and shape.kind != "normal")
        # A name that stands for something else would be given the wrong label with no sign of it.
        misplaced = [
            p
            for p, axis in zip(free, shape.axes, strict=False)
            if p.name not in axis.names and (p.name in named or p.name in shape.entry.scope)
        ]
        strangers = [p for p in wanted if p.name not in named]
        lost = [p for p in strangers if p.kind not in _POSITIONAL]
        if misplaced or lost or not len(shape.parents) <= count <= most:
            names = [*(axis.name for axis in shape.axes[:most]), *shape.indices]
            hint = "".join(
                f" {p.name!r} is not in `depends_on`. {suggest(p.name, names)}"
                for p in strangers[:1]
            )
            raise shape.error(
                f"the function's arguments are {listing(p.name for p in wanted)}, and the table's "
                f"parents are {listing(axis.name for axis in shape.parents)}. Name each argument "
                f"after a parent, or take one for each in that order.{hint}"
            )
        getters = (lambda case, k=k: case[k] for k in range(count))
        self._positions = [named[p.name] if p.name in fixed else next(getters) for p in positional]
        self._positions += getters
        self._keywords = {p.name: named[p.name] for p in wanted if p not in positional}

    def at(self, case: Labels) -> str:
        axes = self._shape.axes
        return self._shape.at([a.find(label) for a, label in zip(axes, case, strict=False)])

    def __call__(self, case: Labels) -> Any:
        """The answer, in TOML's types."""
        try:
            answer = self._function(
                *[get(case) for get in self._positions],
                **{name: get(case) for name, get in self._keywords.items()},
            )
        except Exception as error:
            cause = f"the function raised {type(error).__name__}{self.at(case)}: {error}"
            raise self._shape.error(cause) from error
        try:
            return plain(answer, "")
        except Error:
            raise self.refusal(answer, case, "a label, a dict, a list or a number") from None

    def refusal(self, answer: Any, case: Labels, wanted: str) -> Error:
        cause = f"the function returned {answer!r:.60}{self.at(case)}"
        return self._shape.error(f"{cause}. Return {wanted}.")

    def number(self, answer: Any, case: Labels) -> Any:
        """Or an expression, which is read later."""
        if self.reads_own and (
            isinstance(answer, dict | list)
            or (answer in self._shape.axes[-1].variable.labels and isinstance(answer, str))
        ):
            own = self._shape.axes[-1].name
            raise self.refusal(
                answer, case, f"a number, since it takes {own}; or list more parents"
            )
        if isinstance(answer, str):
            return answer
        if not isinstance(answer, int | float) or not abs(answer) < 1e308:
            raise self.refusal(answer, case, "a finite number")
        return int(answer) if isinstance(answer, bool) else answer


def _case(call: _Call, case: Labels, shape: Shape) -> Any:
    """What a spec would have for this case."""
    if not (own := shape.own):
        return call.number(call(case), case)
    labels = own.variable.labels
    if call.reads_own:
        return [call.number(call((*case, label)), (*case, label)) for label in labels]
    answer = call(case)
    if isinstance(answer, list):
        if len(answer) != len(labels):
            raise call.refusal(answer, case, f"one number for each of {listing(labels)}")
        row = [call.number(number, case) for number in answer]
        return dict(zip(labels, row, strict=True)) if shape.kind == "normal" else row
    if isinstance(answer, dict):
        numbers = {}
        for key, number in answer.items():
            index = own.find(key)
            index = own.find(key == "True") if index is None and key in ("True", "False") else index
            if index is None and key != "*" and not key.startswith("="):
                cause = f"in what the function returned{call.at(case)}"
                raise shape.error(f"{cause}, {own.variable.unknown(key)}")
            key = key if index is None else label_key(str(labels[index]))
            numbers[key] = call.number(number, case)
        if shape.is_matrix:
            return [numbers.get(str(label), numbers.get("*", 0)) for label in labels]
        return numbers
    if shape.kind == "normal":
        return call.number(answer, case)
    if shape.kind == "distribution" and not (
        isinstance(answer, float) and own.find(answer) is None
    ):
        is_known = own.find(answer) is not None  # the words for a case take time
        return shape.certain(
            answer, "" if is_known else f"in what the function returned{call.at(case)}"
        )
    raise call.refusal(answer, case, f"a number for each label of {own.variable.name}")


def check_calls(function: Callable[..., Any], shapes: Sequence[Shape]) -> None:
    """Before the first call, for all the members of a family together."""
    calls = 0
    for shape in shapes:
        axes = shape.axes if _Call(function, shape).reads_own else shape.parents
        calls += math.prod(axis.variable.size for axis in axes)
    if calls > limits.FUNCTION_CASES:
        raise shapes[0].error(
            f"the function would be called for {amount(calls)} cases, past the limit of "
            f"{limits.FUNCTION_CASES:,}. Give `rules`, which read a parent only where it matters.",
            LimitError,
        )


def called(function: Callable[..., Any], shape: Shape) -> Array:
    """(parents…): each case, as a spec has it."""
    call, cases = _Call(function, shape), np.empty(math.prod(shape.sizes), object)
    for k, case in enumerate(itertools.product(*(a.variable.labels for a in shape.parents))):
        cases[k] = _case(call, case, shape)
    return cases.reshape(shape.sizes)
