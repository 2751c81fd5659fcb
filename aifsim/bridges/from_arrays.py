"""A spec from pymdp's A, B, C, D and dependency lists."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from aifsim.bridges import pymdp_axes as axes
from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.model.variables import Label, Variable
from aifsim.spec.loading import Spec, load
from aifsim.spec.writing import written_table, written_variable

Arrays: TypeAlias = Sequence[Any] | None
Lists: TypeAlias = Sequence[Sequence[int]] | None
Names: TypeAlias = Mapping[str, Sequence[Label]] | Sequence[str] | None

_ALIKE = 1e-5  # pymdp's numbers are often float32
_KEYS = {
    "policies": "agent.planner.allowed",
    "use_utility": "agent.planner.utility",
    "use_states_info_gain": "agent.planner.information",
    "use_param_info_gain": "agent.planner.novelty",
    "inference_algo": "agent.inference",
    "num_iter": "agent.inference.iterations",
    "action_selection": "agent.choice",
    "alpha": "agent.action_precision",
    "batch_size": "run.runs",
}


def _variables(names: Names, sizes: Sequence[int], stem: str) -> list[Variable]:
    if names is not None and len(names) != len(sizes):
        kind = {"state": "factors", "action": "controls with a choice"}.get(stem, "modalities")
        raise DataError(f"the arrays have {len(sizes)} {kind}, and {list(names)} are named.")
    if names is not None and len(set(names)) < len(names):
        raise DataError(f"{list(names)} has a name twice. Rename one.")
    variables = []
    for name, size in zip(names or (f"{stem}_{k}" for k in range(len(sizes))), sizes, strict=True):
        variables.append(
            Variable(name, tuple(names[name] if isinstance(names, Mapping) else range(size)))
        )
        if variables[-1].size != size:
            raise DataError(
                f"{name} has {size} values in the arrays, and {variables[-1].size} labels."
            )
    return variables


def _named_dependencies(A: Any, B: Any) -> tuple[Lists, Lists]:
    """What pymdp reads from the names of the axes of `Distribution`s."""
    if not all(isinstance(x, Sequence) and all(hasattr(d, "event") for d in x) for x in (A, B)):
        return None, None
    factors = {next(iter(b.event)): f for f, b in enumerate(B)}
    senses, reads = (
        [[factors[name] for name in table.batch if name in factors] for table in group]
        for group in (A, B)
    )
    return senses, reads


def _lists(given: Lists, default: Lists, count: int, items: int, name: str) -> list[list[int]]:
    """`count` lists of positions among `items`."""
    try:
        lists = [[int(k) for k in group] for group in (default or () if given is None else given)]
    except (TypeError, ValueError):
        raise DataError(f"{name} must be a list of lists of integers.") from None
    if len(lists) != count or any(not 0 <= k < items for group in lists for k in group):
        kind = "controls" if "action" in name else "factors"
        raise DataError(f"{name} needs a list for each array, of {kind} from 0 to {items - 1}.")
    return lists


def _control_sizes(
    transitions: list[Array], reads: list[list[int]], given: Lists, sizes: Sequence[int] | None
) -> tuple[list[list[int]], list[int]]:
    """Each factor's controls, and each control's size. By default a factor has one of its own."""
    own = [[f] for f in range(len(transitions))]
    sizes = None if given is None else sizes  # pymdp then reads them from B
    acts = _lists(
        given, own, len(own), len(own if sizes is None else sizes), "B_action_dependencies"
    )
    if sizes is None and acts != own:
        raise DataError("B_action_dependencies needs num_controls, with the size of each control.")
    if sizes is None:
        pairs = zip(transitions, reads, strict=True)
        sizes = [b.shape[-1] if b.ndim > 1 + len(r) else 1 for b, r in pairs]
    return acts, [int(size) for size in sizes]


def _learning(
    cells: Array, counts: Array | None, parents: Sequence[Variable], where: str
) -> tuple[Array, dict[str, Any] | None]:
    """From arrays of (value, cases…): the table as (parents…, value), and its `learn` if any."""

    def by_case(array: Array) -> Array:
        return np.moveaxis(array.reshape(-1, *(parent.size for parent in parents)), 0, -1)

    if counts is None:
        return by_case(cells), None
    if counts.shape != cells.shape:
        raise DataError(f"p{where} has the shape {counts.shape}, and {where} has {cells.shape}.")
    if (counts < 0).any() or ((totals := counts.sum(axis=0)) <= 0).any():
        raise DataError(f"p{where} has a negative count, or a column with no counts.")
    if (gap := np.abs(counts / totals - cells).max()) > _ALIKE:
        raise DataError(
            f"{where} differs from the mean of p{where} by up to {gap:.3g}, and a table that "
            f"learns is the mean of its counts. Pass {where} = p{where} / p{where}.sum(axis=0), or "
            f"counts that are a multiple of {where}, or no p{where}."
        )
    if totals.min() > axes.FIXED_COUNTS / 2:
        return by_case(cells), None
    return by_case(counts / totals), {"counts": written_table(by_case(totals)[..., 0], parents)}


def _entry(
    variable: Variable, parents: Sequence[Variable], cells: Array, counts: Array | None, where: str
) -> dict[str, Any]:
    table, learn = _learning(cells, counts, parents, where)
    return written_variable(variable, parents, table) | ({"learn": learn} if learn else {})


def _factors_of(
    cells: Array, states: Sequence[Variable], positions: list[int], where: str
) -> list[Variable]:
    parents = [states[k] for k in positions]
    if cells.shape[1 : 1 + len(parents)] != (sizes := tuple(parent.size for parent in parents)):
        raise DataError(
            f"{where} has the shape {cells.shape}, and the factors that it depends on have the "
            f"sizes {sizes}. Check {where[0]}_dependencies."
        )
    return parents


def _initial(given: Array | None, counts: Array | None, size: int, f: int) -> dict[str, Any]:
    where = f"D[{f}]"
    counts = None if counts is None else axes.unbatched(counts, 1, f"p{where}")
    if given is None:
        if counts is None:
            return {}
        given = counts / (counts.sum() or 1)
    if len(cells := axes.unbatched(given, 1, where)) != size:
        raise DataError(f"{where} has {len(cells)} numbers, and B[{f}] has {size} states.")
    row, learn = _learning(cells, counts, (), where)
    return {"initial": row.tolist()} | ({"learn_initial": learn} if learn else {})


def _utility(steps: Array) -> dict[str, Any]:
    if (steps == steps[0]).all():
        return {"utility": steps[0].tolist()}
    return {"utility": steps.tolist(), "preference_by": "step"}


def _habits(E: Any, sizes: list[int], horizon: int) -> list[Array]:
    """Each control's habit, from a prior over policies whose first action changes slowest."""
    prior = axes.unbatched(axes.as_array(E, "E"), 1, "E")
    if len(prior) != math.prod(sizes) ** horizon or prior.min() < 0 or not prior.any():
        raise DataError(
            f"E needs a probability for each policy of {horizon} steps (policy_len) among "
            f"{math.prod(sizes)} actions, and has {len(prior)} numbers."
        )
    prior = prior.reshape(*sizes, -1) / prior.sum()
    habits = [np.moveaxis(prior, c, 0).reshape(size, -1).sum(1) for c, size in enumerate(sizes)]
    product = functools.reduce(np.multiply.outer, [*habits, np.ones(1) / prior.shape[-1]])
    if not np.allclose(prior, product, rtol=_ALIKE, atol=0):
        raise DataError(
            "E weighs a policy by more than each control's first action, which is all that a "
            "`habit` weighs. Make it a product of priors over those, or leave it out."
        )
    return habits


def _check_settings(settings: Mapping[str, Any]) -> None:
    for name in (name for name, value in settings.items() if value is not None):
        mend = f", and set {_KEYS[name]} in the spec" if name in _KEYS else ""
        raise DataError(f"from_arrays does not take {name}. Leave it out{mend}.")


def from_arrays(
    A: Arrays,
    B: Sequence[Any],
    C: Arrays = None,
    D: Arrays = None,
    A_dependencies: Lists = None,
    B_dependencies: Lists = None,
    *,
    B_action_dependencies: Lists = None,
    num_controls: Sequence[int] | None = None,
    control_fac_idx: Sequence[int] | None = None,
    E: Any = None,
    pA: Arrays = None,
    pB: Arrays = None,
    pD: Arrays = None,
    learn_A: bool = True,
    learn_B: bool = True,
    learn_D: bool = True,
    policy_len: int = 1,
    gamma: Any = 1.0,
    factors: Names = None,
    modalities: Names = None,
    controls: Names = None,
    **settings: Any,
) -> Spec:
    """A `Spec` from the arguments of pymdp's `Agent`, or from the attributes of one.

    `A` has a (reading, factors…) likelihood for each modality, and `B` a (next state, factors…,
    action) transition for each factor. `C` has each modality's log preferences, over readings or
    (look-ahead step, reading), and `D` each factor's initial belief. `E` is a prior over policies,
    which may weigh only each control's first action.

    `A_dependencies` and `B_dependencies` list the factors that each array reads; by default all,
    and its own. `B_action_dependencies` lists the controls that each transition reads, whose sizes
    are then `num_controls`. `control_fac_idx` must be the factors that have a choice of action.

    A table with Dirichlet counts in `pA`, `pB` or `pD` learns, unless `learn_A`, `learn_B` or
    `learn_D` is false. `policy_len` is the planner's horizon, and `gamma` its precision. `factors`,
    `modalities` and `controls` may give names, or map names to labels. Any other of pymdp's
    `settings` is refused by name.
    """
    _check_settings(settings)
    likelihoods, transitions = axes.as_list(A, "A"), axes.as_list(B, "B")
    if not (count := len(transitions)):
        raise DataError("B needs an array for each factor, and has none.")
    named = _named_dependencies(A, B)
    every, own = [range(count)] * len(likelihoods), [[f] for f in range(count)]
    senses = _lists(A_dependencies, named[0] or every, len(likelihoods), count, "A_dependencies")
    reads = _lists(B_dependencies, named[1] or own, count, count, "B_dependencies")
    acts, sizes = _control_sizes(transitions, reads, B_action_dependencies, num_controls)
    choices = {c: size for c, size in enumerate(sizes) if size > 1}
    actions = dict(zip(choices, _variables(controls, [*choices.values()], "action"), strict=True))
    steered = [f for f in range(count) if choices.keys() & acts[f]]
    if control_fac_idx is not None and sorted(control_fac_idx) != steered:
        raise DataError(
            f"control_fac_idx is {list(control_fac_idx)}, but B gives a choice to the factors "
            f"{steered}, and pymdp plans over them all. Leave it out, or give the others no "
            "choice."
        )

    def moves_of(arrays: list[Any], letter: str) -> list[Any]:
        return [
            b if b is None else axes.transition(b, len(r), [sizes[c] for c in a], f"{letter}[{f}]")
            for f, (b, r, a) in enumerate(zip(arrays, reads, acts, strict=True))
        ]

    def sensors_of(arrays: list[Any], letter: str) -> list[Any]:
        return [
            a if a is None else axes.likelihood(a, len(senses[m]), f"{letter}[{m}]")
            for m, a in enumerate(arrays)
        ]

    moves, sensors = moves_of(transitions, "B"), sensors_of(likelihoods, "A")
    states = _variables(factors, [len(b) for b in moves], "state")
    readings = _variables(modalities, [len(a) for a in sensors], "observation")
    document: dict[str, Any] = {"factors": {}, "modalities": {}}
    document["controls"] = {c.name: {"values": list(c.labels)} for c in actions.values()}
    counts = moves_of(axes.as_list(pB if learn_B else None, "pB", count), "pB")
    initials, firsts = (
        axes.as_list(D, "D", count),
        axes.as_list(pD if learn_D else None, "pD", count),
    )
    for f, state in enumerate(states):
        parents = _factors_of(moves[f], states, reads[f], f"B[{f}]")
        parents += [actions[c] for c in acts[f] if c in actions]
        entry = _entry(state, parents, moves[f], counts[f], f"B[{f}]")
        document["factors"][state.name] = entry | _initial(initials[f], firsts[f], state.size, f)
    counts = sensors_of(axes.as_list(pA if learn_A else None, "pA", len(readings)), "pA")
    for m, (reading, c) in enumerate(
        zip(readings, axes.as_list(C, "C", len(readings)), strict=True)
    ):
        parents = _factors_of(sensors[m], states, senses[m], f"A[{m}]")
        entry = _entry(reading, parents, sensors[m], counts[m], f"A[{m}]")
        if c is not None:
            batched = likelihoods[m].ndim > sensors[m].ndim
            entry |= _utility(axes.utilities(c, reading.size, batched, f"C[{m}]"))
        document["modalities"][reading.name] = entry
    habits = [] if E is None else _habits(E, [*choices.values()], policy_len)
    for entry, habit in zip(document["controls"].values(), habits, strict=False):
        if np.ptp(habit) > 1e-15:
            entry["habit"] = habit.tolist()
    precision = float(axes.unbatched(axes.as_array(gamma, "gamma"), 0, "gamma"))
    # pymdp seeks no novelty unless it is asked to.
    planner = {"use": "exhaustive", "horizon": policy_len, "precision": precision, "novelty": False}
    return load(document | {"agent": {"planner": planner}})
