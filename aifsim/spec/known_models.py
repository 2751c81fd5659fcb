"""Models that have been read, for scenarios and overrides that change something else."""

from typing import Any, NamedTuple

import attrs

from aifsim.model.dynamic import Model, Timing
from aifsim.model.numbers import Numbers
from aifsim.spec.dynamic import with_clocks
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import Scope
from aifsim.spec.kinds import Kind

_COMPARED = 4  # of the latest, so that the time does not grow with the square of the scenarios


class _Known(NamedTuple):
    sections: list[Any]
    model: Model
    scope: Scope


def _same(one: Any, other: Any) -> bool:
    """Stricter than ==, for which 1 is true and a table's order makes no difference."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, dict):
        return [*one] == [*other] and all(map(_same, one.values(), other.values()))
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return type(one) in (int, float, str) and repr(one) == repr(other)


class KnownModels:
    """Reads agents' models. One that is the same as an earlier one shares its tables."""

    def __init__(self, earlier: "KnownModels | None" = None) -> None:
        self._known: list[_Known] = earlier._known if earlier else []

    def read(self, kind: Kind, spec: Entry, timing: Timing, numbers: Numbers) -> tuple[Any, Scope]:
        sections = [spec[name].value for name in kind.model_sections]
        for known in self._known:
            if _same(known.sections, sections):
                shared = attrs.evolve(known.model, timing=timing, numbers=numbers)
                return shared, with_clocks(known.scope, timing)
        size = numbers.size
        model, scope = kind.read(spec, timing, numbers, False)
        # Varying quantities and quadratures belong to one scenario's `numbers`.
        if isinstance(model, Model) and numbers.size == size and not model.quadratures:
            self._known = [_Known(sections, model, scope), *self._known][:_COMPARED]
        return model, scope
