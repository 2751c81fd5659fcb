"""`aifsim.show`"""

import numpy as np
import pandas

from aifsim.errors import DataError
from aifsim.model.describing import structure
from aifsim.model.table import Table
from aifsim.spec.loading import SpecLike, load
from aifsim.wording import suggest


def _written_out(table: Table) -> pandas.DataFrame:
    cells = table.array().reshape(-1, table.variable.size)
    names = [parent.name for parent in table.parents]
    index = (
        pandas.MultiIndex.from_product([p.labels for p in table.parents], names=names)
        if names
        else None
    )
    return pandas.DataFrame(cells, index, pandas.Index(table.variable.labels, name=table.name))


def show(spec: SpecLike, table: str | None = None, scenario: str | None = None) -> pandas.DataFrame:
    """The model's structure; or one table, with a row for each case of its parents.

    A table is named by its variable, or as NAME.initial, NAME.preference or NAME.habit.
    """
    model = load(spec).scenario(scenario).model
    if table is None:
        return structure(model)
    if model.kind == "gaussian":
        known = model.matrices
    else:
        known = {**model.tables, **model.rewards}
        for name, prior in getattr(model, "priors", {}).items():
            known[f"{name}.{'initial' if prior.variable.role == 'factor' else 'habit'}"] = prior
        known |= {f"{name}.preference": name for name in getattr(model, "log_preferences", ())}
    if table not in known:
        raise DataError(f"there is no table {table!r}. {suggest(table, known)}")
    if isinstance(found := known[table], Table):
        return _written_out(found)
    labelled = model.preference[found] if isinstance(found, str) else found
    index = labelled.indexes[labelled.dims[0]] if labelled.ndim == 2 else None
    return pandas.DataFrame(
        np.atleast_2d(labelled.values), index, labelled.indexes[labelled.dims[-1]]
    )
