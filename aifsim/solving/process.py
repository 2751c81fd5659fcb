"""What is solved: a model's joint states, with the rewards and the endings of each tick.

The objective is the expected value of

    Σₜ discountᵗ · (rewards(t) + Σₘ ln Cₘ(the reading of m at t + 1))

A modality whose readings are all liked the same adds nothing. A trial that `until` has ended earns
no more rewards, but goes on scoring ln C of its last readings, as it does in a look-ahead.

An illegal action has a reward so low that a plan avoids it at any chance above a part in 10⁷.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from aifsim.circuits.tape import Array
from aifsim.errors import SpecError
from aifsim.model.dynamic import Model
from aifsim.model.table import Table
from aifsim.model.tree import Tree
from aifsim.solving.joint import (
    Draws,
    JointStates,
    Matrix,
    decoded,
    draws,
    leaves_of,
    numbers_of,
    refuse_cells,
    rows_of,
)
from aifsim.spec.entries import Entry
from aifsim.spec.tables import read_condition

_PENALTY = 1e7  # of an illegal action, in units of the most that a policy can earn
_VAST = 1e3  # a cost of so many times the largest gain
_WITHOUT = 'use a look-ahead planner such as "sophisticated", with no tail.'


def _check(model: Model) -> None:
    if not model.controls:
        raise SpecError("a model with no controls has no decisions to solve for.")
    for item in model.learned:
        if item.kind != "habit":
            raise SpecError(
                f"a model that learns {item.name} cannot be solved, since that table keeps "
                f"changing. Remove its `learn`, solve what `--trained` saves, or {_WITHOUT}"
            )
    for modality in model.modalities:
        if modality.name not in model.tables:
            raise SpecError(f"solving needs a table for the modality {modality.name}.")
        if modality.name in model.preferred_by_step & model.scored.keys() and (
            model.scored[modality.name][1].shape[0] > 1
        ):
            raise SpecError(
                f"a solved policy has no steps for the preference of {modality.name} to go by. "
                f"Give it by tick, or {_WITHOUT}"
            )
    priors = (model.priors[factor.name] for factor in model.factors)
    tables = *model.tables.values(), *priors, *model.rewards.values()
    tables += tuple(utility.expected for utility in model.utilities.values())
    for name, numbers in (*((t.name, t.leaves) for t in tables), *model.log_preferences.items()):
        if numbers.varies:  # a sweep then builds each of its points by itself
            raise SpecError(
                f"a solution holds for one model, so the numbers of {name} cannot be fitted. Fit "
                f"only the planner's options, or {_WITHOUT}"
            )
    if model.until and "trial" in model.until.reads("clock"):
        raise SpecError(
            f"trials that end differently cannot be solved as one. Remove `trial` from "
            f"run.until, or {_WITHOUT}"
        )


class Process:
    """A model as one Markov decision process with readings. Arrays are (action, state).

    `actions` are the joint actions that are `legal` in some state. `moves` takes each (action,
    state) to the (action, next state) pairs. With no discount there are `steps` decisions, each in
    a layer of its own. With one, the layers are the first ticks, as long as the preferences or
    `until` still change, and the last layer lasts for ever.
    """

    def __init__(self, model: Model, allowed: Entry | None = None) -> None:
        _check(model)
        self.model, self.allowed, timing = model, allowed, model.timing
        self.discount, self.states = timing.discount, JointStates(model)
        legal = self._legal(allowed)
        self.actions = np.flatnonzero(legal.any(axis=1))
        self.legal = legal[self.actions]
        self.shape = actions, count = self.legal.shape
        self._values = self.states.values | self.states.controls(self.actions[:, None])
        moves = self.states.transition[(self.actions[:, None] * count + np.arange(count)).ravel()]
        after = moves.indices + rows_of(moves) // count * count
        self.moves = sparse.csr_array((moves.data, after, moves.indptr), (actions * count,) * 2)
        self.preferences = {
            table: scores.value
            for name, (table, scores) in model.scored.items()
            if name not in model.indifferent
        }
        self._phase_of, self._conditions = self._phases()
        self.steps = max(1, timing.ticks - timing.episodic) if self.discount == 1 else None
        changes = [*np.flatnonzero(np.diff(self._phase_of)) + 1, 1]
        changes += [len(rows) - 1 for rows in self.preferences.values()]
        self.layers = self.steps or int(max(changes))
        what = "values of an action in a state" + " at a tick (a discount would need one tick)" * (
            self.steps is not None
        )
        refuse_cells(self.layers * actions * count, what)
        self._ends = functools.cache(self._chances_of_ending)
        self.rewards = self._rewards()
        length, sizes = self.steps or 1 / (1 - self.discount), np.abs(self.rewards)
        self.extent = float(sizes.max() * length) or 1.0  # the most that a policy can gain or lose
        # Tolerances are shares of the scale. A vast cost only forbids something, and is left out.
        usual = max(self.rewards.max(), sizes.min(where=sizes > 0, initial=self.extent))
        self.scale = min(self.extent, float(_VAST * usual * length))
        self.rewards[:, ~self.legal] = -_PENALTY * self.extent

    def _legal(self, allowed: Entry | None) -> Array:
        model, states = self.model, self.states
        shape = model.actions.shape[1], states.count
        if not allowed:
            return np.ones(shape, bool)
        rule = read_condition(allowed, [*model.controls, *model.factors, *model.modalities])
        values = dict(states.values)
        for name in rule.reads("modality"):
            sensor = model.tables[name]
            seen = (
                None if sensor.reads("control") else draws([sensor], values, shape[1:], "readings")
            )
            if seen is None or len(seen.codes) > states.count:
                raise allowed.error(
                    f"to be solved, this can read {name} only if the state settles that reading. "
                    f"Make it a factor that a modality shows, or {_WITHOUT}"
                )
            values[name] = seen.codes
        values |= states.controls(np.arange(shape[0])[:, None])
        legal = np.broadcast_to(numbers_of(rule, values) > 0, shape)
        if not legal.any():
            raise allowed.error("this allows no action. Loosen it.")
        return legal

    def _phases(self) -> tuple[Array, list[Tree]]:
        """Each tick's phase, and what is left of `until` in each. Its leaf is 1 where it holds."""
        if not (until := self.model.until):
            return np.zeros(1, int), [Tree((), ~0)]
        tree = until.tree.relabelled(until.leaves.value[:, 0].astype(int).tolist())
        by_tick, conditions = tree.split([p for p in tree.reads if p.role == "clock"])
        return np.atleast_1d(by_tick.dense(by_tick.reads).leaves), conditions

    @property
    def phases(self) -> int:
        return len(self._conditions)

    def phase(self, tick: int) -> int:
        """Which condition ends a trial at `tick`."""
        return int(self._phase_of[min(tick, len(self._phase_of) - 1)])

    def layer(self, clock: Array) -> Array:
        """Of the decisions at `clock`. An agent that outlives a trial's length begins again."""
        return np.asarray(clock % self.steps if self.steps else np.minimum(clock, self.layers - 1))

    def following(self, layer: int) -> int | None:
        """The next decision's layer, if there is one."""
        return layer + 1 if layer + 1 < self.layers else None if self.steps else layer

    def ahead(self, values: Array) -> Array:
        """The expectation, before each action, of (action, next state) `values`."""
        return np.asarray(self.moves @ np.broadcast_to(values, self.shape).ravel()).reshape(
            self.shape
        )

    def expected(self, beliefs: Matrix, layer: int) -> Array:
        """(belief, action): the reward of a step from each of (belief, state) `beliefs`."""
        return np.asarray(beliefs @ self._by_state[layer])

    @functools.cached_property
    def _by_state(self) -> Array:
        return np.ascontiguousarray(self.rewards.transpose(0, 2, 1))

    def _holds(self, phase: int, tables: Sequence[Table], seen: Draws) -> Array:
        """Whether each of these outcomes of `tables` ends the trial."""
        condition, states = self._conditions[phase], seen.cases % self.shape[1]
        values = decoded([table.variable for table in tables], seen.codes)
        if any(p.role == "modality" and p.name not in values for p in condition.reads):
            return np.zeros(len(states), bool)
        factors = (p.name for p in condition.reads if p.role == "factor")
        values |= {name: self.states.values[name][states] for name in factors}
        return np.broadcast_to(leaves_of(condition, values) > 0, states.shape)

    def _chances_of_ending(self, phase: int, sensor: Table | None) -> Array:
        """(row, action, next state): P(it ends), or E[it ends · ln C] for a `sensor`'s rows."""
        reads = self._conditions[phase].reads
        tables = [self.model.tables[p.name] for p in reads if p.role == "modality"]
        tables = [table for table in tables if table is not sensor] + ([sensor] if sensor else [])
        seen = draws(tables, self._values, self.shape, "readings")
        weights = seen.chances * self._holds(phase, tables, seen)
        rows = self.preferences[sensor][:, seen.codes % sensor.variable.size] if sensor else [1.0]
        totals = [np.bincount(seen.cases, weights * row, math.prod(self.shape)) for row in rows]
        return np.reshape(totals, (-1, *self.shape))

    def goes_on(self, layer: int) -> Array | float:
        """(action, next state): the chance that the trial goes on after this layer's step."""
        return 1 - self._ends(self.phase(layer + 1), None)[0] if self.model.until else 1.0

    def after_the_end(self, layer: int, first: int) -> Array | float:
        """What a trial that this layer's step ends goes on to score, from `first` steps later."""
        if not (self.model.until and self.preferences):
            return 0.0
        total, tick = np.zeros(self.shape), layer + 1
        for sensor, rows in self.preferences.items():
            end = self.model.timing.ticks - tick if self.steps else first + len(rows)
            later = np.arange(first, end)
            weights = self.discount**later * 1.0
            if not self.steps:
                weights[-1] /= 1 - self.discount
            by_row = np.bincount(np.minimum(tick + later, len(rows) - 1), weights, len(rows))
            total += np.tensordot(by_row, self._ends(self.phase(tick), sensor), 1)
        return self.ahead(total)

    def _total(self, tables: Sequence[Table]) -> Array:
        return sum((numbers_of(table, self._values) for table in tables), np.zeros(self.shape))

    def _rewards(self) -> Array:
        """(layer, action, state): the expected reward and log preference of a step."""
        model = self.model
        acting = self._total([t for t in model.rewards.values() if t not in model.arrival_rewards])
        arriving = self.discount * self.ahead(self._total(model.arrival_rewards))
        liked = []
        for sensor, rows in self.preferences.items():
            leaves, by_leaf = leaves_of(sensor.tree, self._values), sensor.sparse() @ rows.T
            liked.append([self.ahead(column[leaves]) for column in by_leaf.T])
        rewards = np.empty((self.layers, *self.shape))
        for layer in range(self.layers):
            rewards[layer] = acting
            if (
                not self.steps or layer + 1 < model.timing.ticks
            ):  # nothing follows a run's last action
                rewards[layer] += arriving + self.after_the_end(layer, 1)
                rewards[layer] += sum(rows[min(layer + 1, len(rows) - 1)] for rows in liked)
        return rewards

    @functools.cached_property
    def sensor(self) -> tuple[Matrix, Array]:
        """P(joint reading | action, next state), and by phase the cells at which a trial goes on.

        Readings that always end the trial are left out.
        """
        tables = list(map(self.model.as_labels, self.model.modalities))
        seen = draws(tables, self._values, self.shape, "readings")
        going = np.array([~self._holds(phase, tables, seen) for phase in range(self.phases)])
        kept = going.any(axis=0)
        cases, codes, chances = (part[kept] for part in seen)
        distinct, readings = np.unique(codes, return_inverse=True)
        starts = np.r_[0, np.bincount(cases, minlength=math.prod(self.shape)).cumsum()]
        shape = len(starts) - 1, max(1, len(distinct))
        return sparse.csr_array((chances, readings, starts), shape), going[:, kept]

    @functools.cached_property
    def start(self) -> tuple[float, Matrix]:
        """What the first tick scores before any action, and the beliefs at which one follows.

        Those are (first reading, state), each times its chance.
        """
        model, initial = self.model, self.states.initial
        pairs = zip(model.modalities, model.needs_action, strict=True)
        tables = [model.as_labels(modality) for modality, late in pairs if not late]
        seen = draws(tables, self.states.values, initial.shape, "readings")
        weights = seen.chances * initial[seen.cases]
        going = ~self._holds(self.phase(0), tables, seen)
        kept = going & (weights > 0) & (not model.timing.episodic or model.timing.ticks > 1)
        distinct, readings = np.unique(seen.codes[kept], return_inverse=True)
        cells = weights[kept], (readings, seen.cases[kept])
        earned = float(self._total(model.arrival_rewards)[0] @ initial)
        return earned, sparse.csr_array(cells, (len(distinct), len(initial)))

    def digest(self, exactly: bool = False) -> str:
        """Equal for processes with the same solution. Unless `exactly`, last bits do not count."""
        (sensor, going), (earned, starts) = self.sensor, self.start
        digest = hashlib.sha256(repr((self.discount, self.steps, self.shape)).encode())
        matrices = self.moves, sensor, starts
        phases = [self.phase(layer + 1) for layer in range(self.layers)]
        indices = [part for matrix in matrices for part in (matrix.indptr, matrix.indices)]
        for part in (self.states.codes, self.actions, phases, going, *indices):
            digest.update(np.asarray(part, "<i4").tobytes())
        rewards = np.append(self.rewards, earned) / self.scale
        rewards = rewards if exactly else np.round(rewards, 12) + 0.0
        for part in (rewards, [self.scale], *(matrix.data for matrix in matrices)):
            digest.update(np.asarray(part, "<f8" if exactly else "<f4").tobytes())
        return digest.hexdigest()
