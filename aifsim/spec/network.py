"""Reads the model of a network spec."""

import graphlib
from collections.abc import Collection

from aifsim.model.dynamic import Timing
from aifsim.model.network import Network
from aifsim.model.numbers import Numbers
from aifsim.model.variables import Role
from aifsim.spec.dynamic import read_rewards
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import Scope
from aifsim.spec.tables import read_table
from aifsim.spec.variables import declare, read_parents

SECTIONS: dict[str, tuple[Role, Collection[str]]] = {
    "controls": ("control", ("depends_on",)),
    "variables": ("variable", ("depends_on", "table", "rules")),
}


def read_model(
    spec: Entry, timing: Timing, numbers: Numbers, is_world: bool
) -> tuple[Network, Scope]:
    declared, scope = declare(spec, SECTIONS)
    if not declared:
        raise spec.error("the network has no variables. Add [variables.NAME].")
    parents = {name: read_parents(item.entry) for name, item in declared.items()}
    try:
        graph = {name: [parent.name for parent in group] for name, group in parents.items()}
        order = tuple(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        cause = f"the network has a cycle: {' → '.join(cycle)}. Remove one of these dependencies."
        raise declared[cycle[0]].entry["depends_on"].error(cause) from None
    tables = {
        name: read_table(item.entry, item.variable, parents[name], numbers)
        for name, item in declared.items()
        if item.variable.role != "control"
    }
    controls = {name: parents[name] for name in declared if name not in tables}
    return Network(
        scope.variables, tables, controls, read_rewards(spec.within(scope), numbers), order
    ), scope
