"""Policy selection: from expected free energies to the probability of each action."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.model.dynamic import Model
from aifsim.planning.expected_free_energy import TERMS, Scorer, at_random
from aifsim.planning.restricting import LegalActions, Restricting
from aifsim.planning.stopping import Stopping, reads_trial
from aifsim.roles.forecast import Forecaster, Question
from aifsim.roles.interfaces import Batch, Inference, LogOdds, Planner
from aifsim.simulation.choosing import narrowed
from aifsim.wording import amount, memory

if TYPE_CHECKING:
    import xarray


class Policies(NamedTuple):
    """The policies that a search of one run has scored, for `explain`.

    `logits` and `firsts` have an entry for each policy. `steps` takes the positions of some
    policies, and gives their (step, policy) actions, as indices into the allowed actions.
    """

    logits: Array  # precision times score, with any steps beyond those that `steps` gives
    firsts: Array  # each one's first action, as an index into the allowed actions
    steps: Callable[[Array], Array]  # from some of their positions to their (step, policy) actions
    log_total: float | None = None  # of exp(logit + ln habit), if there are others than these


class Lookahead(Planner):
    """The base of planners that weigh policies by their expected free energy G.

        Q(policy) = softmax(−precision · G(policy) + ln habit(its first action))

    An action's probability is the sum over the policies that begin with it. A subclass searches
    with `expand`, hands its logits to `decide`, and lists its `policies`. Its `options` are
    `ScoreOptions`, and it predicts through `inference`, whatever that is.

    It has `horizon`, the number of steps; `n_actions`, the number of allowed joint actions, which
    is the length of every action axis here; and `zeros`, an (action, 1) array.
    """

    takes_any_reading = True
    model: Model

    def __init__(self, model: Model, options: Any, inference: Inference) -> None:
        super().__init__(model, options, inference)
        self.scorer = Scorer(model, options)
        self.reads_novelty = not options.novelty.is_zero
        self.n_actions = len(self.scorer.allowed)
        timing, self.horizon = model.timing, self.scorer.horizon
        # For each step, the part of a question's context that has the step and its discount.
        self.ahead = [
            np.array([[k], [timing.discount**k]], np.float64) for k in range(self.horizon)
        ]
        circuit = Circuit()
        numbers = circuit.input(model.numbers.size)
        habits = [np.zeros(self.n_actions)]
        for control, row in zip(model.controls, model.actions[:, self.scorer.allowed], strict=True):
            if habit := model.priors.get(control.name):
                habits.append(habit.leaves.rows(numbers)[0].log()[row])  # type: ignore[arg-type]
        log_habit = circuit.stack(habits).transpose().sum()
        self._log_habit = circuit.compile(log_habit)
        usable = self._with_habits()
        logits = circuit.input(self.n_actions) + circuit.input(self.n_actions) + log_habit
        positions = np.full(model.actions.shape[1], self.n_actions)
        positions[self.scorer.allowed] = np.arange(self.n_actions)
        decision = circuit.join([logits, -math.inf])[positions]
        clock = circuit.input(1)
        if options.wander:
            wandering = at_random(model, options.wander_allowed or options.allowed)
            evenly = np.where(wandering, 0.0, -math.inf)
            decision = (clock < float(options.wander)).choose(evenly, decision)
        self._decide = circuit.compile(decision)
        self.tail = None
        if options.tail != "none":
            from aifsim.planning.tail import Tail  # it imports SciPy

            self.tail = Tail(self.scorer, inference)
        self._legal = LegalActions(
            model, inference, options.allowed, options.wander, options.wander_allowed, usable
        )
        self.restricts = self._legal.varies
        self.zeros = np.zeros((self.n_actions, 1))
        self._with_trial = None
        if reads_trial(model):
            circuit = Circuit()
            self._with_trial = circuit.compile([circuit.input(1), circuit.input(1)], integers=[0])

    def can_replay(self) -> bool:
        """Whether it is `replayable`, and has no tail."""
        return self.replayable and not self.tail

    def clock(self, batch: Batch) -> Array:
        """The (row, lane) clock of `batch`, with the trial as a second row if `until` reads it."""
        return self._with_trial(batch.clock, batch.trial)[0] if self._with_trial else batch.clock

    def _with_habits(self) -> Array:
        """1 for each joint action that the habits make possible."""
        model, usable = self.model, np.ones(self.model.actions.shape[1])
        for control, row in zip(model.controls, model.actions, strict=True):
            if habit := model.priors.get(control.name):
                usable *= ~habit.leaves.always_zero[0, row]
        if not usable[self.scorer.allowed].any():
            raise self.options.allowed.error("the habits give every allowed action probability 0.")
        return usable

    def log_habit(self, numbers: Array) -> Array:
        """(action, lane): ln E, the log prior of each allowed action, under a batch's `numbers`."""
        return self._log_habit(numbers)[0]

    def legal(self, belief: Array, readings: Array, batch: Batch) -> Array:
        return self._legal(belief, readings, batch)

    def log_prior(self, batch: Batch) -> Array:
        """(action, lane): `log_habit`, with -inf for an action that `batch` does not allow now."""
        habit = self.log_habit(batch.numbers)
        if batch.allowed is None:
            return habit
        return np.where(batch.allowed[self.scorer.allowed], habit, -np.inf)

    def decide(self, logits: Array, batch: Batch, later: Array | None = None) -> LogOdds:
        """The decision softmax(`logits` + `later` + ln habit), over the joint actions.

        Both arrays are (action, lane); `later` is the value of what follows each action, and is 0
        if left out. An action that is not allowed gets 0. Lanes of `batch` that are still wandering
        get equal shares.
        """
        later = self.zeros if later is None else later
        (logs,) = self._decide(batch.numbers, logits, later, batch.clock)
        return narrowed(logs, batch, self.restricts)

    def where_needed(
        self, logits: Callable[[Array, Batch], Array], belief: Array, batch: Batch
    ) -> Array:
        """Calls `logits(belief, batch)` on only the runs that will act on it. It is not replayable.

        The result is (action, lane), with zeros for a run that is at its trial's last tick,
        wandering or over.
        """
        idle = (
            batch.last
            | (batch.trial >= self.model.timing.trials)
            | (batch.clock < self.options.wander)
        )
        if not idle.any():
            return logits(belief, batch)
        result = np.zeros((self.n_actions, batch.lanes))
        lanes = np.flatnonzero(idle[0] == 0)
        if len(lanes):
            arrays = {
                key: getattr(batch, key).take(lanes, axis=-1)
                for key in ("runs", "numbers", "clock", "trial", "allowed")
                if getattr(batch, key) is not None
            }
            result[:, lanes] = logits(belief.take(lanes, axis=1), attrs.evolve(batch, **arrays))
        return result

    def forecaster(self, question: Question, scores: bool = True) -> Forecaster:
        """The inference plugin's forecaster for `question`, with advice if it is too large.

        If the answer begins with `scores`, those include any tail.
        """
        try:
            forecaster = self.inference.forecaster(question)
        except LimitError as error:
            mend = 'Use inference = "mean-field", or smaller clusters.'
            raise LimitError(f"looking ahead is too large: {error}. {mend}") from None
        return self.tail.added_to(forecaster, question) if self.tail and scores else forecaster

    def open_loop(self, detailed: bool = False) -> Forecaster:
        """A forecaster of scores that predicts without readings, and stops where the trial ends.

        Its answer has one row, −precision · G of the step. If `detailed`, it has a row for each
        term and source, without the precision. Otherwise an action that is illegal at a node below
        the root scores -inf.
        """
        endings = self.scorer.endings
        restricts = self.scorer.legality.varies and self.horizon > 1 and not detailed
        question = self.scorer.question(detailed, tallied=bool(endings), restricted=restricts)
        forecaster = self.forecaster(question, not detailed)
        if endings:
            forecaster = Stopping(forecaster, question, self.inference, endings)
        return Restricting(forecaster, self.n_actions) if restricts else forecaster

    def expand(
        self, forecaster: Forecaster, nodes: Array, batch: Batch, step: int
    ) -> tuple[Array, Array]:
        """Tries every allowed action at each of (row, node) `nodes`, with `forecaster`.

        `step` counts from 0, and the lanes of `batch` repeat along the nodes. It returns the (row,
        action, node) answers and the (row, action·node) children, with the node changing fastest.
        At the horizon's last step the children are not to be used.
        """
        grow = step + 1 < self.horizon
        context = self.clock(batch), self.ahead[step]
        return forecaster.expand(nodes, batch.numbers, *context, grow=grow)

    @functools.cached_property
    def detailed(self) -> Forecaster:
        """The open-loop forecaster that gives each term by source."""
        return self.open_loop(detailed=True)

    @abc.abstractmethod
    def policies(self, belief: Array, batch: Batch) -> Policies:
        """The policies that the search scores from `belief`, for a `batch` of one run."""

    def best_policies(self, belief: Array, batch: Batch) -> Array:
        """(step, first action, lane): what is fixed of the best policy that begins with an action.

        By default that is the action alone, whatever the `belief` of each lane of `batch`.
        """
        return np.arange(self.n_actions)[None, :, None].repeat(batch.lanes, axis=2)

    def terms(self, belief: Array, batch: Batch) -> dict[str, Array]:
        """The weighted terms of −G at `belief`, summed along `best_policies`, for `batch`."""
        nodes = np.tile(self.detailed.root(belief), self.n_actions)
        each = np.arange(nodes.shape[1])
        totals = np.zeros((len(TERMS), self.model.actions.shape[1], batch.lanes))
        for step, taken in enumerate(self.best_policies(belief, batch).reshape(-1, len(each))):
            context = self.clock(batch), self.ahead[step]
            answers, children = self.detailed.expand(nodes, batch.numbers, *context)
            by_source = answers[:, taken, each].reshape(len(TERMS), -1, self.n_actions, batch.lanes)
            totals[:, self.scorer.allowed] += by_source.sum(axis=1)
            nodes = children.take(taken * len(each) + each, axis=1)
        return dict(zip(TERMS, totals, strict=True))

    def _leading(self, belief: Array, batch: Batch, top: int, chosen: int) -> tuple[Array, ...]:
        """The (step, policy) actions, logits and probabilities of the policies to explain."""
        logits, firsts, steps, log_total = self.policies(belief, batch)
        weighed = logits + self.log_prior(batch)[firsts, 0]
        ranked = np.argsort(-weighed, kind="stable")
        ranked = ranked[np.isfinite(logits[ranked])]
        if batch.allowed is not None:
            ranked = ranked[batch.allowed[self.scorer.allowed[firsts[ranked]], 0] > 0]
        shown = np.arange(len(ranked)) < top
        shown[np.flatnonzero(self.scorer.allowed[firsts[ranked]] == chosen)[:1]] = True
        total = log_sum(weighed) if log_total is None else log_total
        return steps(ranked[shown]), logits[ranked[shown]], np.exp(weighed[ranked[shown]] - total)

    def explain(self, belief: Array, batch: Batch, top: int, chosen: int) -> xarray.Dataset:
        import xarray

        actions, logits, probabilities = self._leading(belief, batch, top, chosen)
        detailed = self.detailed
        lanes = np.arange(len(logits))
        nodes, steps, reached = np.repeat(detailed.root(belief), len(lanes), axis=1), [], []
        for step, taken in enumerate(actions):
            reached.append(
                detailed.reached(nodes) if isinstance(detailed, Stopping) else np.ones(len(lanes))
            )
            answers, children = detailed.expand(
                nodes, batch.numbers, self.clock(batch), self.ahead[step]
            )
            steps.append(answers[:, taken, lanes].reshape(len(TERMS), -1, len(lanes)))
            nodes = children[:, taken * len(lanes) + lanes]
        terms = np.array(steps).transpose(1, 3, 0, 2)
        precision = float(self.options.precision.array(batch.numbers).flat[0])
        score = logits / precision if precision else terms.sum(axis=(0, 2, 3))
        controls = self.model.controls
        indices = self.model.actions[:, self.scorer.allowed[actions]]
        labels = [
            np.array(c.labels, object)[rows.T] for c, rows in zip(controls, indices, strict=True)
        ]
        later = (
            score - terms.sum(axis=(0, 2, 3))
            if len(actions) < self.horizon or self.tail
            else np.zeros(len(lanes))
        )
        return xarray.Dataset(
            {
                "action": (("policy", "step", "control"), np.stack(labels, axis=-1)),
                "probability": ("policy", probabilities),
                "score": ("policy", score),
                "later": ("policy", later),
                "reached": (("policy", "step"), np.transpose(reached)),
                **{
                    name: (("policy", "step", "source"), term)
                    for name, term in zip(TERMS, terms, strict=True)
                },
            },
            {
                "policy": lanes,
                "step": np.arange(len(actions)),
                "control": [c.name for c in controls],
                "source": self.scorer.sources,
            },
        )


def refuse_size(count: float, what: str, limit: int, mend: str) -> None:
    """Raises `aifsim.LimitError` if a decision would take a `count` of things over `limit`.

    The message calls them `what`, and ends with the advice `mend`.
    """
    if count > limit:
        raise LimitError(
            f"each decision would take {amount(count)} {what} "
            f"({memory(8 * count)} of scores), past the limit of {limit:,}. {mend}"
        )


def log_sum(logits: Array) -> Array:
    """ln Σ exp(`logits`) over the first axis, added in order so that no batch changes it."""
    return np.asarray(np.logaddexp.reduce(logits, axis=0, initial=-math.inf))
