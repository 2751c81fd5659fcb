"""What `aifsim infer` shows of a Bayes net's learned tables."""

import itertools
from typing import TYPE_CHECKING, Any

from aifsim.cli.display import print_table, say
from aifsim.wording import number

if TYPE_CHECKING:
    from aifsim.model.network import Network


def tables_json(network: "Network") -> dict[str, Any]:
    """Each table, nested by its parents' labels and then by its own."""
    from aifsim.spec.writing import written_table

    return {
        name: written_table(table.array(), [*table.parents, table.variable])
        for name, table in network.tables.items()
    }


def print_tables(network: "Network") -> None:
    for name, table in network.tables.items():
        parents, variable = table.parents, table.variable
        header = [*(p.name for p in parents), *(f"P({name}={label})" for label in variable.labels)]
        cases = itertools.product(*(parent.labels for parent in parents))
        cells = table.array().reshape(-1, variable.size).tolist()
        rows = [[*case, *map(number, row)] for case, row in zip(cases, cells, strict=True)]
        print_table(header, rows, left=len(parents))
        say()
