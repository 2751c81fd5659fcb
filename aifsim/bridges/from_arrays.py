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
    if acts is None:  # each factor has a control of its own, unless it has just one action
        sizes = [
            b.shape[-1] if b.ndim > 1 + len(r) else 1
            for b, r in zip(transitions, reads, strict=True)
        ]
        acts, num_controls = [[f] for f in range(count)], sizes
    if num_controls is None or any(not 0 <= c < len(num_controls) for r in acts for c in r):
        raise DataError(
            "B_action_dependencies needs num_controls, with the size of each control that it names."
        )
    real = [c for c, size in enumerate(num_controls) if size > 1]
    actions = dict(
        zip(real, _variables(controls, [num_controls[c] for c in real], "action"), strict=True)
    )
    states = _variables(factors, [len(b) for b in transitions], "state")
    readings = _variables(modalities, [len(a) for a in likelihoods], "observation")
    document: dict[str, Any] = {
        "controls": {c.name: {"values": list(c.labels)} for c in actions.values()},
        "factors": {},
        "modalities": {},
    }
    for f, (cells, counts, initial) in enumerate(
        zip(
            transitions,
            _listed(pB, "pB", count, batched),
            _listed(D, "D", count, batched),
            strict=True,
        )
    ):
        parents = [*(states[k] for k in reads[f]), *(actions[c] for c in acts[f] if c in actions)]
        _check_axes(cells, [states[k] for k in reads[f]], f"B[{f}]")
        entry = _entry(states[f], parents, cells, counts, f"B[{f}]")
        document["factors"][states[f].name] = entry | (
            {} if initial is None else {"initial": initial.tolist()}
        )
    others = _listed(pA, "pA", len(readings), batched), _listed(C, "C", len(readings), batched)
    for m, (cells, counts, utility) in enumerate(zip(likelihoods, *others, strict=True)):
        _check_axes(cells, parents := [states[k] for k in senses[m]], f"A[{m}]")
        entry = _entry(readings[m], parents, cells, counts, f"A[{m}]")
        document["modalities"][readings[m].name] = entry | (
            {} if utility is None else {"utility": utility.T.tolist()}
        )
    planner = {"use": "exhaustive", "horizon": policy_len, "precision": gamma}
    return load(document | {"agent": {"planner": planner}})


def _check_axes(cells: Array, parents: Sequence[Variable], where: str) -> None:
    if cells.shape[1 : 1 + len(parents)] != (sizes := tuple(parent.size for parent in parents)):
        raise DataError(
            f"{where} has the shape {cells.shape}, and the factors that it depends on have the "
            f"sizes {sizes}. Check {where[0]}_dependencies."
        )
