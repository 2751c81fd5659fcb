"""`aifsim.most_probable`"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.elimination import Elimination
from aifsim.circuits.tensors import Ring
from aifsim.display import Block, displayed
from aifsim.errors import LimitError
from aifsim.model.network import Request
from aifsim.model.variables import Label
from aifsim.networks.evidence import Given
from aifsim.networks.methods import Inquiry
from aifsim.spec.loading import SpecLike


@displayed
class Explanation(NamedTuple):
    labels: dict[str, Label]  # of every variable outside the evidence
    probability: float  # given the evidence
    log_probability: float

    def _blocks(self) -> Iterable[Block]:
        from aifsim.networks.blocks import explanation_blocks

        return explanation_blocks(self)


def most_probable(
    network: SpecLike, given: Given = None, *, do: Given = None, scenario: str | None = None
) -> Explanation:
    """The most probable explanation (MPE): the likeliest labels of all unobserved variables.

        argmaxₓ Σᵢ ln P(xᵢ | parentsᵢ),  with the evidence held fixed

    It is found by max-product variable elimination, in logs, and a traceback through its joins.
    `network` is a spec, under `scenario` if one is named. `given` and `do` are as for `query`,
    and a variable with soft evidence is explained too. The result has the `labels` by name, and
    their `probability` and `log_probability` given the evidence.
    """
    inquiry, circuit = Inquiry(network, scenario, given, do), Circuit(unoptimised=True)
    inquiry.require_controls(inquiry.network.variables)
    log_evidence = inquiry.ask(Request((), inquiry.evidence), "elimination")[0].log_evidence or 0.0
    model, readings = inquiry.hardened
    evidence = inquiry.evidence | readings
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
    cells = {tensor: np.asarray(tensor.cells) for tensor in tensors}
    cells |= {t: found.reshape(t.shape) for t, found in zip(computed, outputs, strict=True)}
    best: dict[Any, int] = {}
    for join in reversed(whole.joins):
        sizes = {dim: n for part in join.parts for dim, n in part.sizes.items() if dim not in best}
        # Each part is read at the labels chosen so far, and at every case of the others.
        cases = dict(zip(sizes, np.indices([*sizes.values()], sparse=True), strict=True))
        parts = (cells[p][tuple(best.get(d, cases.get(d)) for d in p.dims)] for p in join.parts)
        total = np.asarray(sum(parts))
        best |= zip(sizes, map(int, np.unravel_index(total.argmax(), total.shape)), strict=True)
    log = min(float(cells[whole.result]) - log_evidence, 0.0)
    labels = {name: v.labels[best[name]] for name, v in model.variables.items() if name in best}
    return Explanation(labels, math.exp(log), log)
