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
from aifsim.model.variables import Label
from aifsim.networks.methods import Given, Inquiry, Method
from aifsim.spec.loading import SpecLike
from aifsim.wording import amount, memory

if TYPE_CHECKING:
    import xarray


@displayed
@attrs.frozen(eq=False, repr=False)
class Posterior(Mapping[str, "xarray.DataArray"]):
    """What `aifsim.query` returns: a mapping from each target's name to its labelled marginal.

    `log_evidence` is ln P(evidence), and `method` names the plugin that answered. `joint` and
    `steps` are there if they were asked for. A sampler adds its standard `errors` and
    `effective_samples`.
    """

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
    """The posterior P(variable | evidence) of some variables of a Bayes net, as a `Posterior`.

    `network` is a spec, under `scenario` if one is named. `variables` are one name or several; by
    default, all. `given` maps variables to their observed labels.

    `method` is a query plugin's name, or a dict such as {"use": "gibbs", "samples": 10_000}. The
    default is exact: variable elimination, or a junction tree where that pays. With `joint` the
    result also has the variables' joint posterior, and with `explain` the steps of the elimination.
    """
    inquiry = Inquiry(network, scenario, given)
    model, evidence = inquiry.network, inquiry.evidence
    targets = inquiry.names(variables) if variables else tuple(model.tables)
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
        seen = {n: model.variables[n].labels[k] for n, k in evidence.items() if n not in labels}
        factor = Factor.of(cells, labels).given(seen)
        if answer.errors is not None:
            errors = {"": inquiry.whole_joint(request, {(): np.zeros(1), **answer.errors})}
    else:
        arrays = {
            n: 1.0 * (np.arange(model.variables[n].size) == evidence[n])
            if n in evidence
            else answer.posteriors[n,]
            for n in targets
        }
        if answer.errors is not None:
            errors = {n: answer.errors.get((n,), 0 * cells) for n, cells in arrays.items()}
    log_evidence = 0.0 if not evidence and answer.log_evidence is not None else answer.log_evidence
    return Posterior(
        model, arrays, log_evidence, name, factor, errors, answer.effective_samples, answer.steps
    )


def d_separated(
    network: SpecLike,
    some: str | Iterable[str],
    others: str | Iterable[str],
    given: str | Iterable[str] = (),
    *,
    scenario: str | None = None,
) -> bool:
    """Whether the graph alone makes `some` independent of `others`, once `given` are known.

    This is d-separation. Each of the three is a variable's name or several. `network` is a spec,
    under `scenario` if one is named.
    """
    inquiry = Inquiry(network, scenario)
    return inquiry.network.separated(*map(inquiry.names, (some, others, given)))
