"""Reads the model of a dynamic spec."""

import math
import typing
from collections.abc import Collection
from typing import Any, Literal

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tracing import passes
from aifsim.errors import LimitError
from aifsim.model.dynamic import Dirichlet, Learned, Model, Timing
from aifsim.model.numbers import Cells, Numbers, Quantity
from aifsim.model.quadrature import Quadrature
from aifsim.model.readings import LEAST_SD, SoftRule
from aifsim.model.sparse import SparseRows
from aifsim.model.table import Table
from aifsim.model.tree import Tree
from aifsim.model.variables import Role, Variable
from aifsim.spec.branching import check_cells
from aifsim.spec.distributions import Distribution, Scores
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import Scope
from aifsim.spec.options import read_options
from aifsim.spec.tables import read_nested, read_table, read_tree
from aifsim.spec.utility import read_utility
from aifsim.spec.variables import check_name, declare, members, read_parents
from aifsim.wording import amount

_TABLE = ("depends_on", "table", "rules")
# The keys that a number modality cannot have, and what to do instead.
_OF_LABELS = {
    "preference": "Give it a `utility`, as an expression in its reading.",
    "learn": "Learn its means and sds from data, by `aifsim infer --task learn`.",
    "learn_preference": "Remove it.",
    "soft": "Remove it.",
}
SECTIONS: dict[str, tuple[Role, Collection[str]]] = {
    "controls": ("control", ("habit", "learn")),
    "factors": ("factor", (*_TABLE, "initial", "learn", "learn_initial")),
    "modalities": ("modality", (*_TABLE, "type", "utility", "preference_by", *_OF_LABELS)),
}
_LEAST_PREFERENCE = 1e-16  # stands in for 0, whose log would make every policy equally bad


@attrs.frozen
class _Learning:
    counts: Entry | None = None
    rate: Quantity = Quantity.option(1.0, 0)
    forgetting: Quantity = Quantity.option(0.0, 0, 1)


def _read_learning(variable: Variable, learn: Entry, numbers: Numbers) -> _Learning:
    learn = attrs.evolve(learn, value={}) if learn.value is True else learn
    if variable.role != "modality" or not isinstance((given := learn["rate"]).value, dict | list):
        return read_options(_Learning, learn, numbers)
    rates = Scores(given, variable).for_all()
    if not passes((rates >= 0) * (rates <= 1e100)):
        raise given.error("a rate must lie between 0 and 1e100.")
    options = read_options(
        _Learning, attrs.evolve(learn, value=learn.value | {"rate": None}), numbers
    )
    return attrs.evolve(options, rate=numbers.add(rates))


def read_dirichlet(
    entries: list[Entry], variable: Variable, learn: Entry, numbers: Numbers
) -> Dirichlet | None:
    """The distributions in `entries` times `learn.counts`. The shorter list's last item repeats."""
    if not learn or learn.value is False:
        return None
    options = _read_learning(variable, learn, numbers)
    given = options.counts or attrs.evolve(learn, value=1.0)
    by_tick = variable.role == "modality" and isinstance(given.value, list) and given.value
    totals, rows = given.items() if by_tick else [given], []
    for k in range(max(len(entries), len(totals))):
        entry, total = (items[min(k, len(items) - 1)] for items in (entries, totals))
        if not passes((strength := total.number()) >= 0):
            raise total.error(f"it must be >= 0, but is {strength:g}.")
        leaf = Distribution(entry or attrs.evolve(entry, value="uniform"), variable)
        rows.append(leaf.constant() * strength)
    return Dirichlet(numbers.add(np.stack(rows)), options.rate, options.forgetting)


class _Reader:
    def __init__(self, numbers: Numbers, learns: bool) -> None:
        self.numbers, self.learns = numbers, learns
        self.learned: list[Learned] = []

    def table(
        self,
        variable: Variable,
        parents: tuple[Variable, ...],
        content: tuple[Tree, Cells],
        learn: Entry,
        kind: Literal["likelihood", "transition", "initial", "habit"],
    ) -> Table:
        tree, rows = content
        if not (learn and self.learns) or learn.value is False:
            clocks = [parent for parent in tree.reads if parent.role == "clock"]
            return Table(variable, (*parents, *clocks), tree, self.numbers.add(rows))
        # Each case learns by itself, so each gets its own leaf.
        cases = math.prod(parent.size for parent in parents)
        check_cells(learn, 16 * cases * variable.size)
        rows = rows[tree.dense(parents).leaves.ravel()]
        tree = Tree.from_dense(parents, np.arange(cases))
        leaves = self.numbers.add(rows, learned=True)
        # A case with one possible outcome stays certain, and has nothing to teach.
        certain = np.count_nonzero(~leaves.always_zero, axis=1) == 1
        leaves = attrs.evolve(leaves, ones=certain[:, None] & ~leaves.always_zero)
        table = Table(variable, parents, tree, leaves)
        options = _read_learning(variable, learn, self.numbers)
        strength = np.ones((1, 1, 1))
        if options.counts:
            by_case, strength = read_nested(
                options.counts, Variable("counts", (0,)), parents, plain=True
            )
            strength = strength[by_case.dense(parents).leaves.ravel()]
            if not passes(strength >= 0):
                raise options.counts.error(f"it must be >= 0, but is {strength.min():g}.")
        counts = self.numbers.add(rows * strength)
        novelty = attrs.evolve(self.numbers.add(np.zeros((cases, 1)), learned=True), zeros=certain)
        self.learned.append(
            Learned(kind, table, counts, options.rate, options.forgetting, novelty, strength)
        )
        return table

    def prior(self, variable: Variable, entry: Entry, learn: Entry) -> Table:
        leaf = Distribution(entry or attrs.evolve(entry, value="uniform"), variable)
        roles = {v.role for expression in leaf.expressions for v in expression.mentions.values()}
        by_trial = variable.role == "factor" and roles == {"clock"}  # only the world has clocks
        content = (
            read_nested(entry, variable, ()) if by_trial else (Tree((), ~0), leaf.constant()[None])
        )
        kind: Literal["initial", "habit"] = "initial" if variable.role == "factor" else "habit"
        return self.table(variable, (), content, learn, kind)

    def transition(self, factor: Variable, entry: Entry) -> Table:
        parents = read_parents(entry)
        if entry["table"] or entry["rules"]:
            content = read_tree(entry, factor, parents)
        elif set(parents) <= {factor}:
            parents = (factor,)
            tree = Tree.from_dense(parents, np.arange(factor.size))
            content = tree, SparseRows.identity(factor.size)
        else:
            raise entry["depends_on"].error("it has no effect without `table` or `rules`. Add one.")
        return self.table(factor, parents, content, entry["learn"], "transition")

    def likelihood(self, modality: Variable, entry: Entry) -> Table:
        parents = read_parents(entry)
        content = read_tree(entry, modality, parents)
        return self.table(modality, parents, content, entry["learn"], "likelihood")

    def log_preference(self, modality: Variable, entry: Entry) -> Quantity:
        """(tick, value): ln C = u − ln Σ exp u, where u is the utility or ln of the preference."""
        if entry["preference"] and entry["utility"]:
            raise entry.error("give either `preference` or `utility`, not both.")
        rows = [np.zeros((modality.size, 1))]
        if entry["preference"]:
            by_tick = _by_tick(entry["preference"], modality)
            rows = [Distribution(each, modality).constant() for each in by_tick]
            rows = [np.log(np.where(row > 0, row, _LEAST_PREFERENCE)) for row in rows]
        elif entry["utility"]:
            rows = [Scores(e, modality).constant() for e in _by_tick(entry["utility"], modality)]
        logs = np.stack(rows)
        if not passes(abs(logs) <= 1e100):
            raise entry["utility"].error("a utility must lie between -1e100 and 1e100.")
        return self.numbers.add(logs - np.logaddexp.reduce(logs, axis=1)[:, None])


def _preference_counts(modality: Variable, entry: Entry, numbers: Numbers) -> Dirichlet | None:
    learn, entries = entry["learn_preference"], _by_tick(entry["preference"], modality)
    counts = read_dirichlet(entries, modality, learn, numbers)
    if counts and entry["utility"]:
        raise learn.error("its counts are shares of a `preference`. Give that, and no `utility`.")
    return counts


def _by_tick(entry: Entry, modality: Variable) -> list[Entry]:
    """A list of numbers is one preference; any other list has one for each tick."""

    def is_whole(item: object) -> bool:
        if isinstance(item, str):
            return item == "uniform" or item.startswith("=") or item in modality.labels
        return isinstance(item, list | dict)

    listed = isinstance(entry.value, list) and entry.value and all(map(is_whole, entry.value))
    return entry.items() if listed else [entry]


def read_rewards(spec: Entry, numbers: Numbers) -> dict[str, Table]:
    rewards = {}
    for name, entry in spec["rewards"].table().items():
        entry.table((*_TABLE, "for_each"))
        for key, member in members(entry).items():
            variable = Variable("_".join((name, *key)), ("reward",))
            check_name(variable.name, entry)
            if variable.name in spec.scope or variable.name in rewards:
                raise entry.error(f"the name {variable.name!r} is taken. Choose another.")
            rewards[variable.name] = read_table(
                member, variable, read_parents(member), numbers, plain=True
            )
    return rewards


def _place(model: Model, spec: Entry, modality: Variable) -> Entry:
    family = (name for name, members in model.families.items() if modality in members)
    return attrs.evolve(spec, keys=("modalities", next(family, modality.name)))


def require_tables(model: Model, spec: Entry, user: str) -> None:
    """Refuses a modality that has no table."""
    for name in model.untabled:
        place = _place(model, spec, model.variables[name])
        raise place.error(f"give either `table` or `rules`. They are needed by {user}.")


def require_labels(model: Model, spec: Entry, user: str, mend: str = "") -> None:
    """Refuses a modality that is a number."""
    for modality in (modality for modality in model.modalities if modality.is_number):
        cause = f"{user} needs labels, and this is a number. Give it `values`{mend}."
        raise _place(model, spec, modality).error(cause)


def require_likelihoods(model: Model, spec: Entry, user: str) -> None:
    """Refuses a modality that has no table, or is a number with no noise and so no density."""
    require_tables(model, spec, user)
    for modality in (modality for modality in model.modalities if modality.is_number):
        leaves = model.tables[modality.name].leaves
        sds = (leaves.value if leaves.traced is None else leaves.traced)[:, 1]
        if not passes(sds >= LEAST_SD):
            raise _place(model, spec, modality).error(
                f"a standard deviation is {np.min(sds):g}, and {user} cannot weigh a reading that "
                "has no noise. Write each case as { mean = …, sd = … }, with an sd over 0."
            )


def with_clocks(scope: Scope, timing: Timing) -> Scope:
    """With the `trial` and `tick` of `timing`, in place of any that it has."""
    others = {name: each for name, each in scope.variables.items() if each.role != "clock"}
    scope = attrs.evolve(scope, variables=others)
    clocks = {
        name: Variable(name, tuple(range(count)), "clock")
        for name, count in (("trial", timing.trials), ("tick", timing.ticks))
        if count <= limits.LABELS and name not in scope
    }
    return attrs.evolve(scope, variables={**scope.variables, **clocks})


def read_model(
    spec: Entry, timing: Timing, numbers: Numbers, is_world: bool
) -> tuple[Model, Scope]:
    """The world's tables learn nothing, and may read `trial` and `tick`."""
    declared, scope = declare(spec, SECTIONS)
    if not declared:
        raise spec.error("the spec has no variables. Add [factors.NAME] or [modalities.NAME].")
    timed = with_clocks(scope, timing)
    controls, factors, modalities = (
        tuple(item.variable for item in declared.values() if item.variable.role == role)
        for role, _ in SECTIONS.values()
    )
    if (actions := math.prod(control.size for control in controls)) > limits.ACTIONS:
        cause = (
            f"{amount(actions)} joint actions are past the limit of {limits.ACTIONS:,}. Use fewer "
            "controls or labels."
        )
        raise spec["controls"].error(cause, LimitError)
    reader = _Reader(numbers, learns=not is_world)
    tables, priors, log_preferences, by_step = {}, {}, {}, set()
    untabled, liked, utilities = {}, {}, {}
    soft: dict[str, Any] = {}
    for name, item in declared.items():
        variable, entry = item.variable, item.entry
        if is_world:
            entry = entry.within(attrs.evolve(timed, indices=entry.scope.indices))
        if variable.role == "factor":
            tables[name] = reader.transition(variable, entry)
            priors[name] = reader.prior(variable, entry["initial"], entry["learn_initial"])
        elif variable.role == "modality":
            for key in (key for key in _OF_LABELS if variable.is_number and entry[key]):
                raise entry[key].error(
                    f"{name} is a number, and this needs labels. {_OF_LABELS[key]}"
                )
            if entry["table"] or entry["rules"] or entry["learn"]:
                tables[name] = reader.likelihood(variable, entry)
            else:
                untabled[name] = read_parents(entry)
            if not variable.is_number:
                log_preferences[name] = reader.log_preference(variable, entry)
                if not is_world and (counts := _preference_counts(variable, entry, numbers)):
                    liked[name] = counts
            elif entry["utility"] and name in tables:
                utilities[name] = read_utility(entry["utility"], tables[name], numbers)
            if entry["soft"]:
                soft[name] = entry["soft"].text(typing.get_args(SoftRule))
            if entry["preference_by"] and entry["preference_by"].text(("tick", "step")) == "step":
                by_step.add(name)
        elif entry["habit"] or entry["learn"]:
            priors[name] = reader.prior(variable, entry["habit"], entry["learn"])
    model = Model(
        controls=controls,
        factors=factors,
        modalities=modalities,
        families={name: tuple(family.values()) for name, family in scope.families.items()},
        tables=tables,
        priors=priors,
        log_preferences=log_preferences,
        rewards=read_rewards(spec.within(timed if is_world else scope), numbers),
        learned=tuple(reader.learned),
        timing=timing,
        numbers=numbers,
        preferred_by_step=frozenset(by_step),
        untabled=untabled,
        learned_preferences=liked,
        soft=soft,
        utilities=utilities,
        quadratures={n: Quadrature(t, numbers) for n, t in tables.items() if t.variable.is_number},
    )
    return model, timed
