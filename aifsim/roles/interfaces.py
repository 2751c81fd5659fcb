"""What plugins implement.

A batch of runs goes through each method at once. Arrays are (row, lane): a lane is a run, or a
node of a planner's tree. Labels are int32 indices, and -1 is missing. One plugin object serves
all batches, perhaps on several threads, so whatever changes belongs in `Batch.memory`.
"""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import attrs

from aifsim.circuits.streams import Stream
from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.roles.forecast import Forecaster, Joint, PredictingForecaster, Question, compile_product

if TYPE_CHECKING:
    import xarray

    from aifsim.model.dynamic import Model
    from aifsim.model.kinds import AnyModel
    from aifsim.model.network import Answer, Network, Request
    from aifsim.model.variables import Label
    from aifsim.simulation.trace import Trace
    from aifsim.spec.agent_reading import AgentReader
    from aifsim.spec.entries import Entry


@attrs.define(eq=False)
class Batch:
    """One role's view of the runs being stepped. The scheduler updates the arrays in place."""

    runs: Array  # each lane's run
    numbers: Array  # what is learned or fitted; read it through a `Quantity` or a `Table`
    tick: Array  # (1, 1): runs on across trials
    clock: Array  # (1, lane): the tick within the trial
    trial: Array  # (1, lane)
    last: Array  # (1, lane): 1 where this tick ends a trial, and so has no action
    until: Array  # (1, lane): 1 where `until` holds, 0 where not, -1 where recorded data cannot say
    unanswered: Array  # (1, lane): 1 where recorded data has no choice at this tick
    applied: Array  # (control, lane): the actions that led to this tick; -1 at a trial's first
    stream: Stream  # the role's own random numbers
    record: frozenset[str] = frozenset()  # what the user asked to keep
    alike: bool = True  # false if runs may come to miss different readings while on a tape
    memory: dict[str, Any] = attrs.Factory(dict)
    notes: dict[str, Array] = attrs.Factory(dict)  # recorded at this tick as diagnostics
    # (joint action, lane): 1 for each action that may be taken now, or None for all. An
    # environment may set its own batch's in `observe`, and the agents' then have it.
    allowed: Array | None = None

    @property
    def lanes(self) -> int:
        """The number of runs."""
        return len(self.runs)

    def place(self, lane: int) -> tuple[int, int]:
        """The run that `lane` holds, and the tick."""
        return int(self.runs[lane]), int(self.tick[0, 0])


def _defines_methods(cls: type) -> bool:
    return any(hasattr(v, "__get__") for k, v in vars(cls).items() if not k.startswith("__"))


class Plugin:
    """The base of every role. `Options` is an attrs class, read from the spec by its fields' types.

    `replayable`, `trusted` and an environment's `reads_all` are promises about a class's methods.
    A subclass inherits them unless it defines a method of its own, other than `__init__`.
    """

    @attrs.frozen
    class Options:
        pass

    kinds: ClassVar[tuple[str, ...]] = ("dynamic",)
    # Every tick makes the same calls of programs and streams, and computes nothing else. The
    # first tick is then taped, and the rest are replayed without Python.
    replayable: ClassVar[bool] = False
    trusted: ClassVar[bool] = False  # what it returns need not be checked at each call
    smooth: bool = True  # false if sampling or pruning makes its results jump as numbers change
    # Of an agent, an inference plugin or a planner: whether a reading may be a number, or weights.
    takes_any_reading: ClassVar[bool] = False
    # Estimates for one run, by which batches are sized: working bytes, and rows of notes a tick.
    footprint = 0
    noted_rows = 0
    neural_rows = 0  # in place of those, if "neural" is recorded and it has such notes
    # For a note with several rows, the name of their axis; or of several, if all have `labels`.
    note_axes: ClassVar[Mapping[str, str | tuple[str, ...]]] = {}

    def __init__(self, model: Any, options: Any) -> None:
        """Keeps the `model` to work on, and the spec's `options` as an instance of `Options`."""
        self.model, self.options = model, options

    def __init_subclass__(cls) -> None:
        for promise in ("replayable", "trusted", "reads_all"):
            nearest = next(b for b in cls.__mro__ if promise in vars(b) or _defines_methods(b))
            setattr(cls, promise, vars(nearest).get(promise, False))

    def keeps(self, base: type, *methods: str) -> bool:
        """Whether this plugin's class inherits the named `methods` from `base` unchanged."""
        return all(getattr(type(self), name) is getattr(base, name) for name in methods)

    def labels(self, axis: str) -> Sequence[Label] | None:
        """The labels along an `axis` of its notes or counts, if it has any."""
        return None

    def can_replay(self) -> bool:
        """Whether `replayable` holds under these options."""
        return self.replayable


State: TypeAlias = dict[str, Array]  # an agent's (row, lane) arrays, by name


class LogOdds(NamedTuple):
    """A decision as the (joint action, lane) logs of its probabilities, plus any constant.

    No probability then rounds to 0, so a fit can score the most unlikely choice. An action at -inf
    is impossible, even in a lapse.
    """

    values: Array


class Step(NamedTuple):
    """What an agent makes of one tick."""

    state: State
    decision: Any = None  # (joint action, lane) probabilities, `LogOdds`, or a Gaussian `Control`
    notes: Mapping[str, Array] = {}  # recorded as diagnostics
    beliefs: Any = None  # stacked marginals, or a `Gaussian`, if it keeps any
    readings: Array | None = None  # to record: those it was given, with its `inner_readings`


class AgentPlugin(Plugin, abc.ABC):
    """An agent: a state, and one step from it."""

    decides = True  # false for one that only keeps beliefs
    learns_tables = False  # whether state["counts"] has the Dirichlet counts of `model.learned`
    # Whether it reads no modality's table. Only then may one have none, or no noise.
    model_free: ClassVar[bool] = False
    parts: Mapping[str, Plugin] = {}  # the plugins that it is made of, by role
    # The axes of any further counts by name, which follow those of `model.learned`.
    more_counts: Mapping[str, tuple[str, ...]] = {}
    learns_preferences: ClassVar[bool] = False  # whether it heeds `model.learned_preferences`
    takes_zero_counts: ClassVar[bool] = False  # whether a learned distribution's total may be 0
    episodic: ClassVar[bool] = False  # whether even a lone trial has a last tick, with no action
    choosing: ClassVar[Mapping[str, Any]] = {}  # its defaults for `choice` and `action_precision`
    least_probability: ClassVar[float] = 0.0  # which a fit adds to that of each choice

    @classmethod
    def read(cls, options: Any, model: Any, entry: Entry, reader: AgentReader) -> Any:
        """The options to be built with, once `options` have been read from the table `entry`.

        It is called as a spec loads, so it can check them against `model`, and read more with
        `reader`. The result is of an attrs class.
        """
        return options

    @classmethod
    def inner_readings(cls, entry: Entry, reader: AgentReader) -> dict[str, Sequence[Label]]:
        """By name, the labels of modalities to add to the model, for what happens inside a step.

        `entry` and `reader` are as for `read`. The world gives no such readings, and data may.
        """
        return {}

    @classmethod
    def inferred_readings(cls, options: Any) -> Collection[str]:
        """The modalities that data need not have if it has inner readings, under `options`."""
        return ()

    @abc.abstractmethod
    def start(self, batch: Batch) -> State:
        """The state before a run's first tick: (row, lane) arrays, for the runs of `batch`."""

    @abc.abstractmethod
    def step(self, state: State, readings: Array, actions: Array, batch: Batch) -> Step:
        """Takes `state` through one tick of the runs of `batch`, and returns a `Step`.

        `readings` are (modality, lane), and `actions` are the (control, lane) ones that led to
        them. The state lasts across trials. At a trial's first tick the actions are missing.
        """

    def explain(self, state: State, batch: Batch, top: int, chosen: int) -> xarray.Dataset:
        """What lay behind the last decision, from the `state` of a `batch` of one run.

        `top` and `chosen` are as for `Planner.explain`. If the result has no policies, as by
        default, the step's notes are shown.
        """
        import xarray

        return xarray.Dataset()

    def finish(self, state: State, actions: Array, batch: Batch) -> State:
        """The `state` once the runs of `batch` are over, whose last `actions` led to no step."""
        return state

    def revise(self, notes: Mapping[str, Array], trials: Array) -> None:
        """Corrects recorded (row, tick, lane) `notes` in place, where they depend on later ticks.

        `trials` has the (tick, lane) number of each trial. Only an `episodic` agent is asked.
        """

    def with_more_counts(self, counts: Mapping[str, Array]) -> dict[str, Any]:
        """The overlay that makes its spec start from these `counts`, named as in `more_counts`."""
        raise DataError(f"a spec cannot hold what this agent has learned of {', '.join(counts)}.")

    def adopt(self, state: State, other: AgentPlugin, batch: Batch) -> State:
        """The `state` of `other`, the same agent under other settings, as this one keeps it.

        `Agent.set` calls it, with this agent's `batch`.
        """
        return state

    def allows_missed_responses(self) -> bool:
        """Whether `step` takes -1 as an action within a trial, as recorded data may have it."""
        return True

    def can_replay(self) -> bool:
        """Whether it is `replayable`, and so is each of its `parts`."""
        return self.replayable and all(part.can_replay() for part in self.parts.values())


class Update(NamedTuple):
    """What `Inference.update` returns: the posterior `belief`, with flags and diagnostics."""

    belief: Any
    impossible: Array | None = None  # (1, lane): set where the model rules the readings out
    notes: Mapping[str, Array] = {}  # recorded as diagnostics


class Inference(Plugin, abc.ABC):
    """Keeps beliefs. For a dynamic model a belief is a float array whose rows only it reads."""

    keeps_logs = False  # whether a belief is the joint, coded as `toolkit.UnderflowGuard` has it
    counted: frozenset[str] = frozenset()  # the learned tables that have its `expected_counts`
    weighs_evidence = False  # whether it has `surprise` and `mixed`, to infer a missed action

    @abc.abstractmethod
    def initial(self, numbers: Array) -> Any:
        """The belief before the first readings, for as many lanes as `numbers` has."""

    @abc.abstractmethod
    def update(self, belief: Any, readings: Array, actions: Array, numbers: Array) -> Update:
        """The posterior, as an `Update`: `belief` conditioned on (modality, lane) `readings`.

            q(s) ∝ belief(s) · Πₘ Aₘ(readingₘ | s, actions)

        The (control, lane) `actions` are those that led to the readings. `numbers` has what is
        learned or fitted in each lane. A missing reading tells nothing. A plugin that
        `takes_any_reading` may get floats and further rows: see `Model.log_likelihoods`.
        """

    @abc.abstractmethod
    def predict(self, belief: Any, actions: Array, numbers: Array) -> Any:
        """The `belief` one tick later, after (control, lane) `actions`.

            q'(s') = Σₛ B(s' | s, actions) · belief(s)

        A missing action, -1, is every action alike; the result is used only if the model has
        `any_belief`. `numbers` has what is learned or fitted in each lane.
        """

    @abc.abstractmethod
    def marginals(self, belief: Any) -> Any:
        """Each factor's probabilities under `belief`, in the rows that `model.spans` gives.

        In a Gaussian model it is a `Gaussian`.
        """

    def adopt(self, belief: Any, other: Inference) -> Any:
        """A `belief` that the plugin `other` kept, for the same factors, in this plugin's form."""
        if type(other) is not type(self):
            raise DataError("this inference plugin cannot take over another's belief.")
        return belief

    def seeded(self, belief: Any, batch: Batch) -> Any:
        """The prior `belief` of a real tick of `batch`, with a seed for a plugin that samples.

        It may write over `belief`. The other methods draw from what it puts there.
        """
        return belief

    def shortfall(self, belief: Any, readings: Array, actions: Array, numbers: Array) -> str | None:
        """The error's text if an `update` of one lane was `impossible` by the plugin's own limits.

        `belief`, `readings`, `actions` and `numbers` are that update's. None blames the model.
        """
        return None

    def expected_counts(self, belief: Any, name: str) -> Array:
        """(leaf·value, lane): each cell's share in the posterior `belief`, for a table `counted`.

        `name` is a factor's, for its last move; or NAME_initial, for its first value in the trial.
        """
        raise NotImplementedError

    def surprise(self, update: Update) -> Array:
        """(1, lane): −ln P(readings) in one of its own `update`s, or an estimate of that."""
        return update.notes["surprise"]

    def mixed(self, beliefs: Sequence[Any], log_shares: Array) -> Any:
        """The mixture of posterior `beliefs`, by the (belief, lane) `log_shares`.

        The shares sum to 1. A belief whose share is 0 may hold anything.
        """
        raise NotImplementedError

    def stand_in(self) -> Inference:
        """The plugin that planners work with. If it is another, it `adopt`s each real belief."""
        return self

    # The rest treats the factors as independent. A plugin that knows better overrides `joint`
    # and `cluster`, and may override `forecaster` to plan faster.

    def joint(self, belief: Any, factors: tuple[str, ...]) -> Array:
        """(case, lane): `belief` over the named `factors` together, the last changing fastest."""
        if factors not in (products := vars(self).setdefault("_products", {})):
            products[factors] = compile_product(self.model, factors)
        return products[factors](self.marginals(belief))[0]  # type: ignore[no-any-return]

    def cluster(self, factor: str) -> tuple[str, ...]:
        """The names of the factors that are believed in jointly with `factor`, itself included."""
        return (factor,)

    @property
    def own_joint(self) -> Joint | None:
        """`joint`, or None if the plugin treats the factors as independent."""
        return None if self.keeps(Inference, "joint") else self.joint

    def forecaster(self, question: Question) -> Forecaster:
        """A `Forecaster` that answers a planner's `question` about each action, a step ahead."""
        return PredictingForecaster(
            self.model, question, self.predict, self.marginals, self.own_joint
        )


class Planner(Plugin, abc.ABC):
    """Weighs actions. One that cannot work with `inference` raises `aifsim.SpecError` here."""

    reads_novelty = True  # if not, learning need not keep it up to date
    restricts = False  # whether it has a `legal` of its own

    def __init__(self, model: Any, options: Any, inference: Inference) -> None:
        """Keeps `model`, `options`, and the `inference` plugin whose beliefs it will be given."""
        super().__init__(model, options)
        self.inference = inference

    @abc.abstractmethod
    def plan(self, belief: Any, batch: Batch) -> Any:
        """The (joint action, lane) probabilities at the posterior `belief`, for a `batch` of runs.

        They are in the order of `model.actions`, and may be given as `LogOdds`. In a Gaussian model
        it returns a `Control`.
        """

    def legal(self, belief: Any, readings: Array, batch: Batch) -> Array:
        """(joint action, lane): 1 for what `batch` allows and is legal at `belief` and `readings`.

        If the planner `restricts`, the agent calls this first, and `plan` gets the result as its
        batch's `allowed`.
        """
        raise NotImplementedError

    def explain(self, belief: Any, batch: Batch, top: int, chosen: int) -> xarray.Dataset:
        """The policies behind the decision at `belief`, for a `batch` of one run.

        They are the `top` most probable, and the best that begins with the joint action whose index
        is `chosen`. The result is as `aifsim.explain` describes it.
        """
        raise DataError("this planner scores no policies, so it has nothing to explain.")

    def terms(self, belief: Any, batch: Batch) -> dict[str, Array]:
        """The parts of each action's score at `belief`, by name, for a fit's regressors.

        Each is (joint action, lane), for the runs of `batch`. By default there are none.
        """
        return {}

    def facts(self) -> dict[str, int]:
        """Sizes for `aifsim check`, such as the number of policies."""
        return {}


class Outcome(NamedTuple):
    """What `Environment.observe` returns: a tick's `readings`, and what else the world tells."""

    readings: Array  # (modality, lane)
    states: Array | None = None  # (factor, lane), where the truth is known
    ended: Array | None = None  # (1, lane): set where the trial ends with these readings


class Environment(Plugin, abc.ABC):
    """The world. Its `model` is the agent's, with `environment.model` on top."""

    can_end = False  # whether it ever sets `Outcome.ended`
    sets_until = False  # whether it fills in `batch.until`, in place of the spec's condition
    reads_all = False  # whether no reading is ever missing, so that runs can share a covariance

    @abc.abstractmethod
    def start(self, batch: Batch) -> None:
        """Puts the first state of each run of `batch` in its `memory`."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> Outcome:
        """This tick's readings for each run of `batch`, as an `Outcome`."""

    @abc.abstractmethod
    def step(self, actions: Array, batch: Batch) -> Array | None:
        """Moves the runs of `batch` on a tick, under (control, lane) `actions`.

        Where `batch.last` is set it starts a new trial. It returns None, or other actions if those
        are the ones that were carried out.
        """


class Metric(Plugin, abc.ABC):
    """Sums up each run in a number, once a batch of runs is over."""

    automatic: ClassVar[bool] = False  # runs without being named in [metrics]
    repeatable: ClassVar[bool] = True  # false for one that measures time

    @abc.abstractmethod
    def measure(self, trace: Trace) -> Array | Mapping[str, Array]:
        """A number for each run of `trace`; or a dict of such arrays, which are named NAME.KEY.

        Where the metric does not apply it returns {}. A run that has nothing to measure is masked,
        as `trace.mean` and `trace.total` do it.
        """

    def describe(self) -> str:
        """What it measures, for tables and reports. By default, its docstring's first line."""
        return inspect.cleandoc(type(self).__doc__ or "").partition("\n")[0]

    def why_empty(self) -> str:
        """The error if every run is masked."""
        return "no run has a tick at which this can be measured."


class Query(Plugin, abc.ABC):
    """Answers questions about a Bayes net. One object serves all queries of its network.

    Soft evidence reaches it as an observed child in `model`. A plugin that `takes_weights` keeps
    its network, and reads `request.weights`.
    """

    kinds = ("network",)
    takes_weights: ClassVar[bool] = False
    model: Network

    @abc.abstractmethod
    def answer(self, request: Request) -> Answer:
        """The posteriors that `request` asks for."""


class Format(abc.ABC):
    """Translates between a file format and the tables of a spec."""

    Options = Plugin.Options
    suffixes: ClassVar[Sequence[str]]  # in lower case, with the dot

    @abc.abstractmethod
    def read(self, content: bytes, path: Path) -> dict[str, Any]:
        """The spec in a file's `content`, as TOML would parse it.

        It raises `aifsim.SpecError` for a mistake, naming `path` and the line.
        """

    def write(self, model: AnyModel, document: Mapping[str, Any]) -> str:
        """The text of a file that holds `model`, whose spec has the tables `document`."""
        raise DataError(f"{self.suffixes[0]} files can be read, but not written.")

    def read_data(self, content: bytes, path: Path, model: Model) -> Mapping[str, Sequence[Any]]:
        """The recorded data in the `content` of the file `path`, as columns with a row a tick.

        Each modality and control of `model` has a column of its labels, with None where one is
        missing. A row's action follows its readings. `trial` may number the trials, and any other
        column is as in a CSV file.
        """
        raise DataError(f"{path}: such a file holds a model, and no recorded data.")


Progress = Callable[[str, float], None]  # called with a task's name and the share of it done
