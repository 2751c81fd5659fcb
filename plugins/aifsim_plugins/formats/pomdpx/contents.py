"""The tables of a POMDPX file that gives every policy the same return as a model does."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import aifsim
from aifsim.toolkit import Array, Model, Table, Tree, Variable
from aifsim_plugins.formats.flattening import cells, flattened
from aifsim_plugins.formats.writable import certain_values, numeral, seen_factors, starts

Instance = Mapping[Variable, object]  # a label or `-` for some variables; the others have `*`
Entry = tuple[Instance, str]  # with its numbers
_WIDE = 8  # labels; a longer row that is mostly zeros is written a cell at a time
OWN = Variable("", ())  # in an instance, the variable that the table gives


@attrs.frozen
class Function:
    variable: Variable
    parents: Sequence[Variable]
    entries: list[Entry]

    def overridden(self, entries: Sequence[Entry]) -> "Function":
        """With later `entries`, and any parents that only they name."""
        named = (variable for case, _ in entries for variable in case if variable is not OWN)
        parents = list(dict.fromkeys([*self.parents, *named]))
        return Function(self.variable, parents, [*self.entries, *entries])


@attrs.frozen
class Contents:
    actions: Sequence[Variable]
    starts: Mapping[Variable, Array]
    seen: Mapping[Variable, Variable]  # the modality that shows each state that is seen
    transitions: list[Function]
    sensors: list[Function]
    rewards: list[Function]
    ticks: int
    modalities: Sequence[Variable]  # in the spec's order


def arriving(state: Variable) -> Variable:
    """How a reward names the state after a step."""
    return attrs.evolve(state, role="clock")


def _certain(value: int, size: int) -> Array:
    return np.eye(1, size, value).ravel()


def numerals(numbers: Array) -> str:
    return " ".join(map(numeral, numbers.ravel().tolist()))


def _function(table: Table, scale: float | None = None) -> Function:
    """A node's commonest branch is written with `*`, and the others then override it.

    Only a reward has a `scale`, by which it is multiplied.
    """
    nodes, own = table.tree.nodes, table.variable
    rows = table.sparse() * (1 if scale is None else scale)
    rows.eliminate_zeros()
    rows.sort_indices()
    certain = certain_values(table)

    def below(target: int, case: dict[Variable, object], overrides: bool) -> Iterator[Entry]:
        if target < 0:
            stored = slice(*rows.indptr[~target : ~target + 2])
            places, numbers = rows.indices[stored], rows.data[stored]
            if own.size > _WIDE and 3 * len(places) < own.size:
                yield from [(case, "0.0")] * overrides
                for k, number in zip(places.tolist(), numbers.tolist(), strict=True):
                    yield case | {OWN: own.labels[k]}, numeral(number)
            elif overrides or len(places):
                yield case | {OWN: "-"}, numerals(np.bincount(places, numbers, rows.shape[1]) + 0.0)
            return
        parent, targets = nodes[target].parent, np.array(nodes[target].targets)
        common, values = max(nodes[target].branches.items(), key=lambda branch: len(branch[1]))
        if (targets < 0).all():
            each = case | {parent: "-", OWN: "-"}
            # SARSOP takes `identity` only between states, and `uniform` only for a first one.
            is_square = parent.size == own.size and parent.role == own.role == "factor"
            if is_square and (certain[~targets] == np.arange(own.size)).all():
                yield each, "identity"
                return
            if own.size <= _WIDE and parent.size <= 4 * (parent.size - len(values)):
                yield each, numerals(rows[~targets].toarray())
                return
        if shared := len(values) > 1:
            yield from below(common, case, overrides)
        for label, other in zip(parent.labels, targets.tolist(), strict=True):
            if not (shared and other == common):
                yield from below(other, case | {parent: label}, overrides or shared)

    return Function(own, table.parents, list(below(table.tree.root, {}, False)))


def _endings(model: Model, until: Table) -> list[Instance] | None:
    """The cases of the factors and the last action that end a trial. None if chance has a say."""
    shown = {name: certain_values(model.tables[name]) for name in until.reads("modality")}
    if any((values < 0).any() for values in shown.values()):
        return None
    Case = dict[Variable, int]

    def paths(tree: Tree, target: int, case: Case) -> Iterator[tuple[Case, int]]:
        if target < 0:
            yield case, ~target
            return
        parent = tree.nodes[target].parent
        ways: Iterable[tuple[Case, int]] = ((case | {parent: k}, k) for k in range(parent.size))
        if parent in case:
            ways = [(case, case[parent])]
        elif parent.role == "modality":
            sensor, values = model.tables[parent.name].tree, shown[parent.name]
            ways = ((c, values[leaf]) for c, leaf in paths(sensor, sensor.root, case))
        for further, value in ways:
            yield from paths(tree, tree.nodes[target].targets[value], further)

    found = list(itertools.islice(paths(until.tree, until.tree.root, {}), aifsim.limits.LEAVES))
    if len(found) == aifsim.limits.LEAVES:
        return None
    ends = (case for case, leaf in found if until.leaves.value[leaf, 0] > 0)
    return [{variable: variable.labels[k] for variable, k in case.items()} for case in ends]


def _with_stages(model: Model, plain: Contents, endings: list[Instance], opens: bool) -> Contents:
    """Adds the state `stage`, which says how far the trial has come.

    With `opens`, an added first step moves nothing and gives the first tick's readings. Every
    reward then comes a tick later, and so is divided by the discount.
    """
    labels = (*["unseen"] * opens, "first", "later", *["ended"] * bool(endings))
    stage, discount = Variable("stage", labels), model.timing.discount
    scale = 1 / discount if opens else 1

    late = set(itertools.compress(model.modalities, model.needs_action))
    # A reading follows from the action before it, so a state remembers that action.
    read = {variable for case in endings for variable in case}
    last = {c: Variable(f"last_{c.name}", c.labels) for c in model.controls if c in read}
    waits = {stage: "later"} if model.until and late & set(model.until.tree.reads) else {}
    endings = [{last.get(v, v): label for v, label in case.items()} | waits for case in endings]

    def move(case: Instance, label: str) -> Entry:
        return {**case, OWN: "-"}, numerals(_certain(labels.index(label), stage.size))

    steps = [move({}, "later"), *(move(case, "ended") for case in endings)]
    steps += [move({stage: a}, b) for a, b in (("unseen", "first"), ("ended",) * 2) if a in labels]
    idle: list[Entry] = [
        ({stage: label}, "0.0") for label in labels if label in ("unseen", "ended")
    ]
    stopped = idle + [(case, "0.0") for case in endings]
    rewards = []
    for table in model.rewards.values():
        own = _function(table, scale)
        if table not in model.arrival_rewards:
            rewards.append(own.overridden(stopped))
        elif plain.ticks == model.timing.ticks:
            rewards.append(own.overridden(idle))
        else:
            # The last tick is left out, so a state's reward is paid with the step that leads to it.
            entries = _function(table, scale * discount).entries
            entries = [({arriving(v): k for v, k in case.items()}, text) for case, text in entries]
            ahead = Function(own.variable, list(map(arriving, own.parents)), entries)
            first = attrs.evolve(own, variable=Variable(f"{table.name}_first", ()))
            rewards += [
                ahead.overridden(stopped),
                first.overridden([*idle, ({stage: "later"}, "0.0")]),
            ]
    return attrs.evolve(
        plain,
        starts={**plain.starts, **{v: _certain(0, v.size) for v in (stage, *last.values())}},
        transitions=[
            *(
                each.overridden(
                    [({stage: "unseen", each.variable: "-", OWN: "-"}, "identity")] * opens
                )
                for each in plain.transitions
            ),
            Function(stage, [stage], []).overridden(steps),
            *(
                Function(v, [c], [({c: label, OWN: label}, "1.0") for label in c.labels])
                for c, v in last.items()
            ),
        ],
        sensors=[
            each.overridden(
                [({stage: "first"}, numeral(1 / each.variable.size))]
                * (opens and each.variable in late)
            )
            for each in plain.sensors
        ],
        rewards=rewards,
        ticks=plain.ticks + opens,
    )


def _flat(model: Model, document: Mapping[str, Any]) -> Contents:
    flat = flattened(model, document, may_be_mdp=True)
    action, state = parents = flat.action, flat.state

    def case(a: int | None, s: int) -> dict[Variable, object]:
        return {action: "*" if a is None else action.labels[a], state: state.labels[s]}

    def function(variable: Variable, matrices: Sequence[Any]) -> Function:
        differs: Any = np.any([(m != matrices[0]).sum(axis=1) for m in matrices], axis=0)
        entries: list[Entry] = [
            (case(a if differs[s] else None, s) | {OWN: variable.labels[k]}, numeral(min(p, 1.0)))
            for a, matrix in enumerate(matrices)
            for s, k, p in cells(matrix)
            if a == 0 or differs[s]
        ]
        return Function(variable, parents, entries)

    rewards: list[Entry] = [(case(a, s), numeral(r)) for a, s, r in cells(flat.R)]
    return Contents(
        [action],
        {state: flat.start},
        {} if flat.reading else {state: model.modalities[0]},
        [function(state, flat.T)],
        [function(flat.reading, flat.O)] if flat.reading else [],
        [Function(Variable("reward", ()), parents, rewards)],
        flat.ticks,
        () if flat.reading else model.modalities,
    )


def contents(model: Model, document: Mapping[str, Any]) -> Contents:
    """Factor by factor, unless that would give a state a parent that the format forbids."""
    seen, first, timing = seen_factors(model), starts(model, document), model.timing
    unknown = {f for f, start in first.items() if f not in seen and np.count_nonzero(start) > 1}
    early = itertools.compress(model.modalities, ~model.needs_action)
    opens = any(unknown.intersection(model.tables[m.name].tree.reads) for m in early)
    endings = _endings(model, model.until) if model.until else []
    # Where trials end, the last tick has no action, and earns only the rewards that need none.
    shorter = timing.episodic and len(model.arrival_rewards) < len(model.rewards)
    if endings is None or (opens and timing.discount == 0):
        return _flat(model, document)
    plain = Contents(
        model.controls,
        first,
        seen,
        [_function(model.tables[factor.name]) for factor in model.factors],
        [_function(model.tables[m.name]) for m in model.modalities if m not in seen.values()],
        [_function(table, 1) for table in model.rewards.values()],
        max(1, timing.ticks - shorter),
        model.modalities,
    )
    if opens or endings or (shorter and model.arrival_rewards):
        return _with_stages(model, plain, endings, opens)
    return plain
