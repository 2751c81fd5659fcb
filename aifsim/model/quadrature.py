"""A number modality as a sensor with labels, so that a planner can sum over its readings.

The labels are the nodes xₖ of a quadrature rule with the weights wₖ, and

    A(k | parents) ∝ wₖ · N(xₖ; mean, sd)

The nodes are evenly spaced in u(x) = ∫ρ, where ρ is a smooth bound on the nodes per unit that each
normal distribution needs. That is the trapezoid rule in u, whose error falls exponentially.
"""

import functools
import math

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.model.numbers import Numbers, Quantity
from aifsim.model.table import Table
from aifsim.model.variables import Variable
from aifsim.wording import amount

# Between nodes near a mean, in standard deviations. Information needs only 0.8, but the value of a
# later decision has a kink wherever the best action changes.
_STEP = 0.5
_REACH = 5.0  # standard deviations that the nodes cover
_SPREAD = 4.0  # standard deviations from the mean, past which the step grows with the distance
_NODES_A_LEAF = 20  # where a mean or an sd is fitted, and so may be anything
_FLOOR = 1e-16  # no reading rules a state out, and so no node does
_SAMPLES = _SPREAD * np.sinh(np.linspace(-3.0, 3.0, 121))  # of each leaf, at which ρ is summed up
_PART_CELLS = 2**20


def _node_density(x: Array, means: Array, sds: Array) -> Array:
    """ρ at each of `x`: the 8-norm of what the leaves need there, and less where none reaches."""
    parts = []
    for part in np.array_split(x, -(-len(x) * len(means) // _PART_CELLS)):
        z2 = np.square((part[:, None] - means) / sds)
        squares = sds**2 * (1 + z2 / _SPREAD**2)
        least = squares.min(axis=1)
        shares = np.square(np.square(least[:, None] / squares))
        beyond = np.clip(z2.min(axis=1) / _REACH**2, 1, 1e20)
        parts.append(shares.sum(axis=1) ** 0.125 / np.sqrt(least) / beyond**2)
    return np.asarray(np.concatenate(parts) / _STEP)


def _rule(means: Array, sds: Array, count: int | None = None) -> tuple[Array, Array]:
    """Nodes and weights for these leaves: `count` of them, or else as many as they need."""
    low, high = (means - _REACH * sds).min(), (means + _REACH * sds).max()
    near, between = means[:, None] + sds[:, None] * _SAMPLES, np.convolve(np.sort(means), [0.5] * 2)
    x = np.sort(np.append(near, between[1:-1]).clip(low, high))
    steps = 1 / _node_density(x, means, sds)
    # Between samples the step is about linear, so u grows by the gap over its logarithmic mean.
    growth = np.diff(np.log(steps)) + 1e-300
    u = np.append(0.0, (np.diff(x) / steps[:-1] * growth / np.expm1(growth)).cumsum())
    wanted = np.linspace(0, u[-1], count or math.ceil(u[-1]) + 1)
    before = np.searchsorted(u, wanted, "right").clip(1, len(u) - 1) - 1
    share = (wanted - u[before]) / np.maximum(np.diff(u)[before], 1e-300)
    rate = growth[before] + 1e-200
    nodes = x[before] + np.diff(x)[before] * np.expm1(rate * share.clip(0, 1)) / np.expm1(rate)
    return nodes, 1 / _node_density(nodes, means, sds)


def _chances(means: Array, sds: Array, nodes: Array, weights: Array) -> Array:
    """(leaf, node)"""
    logs = np.log(weights) - 0.5 * np.square((nodes - means[:, None]) / sds[:, None])
    cells = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(-100))
    cells[cells < 1e-8] = 0.0
    return np.asarray(np.maximum(cells / cells.sum(axis=1, keepdims=True), _FLOOR))


def _typical(means: Array, sds: Array) -> Array:
    """The positions of some leaves, such that each other is much like one of them."""
    order, widths = np.argsort(sds, kind="stable"), np.round(np.log2(sds) * 2)
    kinds = np.column_stack([widths, np.round(means / 2 ** (widths / 2 + 1))])
    return np.asarray(order[np.unique(kinds[order], axis=0, return_index=True)[1]])


def _for_each_lane(leaves: Array) -> list[Array]:
    """From (leaf, 2, lane) means and sds: (node, lane) nodes and (leaf, node, lane) chances."""
    distinct, lanes = np.unique(leaves, axis=2, return_inverse=True)
    found = []
    for means, sds in distinct.T:
        nodes, weights = _rule(means, sds, _NODES_A_LEAF * len(means))
        found.append((nodes, _chances(means, sds, nodes, weights)))
    return [np.stack(parts, axis=-1)[..., lanes.ravel()] for parts in zip(*found, strict=True)]


class Quadrature:
    """The `nodes` at which a planner imagines the readings of `sensor`, and their `table`.

    If the sensor's numbers vary, then so do these, and `prepare` gives them rows in `numbers`.
    """

    def __init__(self, sensor: Table, numbers: Numbers) -> None:
        self._sensor, self._numbers = sensor, numbers

    def prepare(self) -> None:
        if self._sensor.leaves.varies:
            self.table  # noqa: B018

    @property
    def nodes(self) -> Quantity:
        return self._rule[0]

    @functools.cached_property
    def table(self) -> Table:
        nodes, chances = self._rule
        variable = Variable(self._sensor.name, tuple(range(nodes.size)), "modality")
        return attrs.evolve(self._sensor, variable=variable, leaves=chances)

    def _refuse_past(self, most: int, cells: int) -> None:
        if cells > most:
            raise LimitError(
                f"planning for the readings of {self._sensor.name} needs {amount(cells)} numbers, "
                f"past the limit of {most:,}. Give it fewer distinct means, or use the planner "
                '"exhaustive" with information = 0.'
            )

    @functools.cached_property
    def _rule(self) -> list[Quantity]:
        leaves, count = self._sensor.leaves, self._sensor.size
        if leaves.varies:
            self._refuse_past(limits.QUADRATURE_CELLS // 16, _NODES_A_LEAF * count**2)
            return self._numbers.derive(_for_each_lane, [leaves])
        means, sds = leaves.value.T
        typical = _typical(means, sds)
        self._refuse_past(limits.QUADRATURE_CELLS, len(typical) * count)
        nodes, weights = _rule(means[typical], sds[typical])
        self._refuse_past(limits.QUADRATURE_CELLS, len(nodes) * count)
        chances = _chances(means, sds, nodes, weights)
        reached = chances.max(axis=0) > _FLOOR
        return [Quantity.of(nodes[reached]), Quantity.of(chances[:, reached])]
