"""Monte Carlo tree search over actions and readings."""

import attrs
import numpy as np
from attrs.validators import ge, le

import aifsim
from aifsim.toolkit import Array, Batch, ClosedLoop, Model, ScoreOptions, refuse_size


class TreeSearch(ClosedLoop):
    """Grows the tree of `sophisticated` within a budget, where it looks most promising.

    Each simulation adds one belief, whose first value comes from a rollout. Values are backed
    up with the readings' true chances, and finished subtrees are not visited again. So once
    the budget covers the tree, the values are `sophisticated`'s.

    Scores are minus the expected free energy, times the precision. At a node that has had N visits,
    n(a) of them by the action a, the search tries each action once. It then follows the upper
    confidence bound (UCB1, as in UCT), and draws a reading by its chance:

        argmaxₐ Q(a) + exploration · (max Q − min Q) · √(2 ln(N + 1) / n(a))

    With a `tail` there are no rollouts. Its estimate of each action counts as the first try.
    """

    @attrs.frozen
    class Options(ScoreOptions):
        simulations: int = attrs.field(default=200, validator=[ge(1), le(10**6)])
        exploration: float = attrs.field(default=1.0, validator=ge(0))

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        self.branches = self.readings.shape[1] if self.horizon > 1 else 1
        cells = (options.simulations + 1) * (
            self.n_actions * (2 * self.branches + 5) + inference.footprint // 32
        )
        refuse_size(cells, "numbers", aifsim.limits.WORKING_CELLS, "Use fewer simulations.")
        self.footprint, self.smooth = 8 * cells, self.horizon == 1
        self._rollouts = self.open_loop() if model.ending or self.restricts else self._last

    def facts(self) -> dict[str, int]:
        return {"nodes": self.options.simulations}

    def values(self, belief: Array, batch: Batch) -> Array:
        trees = _Trees(self, belief, batch)
        stream = batch.stream.fork(int(batch.tick[0, 0]), batch.runs)
        for _ in range(self.options.simulations):
            if trees.solved[0].all():
                break
            trees.simulate(stream.uniform(2 * self.horizon))
        return np.ascontiguousarray(trees.values[0].T)

    def rollout(
        self,
        beliefs: Array,
        numbers: Array,
        clock: Array,
        steps: Array,
        uniform: Array,
        forbidden: Array | None = None,
    ) -> Array:
        """The total score of an open-loop walk from each lane's step to the horizon.

        It takes the best action for the step at hand, and breaks ties at random.
        """
        forecaster, lanes = self._rollouts, np.arange(len(steps))
        nodes, total = forecaster.root(beliefs), np.zeros(len(steps))
        if forbidden is not None and self.scorer.legality.varies:
            nodes[-self.n_actions :] = forbidden
        for extra in range(self.horizon - steps.min()):
            (scores,), children = forecaster.expand(nodes, numbers, clock, self.at(steps + extra))
            ties = (scores >= scores.max(axis=0) - 1e-12).cumsum(axis=0)
            actions = (ties > uniform[extra] * ties[-1]).argmax(axis=0)
            total += scores[actions, lanes] * (steps + extra < self.horizon)
            nodes = children.take(actions * len(lanes) + lanes, axis=1)
        return total

    def at(self, steps: Array) -> Array:
        """The rows (step, its discount) for nodes that lie `steps` ahead."""
        return np.array([steps, self.model.timing.discount**steps], np.float64)


class _Trees:
    """A tree for each run, as (node, run, …) arrays. Node 0 is the root, so 0 means no child."""

    def __init__(self, planner: TreeSearch, belief: Array, batch: Batch) -> None:
        self._planner, self._numbers, self._clock = planner, batch.numbers, planner.clock(batch)
        shape = (planner.options.simulations + 1, batch.lanes, planner.n_actions)
        self._beliefs = np.zeros((*shape[:2], len(belief)))
        self._scores, self._going_on, self.values, self._visits = np.zeros((4, *shape))
        # By the tail: what follows each action, and each node's share in that of its parent.
        self._estimated, self._shares = np.zeros(shape), np.zeros(shape[:2])
        self._chances = np.zeros((*shape, planner.branches))
        self._children = np.zeros(self._chances.shape, np.int32)
        self._finished = np.zeros(shape, bool)
        self.solved = np.zeros(shape[:2], bool)
        self._count = 0
        self._add(
            belief,
            np.arange(batch.lanes),
            np.zeros(batch.lanes, np.int64),
            np.full((planner.horizon, 1), 0.5),
            planner.forbidden_now(batch),
        )

    def _add(
        self, beliefs: Array, runs: Array, steps: Array, uniform: Array, forbidden: Array | None
    ) -> None:
        """Expansion: adds `beliefs` as a new node of each of `runs`, valued by a rollout."""
        planner, node = self._planner, self._count
        numbers, clock = self._numbers.take(runs, axis=1), self._clock.take(runs, axis=1)
        scores, chances, ended = planner.step(
            beliefs, numbers, clock, 0, planner.at(steps), forbidden
        )
        leaves, settled = steps + 1 == planner.horizon, (scores + ended).T
        self._scores[node, runs] = self.values[node, runs] = settled
        if planner.tail and planner.horizon > 1:
            given = beliefs, numbers, clock, planner.at(steps)
            later, self._shares[node, runs] = planner.tail.estimates(
                *given, planner.going_on(chances)
            )
            self._estimated[node, runs] = later.T
        if leaves.all():
            self._finished[node, runs] = self.solved[node, runs] = True
        else:
            going_on = np.broadcast_to(planner.going_on(chances) * ~leaves, scores.shape)
            going_on = going_on * (scores > -np.inf)
            # Until an action is tried, the tail or the rest of the rollout stands in for the rest.
            if planner.tail:
                self._visits[node, runs] = 1
                later = self._estimated[node, runs].T * ~leaves
            else:
                later = planner.rollout(beliefs, numbers, clock, steps, uniform, forbidden)
                later = going_on * (later - scores.max(axis=0))
            self._beliefs[node, runs], self._chances[node, runs] = beliefs.T, chances.T
            self._going_on[node, runs], self._finished[node, runs] = going_on.T, going_on.T == 0
            self.solved[node, runs] = ~going_on.any(axis=0)
            self.values[node, runs] += later.T
        self._count += 1

    def simulate(self, uniform: Array) -> None:
        """One simulation in each unsolved tree: selection, expansion, rollout and backup."""
        planner = self._planner
        runs: Array = np.flatnonzero(~self.solved[0])
        nodes = np.zeros(len(runs), np.int64)
        path = list[tuple[Array, Array, Array]]()
        ends = []
        while len(runs):
            actions, readings = self._select(nodes, runs, uniform[len(path), runs])
            path.append((nodes, runs, actions))
            children = self._children[nodes, runs, actions, readings]
            new = children == 0
            ends.append(
                np.array([nodes, runs, actions, readings, np.full(len(runs), len(path))])[:, new]
            )
            nodes, runs = children[~new], runs[~new]
        nodes, runs, actions, readings, steps = np.concatenate(ends, axis=1)
        given = self._numbers.take(runs, axis=1), self._clock.take(runs, axis=1), steps
        beliefs, possible = planner.follow(
            np.ascontiguousarray(self._beliefs[nodes, runs].T), actions, readings, *given
        )
        self._children[nodes, runs, actions, readings] = self._count
        self._chances[nodes, runs, actions, readings] *= possible
        forbidden = planner.forbidden_after(beliefs, actions, readings, *given)
        self._add(beliefs, runs, steps, uniform[planner.horizon :, runs], forbidden)
        for level in reversed(path):
            self._back_up(*level)

    def _open(self, children: Array, runs: Array, chances: Array) -> Array:
        """(run, reading): the chances of the readings below which something is left to do.

        A missing child is the root, which is unsolved.
        """
        return np.where(self.solved[children, runs[:, None]], 0.0, chances)

    def _select(self, nodes: Array, runs: Array, uniform: Array) -> tuple[Array, Array]:
        """Selection: each node's action by its upper confidence bound, and a drawn reading."""
        values, visits = self.values[nodes, runs], self._visits[nodes, runs]
        # The bonus is in units of the values' spread, so that it suits any scale of utility.
        least = values.min(axis=1, keepdims=True, where=values > -np.inf, initial=np.inf)
        spread = values.max(axis=1, keepdims=True) - least + 1e-9
        bonus = np.sqrt(2 * np.log(visits.sum(axis=1, keepdims=True) + 1) / np.maximum(visits, 1))
        ucb = np.where(
            visits > 0,
            values + self._planner.options.exploration * spread * bonus,
            values + 1e3 * spread,
        )
        actions = np.where(self._finished[nodes, runs], -np.inf, ucb).argmax(axis=1)
        cell = nodes, runs, actions
        totals = self._open(self._children[cell], runs, self._chances[cell]).cumsum(axis=1)
        return actions, (totals > uniform[:, None] * totals[:, -1:]).argmax(axis=1)

    def _back_up(self, nodes: Array, runs: Array, actions: Array) -> None:
        """Backup: Q(a) = score(a) + Σₒ P(o | a) · max Q(child), over the children grown so far."""
        cell = nodes, runs, actions
        children, chances = self._children[cell], self._chances[cell]
        weights = chances * (children > 0)
        later = (weights * self.values[children, runs[:, None]].max(axis=2)).sum(axis=1)
        if self._planner.tail:  # its estimate still stands for the other readings
            others = self._estimated[cell] - (weights * self._shares[children, runs[:, None]]).sum(
                axis=1
            )
            later += others * (chances > weights).any(axis=1)
        else:
            later = later * self._going_on[cell] / np.maximum(weights.sum(axis=1), 1e-300)
        self.values[cell] = self._scores[cell] + later
        self._visits[cell] += 1
        self._finished[cell] = ~self._open(children, runs, chances).any(axis=1)
        self.solved[nodes, runs] = self._finished[nodes, runs].all(axis=1)
