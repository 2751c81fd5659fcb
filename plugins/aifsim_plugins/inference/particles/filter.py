"""The inference plugin `particles`: sequential importance sampling, with resampling."""

import functools
import math

import attrs
import numpy as np
from attrs.validators import ge

import aifsim
from aifsim import Update, toolkit
from aifsim.toolkit import Array, Batch, Forest, Model
from aifsim_plugins.inference.joint import JointForecaster, Scope, weighed_scopes, with_ancestors
from aifsim_plugins.inference.mean_field import MeanField
from aifsim_plugins.inference.particles import drawing, step, weights
from aifsim_plugins.inference.particles.cloud import SEEDS, Cloud, Layout, Stage, streams
from aifsim_plugins.inference.particles.sampled import sampled_factors
from aifsim_plugins.inference.particles.tally import Tally

_CARRIED_STATES = 2**18  # of the joints that a plan carries in place of the particles
_CLUSTER_STATES = 2**14  # of the joint from which a transition or a first value is learned
_MISSED = math.log(100)  # particles that find only this share of the evidence have run out


def _repeated(array: Array, lanes: int) -> Array:
    return array if array.shape[1] == lanes else np.tile(array, lanes // array.shape[1])


class Particles(aifsim.Inference):
    """Weighted samples of some factors, each with the exact posterior of the others given it.

    Its error falls as 1/√count, whatever the model.
    """

    trusted = True
    noted_rows = 2
    model: Model

    @attrs.frozen
    class Options:
        count: int = attrs.field(default=1000, validator=ge(1))
        # The most values of a factor that is kept as a vector, or whose moves the readings guide.
        budget: int = attrs.field(default=256, validator=ge(0))

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self.layout = layout = Layout(model, options.count, sampled_factors(model, options.budget))
        if (cells := layout.width * layout.count) > aifsim.limits.PARTICLE_CELLS:
            raise aifsim.LimitError(
                f"the particles would hold {toolkit.amount(cells)} numbers "
                f"({toolkit.memory(8 * cells)} a copy), past the limit of "
                f"{aifsim.limits.PARTICLE_CELLS:,}. Lower `count` or `budget`."
            )
        self.footprint = 32 * layout.rows
        self._factored = MeanField(model, MeanField.Options(iterations=1))
        self._columns = step.compile_columns(model)
        self._step = functools.cache(lambda stage: step.compile_step(layout, stage, options.budget))
        self._tally = functools.cache(lambda scopes: Tally(layout, scopes))
        self._guesses = step.guesses(model)
        self._singles = tuple((factor.name,) for factor in model.factors)
        certain = frozenset() if model.any_belief else toolkit.certain_factors(model)
        groups = toolkit.independent_groups(model, certain)
        self._groups = {name: group for group in groups for name in group}
        # A missed action may tie factors together.
        self._are_independent = len(groups) == len(model.factors) and (
            len(groups) == 1 or not model.any_belief
        )

    def initial(self, numbers: Array) -> Array:
        cloud = self.layout.cloud(belief := np.zeros((self.layout.rows, numbers.shape[1])))
        cloud.numbers[...], cloud.factored[...] = numbers, self._factored.initial(numbers)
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
        cloud.factored[...] = self._factored.predict(cloud.factored, actions, numbers)
        cloud.stage[...] = Stage.MOVE
        for rows, given in ((cloud.actions, actions), (cloud.numbers, numbers)):
            rows[...] = _repeated(given, belief.shape[1])
        return belief

    def update(self, belief: Array, readings: Array, actions: Array, numbers: Array) -> Update:
        factored = self._factored.update(
            self.layout.cloud(belief).factored, readings, actions, numbers
        )
        (columns,) = self._columns(numbers, readings)
        posterior, evidence, size = self._advanced(belief, columns, actions)
        cloud = self.layout.cloud(posterior)
        cloud.factored[...] = factored.belief
        if self._are_independent:  # mean-field is then exact, and its free energy is the surprise
            exact = -factored.notes["free_energy"][-1:]
            for lane in np.flatnonzero((evidence < exact - _MISSED) & (factored.impossible == 0)):
                self._redraw(cloud, lane, factored.belief, self._factored)
                evidence[0, lane], size[0, lane] = exact[0, lane], self.layout.count
        if (lost := evidence == -math.inf).any():
            posterior = np.where(lost, belief, posterior)
        notes = {"effective_size": size, "surprise": -evidence}
        return Update(posterior, lost.astype(np.int32), notes)

    def shortfall(self, belief: Array, readings: Array, actions: Array, numbers: Array) -> str | None:
        factored = self.layout.cloud(belief).factored
        if np.any(self._factored.update(factored, readings, actions, numbers).impossible):
            return None
        return (
            f"the particles ran out: none of the {self.layout.count:,} explains what was seen. "
            "Raise the inference's `count`."
        )

    def _advanced(self, belief: Array, columns: Array, actions: Array) -> list[Array]:
        """The belief after its stage and the log likelihoods `columns`; ln Z; the effective size."""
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
        guesses = uniform(self._guesses, bool((old.actions < 0).any() or (actions < 0).any()))
        new = layout.cloud(posterior := np.empty(belief.shape))
        inputs = old.as_lanes, old.numbers, old.actions, columns, actions, draws, guesses
        self._step(stage)(*inputs, into=[new.as_lanes])
        evidence, size = weights.summarised(new.particles[0])
        new.particles[0] -= np.where(size, evidence, 0.0)
        new.seed[...], new.stage[...] = (old.seed + 1) % SEEDS, Stage.SETTLED
        new.actions[...], new.numbers[...], new.factored[...] = 0, 0, old.factored
        return [posterior, evidence, size]

    def _settled(self, belief: Array) -> Array:
        """`belief`, once its particles have made any move that they were waiting to make."""
        waiting = self.layout.cloud(belief).stage != Stage.SETTLED
        if not waiting.any():
            return belief
        unread = np.zeros((sum(self.model.tables[m.name].size for m in self.model.modalities), 1))
        moved = self._advanced(belief, unread, np.zeros((len(self.model.controls), 1)))[0]
        return moved if waiting.all() else np.where(waiting, moved, belief)

    def _joints(self, scopes: tuple[Scope, ...], belief: Array) -> Array:
        return self._tally(scopes)(self.layout.cloud(self._settled(belief)).particles)

    def marginals(self, belief: Array) -> Array:
        return self._joints(self._singles, belief)

    def joint(self, belief: Array, factors: Scope) -> Array:
        return self._joints((factors,), belief)

    def cluster(self, factor: str) -> Scope:
        group = self._groups[factor]
        states = math.prod(self.model.variables[name].size for name in group)
        return group if states <= _CLUSTER_STATES else (factor,)

    def forecaster(self, question: toolkit.Question) -> toolkit.Forecaster:
        """Where it can, it tallies the few joints that a plan needs, and predicts those exactly."""
        model = self.model
        clusters = tuple(with_ancestors(model, weighed_scopes(question))) or ((),)
        forest = Forest(model, clusters, linked=False)
        inherited = self.keeps(Particles, "predict", "marginals", "joint")
        if inherited and sum(forest.sizes) <= _CARRIED_STATES:
            return JointForecaster(forest, question, lambda belief: [self._joints(clusters, belief)])

        def predict(belief: Array, actions: Array, numbers: Array) -> Array:
            return self._settled(self.predict(belief, actions, numbers))

        return toolkit.PredictingForecaster(model, question, predict, self.marginals, self.joint)

    def adopt(self, belief: Array, other: aifsim.Inference) -> Array:
        new = self.layout.cloud(adopted := np.zeros((self.layout.rows, belief.shape[1])))
        new.stage[...] = Stage.SETTLED
        if not isinstance(other, Particles):
            new.factored[...] = other.marginals(belief)
        else:
            old = other.layout.cloud(belief := other._settled(belief))
            new.seed[...], new.factored[...] = old.seed, old.factored
            if (other.layout.count, other.layout.sampled) == (self.layout.count, self.layout.sampled):
                new.particles[...] = old.particles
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
