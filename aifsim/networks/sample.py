"""`aifsim.sample`"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import attrs
import numpy as np

from aifsim import limits
from aifsim.errors import DataError
from aifsim.model.table import Table
from aifsim.networks.evidence import Given
from aifsim.networks.methods import Inquiry
from aifsim.spec.loading import SpecLike
from aifsim.wording import listing

if TYPE_CHECKING:
    import pandas


def sample(
    network: SpecLike,
    count: int,
    given: Given = None,
    *,
    do: Given = None,
    seed: int = 0,
    scenario: str | None = None,
) -> pandas.DataFrame:
    """Draws `count` samples from a Bayes net, as a DataFrame with a row for each.

    This is forward, or ancestral, sampling: xᵢ ~ P(xᵢ | parentsᵢ), parents first. `network` is a
    spec, under `scenario` if one is named. `given` and `do` are as for `query`, but only controls
    and variables with no parents can be given. The same `seed` gives the same samples.
    """
    import pandas

    inquiry = Inquiry(network, scenario, given, do)
    model, evidence = inquiry.network, inquiry.evidence
    inquiry.require_controls(model.variables)
    if wrong := [name for name in (*evidence, *inquiry.weights) if model.parents(name)]:
        raise DataError(
            f"forward samples cannot be conditioned on {listing(wrong)}, below other variables. "
            'Intervene, or query with "rejection" or "likelihood-weighting".'
        )
    if not 1 <= count <= (most := limits.RECORDED_BYTES // (8 * len(model.variables))):
        raise DataError(f"the number of samples must be from 1 to {most:,}, not {count:,}.")
    tables = dict(model.tables)
    for name, weights in inquiry.weights.items():
        if not (cells := tables[name].array() * weights).any():
            raise inquiry.impossible(evidence)
        tables[name] = Table.from_dense(model.variables[name], (), cells / cells.sum())
    model = attrs.evolve(model, tables=tables)
    parts = list(model.draw(model.order, evidence, count, seed))
    if parts[0][1][0] == -math.inf:
        raise inquiry.impossible(evidence)
    columns = {}
    for name, variable in model.variables.items():
        indices = np.concatenate([rows[name] for rows, _ in parts])
        labels = pandas.Index(np.array(variable.labels))
        columns[name] = pandas.Categorical.from_codes(indices, labels)
    return pandas.DataFrame(columns)
