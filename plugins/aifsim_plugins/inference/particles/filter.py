"""The inference plugin `particles`: sequential importance sampling, with resampling."""

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np
from attrs.validators import ge

import aifsim
from aifsim import Update, toolkit
from aifsim.toolkit import Array, Batch, Forest, Model
from aifsim_plugins.inference.exact import Exact
from aifsim_plugins.inference.joint import JointForecaster, Scope, weighed_scopes, with_ancestors
from aifsim_plugins.inference.particles import drawing, step, weights
from aifsim_plugins.inference.particles.backstop import backstop, independent_parts
from aifsim_plugins.inference.particles.cloud import (
    SEEDS,
    Cloud,
    Layout,
    Stage,
    is_prior,
    streams,
    trace,
)
from aifsim_plugins.inference.particles.sampled import sampled_factors
from aifsim_plugins.inference.particles.tally import Tally

_CARRIED_STATES = 2**18  # of the joints that a plan carries in place of the particles
_MISSED = math.log(100)  # particles that find only this share of the evidence have run out


def _repeated(array: Array, lanes: int) -> Array:
    return array if array.shape[1] == lanes else np.tile(array, lanes // array.shape[1])


class Particles(aifsim.Inference):
    """Weighted samples of some factors, each with the exact posterior of the others given it.

    Its error falls as 1/√count, whatever the model.
    """

    trusted = takes_any_reading = weighs_evidence = True
    smooth = False
    noted_rows = 3
    model: Model

    @attrs.frozen
    class Options:
        count: int = attrs.field(default=1000, validator=ge(1))
        # The most values of a factor that is kept as a vector, or whose moves the readings guide.
        budget: int = attrs.field(default=256, validator=ge(0))

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self._parts = independent_parts(model)
        self._backstop = backstop(self._parts)
        rows = len(self._backstop.initial(model.numbers.array(np.zeros(1, int))))
        # Learning a move or a first value takes a whole joint, or else the particles' own pasts.
        is_small = isinstance(self._backstop, Exact)
        past = () if is_small else ("transition", "initial")
        traced = {item.name: item.table for item in model.learned if item.kind in past}
        self.counted = frozenset(traced)
        sampled = sampled_factors(model, options.budget, (t.name for t in traced.values()))
        self.layout = layout = Layout(model, options.count, sampled, traced, rows)
        if (cells := layout.width * layout.count) > aifsim.limits.PARTICLE_CELLS:
            raise aifsim.LimitError(
                f"the particles would hold {toolkit.amount(cells)} numbers "
                f"({toolkit.memory(8 * cells)} a copy), past the limit of "
                f"{aifsim.limits.PARTICLE_CELLS:,}. Lower `count` or `budget`."
            )
        self.footprint = 32 * layout.rows
        self._columns = step.compile_columns(model)
        self._step = functools.cache(lambda stage: step.compile_step(layout, stage, options.budget))
        self._tally = functools.cache(lambda scopes: Tally(layout, scopes))
        self._singles = tuple((factor.name,) for factor in model.factors)
        self._unread = np.zeros((sum(model.tables[m.name].size for m in model.modalities), 1))

    def initial(self, numbers: Array) -> Array:
        cloud = self.layout.cloud(belief := np.zeros((self.layout.rows, numbers.shape[1])))
        cloud.numbers[...], cloud.backstop[...] = numbers, self._backstop.initial(numbers)
        cloud.particles[0] = -math.log(self.layout.count)
        return belief

    def seeded(self, belief: Array, batch: Batch) -> Array:
        # Like agents draw alike, and those with other counts draw apart.
        stream = batch.stream.fork(("particles", self.layout.count, batch.place(0)[1]), batch.runs)
        self.layout.cloud(belief).seed[...] = np.floor(stream.uniform(1) * SEEDS)
        return belief

    def predict(self, belief: Array, actions: Array, numbers: Array) -> Array:
        """It only notes the move, which `update` makes once it has the readings."""
        cloud = self.layout.cloud(belief := np.array(self._settled(belief), order="C"))
        cloud.backstop[...] = self._backstop.predict(cloud.backstop, actions, numbers)
        cloud.stage[...] = Stage.MOVE
        for rows, given in ((cloud.actions, actions), (cloud.numbers, numbers)):
            rows[...] = _repeated(given, belief.shape[1])
        return belief

    def update(self, belief: Array, readings: Array, actions: Array, numbers: Array) -> Update:
        columns, scale = self._columns(numbers, readings)
        posterior, evidence, size = self._advanced(belief, columns, actions)
        evidence += scale
        cloud, redrawn = self.layout.cloud(posterior), np.zeros(size.shape, np.int32)
        known = self._backstop.update(cloud.backstop, readings, actions, numbers)
        cloud.backstop[...] = known.belief
        if isinstance(self._backstop, Exact):
            exact = np.where(known.impossible == 0, -known.notes["surprise"], 0.0)
            cloud.missed[...] = np.maximum(cloud.missed + exact - evidence, 0.0)
            run_out = (cloud.missed > _MISSED) & (known.impossible == 0)
            for lane in np.flatnonzero(run_out).tolist():
                self._redraw(cloud, lane, known.belief, self._backstop)
                evidence[0, lane], size[0, lane] = exact[0, lane], self.layout.count
                cloud.missed[0, lane], redrawn[0, lane] = 0.0, 1
        if (lost := evidence == -math.inf).any():
            posterior = np.where(lost, belief, posterior)
        notes = {"effective_size": size, "surprise": -evidence, "redrawn": redrawn}
        return Update(posterior, lost.astype(np.int32), notes)

    def mixed(self, beliefs: Sequence[Array], log_shares: Array) -> Array:
        """It draws `count` from all their particles."""
        layout, clouds = self.layout, [self.layout.cloud(belief) for belief in beliefs]
        new = layout.cloud(mixture := np.array(beliefs[0], order="C"))
        shares = np.where(np.isfinite(log_shares).any(axis=0), log_shares, 0.0)
        new.backstop[...] = self._backstop.mixed([cloud.backstop for cloud in clouds], shares)
        new.missed[...] = (np.exp(shares) * [cloud.missed[0] for cloud in clouds]).sum(axis=0)
        pooled = np.concatenate([cloud.particles for cloud in clouds], axis=1)
        logs = pooled[0] + shares.repeat(layout.count, axis=0)
        drawn = weights.ancestors(logs, streams(new.seed, "mixture").uniform(1), layout.count)
        new.particles[...] = np.take_along_axis(pooled, drawn[None], axis=1)
        new.particles[0], new.stage[...] = -math.log(layout.count), Stage.SETTLED
        return mixture

    def shortfall(
        self, belief: Array, readings: Array, actions: Array, numbers: Array
    ) -> str | None:
        known = self.layout.cloud(belief).backstop
        if np.any(self._backstop.update(known, readings, actions, numbers).impossible):
            return None
        return (
            f"the particles ran out: none of the {self.layout.count:,} explains what was seen. "
            "Raise the inference's `count`."
        )

    def _advanced(self, belief: Array, columns: Array, actions: Array) -> list[Array]:
        """The belief after its stage and the sensors' `columns`; ln Z; the effective size."""
        layout, lanes = self.layout, belief.shape[1]
        old = layout.cloud(belief := np.ascontiguousarray(belief))
        if not (alike := old.stage[0] == old.stage[0, 0]).all():
            given = belief, _repeated(columns, lanes), _repeated(actions, lanes)
            parts = [self._advanced(*(a[:, part] for a in given)) for part in (alike, ~alike)]
            order = np.argsort(np.argsort(~alike, kind="stable"))
            return [np.hstack(pair).take(order, axis=1) for pair in zip(*parts, strict=True)]
        stage, stream = Stage(int(old.stage[0, 0])), streams(old.seed, "step")

        def uniform(rows: int, needed: bool) -> Array:
            if not needed:
                return np.zeros((rows, 1))
            return stream.uniform(rows * layout.count).reshape(rows, layout.count * lanes)

        if stage == Stage.MOVE:
            old = old._replace(particles=weights.resampled(old.particles, stream.uniform(1)))
        draws = uniform(len(layout.sampled), stage != Stage.SETTLED)
        guesses = uniform(len(actions), bool((old.actions < 0).any() or (actions < 0).any()))
        new = layout.cloud(posterior := np.empty(belief.shape))
        posterior[: layout.header] = belief[: layout.header]
        inputs = old.as_lanes, old.numbers, old.actions, columns, actions, draws, guesses
        self._step(stage)(*inputs, into=[new.as_lanes])
        evidence, size = weights.summarised(new.particles[0])
        new.particles[0] -= np.where(size, evidence, 0.0)
        new.seed[...], new.stage[...] = (old.seed + 1) % SEEDS, Stage.SETTLED
        return [posterior, evidence, size]

    def _settled(self, belief: Array) -> Array:
        """`belief`, once its particles have made any move that they were waiting to make."""
        waiting = self.layout.cloud(belief).stage != Stage.SETTLED
        if not waiting.any():
            return belief
        moved = self._advanced(belief, self._unread, np.zeros((len(self.model.controls), 1)))[0]
        return moved if waiting.all() else np.where(waiting, moved, belief)

    def _joints(self, scopes: tuple[Scope, ...], belief: Array) -> Array:
        return self._tally(scopes)(self.layout.cloud(self._settled(belief)).particles)

    def marginals(self, belief: Array) -> Array:
        return self._joints(self._singles, belief)

    def joint(self, belief: Array, factors: Scope) -> Array:
        return self._joints((factors,), belief)

    def cluster(self, factor: str) -> Scope:
        return self._parts.clusters[self._parts.holder([factor]) or 0]

    def expected_counts(self, belief: Array, name: str) -> Array:
        table = self.layout.traced[name]
        if is_prior(self.model, table):
            return self.joint(belief, (trace(name),))[1:]
        return self.joint(belief, (trace(name), table.name))[table.variable.size :]

    def stand_in(self) -> aifsim.Inference:
        """Where the joint is small, plans start from the particles' estimate of it."""
        is_plain = self.keeps(Particles, "predict", "update")
        return self._backstop if is_plain and isinstance(self._backstop, Exact) else self

    def forecaster(self, question: toolkit.Question) -> toolkit.Forecaster:
        """Where it can, it tallies the few joints that a plan needs, and predicts those exactly."""
        model = self.model
        clusters = tuple(with_ancestors(model, weighed_scopes(question))) or ((),)
        forest = Forest(model, clusters, linked=False)
        inherited = self.keeps(Particles, "predict", "marginals", "joint")
        if inherited and sum(forest.sizes) <= _CARRIED_STATES:
            return JointForecaster(
                forest, question, lambda belief: [self._joints(clusters, belief)]
            )

        def predict(belief: Array, actions: Array, numbers: Array) -> Array:
            return self._settled(self.predict(belief, actions, numbers))

        return toolkit.PredictingForecaster(model, question, predict, self.marginals, self.joint)

    def adopt(self, belief: Array, other: aifsim.Inference) -> Array:
        new = self.layout.cloud(adopted := np.zeros((self.layout.rows, belief.shape[1])))
        new.stage[...] = Stage.SETTLED
        if not isinstance(other, Particles):
            new.backstop[...] = self._backstop.adopt(belief, other)
        else:
            old = other.layout.cloud(belief := other._settled(belief))
            new.backstop[...] = self._backstop.adopt(old.backstop, other._backstop)
            if self.layout.is_like(other.layout):
                new.particles[...], new.missed[...] = old.particles, old.missed
                return adopted
        for lane in range(belief.shape[1]):
            self._redraw(new, lane, belief, other)
        return adopted

    def _redraw(self, cloud: Cloud, lane: int, belief: Array, other: aifsim.Inference) -> None:
        """Fills a `lane` of `cloud` with draws from the same lane of the `belief` of `other`."""
        count, own = self.layout.count, belief[:, [lane]]
        stream = streams(cloud.seed[:, [lane]], "redraw")
        if isinstance(other, Particles):
            particles = other.layout.cloud(own).particles
            values = drawing.from_particles(other.layout, particles, count, stream)
        else:
            values = drawing.from_joints(other, own, count, stream)
        cloud.particles[..., lane] = drawing.as_particles(self.layout, values)
