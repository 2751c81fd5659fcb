"""What a spec says of one level of the agent, read and checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import attrs
import numpy as np

import aifsim
from aifsim import Entry, LimitError, Quantity
from aifsim.toolkit import (
    AgentReader,
    Array,
    Dirichlet,
    ListedPolicies,
    Model,
    Scenario,
    Variable,
    read_policies,
    suggest,
)


class Variant(NamedTuple):
    b_novelty: bool
    has_d_rate: bool
    forgets_towards: Literal["zero", "first", None]
    learns_c: bool


VARIANTS = {
    "spm12": Variant(False, False, None, False),
    "spm2026": Variant(True, False, None, True),
    "tutorial2022": Variant(True, True, "zero", True),
    "tutorial": Variant(True, True, "first", True),
}


@attrs.frozen
class SpmOptions:
    variant: Literal["spm12", "spm2026", "tutorial2022", "tutorial"] = "spm12"
    policies: Entry | None = None
    habit: Entry | None = None
    learn: Entry | None = None
    beta: Quantity = Quantity.option(1.0, 1e-100)
    tau: Quantity = Quantity.option(4.0, 1e-100)
    erp: Quantity = Quantity.option(4.0, 1e-100)
    zeta: Quantity = Quantity.option(3.0, 1e-100)
    lower: Entry | None = None


@attrs.frozen
class _Stopping:
    chi: Quantity = Quantity.option(1 / 64)


class Link(NamedTuple):
    factor: Variable  # of the lower level
    modality: Variable  # of the upper
    matrix: Array  # Λ, as (factor's value, modality's value)


@attrs.frozen(eq=False)
class Lower:
    scenario: Scenario
    scheme: Scheme
    links: tuple[Link, ...]
    chi: Quantity


@attrs.frozen(eq=False)
class Counts:
    """One table of Dirichlet counts. `kind` is SPM's letter; a control's habit is a kind of e."""

    kind: str
    of: str | None  # the variable's name; None for the habit over policies
    prior: Dirichlet
    shape: tuple[int, int]


@attrs.frozen(eq=False)
class Scheme:
    model: Model
    options: SpmOptions
    policies: ListedPolicies
    habit: Quantity
    counts: Mapping[str, Counts]  # by their names in results, in the order of the state
    lower: Lower | None

    @property
    def variant(self) -> Variant:
        return VARIANTS[self.options.variant]

    @property
    def ticks(self) -> int:
        return self.model.timing.ticks

    @property
    def modalities(self) -> list[Variable]:
        """Without those of a lower level."""
        return [m for m in self.model.modalities if m.name not in self.model.inner]


def lower_name(variable: Variable, tick: int) -> str:
    """The upper level's modality for a lower reading or action."""
    return f"lower_{variable.name}_{tick}"


def lower_readings(model: Model) -> dict[str, Sequence[str | int]]:
    """The labels of those modalities, for a lower `model`."""
    ticks = model.timing.ticks
    return {
        lower_name(variable, tick): variable.labels
        for tick in range(ticks)
        for variable in model.modalities + (model.controls if tick < ticks - 1 else ())
    }


def read_lower(entry: Entry, reader: AgentReader) -> Scenario:
    """The spec below the agent in `entry`. One routine runs all levels, so it has their variant."""
    shared = {"variant": entry["variant"].text(VARIANTS)} if entry["variant"] else {}
    return reader.inner(entry["lower"]["spec"], "spm", **shared)


def has_lower(entry: Entry) -> bool:
    return bool(entry["lower"]) and entry["lower"].value is not False


def _check_structure(model: Model, entry: Entry) -> None:
    if not model.factors:
        raise entry.error("this agent needs a factor. Add one.")
    for variable in model.factors + model.modalities:
        for parent in model.tables[variable.name].parents:
            if variable.role == "modality" and parent.role == "control":
                raise entry.error(
                    f"in SPM's scheme a modality reads only factors, and {variable.name} reads "
                    f"{parent.name}. Add a factor that holds the last action."
                )
            if variable.role == parent.role == "factor" and parent != variable:
                raise entry.error(
                    f"in SPM's scheme no factor depends on another, and {variable.name} depends on "
                    f"{parent.name}. Make one factor of the two."
                )
    for name in sorted(model.preferred_by_step):
        raise entry.error(f"this agent's preferences go by tick. Remove {name}'s `preference_by`.")


def _counts(model: Model, habit: Dirichlet | None, entry: Entry) -> dict[str, Counts]:
    letters = {"likelihood": "a", "transition": "b", "initial": "d", "habit": "e"}
    counts = {}
    for item in model.learned:
        prior, (rows, size) = Dirichlet(item.counts, item.rate, item.forgetting), item.counts.shape
        counts[item.name] = Counts(letters[item.kind], item.table.name, prior, (rows, size))
    more = {
        f"{name}_preference": Counts("c", name, prior, (model.timing.ticks, prior.counts.shape[1]))
        for name, prior in model.learned_preferences.items()
    }
    if habit:
        more["habit"] = Counts("e", None, habit, (1, habit.counts.size))
    for name in sorted(counts.keys() & {*more, "time", "policy"} if more else ()):
        raise entry.error(f"its counts use the name {name!r} in results. Rename that variable.")
    return counts | more


def _check_variant(counts: Mapping[str, Counts], name: str, entry: Entry) -> None:
    for key, item in counts.items():
        if not (VARIANTS[name].forgets_towards or item.prior.forgetting.is_zero):
            raise entry.error(
                f"the variant {name!r} never forgets, and {key} has `forgetting`. Remove that, or "
                'use the variant "tutorial".'
            )
        if item.kind == "c" and not VARIANTS[name].learns_c:
            raise entry.error(
                f"the variant {name!r} cannot learn the preferences of {item.of}, since SPM12 "
                'fails at that. Use the variant "spm2026".'
            )


def _named(entry: Entry, variables: Sequence[Variable], what: str) -> Variable:
    known = {variable.name: variable for variable in variables}
    if (name := entry.text()) not in known:
        raise entry.error(f"there is no {what} {name!r}. {suggest(name, known)}")
    return known[name]


def _link(factor: Variable, modality: Variable, matrix: Entry, place: Entry) -> Link:
    if not matrix:
        if factor.size != modality.size:
            raise place.error(
                f"{factor.name} has {factor.size} values, and {modality.name} has "
                f"{modality.size}. Give a `matrix`."
            )
        by_label = {*factor.labels} == {*modality.labels}
        order = [*map(modality.labels.index, factor.labels)] if by_label else slice(None)
        return Link(factor, modality, np.eye(factor.size)[order])
    rows = [[cell.fixed_number() for cell in row.items()] for row in matrix.items()]
    if [*map(len, rows)] != [modality.size] * factor.size:
        raise matrix.error(
            f"it needs a row for each of the {factor.size} values of {factor.name}, with a number "
            f"for each of the {modality.size} values of {modality.name}."
        )
    if not 0 <= (cells := np.array(rows)).min() <= cells.max() <= 1e6:
        raise matrix.error("its numbers must lie between 0 and 1e6.")
    return Link(factor, modality, cells)


def _links(entry: Entry, upper: Model, lower: Model) -> tuple[Link, ...]:
    if isinstance(entry.value, dict):
        parts = [
            (attrs.evolve(item, value=key), item, attrs.evolve(item, value=None), item)
            for key, item in entry.table().items()
        ]
    else:
        for item in entry.items():
            item.table(("factor", "modality", "matrix"))
        parts = [(item["factor"], item["modality"], item["matrix"], item) for item in entry.items()]
    own = [modality for modality in upper.modalities if modality.name not in upper.inner]
    links = tuple(
        _link(_named(f, lower.factors, "lower factor"), _named(m, own, "modality"), *rest)
        for f, m, *rest in parts
    )
    if not links or any(len({link[side] for link in links}) < len(links) for side in (0, 1)):
        raise entry.error("give one or more links, with no factor or modality in two of them.")
    return links


def _lower(agent: Entry, upper: Model, reader: AgentReader) -> Lower:
    chi = reader.options(_Stopping, entry := agent["lower"], besides=("spec", "link")).chi
    scenario = read_lower(agent, reader)
    if not isinstance(scheme := scenario.roles["agent"].agent.options, Scheme):
        raise scenario.entry["agent"].error('the agent of a lower level must be "spm".')
    if scenario.until:
        raise scenario.entry["run"]["until"].error("a lower trial ends by `chi`. Remove this.")
    if scenario.environment.plugin.name != "model" or scenario.environment.options.draws:
        raise scenario.entry["environment"].error("a lower level's world is its own model.")
    if upper.is_number.any():
        raise entry.error("this needs every modality to have labels.")
    return Lower(scenario, scheme, _links(entry["link"], upper, scheme.model), chi)


def read_scheme(options: SpmOptions, model: Model, entry: Entry, reader: AgentReader) -> Scheme:
    _check_structure(model, entry)
    policies = read_policies(options.policies, model)
    for count, what, limit in (
        (len(model.factors), "factors", aifsim.limits.SPM_BELIEFS),
        (len(policies), "policies", aifsim.limits.SPM_STEPS),
    ):
        if count * model.timing.ticks > limit:
            cause = (
                f"this agent has beliefs about a whole trial, and {model.timing.ticks:,} ticks "
                f"times {count:,} {what} are past the limit of {limit:,}. Use shorter trials."
            )
            raise entry.error(cause, LimitError)
    variable = Variable("policy", tuple(policies.labels(model)))
    habit = reader.distribution(entry["habit"], variable)
    counts = _counts(model, reader.dirichlet(entry["habit"], variable, entry["learn"]), entry)
    _check_variant(counts, options.variant, entry)
    lower = _lower(entry, model, reader) if has_lower(entry) else None
    return Scheme(model, options, policies, habit, counts, lower)
