"""One of SPM's MDP structs, as checked arrays that have all their axes."""

from __future__ import annotations

import attrs
import numpy as np

import aifsim
from aifsim import toolkit
from aifsim_plugins.formats.mat_values import Value, size_of

SETTINGS = ("alpha", "beta", "zeta", "eta", "tau", "erp", "chi", "omega")
# Any other field is a result or a note of the user's, and SPM does not read it either.
_UNSUPPORTED = {
    "continuous states": ("demi", "DEM"),
    "links to a lower level's C or E": ("linkC", "linkE"),
    "outcomes that another agent gives": ("n",),
    "the deeper search of spm_MDP_VB_XX": ("N",),
    "a world with states of its own": ("GA", "GB", "GD", "GE", "GU"),
    "the goals and indices of later schemes": ("id", "hid", "cid"),
}
_COUNTED = "abcde"


@attrs.frozen(eq=False)
class Mdp:
    """`tables` has those of A to E and a to e that are given, by letter and then by index.

    A is (outcome, states…), B (next, previous, action), C (outcome, tick), and D and E have one
    axis. None is normalised.
    """

    struct: Value
    ticks: int
    outcomes: list[int]
    states: list[int]
    actions: list[int]  # by factor
    tables: dict[str, dict[int, toolkit.Array]]
    policies: toolkit.Array | None  # (step, policy, factor) from 0; U has one step
    is_deep: bool
    settings: dict[str, float]
    lower: Mdp | None
    links: dict[tuple[int, int], toolkit.Array]  # by (lower factor, modality): (state, outcome)


def _refuse_unsupported(struct: Value) -> None:
    for what, fields in _UNSUPPORTED.items():
        for value in filter(None, (struct[field] for field in fields)):
            # A user's own count or id is a single number or word.
            if value.name.endswith((".n", ".id")) and value.text() is not None:
                continue
            if value.name.endswith((".n", ".N")) and not value.array().any():
                continue
            raise value.error(f"this field is for {what}, and is not supported. Remove it.")
    if struct["O"] and not (struct["o"] or struct["X"]):
        raise struct["O"].error("outcomes as probabilities are not supported. Give them in o.")
    if struct["U"] and struct["V"]:
        raise struct["U"].error(
            "there is V too, and either may be meant. For deep policies, save the struct again "
            "after MDP = rmfield(MDP, 'U'). For single steps, remove V."
        )


def _shapes(struct: Value, letter: str, what: str) -> list[tuple[int, ...]]:
    """Those of each table or, where there is none, of its counts."""
    tables, counts = struct[letter].cells(), struct[letter.lower()].cells()
    cells = [t or c for t, c in zip(tables, counts, strict=False)] + tables[len(counts) :] or counts
    if not cells or not all(cells):
        raise struct[letter].error(f"it must be a cell array with an array for each {what}.")
    return [cell.array().shape for cell in cells]


def _ticks(struct: Value) -> int:
    steps = len(struct["V"].array()) if struct["V"] else None
    if not struct["T"]:
        if steps is None:
            raise struct["T"].error("it is missing. Without V, give the ticks of a trial.")
        return steps + 1
    ticks = struct["T"].number()
    if ticks % 1 or not 1 <= ticks <= aifsim.limits.LABELS:
        raise struct["T"].error(f"it must be a whole number from 1 to {aifsim.limits.LABELS:,}.")
    if steps not in (None, ticks - 1):
        raise struct["V"].error(f"it has {steps} rows, but T = {ticks:g} needs {ticks - 1:g}.")
    return int(ticks)


def _policies(struct: Value, ticks: int, actions: list[int]) -> toolkit.Array | None:
    if not (value := struct["V"] or struct["U"]):
        return None
    steps = ticks - 1 if struct["V"] else 1
    count = max(1, value.array().size // (steps * len(actions)))
    shape = steps, count, len(actions)
    return value.indices(value.shaped(shape, "steps by policies by factors"), actions)


def _table(cell: Value, letter: str, shape: tuple[int, ...]) -> toolkit.Array:
    if letter in "Cc" and cell.array().size == shape[0]:
        shape = shape[0], 1
    axes = {
        "A": "outcomes by each factor's states",
        "B": "next states by states by actions",
        "C": "outcomes by ticks",
        "D": "a number for each state",
        "E": "a number for each policy",
        "LINK": "lower states by upper outcomes",
    }
    table = cell.shaped(shape, axes[letter.upper()])
    if letter != "C" and table.min() < 0:
        raise cell.error(f"it has {table.min():g}, and no probability or count can be negative.")
    return table


def _links(struct: Value, lower: Mdp, outcomes: list[int]) -> dict[tuple[int, int], toolkit.Array]:
    link, links = struct["link"], {}
    if not link:
        raise link.error("it is missing. Say which lower factor gives which outcome.")
    rows = len(link.raw) if link.is_cell else len(link.array())
    # A plain matrix marks the pairs whose states and outcomes are the same.
    for k, cell in enumerate(link.cells() if link.is_cell else link.array().ravel("F").tolist()):
        if cell:
            modality, factor = divmod(k, rows)
            if factor >= len(lower.states) or modality >= len(outcomes):
                size = size_of((len(lower.states), len(outcomes)))
                raise link.error(f"it must be {size}: lower factors by upper modalities.")
            shape = lower.states[factor], outcomes[modality]
            links[factor, modality] = (
                _table(cell, "link", shape) if link.is_cell else np.eye(*shape)
            )
    return links


def read_mdp(struct: Value) -> Mdp:
    _refuse_unsupported(struct)
    outcomes = [shape[0] for shape in _shapes(struct, "A", "modality")]
    moves = _shapes(struct, "B", "factor")
    states, actions = [shape[0] for shape in moves], [(*shape, 1)[2] for shape in moves]
    ticks = _ticks(struct)
    policies = _policies(struct, ticks, actions)
    if policies is None and sum(n > 1 for n in actions) > 1 and (struct["E"] or struct["e"]):
        raise struct["U"].error("it is missing, so the order of the policies in E is not known.")
    shapes: dict[str, list[tuple[int, ...]]] = {
        "A": [(size, *states) for size in outcomes],
        "B": [(size, size, count) for size, count in zip(states, actions, strict=True)],
        "C": [(size, ticks) for size in outcomes],
        "D": [(size,) for size in states],
        "E": [(max(actions) if policies is None else policies.shape[1],)],
    }
    tables: dict[str, dict[int, toolkit.Array]] = {}
    for letter in _COUNTED.upper() + _COUNTED:
        cells, wanted = struct[letter].cells(), shapes[letter.upper()]
        if len(cells) > len(wanted):
            raise struct[letter].error(f"it has {len(cells)} cells, where {len(wanted)} belong.")
        tables[letter] = {k: _table(c, letter, wanted[k]) for k, c in enumerate(cells) if c}
    settings = {name: struct[name].number() for name in SETTINGS if struct[name]}
    for letter in _COUNTED if settings.get("omega") else ():
        floor = struct[f"{letter}_0"]
        for cell, counts in zip(floor.cells(), struct[letter].cells(), strict=False):
            if cell and counts and not np.array_equal(cell.array(), counts.array()):
                raise floor.error(
                    f"forgetting towards other counts than {letter} is not supported. Save the "
                    "model as it was before the run, or remove this field."
                )
    lower = None
    if below := struct["MDP"]:
        if not below.structs():
            raise below.error("a lower level must be a struct.")
        lower = read_mdp(below.structs()[0])
    elif struct["link"]:
        raise struct["link"].error("there is no lower level, MDP.MDP, to link to.")
    links = _links(struct, lower, outcomes) if lower else {}
    is_deep = bool(struct["V"])
    return Mdp(
        struct, ticks, outcomes, states, actions, tables, policies, is_deep, settings, lower, links
    )
