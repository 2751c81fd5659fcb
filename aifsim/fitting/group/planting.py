"""A simulated group with known figures, to see whether a study of its size would find them."""

import contextlib
from typing import NamedTuple

import attrs
import numpy as np
from scipy import special

from aifsim.circuits.streams import Stream
from aifsim.circuits.tape import Array
from aifsim.errors import DataError, SpecError
from aifsim.fitting.group.covariates import (
    Effects,
    check_rank,
    column_and_baseline,
    columns_by_parameter,
)
from aifsim.fitting.group.model import GroupModel, Term
from aifsim.fitting.parameters import Free, values_of
from aifsim.spec.overlays import parse_keys
from aifsim.spec.scenario import Scenario

_OFF_BOUND = 0.1  # of the range: where a group's mean goes if the spec's value has no logit
_LARGEST = 10.0  # logits; beyond that everyone is at a bound


class Planted(NamedTuple):
    terms: tuple[Term, ...]
    figures: Array  # laid out as `Group.figures`
    values: Array  # (parameter, subject)


def _own_share(scenario: Scenario, parameter: Free) -> float:
    """The spec's value as a share of the range, or the middle if the spec states no number."""
    value = scenario.entry.scope.parameters.get(parameter.name)
    if value is None:
        with contextlib.suppress(SpecError):
            entry = scenario.entry
            for key in parse_keys(parameter.name):
                entry = entry[key]
            value = entry.fixed_number()
    if not isinstance(value, int | float):
        return 0.5
    share = (value - parameter.low) / (parameter.high - parameter.low)
    return _OFF_BOUND if share <= 0 else 1 - _OFF_BOUND if share >= 1 else share


@attrs.frozen
class Planting:
    """Each of `splits` names a half of the subjects. Sizes are on the logit scale."""

    subjects: int
    splits: list[str]
    effect_size: float = 1.0
    spread: float = 0.5

    def __attrs_post_init__(self) -> None:
        if not (abs(self.effect_size) <= _LARGEST and 0 <= self.spread <= _LARGEST):
            raise DataError(
                f"on the logit scale, the effect's size must be from {-_LARGEST:g} to {_LARGEST:g} "
                f"and the spread from 0 to {_LARGEST:g}, not {self.effect_size:g} and "
                f"{self.spread:g}."
            )

    def _half(self, split: str) -> Array:
        """The k-th split alternates in runs of 2ᵏ subjects, so that splits cross evenly."""
        return np.asarray(np.arange(self.subjects) >> self.splits.index(split) & 1, float)

    def plant(self, scenario: Scenario, free: list[Free], effects: Effects) -> Planted:
        terms, size = list[Term](), len(free)
        for k, splits in columns_by_parameter(free, effects).items():
            named = ((column_and_baseline(split)[0], self._half(split)) for split in splits)
            own = [Term(k, f"{name}=second", half, f"{name}=first") for name, half in named]
            check_rank(free[k].name, own, self.subjects)
            terms += own
        means = special.logit([_own_share(scenario, parameter) for parameter in free])
        coefficients = np.append(means, [self.effect_size] * len(terms))
        model = GroupModel(size, self.subjects, tuple(terms), scenario.fit.group)
        noise = Stream(scenario.settings.seed, "recovery", np.arange(self.subjects)).normal(size)
        shares = special.expit(model.design @ coefficients + self.spread * np.asarray(noise))
        figures = np.append(coefficients, [self.spread] * size)
        return Planted(model.terms, figures, values_of(free, shares.T))
