"""Sophisticated inference: a tree over actions and readings, in which equal beliefs are shared."""

import collections
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np
from attrs.validators import ge, lt

import aifsim
from aifsim.toolkit import (
    Array,
    Batch,
    ClosedLoop,
    Model,
    ScoreOptions,
    fingerprints,
    log_sum,
    refuse_size,
    rounded,
)

_LEVEL_CELLS = 2**21  # a wider level is searched a part at a time, depth first
_NODES = 10**7  # distinct beliefs for one decision of one run
_MEND = 'Lower the horizon, prune, or use the planner "mcts".'
_FEW = 64  # beliefs of a level, whose growth says little about the levels below

_Known = dict[int, dict[int, float]]  # by step and by a node's fingerprint, its value


class _Nodes(NamedTuple):
    """Each array is (row, node)."""

    beliefs: Array
    numbers: Array
    clock: Array
    forbidden: Array | None

    @property
    def rows(self) -> int:
        return len(self.beliefs) + len(self.numbers) + len(self.clock)

    def taken(self, nodes: Array) -> "_Nodes":
        parts: list[Any] = [None if array is None else array.take(nodes, axis=1) for array in self]
        return _Nodes(*parts)


def _parts(items: Array, cells: int) -> list[Array]:
    """`items`, each of so many `cells`, in slices that are small enough to work on at once."""
    size = max(1, _LEVEL_CELLS // cells)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _shared(known: _Known | None, parts: list[Array]) -> _Known | None:
    """Values need to be remembered only once the search has split."""
    return collections.defaultdict(dict) if known is None and len(parts) > 1 else known


class Sophisticated(ClosedLoop):
    """Plans for what it will believe after each reading. With no pruning it is exact.

    With score = −precision · G, the expected free energy of one step, and b·a·o the posterior after
    the action a and the joint reading o:

        Q(b, a) = score(b, a) + Σₒ P(o | b, a) · V(b·a·o)
        V(b)    = maxₐ Q(b, a);  or with backup = "softmax", Σₐ softmax(Q)(a) · Q(b, a)

    The first is the Bellman equation over beliefs. Pruned readings are left out of the sum, and the
    others' chances are rescaled. A pruned action has Q = −∞.
    """

    @attrs.frozen
    class Options(ScoreOptions):
        backup: Literal["best", "softmax"] = "best"
        # Branches less probable than these are not followed. The likeliest always is.
        prune_actions: float = attrs.field(default=0.0, validator=[ge(0), lt(1)])
        prune_readings: float = attrs.field(default=0.0, validator=[ge(0), lt(1)])

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        self._bound = self._most_nodes()
        self.smooth = not (options.prune_actions or options.prune_readings)
        self.footprint = 8 * min(
            self._bound * max(inference.footprint // 32, 16), _LEVEL_CELLS // 64
        )

    def _most_nodes(self) -> int:
        if self.horizon == 1:
            return 1
        actions, readings = (
            min(count, int(1 / least)) if least else count
            for count, least in (
                (self.n_actions, self.options.prune_actions),
                (self.readings.shape[1], self.options.prune_readings),
            )
        )
        return int((actions * readings) ** (self.horizon - 1))

    def facts(self) -> dict[str, int]:
        return {"nodes": self._bound}

    def values(self, belief: Array, batch: Batch) -> Array:
        clock = self.clock(batch)
        if self._bound > _NODES and "sized" not in batch.memory:
            batch.memory["sized"] = self._check_growth(
                belief[:, :1], batch.numbers[:, :1], clock[:, :1]
            )
        return self._values(
            _Nodes(belief, batch.numbers, clock, self.forbidden_now(batch)), 0, None
        )

    def _check_growth(self, beliefs: Array, numbers: Array, clock: Array) -> bool:
        """Sharing may keep a huge tree small. Only growing its first levels can tell."""
        for step in range(self.horizon - 1):
            count = beliefs.shape[1]
            given = numbers.repeat(count, axis=1), clock.repeat(count, axis=1)
            reading, action, node = self._branches(*self.step(beliefs, *given, step)[:2])
            if not len(node):
                break
            own, times = (array[:, node] for array in given)
            children, _ = self.follow(beliefs[:, node], action, reading, own, times, step + 1)
            children = rounded(children)
            beliefs = children[:, np.unique(fingerprints(children), return_index=True)[1]]
            cells = beliefs.shape[1] * len(node) / count * max(len(beliefs), 8)
            if cells > _LEVEL_CELLS * (16 if beliefs.shape[1] < _FEW else 1):
                growth = beliefs.shape[1] / count
                estimate = beliefs.shape[1] * min(growth ** min(self.horizon - 2 - step, 60), 1e250)
                refuse_size(estimate, "beliefs", _NODES, _MEND)
                break
        return True

    def _branches(self, scores: Array, chances: Array) -> tuple[Array, ...]:
        """The (reading, action, node) branches to follow."""
        followed = chances > 0
        if least := self.options.prune_readings:
            followed &= chances >= np.minimum(least, chances.max(axis=0))
        if least := self.options.prune_actions:
            shares = np.exp(scores - log_sum(scores))
            followed &= shares >= np.minimum(least, shares.max(axis=0))
        return np.nonzero(followed)

    def _values(self, nodes: _Nodes, step: int, known: _Known | None) -> Array:
        """(action, node): Q at each of `nodes`; below the root, one row with V.

        Equal nodes are expanded once. Where a level is searched in parts, those share `known`.
        """
        if step + 1 == self.horizon:
            return self._backed_up(self._step(nodes, step).scores, step)
        nodes = nodes._replace(beliefs=rounded(nodes.beliefs))
        if nodes.beliefs.shape[1] == 1 and known is None:  # nothing to share
            return self._backed_up(self._expand(nodes, step, known), step)
        keys, distinct, inverse = np.unique(
            fingerprints(*(array for array in nodes if array is not None)),
            return_index=True,
            return_inverse=True,
        )
        values, new = np.empty((1 if step else self.n_actions, len(keys))), np.arange(len(keys))
        if found := known and known[step]:
            values[0] = [found.get(key, np.nan) for key in keys.tolist()]
            new = np.flatnonzero(np.isnan(values[0]))
        parts = _parts(new, self.n_actions * self.readings.shape[1] + nodes.rows)
        below = _shared(known, parts)
        for part in parts:
            expanded = self._expand(nodes.taken(distinct[part]), step, below)
            values[:, part] = self._backed_up(expanded, step)
        if known is not None and step:
            if len(known[step]) > _LEVEL_CELLS:
                known[step].clear()
            known[step].update(zip(keys[new].tolist(), values[0, new].tolist(), strict=True))
        return values.take(inverse, axis=1)

    def _step(self, nodes: _Nodes, step: int) -> Any:
        return self.step(nodes.beliefs, nodes.numbers, nodes.clock, step, forbidden=nodes.forbidden)

    def _backed_up(self, values: Array, step: int) -> Array:
        """V as one row, from (action, node) Q. The root keeps Q."""
        if not step:
            return values
        if self.options.backup == "best":
            return np.asarray(values.max(axis=0, keepdims=True))
        shares = np.exp(values - log_sum(values))
        return np.asarray((shares * np.maximum(values, -1e300)).cumsum(axis=0)[-1:])

    def _expand(self, nodes: _Nodes, step: int, known: _Known | None) -> Array:
        """(action, node): Q, from each action's score and the values of its children."""
        scores, chances, ended = self._step(nodes, step)
        reading, action, node = self._branches(scores, chances)
        if not len(node):  # the trial ends, whatever is done
            return np.asarray(np.where(self.going_on(chances), -np.inf, scores + ended))
        weights, later = chances[reading, action, node], np.empty(len(node))
        parts = _parts(np.arange(len(node)), nodes.rows)
        known = _shared(known, parts)
        for part in parts:
            beliefs, numbers, clock, _ = nodes._replace(forbidden=None).taken(node[part])
            given = action[part], reading[part], numbers, clock, step + 1
            children, possible = self.follow(beliefs, *given)
            forbidden = self.forbidden_after(children, *given)
            later[part] = self._values(_Nodes(children, numbers, clock, forbidden), step + 1, known)
            weights[part] *= possible
        mass, gain = (
            np.bincount(action * scores.shape[1] + node, w, scores.size).reshape(scores.shape)
            for w in (weights, weights * later)
        )
        going_on = self.going_on(chances)
        values = scores + ended + going_on * gain / np.where(mass > 0, mass, 1.0)
        followed = ((mass > 0) | (going_on == 0)) & (scores > -np.inf)
        return np.asarray(np.where(followed | ~followed.any(axis=0), values, -np.inf))
