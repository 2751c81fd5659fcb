"""`aifsim.query`, and the other questions that a Bayes net answers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from aifsim import limits
from aifsim.compute.circuit import Circuit
from aifsim.compute.elimination import Elimination
from aifsim.compute.replay import Array
from aifsim.compute.tensors import Ring
from aifsim.errors import DataError, ImpossibleError, LimitError
from aifsim.model.factor import Factor
from aifsim.model.network import Answer, Network, Request
from aifsim.model.variables import Label
from aifsim.spec.entries import Entry
from aifsim.spec.loading import SpecLike, load
from aifsim.spec.scenario import Scenario
from aifsim.wording import amount, listing, memory

if TYPE_CHECKING:
    import pandas
    import xarray

Given = Mapping[str, Any] | None
Method = str | Mapping[str, Any] | None
_TREE_CELLS = 10**8  # up to here, a junction tree of the whole network pays for many marginals
_SMALL_TREE_CELLS = 10**6  # and up to here for any query, once there have been a few


@attrs.frozen(eq=False, repr=False)
class Posterior(Mapping[str, "xarray.DataArray"]):
    """Each target's marginal, by name."""

    network: Network
    arrays: dict[str, Array]  # the marginals without labels
    log_evidence: float | None  # None from a method that cannot tell
    method: str
    joint: Factor | None = None
    errors: dict[str, Array] | None = None  # a sampler's standard errors; "" has the joint's
    effective_samples: float | None = None
    steps: Sequence[str] = ()

    def __getitem__(self, name: str) -> xarray.DataArray:
        import xarray

        cells = self.arrays[name]
        return xarray.DataArray(
            cells, {name: list(self.network.variables[name].labels)}, [name], name
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def marginals(self) -> dict[str, dict[Label, float]]:
        return self.by_label(self.arrays)

    def by_label(self, arrays: Mapping[str, Array]) -> dict[str, dict[Label, float]]:
        variables = self.network.variables
        return {
            n: dict(zip(variables[n].labels, a.tolist(), strict=True))
            for n, a in arrays.items()
            if n
        }

    def __repr__(self) -> str:
        return f"<Posterior {self.marginals}>"


class Explanation(NamedTuple):
    labels: dict[str, Label]  # of every variable outside the evidence
    probability: float  # given the evidence
    log_probability: float


class Decision(NamedTuple):
    action: dict[str, Label]
    utility: float
    utilities: xarray.DataArray  # the expected reward of every action


def _open(spec: SpecLike, scenario: str | None) -> Scenario:
    chosen = load(spec).scenario(scenario)
    if chosen.model.kind != "network":
        raise chosen.entry.error(
            'this is not a network (kind = "network"). Use `aifsim infer` for a model over time.'
        )
    return chosen


def _evidence(network: Network, given: Given) -> dict[str, int]:
    evidence = {}
    for name, label in (given or {}).items():
        if (index := network.variable(name).find(label)) is None:
            raise DataError(network.variables[name].unknown(label))
        evidence[name] = index
    return evidence


def _names(network: Network, names: str | Iterable[str]) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else names
    return tuple(dict.fromkeys(network.variable(name).name for name in listed))


def _require_controls(network: Network, names: Iterable[str], evidence: Mapping[str, int]) -> None:
    if network.controls:
        for name in (
            network.controls.keys()
            & network.ancestors([*names, *evidence]).keys() - evidence.keys()
        ):
            raise DataError(
                f"the answer depends on the control {name}. Give it a label, or ask for the best "
                "action."
            )


def _impossible(scenario: Scenario, evidence: Mapping[str, int]) -> ImpossibleError:
    seen = [
        f"{name} = {scenario.model.variables[name].labels[index]!r}"
        for name, index in evidence.items()
    ]
    shown = ", ".join(seen[:12] + ["…"] * (len(seen) > 12))
    return ImpossibleError(
        f"{scenario.entry.source}: the evidence is impossible in this network: {shown}. Check it."
    )


def _default_method(scenario: Scenario, request: Request) -> str:
    asked = scenario.built["asked"] = scenario.built.get("asked", 0) + 1
    network: Network = scenario.model
    if request.joint or request.explain or (len(request.targets) < 8 and asked < 4):
        return "elimination"
    fits = network.cost <= (_TREE_CELLS if len(request.targets) >= 8 else _SMALL_TREE_CELLS)
    return "junction-tree" if fits else "elimination"


def _ask(scenario: Scenario, request: Request, method: Method) -> tuple[Answer, str]:
    method = method or _default_method(scenario, request)
    if (key := repr(method)) not in scenario.built:
        options = dict(method) if isinstance(method, Mapping) else method
        choice = scenario.choose("query", Entry(options, "", ("method",)), "elimination")
        scenario.built[key] = choice.build(scenario.model), choice.plugin.name
    plugin, name = scenario.built[key]
    try:
        answer: Answer = plugin.answer(request)
    except LimitError as error:
        others = '"elimination", or sample with ' * (name != "elimination")
        raise LimitError(
            f"{scenario.entry.source}: the query is too large for {name}: {error}. Use the method "
            f'{others}"likelihood-weighting".'
        ) from None
    if answer.log_evidence == -math.inf:
        raise _impossible(scenario, request.evidence)
    return answer, name


def _joint(network: Network, request: Request, by_scope: Mapping[tuple[str, ...], Array]) -> Array:
    """With an axis for every target, seen or not."""
    cells = np.zeros([network.variables[name].size for name in request.targets])
    place = tuple(request.evidence.get(name, slice(None)) for name in request.targets)
    hidden = tuple(name for name in request.targets if name not in request.evidence)
    cells[place] = np.reshape(by_scope.get(hidden, 1.0), np.shape(cells[place]))
    return cells


def query(
    network: SpecLike,
    variables: str | Iterable[str] | None = None,
    given: Given = None,
    *,
    method: Method = None,
    joint: bool = False,
    explain: bool = False,
    scenario: str | None = None,
) -> Posterior:
    """The posteriors of `variables`, or of all, given labels by name.

    `method` is a query plugin's name, or a dict such as {"use": "gibbs", "samples": 10_000}.
    """
    chosen = _open(network, scenario)
    model: Network = chosen.model
    evidence = _evidence(model, given)
    request = Request(
        _names(model, variables) if variables else tuple(model.tables), evidence, joint, explain
    )
    _require_controls(model, request.targets, evidence)
    # A control that nothing asked about depends on may take any value.
    request = request._replace(evidence=dict.fromkeys(model.controls, 0) | evidence)
    cases = math.prod(model.variables[n].size for n in request.targets) if joint else 0
    if cases > limits.JOINT_STATES or (joint and len(request.targets) > 32):
        raise LimitError(
            f"the joint has {amount(cases)} cases ({memory(8 * cases)}), past the limit of "
            f"{limits.JOINT_STATES:,}. "
            'Name fewer variables, or draw samples, as "likelihood-weighting" does.'
        )
    answer, name = _ask(chosen, request, method)
    factor = errors = None
    if joint:
        cells = _joint(model, request, answer.posteriors)
        axes = range(len(request.targets))
        arrays = {
            n: cells.sum(axis=tuple(k for k in axes if k != axis))
            for axis, n in enumerate(request.targets)
        }
        labels = {n: model.variables[n].labels for n in request.targets}
        seen = {n: model.variables[n].labels[k] for n, k in evidence.items() if n not in labels}
        factor = Factor.of(cells, labels).given(seen)
        errors = (
            None
            if answer.errors is None
            else {"": _joint(model, request, {(): np.zeros(1), **answer.errors})}
        )
    else:
        arrays = {
            n: 1.0 * (np.arange(model.variables[n].size) == evidence[n])
            if n in evidence
            else answer.posteriors[n,]
            for n in request.targets
        }
        if answer.errors is not None:
            errors = {n: answer.errors.get((n,), 0 * cells) for n, cells in arrays.items()}
    log_evidence = 0.0 if not evidence and answer.log_evidence is not None else answer.log_evidence
    return Posterior(
        model, arrays, log_evidence, name, factor, errors, answer.effective_samples, answer.steps
    )


def most_probable(
    network: SpecLike, given: Given = None, *, scenario: str | None = None
) -> Explanation:
    """The most probable explanation: the likeliest labels of all the other variables together."""
    chosen = _open(network, scenario)
    model: Network = chosen.model
    evidence, circuit = _evidence(model, given), Circuit()
    _require_controls(model, model.variables, evidence)
    log_evidence = _ask(chosen, Request((), evidence), "elimination")[0].log_evidence or 0.0
    try:
        whole = Elimination(
            model.tensors(circuit, model.order, evidence, Ring.MAX_PLUS), (), Ring.MAX_PLUS
        )
        tensors = [whole.result, *(part for join in whole.joins for part in join.parts)]
        computed = [tensor for tensor in tensors if tensor.constants is None]
        outputs = circuit.compile(*([tensor.rows()] for tensor in computed))()
    except LimitError as error:
        raise LimitError(
            f"the query is too large: {error}. Give more evidence, or ask for marginals by "
            '"likelihood-weighting".'
        ) from None
    cells = {t: np.asarray(t.cells) for t in tensors} | {
        t: a.reshape(t.shape) for t, a in zip(computed, outputs, strict=True)
    }
    best: dict[Any, int] = {}
    for join in reversed(whole.joins):
        sizes = {
            dim: size for part in join.parts for dim, size in part.sizes.items() if dim not in best
        }
        total = np.zeros(list(sizes.values()))
        for part in join.parts:
            free = [dim for dim in part.dims if dim in sizes]
            sliced = cells[part][tuple(best.get(dim, slice(None)) for dim in part.dims)]
            ordered = np.transpose(sliced, [free.index(dim) for dim in sizes if dim in free])
            total = total + ordered.reshape(
                [size if dim in free else 1 for dim, size in sizes.items()]
            )
        best |= zip(sizes, map(int, np.unravel_index(total.argmax(), total.shape)), strict=True)
    log = min(float(cells[whole.result]) - log_evidence, 0.0)
    labels = {
        name: variable.labels[best[name]]
        for name, variable in model.variables.items()
        if name in best
    }
    return Explanation(labels, math.exp(log), log)


def d_separated(
    network: SpecLike,
    some: str | Iterable[str],
    others: str | Iterable[str],
    given: str | Iterable[str] = (),
    *,
    scenario: str | None = None,
) -> bool:
    """Whether the graph alone makes `some` independent of `others`, once `given` are known."""
    model: Network = _open(network, scenario).model
    return model.separated(*(_names(model, names) for names in (some, others, given)))


def sample(
    network: SpecLike,
    count: int,
    given: Given = None,
    *,
    seed: int = 0,
    scenario: str | None = None,
) -> pandas.DataFrame:
    """Forward samples, a row each. Only variables with no parents, and controls, can be given."""
    import pandas

    chosen = _open(network, scenario)
    model: Network = chosen.model
    evidence = _evidence(model, given)
    _require_controls(model, model.variables, evidence)
    if wrong := [name for name in evidence if model.parents(name)]:
        raise DataError(
            f"forward samples cannot be conditioned on {listing(wrong)}, below other variables. "
            'Query with "likelihood-weighting".'
        )
    if not 1 <= count <= (most := limits.RECORDED_BYTES // (8 * len(model.variables))):
        raise DataError(f"the number of samples must be from 1 to {most:,}, not {count:,}.")
    parts = list(model.draw(model.order, evidence, count, seed))
    if parts[0][1][0] == -math.inf:
        raise _impossible(chosen, evidence)
    return pandas.DataFrame(
        {
            name: pandas.Categorical.from_codes(
                np.concatenate([rows[name] for rows, _ in parts]),
                pandas.Index(np.array(variable.labels)),
            )
            for name, variable in model.variables.items()
        }
    )


def decide(
    network: SpecLike, given: Given = None, *, method: Method = None, scenario: str | None = None
) -> Decision:
    """The labels of the controls with the highest expected sum of rewards."""
    import xarray

    chosen = _open(network, scenario)
    model: Network = chosen.model
    evidence = _evidence(model, given)
    controls = [model.variables[name] for name in model.controls if name not in evidence]
    if not (controls and model.rewards):
        raise chosen.entry.error(
            "a decision needs [controls.NAME] left to choose, and [rewards.NAME]."
        )
    names = [control.name for control in controls]
    for name in names:
        if unknown := [p.name for p in model.controls[name] if p.name not in evidence]:
            raise DataError(f"{name} is chosen once {listing(unknown)} is known. Give it a label.")
    if later := [seen for seen in evidence if not model.ancestors([seen]).keys().isdisjoint(names)]:
        raise DataError(
            f"{listing(later)} follows from the action, so it cannot be evidence for choosing it."
        )
    if math.prod(control.size for control in controls) > limits.ACTIONS:
        raise LimitError(
            f"the controls have more than the limit of {limits.ACTIONS:,} joint actions."
        )
    utilities = np.zeros([control.size for control in controls])
    for action in itertools.product(*(range(control.size) for control in controls)):
        for table in model.rewards.values():
            reads = table.tree.reads
            request = Request(
                tuple(p.name for p in reads),
                evidence | dict(zip(names, action, strict=True)),
                joint=True,
            )
            chances = _joint(model, request, _ask(chosen, request, method)[0].posteriors)
            utilities[action] += (chances * table.over(reads)[..., 0]).sum()
    best = np.unravel_index(utilities.argmax(), utilities.shape)
    labelled = xarray.DataArray(
        utilities, {c.name: list(c.labels) for c in controls}, names, "utility"
    )
    return Decision(
        {c.name: c.labels[k] for c, k in zip(controls, best, strict=True)},
        float(utilities.max()),
        labelled,
    )
