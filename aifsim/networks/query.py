"""`aifsim.query` and `aifsim.d_separated`"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.display import Block, displayed
from aifsim.errors import LimitError
from aifsim.model.factor import Factor
from aifsim.model.network import Network, Request
from aifsim.model.variables import Label, Variable
from aifsim.networks.decide import values_of_information
from aifsim.networks.evidence import Given
from aifsim.networks.methods import Inquiry, Method
from aifsim.networks.narration import preamble
from aifsim.spec.loading import SpecLike
from aifsim.wording import amount, memory

if TYPE_CHECKING:
    import xarray


@displayed
@attrs.frozen(eq=False, repr=False)
class Posterior(Mapping[str, "xarray.DataArray"]):
    """What `aifsim.query` returns: a mapping from each target's name to its labelled marginal.

    `log_evidence` is ln P(evidence), and `method` names the plugin that answered. `joint`,
    `steps` and `value_of` are there if they were asked for. A sampler adds its standard `errors`
    and `effective_samples`.
    """

    network: Network
    arrays: dict[str, Array]  # the marginals without labels
    log_evidence: float | None  # None from a method that cannot tell
    method: str
    joint: Factor | None = None
    errors: dict[str, Array] | None = None  # a sampler's standard errors; "" has the joint's
    effective_samples: float | None = None
    steps: Sequence[str] = ()
    value_of: dict[str, float] = attrs.Factory(dict)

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
        """The probabilities as plain dicts, by variable and then by label."""
        return self.by_label(self.arrays)

    def by_label(self, arrays: Mapping[str, Array]) -> dict[str, dict[Label, float]]:
        """Vectors by variable, such as `arrays` or `errors`, as plain dicts by label."""
        variables = self.network.variables
        return {
            n: dict(zip(variables[n].labels, a.tolist(), strict=True))
            for n, a in arrays.items()
            if n
        }

    def _blocks(self) -> Iterable[Block]:
        from aifsim.networks.blocks import posterior_blocks

        return posterior_blocks(self)

    def __repr__(self) -> str:
        return f"<Posterior {self.marginals}>"


def _certain(variable: Variable, index: int) -> Array:
    cells = np.zeros(variable.size)
    cells[index] = 1
    return cells


def _conditions(inquiry: Inquiry, targets: Sequence[str]) -> tuple[dict[str, Label], list[str]]:
    """For a joint's title: the labels that were seen, and the other conditions as text."""
    variables = inquiry.network.variables
    labels = {name: variables[name].labels[k] for name, k in inquiry.evidence.items()}
    others = [f"do({name}={labels.pop(name)})" for name in inquiry.intervened]
    others += [f"soft({name})" for name in inquiry.weights]
    return {name: label for name, label in labels.items() if name not in targets}, others


def query(
    network: SpecLike,
    variables: str | Iterable[str] | None = None,
    given: Given = None,
    *,
    do: Given = None,
    value_of: str | Iterable[str] = (),
    method: Method = None,
    joint: bool = False,
    explain: bool = False,
    scenario: str | None = None,
) -> Posterior:
    """The posterior P(variable | evidence) of some variables of a Bayes net, as a `Posterior`.

    `network` is a spec, under `scenario` if one is named. `variables` are one name or several; by
    default, all. `given` maps variables to their observed labels, or to weights by label, which are
    a likelihood. `do` maps variables to labels that an intervention sets, whatever their parents.

    `value_of` names variables, and the result's `value_of` then says what seeing each is worth to
    the network's decision. They are also the default `variables`.

    `method` is a query plugin's name, or a dict such as {"use": "gibbs", "samples": 10_000}. The
    default is exact: variable elimination, or a junction tree where that pays. With `joint` the
    result also has the variables' joint posterior, and with `explain` the steps of the elimination.
    """
    inquiry = Inquiry(network, scenario, given, do)
    model, evidence = inquiry.network, inquiry.evidence
    valued = inquiry.names(value_of) if value_of else ()
    targets = inquiry.names(variables) if variables else valued or tuple(inquiry.original.tables)
    values = values_of_information(inquiry, valued, method) if valued else {}
    inquiry.require_controls(targets)
    # A control that nothing asked about depends on may take any value.
    request = Request(targets, dict.fromkeys(model.controls, 0) | evidence, joint, explain)
    cases = math.prod(model.variables[n].size for n in targets) if joint else 0
    if cases > limits.JOINT_STATES or (joint and len(targets) > 32):
        raise LimitError(
            f"the joint has {amount(cases)} cases ({memory(8 * cases)}), past the limit of "
            f"{limits.JOINT_STATES:,}. "
            'Name fewer variables, or draw samples, as "likelihood-weighting" does.'
        )
    answer, name = inquiry.ask(request, method)
    factor = errors = None
    if joint:
        cells, axes = inquiry.whole_joint(request, answer.posteriors), set(range(len(targets)))
        arrays = {n: cells.sum(axis=tuple(axes - {k})) for k, n in enumerate(targets)}
        labels = {n: model.variables[n].labels for n in targets}
        factor = Factor.of(cells, labels).given(*_conditions(inquiry, targets))
        if answer.errors is not None:
            errors = {"": inquiry.whole_joint(request, {(): np.zeros(1), **answer.errors})}
    else:
        arrays = {
            n: _certain(model.variables[n], evidence[n]) if n in evidence else answer.posteriors[n,]
            for n in targets
        }
        if answer.errors is not None:
            errors = {n: answer.errors.get((n,), 0 * cells) for n, cells in arrays.items()}
    if (log_evidence := answer.log_evidence) is not None:
        observed = inquiry.weights or not evidence.keys() <= model.controls.keys()
        log_evidence = (log_evidence if observed else 0.0) + inquiry.log_scale
    if steps := answer.steps:
        readings = dict(zip(inquiry.weights, inquiry.hardened[1], strict=True))
        steps = [*preamble(inquiry.intervened, readings), *steps]
    return Posterior(
        model, arrays, log_evidence, name, factor, errors, answer.effective_samples, steps, values
    )


def d_separated(
    network: SpecLike,
    some: str | Iterable[str],
    others: str | Iterable[str],
    given: str | Iterable[str] = (),
    *,
    do: Given = None,
    scenario: str | None = None,
) -> bool:
    """Whether the graph alone makes `some` independent of `others`, once `given` are known.

    This is d-separation. Each of the three is a variable's name or several. `given` may also be as
    for `query`, with None for any label: soft evidence opens a collider, and blocks no path. `do`
    cuts the arrows into its variables. `network` is a spec, under `scenario` if one is named.
    """
    said = {k: v for k, v in given.items() if v is not None} if isinstance(given, Mapping) else {}
    inquiry = Inquiry(network, scenario, said, do)
    some, others, given = map(inquiry.names, (some, others, given))
    known = [name for name in given if name not in inquiry.weights]
    known += [name for name in inquiry.intervened if name not in (*some, *others)]
    return inquiry.separated(some, others, known)
