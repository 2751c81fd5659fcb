"""The expected free energy G of one step of a policy. A step's score is −G.

With q the predicted belief over states, Aₘ the likelihood of modality m, ōₘ = E_q[Aₘ] its predicted
reading, Cₘ its preference and H the entropy:

    −G          = utility + information + novelty
    utility     = Σₘ ōₘ · ln Cₘ + expected rewards         the pragmatic value
    information = Σₘ H(ōₘ) − E_q[H(Aₘ(· | parents))]       the epistemic value
    novelty     = Σ E_q[KL(Dirichlet after ‖ before)]      summed over the learned tables

Pragmatic value is also called extrinsic value. Epistemic value is the information gain about
states, or salience. Novelty is the information gain about parameters; `Learner` keeps each table
row's share of it up to date. Each term has a weight. At weights of 1, the first two regroup as risk
and ambiguity, less the expected rewards:

    −(utility + information) = risk + ambiguity − expected rewards
    risk                     = Σₘ KL(ōₘ ‖ Cₘ)
    ambiguity                = Σₘ E_q[H(Aₘ(· | parents))]

For a reading that is a number, the utility is the expectation of its `utility`, and the sums over
readings are integrals, taken by quadrature.

Under `until` the terms are taken given that the trial reaches the step, and weighted by the chance
of that. A trial that has ended goes on scoring ln C of the readings that ended it.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import attrs
import numpy as np
from attrs.validators import ge, le

from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.model.dynamic import Model
from aifsim.model.numbers import Quantity
from aifsim.model.outcomes import Outcomes
from aifsim.model.sparse import is_sparse, owners
from aifsim.model.table import Table
from aifsim.model.variables import Variable
from aifsim.planning.joint_sensor import JointSensor
from aifsim.planning.legality import Legality
from aifsim.planning.stopping import Endings, moment
from aifsim.roles.forecast import Expect, Question
from aifsim.spec.entries import Entry

TERMS = ("utility", "information", "novelty")


@attrs.frozen
class ScoreOptions:
    """The options of every planner that scores policies by expected free energy.

    `horizon` is the number of steps in a policy, and `precision` (γ) multiplies the scores before
    the softmax. `utility`, `information` and `novelty` weigh the three terms. With `sensors` =
    "joint", information is counted over the joint reading of all modalities. `allowed` is an
    expression over the controls, factors and readings, which picks the legal actions. For a trial's
    first `wander` ticks the agent acts at random, among the actions of `wander_allowed`.
    """

    horizon: int = attrs.field(default=1, validator=[ge(1), le(500)])
    precision: Quantity = Quantity.option(1.0, 0)
    utility: Quantity = Quantity.option(1.0)
    information: Quantity = Quantity.option(1.0)
    novelty: Quantity = Quantity.option(1.0)
    sensors: Literal["separate", "joint"] = "separate"
    tail: Literal["none", "mdp", "point-based"] = "none"  # the value past the horizon
    allowed: Entry | None = None
    wander: int = attrs.field(default=0, validator=ge(0))  # a trial's first ticks, acting at random
    wander_allowed: Entry | None = None


def at_random(model: Model, allowed: Entry | None) -> Array:
    """Equal probabilities for some joint actions of `model`, as a vector over all of them.

    They are those that the expression `allowed` ever allows; None picks them all.
    """
    decision = np.zeros(model.actions.shape[1])
    indices = Legality(model, allowed).actions
    decision[indices] = 1 / len(indices)
    return decision


class Scorer:
    """Builds the `Question` whose answer is each action's expected free energy, for one step.

    Its `sources` name what the terms come from: each modality, each reward, each learned transition
    and, with joint sensors, the joint reading. A question's context is the trial's clock, and then
    (steps ahead, their discount). The clock has the trial as a second row if `until` reads it.

    `legality` is what the option `allowed` says, and `allowed` has the actions that it ever allows.
    """

    def __init__(self, model: Model, options: ScoreOptions) -> None:
        self.model, self.options = model, options
        self.legality = Legality(model, options.allowed)
        self.allowed = self.legality.actions
        # A number's quadrature is large, and only information needs it.
        self.sensors = [
            _unread(m) if m.is_number and options.information.is_zero else model.as_labels(m)
            for m in model.modalities
        ]
        self.novelty = {
            item.table: item.novelty
            for item in model.learned
            if item.kind in ("likelihood", "transition")
        }
        self.pooled = (
            options.sensors == "joint" and len(self.sensors) > 1 and not options.information.is_zero
        )
        learning = [table for table in self.novelty if table.variable.role == "factor"]
        self.arriving = model.arrival_rewards
        self.leaving = [t for t in model.rewards.values() if t not in self.arriving] + learning
        self.sources = [table.name for table in (*self.sensors, *self.arriving, *self.leaving)]
        self.sources += ["joint reading"] * self.pooled
        timing = model.timing
        most = max(1, timing.ticks - 1) if timing.episodic else options.horizon
        self.horizon = min(options.horizon, most)
        self.indifferent = model.indifferent
        self.preferred = [
            t for name, (t, _) in model.scored.items() if name not in self.indifferent
        ]

    @functools.cached_property
    def endings(self) -> Endings | None:
        return Endings(self.model, self.preferred) if self.model.ending else None

    @functools.cached_property
    def joint_sensor(self) -> JointSensor:
        way_out = 'Use fewer modalities, or an open-loop planner with sensors = "separate".'
        return JointSensor(self.model, way_out)

    def question(
        self,
        detailed: bool = False,
        readings: bool = False,
        tallied: bool = False,
        restricted: bool = False,
    ) -> Question:
        """The question whose answer is −G times the precision, with the weights and the discount.

        If `detailed`, the answer is instead (term, source), without the precision. With `readings`
        two more parts follow: the score that the later steps earn if the trial ends at this one,
        and the probability of each joint reading at which it goes on. With `tallied` the context
        ends with a node's tally, as `Stopping` keeps it, and the answer ends with the child's.
        With `restricted`, a flag for each action that is illegal at the child comes before that.
        """
        legality = Legality(self.model, self.options.allowed, True) if restricted else None
        endings = self.endings if readings or tallied else None

        def prepare(numbers: Rows) -> Callable[[Expect, Expect], Rows]:
            circuit, step = numbers.circuit, _EfeTerms(self, numbers, endings, tallied)
            forbidden = legality and legality.forbidden(numbers, step.clocks)

            def answer(before: Expect, after: Expect) -> Rows:
                terms = step.terms(before, after)
                parts = [terms * step.weights[:, None]] if detailed else [step.score(terms)]
                if readings:
                    parts += [step.after_the_end(after), step.going_readings(after)]
                if forbidden:
                    parts.append(forbidden(after)[self.allowed] * step.child_acts)
                return circuit.join(parts + (step.tally(after) if tallied else []))

            return answer

        after = [*dict.fromkeys(self.sensors + self.preferred), *self.arriving]
        after += endings.tables if endings else []
        after += legality.tables if legality else []
        if readings or self.pooled:
            after.append(self.joint_sensor.table)
        given = dict.fromkeys(filter(None, endings.ending.survival if endings and tallied else ()))
        actions = self.model.actions[:, self.allowed]
        return Question(actions, tuple(self.leaving), tuple(after), prepare, tuple(given))


def _unread(modality: Variable) -> Table:
    """A sensor that tells nothing."""
    return Table.from_dense(attrs.evolve(modality, labels=(0,)), (), np.ones(1))


def _entropies(rows: Any) -> Rows | Array:
    """H(A(· | parents)) for each of (leaf, reading) `rows`. Its expectation is the ambiguity."""
    if isinstance(rows, Rows):
        return rows.circuit.dot(rows.xlogx(), -1.0)
    if is_sparse(rows):
        return np.bincount(owners(rows), -rows.data * np.log(rows.data), rows.shape[0])
    # Rows that are one another's reorderings must get the very same number, to be seen as equal.
    return np.asarray(-np.sort(rows * np.log(np.where(rows > 0, rows, 1.0)), axis=1).sum(axis=1))


class _EfeTerms:
    """The terms of one step's expected free energy, in a circuit that all the actions share."""

    def __init__(
        self, scorer: Scorer, numbers: Rows, endings: Endings | None, tallied: bool
    ) -> None:
        self._scorer, self._numbers, circuit = scorer, numbers, numbers.circuit
        self._time, trial, self._ahead, discount = moment(scorer.model, circuit)
        self._reached, self._frozen = circuit.rows(1.0), dict[str, Rows]()
        self._phase, self._ending = circuit.rows(0.0), None
        self.clocks = endings.ending.times(self._time, trial) if endings else {}
        if endings:
            self._phase = endings.ending.phase(self._time, trial)
            self._ending = endings.prepare(numbers, self._phase)
        if endings and tallied:
            (self._reached,), *frozen = circuit.inputs([1, *endings.sizes.values()])
            self._frozen = dict(zip(endings.sizes, frozen, strict=True))
        timing, options = scorer.model.timing, scorer.options
        scale = discount if timing.discount != 1 else circuit.rows(1.0)
        if timing.episodic:
            scale = scale * (self._time < float(timing.ticks))
        given = [getattr(options, term).rows(numbers) for term in TERMS]
        self.weights = circuit.join(given) * scale
        self._scaled = self.weights * options.precision.read(numbers)
        self._readings = [Outcomes(t, t.leaves.stored(numbers)) for t in scorer.sensors]
        self._entropies = [
            Outcomes(each.table, _entropies(each.values)[:, None]) for each in self._readings
        ]
        self._preferred = {
            table.name: Outcomes(table, table.leaves.read(numbers))
            for table in scorer.preferred
            if table not in scorer.sensors
        }
        self._novelty = {
            table: Outcomes(table, q.read(numbers)[:, None]) for table, q in scorer.novelty.items()
        }
        self._rewards = {
            table: Outcomes(table, table.leaves.read(numbers))
            for table in scorer.model.rewards.values()
        }

    @functools.cached_property
    def joint_readings(self) -> Outcomes:
        return self._scorer.joint_sensor.outcomes(self._numbers)

    @functools.cached_property
    def child_acts(self) -> Rows:
        """0 if the trial cannot have an action after this step, and otherwise 1."""
        timing, going = self._scorer.model.timing, self._reached > 0.0
        return going * (self._time < timing.ticks - 1.0) if timing.episodic else going

    def score(self, terms: Rows) -> Rows:
        """−G times the precision: the weighted sum of (term, source) `terms`."""
        weights = self._scaled[:, None].broadcast(terms.shape)
        return terms.circuit.dot(terms.reshape(-1), weights.reshape(-1))

    def terms(self, before: Expect, after: Expect) -> Rows:
        """(term, source): one action's pragmatic value, epistemic value and novelty, unweighted.

        `before` takes expectations under the belief before the action, and `after` under the
        predicted belief.
        """
        scorer, circuit = self._scorer, self._numbers.circuit
        columns: list[list[Rows | float]] = []
        utilities = []
        for readings, entropies in zip(self._readings, self._entropies, strict=True):
            table, predicted = readings.table, after(readings)
            # Epistemic value: the predicted reading's entropy, less the ambiguity.
            information = circuit.dot(circuit.join([predicted.xlogx(), after(entropies)]), -1.0)
            novelty = after(self._novelty[table]) if table in self._novelty else 0.0
            columns.append([0.0, 0.0 if scorer.pooled else information, novelty])
            scored = self._preferred.get(table.name)
            utilities.append(self._utility(table.name, after(scored) if scored else predicted))
        for table in scorer.arriving:
            columns.append([after(self._rewards[table]) * scorer.model.timing.discount, 0.0, 0.0])
        for table in scorer.leaving:
            earned = table in self._rewards
            columns.append(
                [before(self._rewards[table]), 0.0, 0.0]
                if earned
                else [0.0, 0.0, before(self._novelty[table])]
            )
        if scorer.pooled:
            parts = [after(self.joint_readings).xlogx(), *map(after, self._entropies)]
            columns.append([0.0, circuit.dot(circuit.join(parts), -1.0), 0.0])
        terms = circuit.join([term for column in columns for term in column]) * self._reached
        ids = terms.ids.reshape(len(columns), 3).T.copy()
        ids[0, : len(utilities)] = circuit.join(utilities).ids
        return Rows(circuit, ids)

    def _row(self, name: str) -> Rows:
        """Which of a sensor's preferences holds at this step."""
        return self._ahead if name in self._scorer.model.preferred_by_step else self._time

    def _utility(self, name: str, predicted: Rows) -> Rows:
        """The pragmatic value ō · ln C of the modality `name`, whose `predicted` reading is ō."""
        circuit, scorer = predicted.circuit, self._scorer
        if name in scorer.indifferent:
            return circuit.rows(scorer.indifferent[name])
        logs = scorer.model.scored[name][1].read(self._numbers)
        now = logs[0] if len(logs) == 1 else circuit.lookup(logs, self._row(name))
        utility = circuit.dot(predicted, now)
        if name not in self._frozen:
            return utility
        return utility * self._reached + circuit.lookup(self._frozen[name], self._row(name))

    def tally(self, after: Expect) -> list[Rows]:
        """The child's tally: the chance that the trial is still going, then E[ln C] where not."""
        assert self._ending
        goes_on, _, logs = self._ending(after)
        frozen = [rows + logs[name] * self._reached for name, rows in self._frozen.items()]
        return [goes_on * self._reached, *frozen]

    @functools.cached_property
    def _later(self) -> Rows:
        """The weight of utility at each later step of the horizon; 0 past the trial's last tick."""
        scorer, steps = self._scorer, np.arange(1.0, self._scorer.horizon)
        within = (self._ahead + steps < float(scorer.horizon)) * (
            self._time + steps < float(scorer.model.timing.ticks)
        )
        return within * scorer.model.timing.discount**steps * self._scaled[0]

    def after_the_end(self, after: Expect) -> Rows:
        """The utility of the horizon's later steps, over the cases where the trial ends now."""
        circuit = self._numbers.circuit
        if not self._ending:
            return circuit.rows(0.0)
        _, ends, logs = self._ending(after)
        parts = [ends * sum(self._scorer.indifferent.values()) * self._later.sum()]
        for name, rows in logs.items():
            later = (self._row(name) + np.arange(1.0, self._scorer.horizon)).minimum(
                len(rows) - 1.0
            )
            chosen = later.equals(np.arange(float(len(rows)))[:, None]) if len(rows) > 1 else 1.0
            parts.append(circuit.dot(rows, (self._later[None] * chosen).sum()))
        return circuit.join(parts).sum()

    @functools.cached_property
    def _going_readings(self) -> list[Outcomes]:
        return self._scorer.joint_sensor.going_on(self.joint_readings)

    def going_readings(self, after: Expect) -> Rows:
        """For each joint reading, the probability that it is seen and the trial goes on."""
        circuit = self._numbers.circuit
        return circuit.lookup(circuit.stack(list(map(after, self._going_readings))), self._phase)
