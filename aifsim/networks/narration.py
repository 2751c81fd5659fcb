"""An elimination's joins and sums, in the words of a first course."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from aifsim.circuits.elimination import Elimination
from aifsim.circuits.tensors import Tensor
from aifsim.model.factor import title
from aifsim.model.network import Network


def preamble(intervened: Iterable[str], readings: Mapping[str, str]) -> list[str]:
    """The steps that change the network first. `readings` names each soft variable's child."""
    return [f"intervene on {name}: drop its table, and so its arrows in" for name in intervened] + [
        f"weigh {name}: add an observed child, with P({child}=seen | {name}) ∝ the weights"
        for name, child in readings.items()
    ]


def narrate(
    network: Network,
    whole: Elimination,
    tensors: Sequence[Tensor],
    names: Collection[str],
    evidence: Mapping[str, int],
) -> list[str]:
    """The steps of the variable elimination `whole`, as a list of sentences.

    `tensors` are the tables that it began with: those of the variables `names` of `network`.
    `evidence` has the index of each observed variable's label.
    """
    shown = {name: f"{name}={network.variables[name].labels[k]}" for name, k in evidence.items()}

    def said(*sides: Sequence[str]) -> str:
        return title(*([shown.get(name, name) for name in side] for side in sides))

    sides: dict[Tensor, tuple[list[str], list[str]]] = {}
    for tensor, name in zip(tensors, names, strict=False):
        reads = network.tables[name].tree.reads if name in network.tables else ()
        sides[tensor] = [name], [parent.name for parent in reads]
    steps = []
    if unused := [name for name in network.tables if name not in names]:
        steps.append(f"leave out {', '.join(unused)}: neither asked about, seen, nor above those")
    for join in whole.joins:
        parts = [sides[part] for part in join.parts if part in sides]
        left = [name for part in parts for name in part[0]]
        right = list(dict.fromkeys(name for part in parts for name in part[1] if name not in left))
        joined = said(left, right)
        if len(parts) == 2:
            steps.append(f"join {said(*parts[0])} with {said(*parts[1])}, giving {joined}")
        if gone := [name for name in left if name not in join.result.dims and name not in evidence]:
            left = [name for name in left if name not in gone]
            steps.append(f"eliminate {', '.join(gone)} from {joined}, giving {said(left, right)}")
        sides[join.result] = left, right
    return steps
