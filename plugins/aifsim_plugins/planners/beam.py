"""Beam search over sequences of actions."""

import functools

import attrs
import numpy as np
from attrs.validators import ge

import aifsim
from aifsim import toolkit
from aifsim.toolkit import (
    Array,
    Batch,
    Model,
    OpenLoop,
    OpenLoopOptions,
    Policies,
    fingerprints,
    log_sum,
    refuse_size,
    rounded,
)


@functools.cache
def _projection(rows: int) -> toolkit.Program:
    """Two fixed random sums of a node's rows, which tell beliefs apart for little work."""
    circuit = aifsim.Circuit()
    return circuit.compile(
        circuit.dot(circuit.input(rows), 1 + np.random.default_rng(0).random((2, rows)))
    )


class Beam(OpenLoop):
    """Keeps the best `width` distinct predicted beliefs at each step, for long horizons.

    Policies are scored by expected free energy, as in `exhaustive`. Those that lead to one belief
    share a node. For each first action a it keeps their total and their best logit:

        total(a, node) = ln Σ exp(−precision · G(policy))
        best(a, node)  = max −precision · G(policy)
        P(a)           = softmax(ln Σ_node exp total(a, node) + ln habit(a))

    Nodes are ranked by maxₐ best + ln habit. With room for every distinct belief, the decision is
    `exhaustive`'s.
    """

    @attrs.frozen
    class Options(OpenLoopOptions):
        width: int = attrs.field(default=256, validator=ge(1))

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        self._kept = min(options.width, self.n_actions ** (self.horizon - 1))
        cells = self._kept * self.n_actions * (max(self.lookahead.rows, 16) + 4 * self.n_actions)
        refuse_size(cells, "numbers", aifsim.limits.WORKING_CELLS // 4, "Lower `width`.")
        self.footprint = 32 * cells
        self.smooth = self._kept == self.n_actions ** (self.horizon - 1)

    def facts(self) -> dict[str, int]:
        return {"nodes": self._kept * self.n_actions * self.horizon}

    def _search(
        self, belief: Array, batch: Batch
    ) -> tuple[Array, Array, Array, list[tuple[Array, Array]]]:
        """The last level's nodes: each one's run, and its (first action, node) total and best.

        The fourth result has, for each level, the parent and the action behind each best logit.
        """
        nodes, runs = self.lookahead.root(belief), np.arange(batch.lanes)
        total = best = np.zeros((self.n_actions, batch.lanes))
        habit, links = self.log_prior(batch), []
        own_first = np.eye(self.n_actions)[..., None]  # the first step's action is the first action
        for step in range(self.horizon):
            grow, count = step + 1 < self.horizon, len(runs)
            given = batch.numbers[:, runs], self.clock(batch)[:, runs], self.ahead[step]
            (scores,), nodes = self.lookahead.expand(nodes, *given, grow=grow)
            gains = scores[None] if step else np.where(own_first, scores, -np.inf)
            total, best = (
                (sofar[:, None] + gains).reshape(self.n_actions, -1) for sofar in (total, best)
            )
            runs = np.tile(runs, self.n_actions)
            source = np.broadcast_to(np.arange(len(runs)), best.shape)
            if grow:
                keys = fingerprints(rounded(_projection(len(nodes))(nodes)[0]))
                order = np.lexsort((keys, runs))
                is_first = np.r_[True, (np.diff(keys[order]) != 0) | (np.diff(runs[order]) != 0)]
                starts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
                total = np.logaddexp.reduceat(total[:, order], starts, axis=1)
                merged = np.maximum.reduceat(best[:, order], starts, axis=1)
                winners = np.where(best[:, order] == merged[:, groups], order, len(order))
                source = np.minimum.reduceat(winners, starts, axis=1)
                runs = runs[order[starts]]
                ranked = np.lexsort((-(merged + habit[:, runs]).max(axis=0), runs))
                kept = ranked[
                    np.arange(len(runs)) - np.searchsorted(runs, runs) < self.options.width
                ]
                nodes, runs = nodes.take(order[starts[kept]], axis=1), runs[kept]
                total, best, source = total[:, kept], merged[:, kept], source[:, kept]
            links.append((source % count, source // count))
        return runs, total, best, links

    def _logits(self, runs: Array, total: Array, lanes: int) -> Array:
        """(first action, run): the log-sum-exp of `total` over each run's nodes."""
        order = np.argsort(runs, kind="stable")
        return np.asarray(
            np.logaddexp.reduceat(
                total[:, order], np.searchsorted(runs[order], np.arange(lanes)), axis=1
            )
        )

    def plan_anew(self, belief: Array, batch: Batch) -> toolkit.LogOdds:
        def logits(belief: Array, batch: Batch) -> Array:
            return self._logits(*self._search(belief, batch)[:2], batch.lanes)

        return self.decide(self.where_needed(logits, belief, batch), batch)

    @staticmethod
    def _backtracked(links: list[tuple[Array, Array]], first: Array, nodes: Array) -> Array:
        """(step, policy): the best actions that begin with `first` and lead to `nodes`."""
        steps = []
        for parents, actions in reversed(links):
            steps.append(actions[first, nodes])
            nodes = parents[first, nodes]
        return np.array(steps[::-1])

    def best_policies(self, belief: Array, batch: Batch) -> Array:
        runs, _, best, links = self._search(belief, batch)
        ends = np.searchsorted(np.sort(runs), np.arange(batch.lanes))
        leaves = np.array([np.lexsort((-row, runs))[ends] for row in best])
        return self._backtracked(links, np.arange(self.n_actions)[:, None], leaves)

    def policies(self, belief: Array, batch: Batch) -> Policies:
        runs, total, best, links = self._search(belief, batch)
        log_total = log_sum(self._logits(runs, total, 1) + self.log_prior(batch))
        return Policies(
            best.ravel(),
            np.arange(self.n_actions).repeat(len(runs)),
            lambda positions: self._backtracked(links, *np.divmod(positions, len(runs))),
            float(log_total[0]),
        )
