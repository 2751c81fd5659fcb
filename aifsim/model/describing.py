"""A model's structure as a table, for `aifsim show` and for notebooks."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aifsim.display import Block, Grid, displayed
from aifsim.wording import listing

if TYPE_CHECKING:
    import pandas

    from aifsim.model.dynamic import Model
    from aifsim.model.network import Network


def structure(model: Model | Network) -> pandas.DataFrame:
    """A DataFrame of each variable of `model`: its role, labels, parents and table's size."""
    import pandas

    variables = [*model.variables.values(), *(table.variable for table in model.rewards.values())]
    tables = {**model.tables, **model.rewards}
    parents = {name: table.parents for name, table in tables.items()}
    parents |= getattr(model, "untabled", {})
    return pandas.DataFrame(
        {
            "name": variable.name,
            "role": "reward"
            if variable.name in model.rewards
            else "number modality"
            if variable.is_number
            else variable.role,
            "labels": [] if variable.name in model.rewards else list(variable.labels),
            "depends on": [parent.name for parent in parents.get(variable.name, ())],
            "distinct rows": table.size if (table := tables.get(variable.name)) else "",
        }
        for variable in variables
    ).set_index("name")


def _in_brief(cell: Any) -> Any:
    return (listing(cell, 8).replace("'", "") if cell else "") if isinstance(cell, list) else cell


def structure_grid(frame: pandas.DataFrame) -> Grid:
    rows = ([*map(_in_brief, row)] for row in frame.itertuples())
    return Grid(itertools.chain([["name", *frame.columns]], rows), wrap=True, length=len(frame))


@displayed
class Displayed:
    """Shows its structure in a notebook and under `print`."""

    structure: Callable[..., pandas.DataFrame] = structure

    def _blocks(self) -> list[Block]:
        return [repr(self), structure_grid(self.structure())]
