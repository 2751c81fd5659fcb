"""A model's structure as a table, for `aifsim show` and for notebooks."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

from aifsim.wording import listing

if TYPE_CHECKING:
    import pandas


def structure(model: Any) -> pandas.DataFrame:
    import pandas

    if model.kind == "gaussian":
        rows = [
            (name, " × ".join(f"{n} {dim.removesuffix('_other')}s" for dim, n in m.sizes.items()))
            for name, m in model.matrices.items()
        ]
        return pandas.DataFrame(rows, columns=["name", "shape"]).set_index("name")
    variables = [*model.variables.values(), *(table.variable for table in model.rewards.values())]
    tables = {**model.tables, **model.rewards}
    return pandas.DataFrame(
        {
            "name": variable.name,
            "role": "reward" if variable.name in model.rewards else variable.role,
            "labels": [] if variable.name in model.rewards else list(variable.labels),
            "depends on": [parent.name for parent in table.parents]
            if (table := tables.get(variable.name))
            else [],
            "distinct rows": table.size if table else "",
        }
        for variable in variables
    ).set_index("name")


def in_brief(cell: Any) -> Any:
    return (listing(cell, 8).replace("'", "") if cell else "") if isinstance(cell, list) else cell


class Displayed:
    """Shows itself in a notebook."""

    def _repr_html_(self) -> str:
        return (
            f"<p>{html.escape(repr(self))}</p>{structure(self).map(in_brief).to_html(max_rows=60)}"
        )
