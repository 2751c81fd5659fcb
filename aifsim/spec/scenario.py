"""One scenario, read in full: its models, its plugins and how it is run."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, TypeVar, TypeVarTuple

import attrs
from attrs.validators import ge, gt, le

from aifsim import limits
from aifsim.circuits.tracing import passes
from aifsim.errors import DataError, LimitError, PluginError
from aifsim.model.dynamic import Model, Timing
from aifsim.model.gaussian import LinearModel, TimedModel
from aifsim.model.kinds import AnyModel
from aifsim.model.numbers import Numbers, Quantity
from aifsim.model.table import Table
from aifsim.roles.guard import blame
from aifsim.roles.interfaces import AgentPlugin, Environment, Metric
from aifsim.roles.registry import ROLES, Registry
from aifsim.spec.agent_reading import AgentReader
from aifsim.spec.configured import Configured
from aifsim.spec.data import DataSettings, read_data_settings
from aifsim.spec.dynamic import require_labels, require_likelihoods
from aifsim.spec.entries import Entry
from aifsim.spec.fit import FitSettings, read_fit_settings
from aifsim.spec.kinds import KINDS, Kind
from aifsim.spec.known_models import KnownModels
from aifsim.spec.options import read_options
from aifsim.spec.overlays import Document, as_table, overlay
from aifsim.spec.policies import spans_trials
from aifsim.spec.until import read_until, with_until
from aifsim.spec.variables import check_name, members, read_parameters

Built = TypeVar("Built")
Arguments = TypeVarTuple("Arguments")
_COUNT = [ge(1), le(limits.COUNT)]
Group = Literal[
    "states", "observations", "actions", "beliefs", "decisions", "reference", "diagnostics",
    "metrics", "counts", "policies", "neural",
]  # fmt: skip


@attrs.frozen
class Settings:
    """[run]"""

    ticks: int = attrs.field(default=100, validator=_COUNT)
    trials: int = attrs.field(default=1, validator=_COUNT)
    runs: int = attrs.field(default=1, validator=_COUNT)
    seed: int = attrs.field(default=0, validator=ge(0))
    discount: float = attrs.field(default=1.0, validator=[ge(0), le(1)])
    until: Entry | None = None
    record: tuple[Group, ...] = (
        "states", "observations", "actions", "beliefs", "decisions", "reference", "diagnostics",
    )  # fmt: skip
    batch: int | None = attrs.field(default=None, validator=attrs.validators.optional(gt(0)))


@attrs.frozen
class Choosing:
    """The keys that every agent takes, which turn its decision into an action."""

    choice: Literal["best", "sample"] = "best"
    lapse: Quantity = Quantity.option(0.0, 0, 1)
    action_precision: Quantity = Quantity.option(1.0, 0)


@attrs.frozen
class Role:
    """[agent] or [reference]"""

    agent: Configured[AgentPlugin]
    choosing: Choosing

    @property
    def parts(self) -> dict[str, Configured[Any]]:
        """The plugins among the agent's options, such as its inference and planner."""
        return parts_of(self.agent)


@attrs.define(eq=False, repr=False)
class Scenario:
    """A spec that has been read: the agent's `model`, the `world`, and the plugins chosen."""

    name: str
    document: Document
    entry: Entry
    registry: Registry
    model: AnyModel
    world: AnyModel  # the model that the environment follows
    numbers: Numbers
    settings: Settings
    data: DataSettings = attrs.Factory(DataSettings)
    fit: FitSettings = attrs.Factory(FitSettings)
    until: Table | None = None
    environment: Configured[Environment] = attrs.field(default=None)  # of one that can be run
    roles: dict[str, Role] = attrs.Factory(dict)
    # By name, then by member: the key of one that is not a family is "".
    metrics: dict[str, dict[str, Configured[Metric]]] = attrs.Factory(dict)
    _built: dict[Any, Any] = attrs.field(factory=dict, init=False)

    def built(
        self, build: Callable[[Scenario, *Arguments], Built], *arguments: *Arguments
    ) -> Built:
        """`build(self, *arguments)`, which is called only once."""
        if (key := (build, *arguments)) not in self._built:
            self._built[key] = build(self, *arguments)
        return self._built[key]  # type: ignore[no-any-return]

    @property
    def description(self) -> str:
        """Its own, or else the spec's."""
        return str(self.document.get("description", ""))

    def rerun(self, document: Document) -> Scenario:
        """For a `document` that differs only in run.runs and run.seed. It shares what is built."""
        other = copy.copy(self)
        other.document = document
        other.entry = attrs.evolve(self.entry, value=self.entry.value | {"run": document["run"]})
        given = read_options(Settings, other.entry["run"], Numbers())
        other.settings = attrs.evolve(self.settings, runs=given.runs, seed=given.seed)
        return other

    def for_any_belief(self, infers_actions: bool = False) -> Scenario:
        """The same scenario, in which a discrete model has `any_belief`, and `infers_actions`."""
        if not isinstance(self.model, Model) or (self.model.any_belief and not infers_actions):
            return self
        model = attrs.evolve(self.model, any_belief=True, infers_actions=infers_actions)
        return attrs.evolve(self, model=model)

    def weighing(self, names: Iterable[str]) -> Scenario:
        """The same scenario, in which the modalities `names` too may have weights as readings."""
        model, wanted = self.model, {*names}
        if not isinstance(model, Model) or wanted <= {*model.weighted}:
            return self
        for role in self.roles.values():
            for each in (part.plugin for part in (role.agent, *role.parts.values())):
                if each.role != "planner" and not getattr(each.factory, "takes_any_reading", False):
                    raise DataError(
                        f"the {each.role} {each.name!r} takes labels, and the reading of "
                        f"{min(wanted)} is weights. Give a label, or choose another {each.role}."
                    )
        return attrs.evolve(self, model=model.weighing(wanted))

    @property
    def over_time(self) -> TimedModel:
        """The agent's model, for a command that needs one with ticks."""
        if not isinstance(self.model, Model | LinearModel):
            raise self.entry.error(
                "a network has no time, so it cannot be run. Use `aifsim query`."
            )
        return self.model

    def model_as(self, kind: type[Built]) -> Built:
        """The agent's model, for a caller that has already made sure of its `kind`."""
        assert isinstance(self.model, kind)
        return self.model

    @property
    def timed_world(self) -> TimedModel:
        """`world`, in a scenario that has ticks."""
        assert isinstance(self.world, Model | LinearModel)
        return self.world

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r} of {self.model!r}>"

    def choose(
        self, role: str, entry: Entry, default: str = "", besides: Collection[str] = ()
    ) -> Configured[Any]:
        """The plugin of a `role`, or its `default`, from "name" or { use = "name", option = … }.

        That is the value of `entry`, which may have the keys `besides` too.
        """
        if entry and not isinstance(entry.value, str | dict):
            raise entry.mismatch('a name, or a table such as { use = "name" }')
        if isinstance(entry.value, str):
            entry = attrs.evolve(entry, value=as_table(entry.value))
        name = entry["use"].text() if entry["use"] or not default else default
        if not (plugin := self.registry.plugins[role].get(name)):
            raise entry.error(self.registry.unknown(role, name))
        factory: Any = plugin.factory
        if self.model.kind not in factory.kinds:
            others = self.registry.plugins[role].values()
            fitting = ", ".join(o.name for o in others if self.model.kind in o.factory.kinds)  # type: ignore[attr-defined]
            raise entry.error(
                f"the {role} {name!r} does not work on a {self.model.kind} model. Use one of: "
                f"{fitting}."
            )
        try:
            besides = ("use", *besides)
            options = read_options(factory.Options, entry, self.numbers, besides, self._part)
        except (NameError, TypeError) as error:
            raise PluginError(
                f"the Options of the {role} plugin {name!r} are faulty: {error!r}"
            ) from error
        return Configured(plugin, options, entry, bool(entry["use"]))

    def _part(self, base: type, entry: Entry) -> Configured[Any]:
        role = next(name for name, (_, each) in ROLES.items() if each is base)
        return self.choose(role, entry, kind_of(self.entry).defaults.get(role, ""))


def kind_of(spec: Entry) -> Kind:
    return KINDS[spec["kind"].text(KINDS) if spec["kind"] else "dynamic"]


def role_entry(spec: Entry, role: str) -> Entry:
    """The reference has the agent's value for each key that it leaves out.

    One that names an inference plugin or a planner, and no `use`, is the default agent.
    """
    agent, own = (as_table(spec[name].value) or {} for name in ("agent", role))
    if role == "reference" and isinstance(own, dict) and own.keys() & {"inference", "planner"}:
        own = {"use": kind_of(spec).defaults["agent"]} | own
    return attrs.evolve(spec[role], value=overlay({role: agent}, {role: own}, spec.source)[role])


def read_scenario(
    name: str,
    document: Document,
    source: str,
    registry: Registry,
    recorded: TimedModel | None = None,
    numbers: Numbers | None = None,
    level: int = 0,
    known: KnownModels | None = None,
) -> Scenario:
    """Reads and checks `document`. Errors name `source`, and plugins come from `registry`.

    A number in it may be `Traced`, and what depends on that then varies, as rows of `numbers`.
    For recorded data only the agent is read, and `recorded` is the model whose `until` it takes.
    A spec inside `level` others adds to their `numbers`. A model that is `known` is not read again.
    """
    spec = Entry(document, source)
    kind = kind_of(spec)
    spec.table(("format", "kind", "description", *kind.model_sections, *kind.other_sections))
    if spec["description"]:
        spec["description"].text()
    spec = spec.within(read_parameters(spec))
    numbers = numbers or Numbers()
    settings = read_options(Settings, spec["run"], numbers)
    if settings.ticks * settings.trials > limits.COUNT:
        raise spec["run"].error(f"a run is past the limit of {limits.COUNT:,} ticks.", LimitError)
    if settings.until and settings.until.value is False:
        settings = attrs.evolve(settings, until=None)
    ends_early = bool(settings.until or getattr(recorded, "until", None))
    roles = {role: role_entry(spec, role) for role in _roles(spec)}
    agents = _agent_classes(spec, roles.values(), registry) if kind.defaults else []
    has_end = any(agent.episodic for agent, _ in agents)
    has_end |= any(map(spans_trials, roles.values()))
    timing = Timing(settings.ticks, settings.trials, settings.discount, ends_early, has_end)
    spec, inner = _with_inner(spec, agents, AgentReader(Numbers(), registry, level, read_scenario))
    model, scope = (known or KnownModels()).read(kind, spec, timing, numbers)
    model = attrs.evolve(model, inner=inner) if inner else model
    scenario = Scenario(
        name, document, spec.within(scope), registry, model, model, numbers, settings
    )
    scenario.data = read_data_settings(scenario.entry["data"])
    if not kind.defaults:
        return scenario
    if recorded is None:
        _read_world(scenario, spec, kind)
    elif ends_early and isinstance(recorded, Model):
        partial = recorded.until_is_partial
        scenario.model = attrs.evolve(model, until=recorded.until, until_is_partial=partial)
    if isinstance(scenario.model, Model):
        scenario.model.ending  # noqa: B018  (it may claim rows of `numbers`, whose size is then fixed)
    if recorded is not None and spec["metrics"]:
        _read_metrics(scenario, scenario.entry["metrics"])
    scenario.fit = read_fit_settings(spec["fit"])
    reader = AgentReader(numbers, registry, level, read_scenario)
    for role, entry in roles.items():
        scenario.roles[role] = _read_role(scenario, entry.within(scope), kind, reader)
    return scenario


def _roles(spec: Entry) -> tuple[str, ...]:
    return ("agent", "reference") if spec["reference"] else ("agent",)


def _agent_classes(
    spec: Entry, roles: Iterable[Entry], registry: Registry
) -> list[tuple[type[AgentPlugin], Entry]]:
    """Those that are named, with their tables. Mistakes are left for `_read_role` to word."""
    found: list[tuple[Any, Entry]] = []
    for entry in roles:
        name = entry.value.get("use") if isinstance(entry.value, dict) else None
        if plugin := registry.plugins["agent"].get(str(name)):
            found.append((plugin.factory, entry))
    kind = spec["kind"].value or "dynamic"
    return [(agent, entry) for agent, entry in found if kind in agent.kinds]


def _with_inner(
    spec: Entry, agents: list[tuple[type[AgentPlugin], Entry]], reader: AgentReader
) -> tuple[Entry, frozenset[str]]:
    """The spec with the agents' inner modalities, which tell other agents nothing; their names."""
    inner = {
        name: {"values": list(labels), "table": "uniform"}
        for agent, entry in agents
        for name, labels in agent.inner_readings(entry, reader).items()
    }
    if not inner:
        return spec, frozenset()
    for name in inner.keys() & spec["modalities"].table():
        raise spec["modalities"][name].error("the agent adds a modality of this name. Rename it.")
    modalities = (spec["modalities"].value or {}) | inner
    return attrs.evolve(spec, value=spec.value | {"modalities": modalities}), frozenset(inner)


def _read_world(scenario: Scenario, spec: Entry, kind: Kind) -> None:
    """And what reads its true states: the end of a trial, and the metrics."""
    model, scope = scenario.over_time, scenario.entry.scope
    environment = attrs.evolve(spec["environment"], value=as_table(spec["environment"].value))
    changes, learns = environment["model"], bool(getattr(model, "learned", ()))
    if changes or learns:
        changes.table(kind.model_sections)
        place = spec.source + ", with environment.model" * bool(changes)
        world = Entry(overlay(spec.value, changes.value or {}, place), place)
        world = world.within(read_parameters(world))
        scenario.world, scope = kind.read(world, model.timing, scenario.numbers, True)
        if inner := getattr(model, "inner", None):
            scenario.world = attrs.evolve(scenario.world, inner=inner)  # type: ignore[call-arg, unused-ignore]
        if difference := model.interface_difference(scenario.world):
            raise changes.error(f"{difference} The world and the agent must agree on them.")
    if until := scenario.settings.until:
        scenario.until = read_until(until, scope)
        scenario.model = with_until(
            scenario.model_as(Model), until, scenario.entry.scope, scope, scenario.until
        )
    scenario.environment = scenario.choose(
        "environment", environment.within(scope), kind.defaults["environment"], ["model"]
    )
    _read_metrics(scenario, spec.within(scope)["metrics"])


def parts_of(agent: Configured[AgentPlugin]) -> dict[str, Configured[Any]]:
    options = attrs.asdict(agent.options, recurse=False)
    return {key: value for key, value in options.items() if isinstance(value, Configured)}


def _check_readings(model: Model, spec: Entry, agent: Configured[AgentPlugin]) -> None:
    """The agent and its parts must be able to take each modality."""
    for plugin in (each.plugin for each in (agent, *parts_of(agent).values())):
        if plugin.role == "planner" and not model.controls:
            continue
        if not getattr(plugin.factory, "takes_any_reading", False):
            user = f"the {plugin.role} {plugin.name!r}"
            require_labels(model, spec, user, f", or choose another {plugin.role}")
    require_likelihoods(model, spec, f"the agent {agent.plugin.name!r}")
    for quadrature in model.quadratures.values() if model.controls else ():
        quadrature.prepare()


def _read_role(scenario: Scenario, entry: Entry, kind: Kind, reader: AgentReader) -> Role:
    keys = attrs.fields_dict(Choosing)
    agent = scenario.choose("agent", entry, kind.defaults["agent"], keys)
    factory: Any = agent.plugin.factory
    if isinstance(scenario.model, Model) and not factory.model_free:
        _check_readings(scenario.model, scenario.entry, agent)
    for name in getattr(scenario.model, "learned_preferences", ()):
        if entry.keys == ("agent",) and not factory.learns_preferences:
            raise entry.error(
                f"the agent {agent.plugin.name!r} cannot learn the preferences of {name}. Remove "
                '`learn_preference`, or use "spm".'
            )
    for item in () if factory.takes_zero_counts else getattr(scenario.model, "learned", ()):
        if not passes(item.totals > 0):
            raise entry.error(
                f"the agent {agent.plugin.name!r} needs `counts` above 0, and {item.name} has 0. "
                'Give it a small number. Only "spm" takes 0.'
            )
    own = attrs.fields_dict(type(agent.options))  # a plugin may have a `lapse` of its own
    with blame(agent.plugin, "read"):
        agent = attrs.evolve(
            agent, options=factory.read(agent.options, scenario.model, entry, reader)
        )
    given = {k: entry[k].value for k in keys.keys() - own.keys() if entry[k]}
    entry = attrs.evolve(entry, value={**factory.choosing, **given})
    for key in ("lapse", "action_precision"):
        if entry[key] and not isinstance(scenario.model, Model):
            raise entry[key].error("only a dynamic model has actions to choose among. Remove it.")
    return Role(agent, read_options(Choosing, entry, scenario.numbers))


def _read_metrics(scenario: Scenario, section: Entry) -> None:
    section = section.within(attrs.evolve(section.scope, has_past=True))
    for name, entry in section.table().items():
        check_name("run/" if name == "run" else name, entry)
        family = members(attrs.evolve(entry, value=as_table(entry.value)))
        scenario.metrics[name] = {}
        if isinstance(entry.value, dict) and entry["description"]:
            entry["description"].text()
        for key, member in family.items():
            check_name(".".join((name, *key)), entry)
            scenario.metrics[name]["_".join(key)] = scenario.choose(
                "metric", member, besides=["for_each", "description"]
            )
    for name, plugin in scenario.registry.plugins["metric"].items():
        factory: Any = plugin.factory
        if (
            factory.automatic
            and scenario.model.kind in factory.kinds
            and name not in scenario.metrics
        ):
            scenario.metrics[name] = {"": scenario.choose("metric", section[name], name)}
