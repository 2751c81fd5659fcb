"""Chooses the factors that a particle has one value of. It keeps a vector for each of the others.

Given the whole path of the sampled factors, the others must be independent. Each vector is then an
exact posterior (Rao-Blackwellisation, after Doucet, de Freitas, Murphy and Russell).
"""

import collections
import math
from collections.abc import Iterable

from aifsim.toolkit import Model, Table

_PIECE_CELLS = 2**18  # a sensor with more cases in its pieces is read by walking its tree
_MOVE_TERMS = 2**16  # in moving one particle's vector


def has_small_pieces(sensor: Table) -> bool:
    cases = (math.prod(parent.size for parent in scope) for scope in sensor.tree.scopes)
    return sum(cases) <= _PIECE_CELLS


def _is_costly(move: Table) -> bool:
    tests = sum(node.parent.size for node in move.tree.nodes)
    return tests + move.size * move.width > _MOVE_TERMS


def sampled_factors(model: Model, budget: int, wanted: Iterable[str]) -> frozenset[str]:
    """The `wanted` factors, and few more that leave the rest independent, small and cheap."""
    sizes = {factor.name: factor.size for factor in model.factors}
    moves = {name: model.tables[name] for name in sizes}
    sampled = {*wanted}
    sampled |= {name for name in sizes if sizes[name] > budget or _is_costly(moves[name])}
    sampled |= {
        parent for name in sizes for parent in moves[name].reads("factor") if parent != name
    }
    ties: list[set[str]] = []
    for sensor in (model.tables[modality.name] for modality in model.modalities):
        if has_small_pieces(sensor):
            ties += [set(piece.factors) for piece in sensor.tree.pieces]
        else:
            sampled.update(sensor.reads("factor"))
    # A value that never changes cannot come back once it is lost, so such a factor goes last.
    while ties := [left for tie in ties if len(left := tie - sampled) > 1]:
        tied = collections.Counter(name for tie in ties for name in tie)
        sampled.add(max(sizes, key=lambda n: (tied[n], not moves[n].is_static, -sizes[n])))
    if sizes and not sampled:  # it is to be a particle filter on any model
        sampled.add(max(sizes, key=lambda name: (not moves[name].is_static, sizes[name])))
    return frozenset(sampled)
