"""A spec from pymdp's A, B, C, D and dependency lists."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from aifsim.compute.replay import Array
from aifsim.errors import DataError
from aifsim.model.variables import Label, Variable
from aifsim.spec.loading import Spec, load
from aifsim.spec.writing import written_table, written_variable

Arrays: TypeAlias = Sequence[Any] | None
Lists: TypeAlias = Sequence[Sequence[int]] | None
Names: TypeAlias = Mapping[str, Sequence[Label]] | Sequence[str] | None


def _variables(names: Names, sizes: Sequence[int], stem: str) -> list[Variable]:
    if names is not None and len(names) != len(sizes):
        kind = {"state": "factors", "action": "controls with a choice"}.get(stem, "modalities")
        raise DataError(f"the arrays have {len(sizes)} {kind}, and {list(names)} are named.")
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


def _listed(arrays: Any, letter: str, count: int | None, batched: bool = False) -> list[Any]:
    if arrays is None:
        return [None] * (count or 0)
    alone = isinstance(arrays, np.ndarray) and arrays.dtype != object
    try:
        listed = [
            None
            if a is None
            else np.asarray(getattr(a, "data", a) if hasattr(a, "event") else a, float)
            for a in ([arrays] if alone else arrays)
        ]
    except (TypeError, ValueError):
        raise DataError(f"{letter} must be a list of arrays of numbers.") from None
    if count not in (None, len(listed)):
        raise DataError(f"{letter} has {len(listed)} arrays, and needs {count}.")
    for k, array in enumerate(listed):
        if batched and array is not None:
            if not (array == array[:1]).all():
                raise DataError(
                    f"{letter}[{k}] differs across its batch axis. Pass one agent's arrays."
                )
            listed[k] = array[0]
    return listed


def _entry(
    variable: Variable, parents: Sequence[Variable], cells: Array, counts: Array | None, where: str
) -> dict[str, Any]:
    shape = (variable.size, *(parent.size for parent in parents))
    if cells.size != math.prod(shape):
        raise DataError(
            f"{where} has the shape {cells.shape}, and its dependencies call for {shape}."
        )
    if counts is not None and counts.shape != cells.shape:
        raise DataError(f"p{where} has the shape {counts.shape}, and {where} has {cells.shape}.")
    table = np.moveaxis((cells if counts is None else counts).reshape(shape), 0, -1)
    if counts is None:
        return written_variable(variable, parents, table)
    totals = table.sum(axis=-1, keepdims=True)
    if (totals <= 0).any():
        raise DataError(f"p{where} has a column with no counts.")
    return written_variable(variable, parents, table / totals) | {
        "learn": {"counts": written_table(totals[..., 0], parents)}
    }


def _given(key: str, array: Array | None) -> dict[str, Any]:
    return {} if array is None else {key: array.T.tolist()}


def _controls(
    transitions: list[Array],
    reads: list[list[int]],
    acts: list[list[int]] | None,
    sizes: Sequence[int] | None,
    names: Names,
) -> tuple[list[list[int]], dict[int, Variable]]:
    """Each factor's controls, and those that offer a choice by their positions."""
    if acts is None:  # each factor has a control of its own
        acts = [[f] for f in range(len(transitions))]
        pairs = zip(transitions, reads, strict=True)
        sizes = [b.shape[-1] if b.ndim > 1 + len(r) else 1 for b, r in pairs]
    if sizes is None or any(not 0 <= c < len(sizes) for r in acts for c in r):
        raise DataError(
            "B_action_dependencies needs num_controls, with the size of each control that it names."
        )
    real = {c: size for c, size in enumerate(sizes) if size > 1}
    return acts, dict(zip(real, _variables(names, list(real.values()), "action"), strict=True))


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
    pA: Arrays = None,
    pB: Arrays = None,
    policy_len: int = 1,
    gamma: float = 1.0,
    factors: Names = None,
    modalities: Names = None,
    controls: Names = None,
) -> Spec:
    """A spec from the arguments of pymdp's `Agent`. C holds log preferences, and pA and pB learn.

    `factors`, `modalities` and `controls` may give names, or map names to labels.
    """
    transitions = _listed(B, "B", None)
    count = len(transitions)
    reads = [list(r) for r in B_dependencies or ([f] for f in range(count))]
    acts = [list(r) for r in B_action_dependencies] if B_action_dependencies else None
    if not count or len(reads) != count or len(acts or reads) != count:
        raise DataError("B and its dependency lists need an item for each factor.")
    batched = transitions[0].ndim == 2 + len(reads[0]) + max(1, len(acts[0]) if acts else 1)
    transitions = _listed(B, "B", count, batched)
    likelihoods = _listed(A, "A", None, batched)
    senses = [list(r) for r in A_dependencies or [range(count)] * len(likelihoods)]
    if len(senses) != len(likelihoods) or any(
        not 0 <= f < count for r in (*reads, *senses) for f in r
    ):
        raise DataError(
            f"there must be a dependency list for each array, of factors from 0 to {count - 1}."
        )
    acts, actions = _controls(transitions, reads, acts, num_controls, controls)
    states = _variables(factors, [len(b) for b in transitions], "state")
    readings = _variables(modalities, [len(a) for a in likelihoods], "observation")
    document: dict[str, Any] = {"factors": {}, "modalities": {}}
    document["controls"] = {c.name: {"values": list(c.labels)} for c in actions.values()}
    counts, initials = _listed(pB, "pB", count, batched), _listed(D, "D", count, batched)
    for f, state in enumerate(states):
        _check_axes(transitions[f], parents := [states[k] for k in reads[f]], f"B[{f}]")
        parents += [actions[c] for c in acts[f] if c in actions]
        entry = _entry(state, parents, transitions[f], counts[f], f"B[{f}]")
        document["factors"][state.name] = entry | _given("initial", initials[f])
    counts = _listed(pA, "pA", len(readings), batched)
    utilities = _listed(C, "C", len(readings), batched)
    for m, reading in enumerate(readings):
        _check_axes(likelihoods[m], parents := [states[k] for k in senses[m]], f"A[{m}]")
        entry = _entry(reading, parents, likelihoods[m], counts[m], f"A[{m}]")
        document["modalities"][reading.name] = entry | _given("utility", utilities[m])
    planner = {"use": "exhaustive", "horizon": policy_len, "precision": gamma}
    return load(document | {"agent": {"planner": planner}})


def _check_axes(cells: Array, parents: Sequence[Variable], where: str) -> None:
    if cells.shape[1 : 1 + len(parents)] != (sizes := tuple(parent.size for parent in parents)):
        raise DataError(
            f"{where} has the shape {cells.shape}, and the factors that it depends on have the "
            f"sizes {sizes}. Check {where[0]}_dependencies."
        )
