"""Free parameters: their bounds, their priors and their places in a spec."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.circuits.tracing import Tracer
from aifsim.errors import DataError
from aifsim.model.numbers import Quantity
from aifsim.spec.layers import union
from aifsim.spec.options import option_fields
from aifsim.spec.overlays import Document, nested, parse_keys
from aifsim.spec.scenario import Choosing, Scenario
from aifsim.wording import listing, suggest

PRIORS = {"normal": "MEAN:SD", "lognormal": "MU:SIGMA", "beta": "A:B", "gamma": "SHAPE:SCALE"}
_INSET = 1e-9  # of the range: a bound such as 0 counts may itself be no valid model


def _numbers(given: Any, what: str) -> tuple[float, float]:
    try:
        first, second = map(float, given.split(":") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        first = second = math.nan
    if not math.isfinite(first + second):
        raise DataError(f"{what} takes two finite numbers, not {given!r}.")
    return first, second


@attrs.frozen(slots=False)
class Free:
    """The optimiser sees a parameter as a share of its range, from 0 to 1."""

    name: str
    low: float
    high: float
    prior: tuple[str, float, float] | None = None

    @classmethod
    def read(cls, name: str, bounds: Any, prior: Any = None) -> "Free":
        low, high = _numbers(bounds, f"{name}=LOW:HIGH")
        if low >= high:
            raise DataError(f"the bounds of {name} are {low:g} and {high:g}. Give the lower first.")
        if prior is None:
            return cls(name, low, high)
        family, *rest = prior.split(":") if isinstance(prior, str) else prior
        if family not in PRIORS:
            raise DataError(f"{family!r} is not a prior. {suggest(family, PRIORS)}")
        free = cls(name, low, high, (family, *_numbers(rest, f"{name}={family}:{PRIORS[family]}")))
        with np.errstate(all="ignore"):
            if not np.isfinite(free.log_prior(np.array([0.0, 0.5, 1.0]))).all():
                raise DataError(
                    f"the prior of {name} is not valid, or gives part of {low:g} to {high:g} no "
                    "probability."
                )
        return free

    def value(self, share: Array) -> Array:
        return self.low + (self.high - self.low) * (_INSET + (1 - 2 * _INSET) * share)

    @functools.cached_property
    def _distribution(self) -> tuple[Any, float, float]:
        """SciPy's, with its mass below the range and within it."""
        from scipy import stats

        assert self.prior
        family, a, b = self.prior
        families: dict[str, Callable[[], Any]] = {
            "normal": lambda: stats.norm(a, b),
            "lognormal": lambda: stats.lognorm(b, scale=np.exp(a)),
            "beta": lambda: stats.beta(a, b),
            "gamma": lambda: stats.gamma(a, scale=b),
        }
        prior = families[family]()
        below, upto = prior.cdf([self.low, self.high])
        return prior, below, upto - below

    def log_prior(self, share: Array) -> Array:
        """The density over shares of the range."""
        if self.prior is None:
            return np.zeros(np.shape(share))
        prior, _, within = self._distribution
        return np.asarray(prior.logpdf(self.value(share)) + np.log((self.high - self.low) / within))

    def quantile(self, level: Array) -> Array:
        """The share of the range below which the prior has this much of its mass."""
        if self.prior is None:
            return level
        prior, below, within = self._distribution
        value = prior.ppf(below + level * within)
        return np.asarray(np.clip((value - self.low) / (self.high - self.low), 0, 1))


def name_of(key: str) -> str:
    return key.removeprefix("parameters.") if key.count(".") == 1 else key


def _agent_keys(scenario: Scenario) -> list[str]:
    """The options of the agent and its parts that can be fitted."""
    role = scenario.roles["agent"]
    owners = [("agent", Choosing), ("agent", role.agent.plugin.factory.Options)]  # type: ignore[attr-defined]
    owners += [(f"agent.{key}", type(part.options)) for key, part in role.parts.items()]
    return [
        f"{owner}.{key}"
        for owner, options in owners
        for key, field in option_fields(options).items()
        if field.type is Quantity
    ]


def _check_name(scenario: Scenario, name: str) -> None:
    parameters = scenario.entry.scope.parameters
    if "." not in name and not isinstance(parameters.get(name), int | float):
        numeric = [known for known, value in parameters.items() if isinstance(value, int | float)]
        raise DataError(
            f"there is no number {name!r} in [parameters]. {suggest(name, numeric)} A key can be "
            f"free too, such as {listing(_agent_keys(scenario))}."
        )
    if name.startswith("parameters."):
        raise DataError(f"{name} lies inside a table. Make it a parameter of its own to fit it.")


def read_free(
    scenario: Scenario, bounds: Mapping[str, Any], priors: Mapping[str, Any]
) -> list[Free]:
    """The spec's [fit], with `aifsim.fit`'s `free` as `bounds`, and its `priors`, on top."""
    listed, bounds, priors = (
        {name_of(key): value for key, value in each.items()}
        for each in (scenario.fit.free, bounds, priors)
    )
    names, free = [*(listed | bounds)], []
    for name in priors.keys() - names:
        raise DataError(f"{name} has a prior, but is not free. {suggest(name, names)}")
    for name in names:
        own: Any = {}
        if entry := listed.get(name):
            own = entry.value | {"range": [b.fixed_number() for b in entry["range"].items()]}
        try:
            _check_name(scenario, name)
            given = bounds.get(name, own.get("range")), priors.get(name, own.get("prior"))
            free.append(Free.read(name, *given))
        except DataError as error:
            if name in bounds or name in priors:
                raise scenario.entry.error(str(error), DataError) from None
            raise listed[name].error(str(error)) from None
    for outer, inner in itertools.permutations(free, 2):
        keys = parse_keys(outer.name)
        if parse_keys(inner.name)[: len(keys)] == keys:
            raise DataError(f"{outer.name} and {inner.name} set the same number. Free only one.")
    return free


def changes_for(free: list[Free], values: Sequence[Any]) -> Document:
    """The overlay that gives the free parameters these values, and makes the agent sample."""
    changes: Document = {"agent": {"choice": "sample"}}
    for parameter, value in zip(free, values, strict=True):
        name = parameter.name
        keys = parse_keys(name) if "." in name else ("parameters", name)
        changes = union(changes, nested(keys, value))
    return changes


def values_of(free: list[Free], shares: Array) -> Array:
    """(parameter, lane) values, from (lane, parameter) shares of the ranges."""
    values = [parameter.value(column) for parameter, column in zip(free, shares.T, strict=True)]
    return np.reshape(values, shares.shape[::-1])


def tracer_for(free: list[Free]) -> Tracer:
    """Its example is the middle of each range."""
    return Tracer([(parameter.low + parameter.high) / 2 for parameter in free])
