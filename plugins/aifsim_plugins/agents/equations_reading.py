"""Reads an agent's equations, and checks the names in them."""

import keyword
import math
from collections.abc import Iterable, Mapping

import attrs

import aifsim
from aifsim import Entry, Quantity, toolkit
from aifsim.toolkit import Formula, Statement, Variable

_CLOCKS = ("tick", "trial")
_RESERVED = (*_CLOCKS, "rest", "true", "false")
_STEPS_A_CHARACTER = 100


@attrs.frozen
class Memory:
    over: tuple[Variable, ...]
    initial: Formula

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(variable.size for variable in self.over)


@attrs.frozen
class Block:
    when: Formula | None
    statements: list[Statement]

    @property
    def needs(self) -> list[tuple[Variable, int]]:
        """What it names, and how many ticks ago, apart from what it has itself just set."""
        needed = list(self.when.named.values()) if self.when else []
        own: set[tuple[str, int]] = set()
        for statement in self.statements:
            needed += [(v, ago) for v, ago in statement.named.values() if (v.name, ago) not in own]
            own.add((statement.target, 0))
        return list(dict.fromkeys(needed))


@attrs.frozen
class Rules:
    memory: dict[str, Memory]
    blocks: list[Block]
    score: Formula | None


def _listed(entry: Entry) -> list[Entry]:
    return entry.items() if isinstance(entry.value, list) else [entry] * bool(entry)


def _formula(entry: Entry, variables: Mapping[str, Variable]) -> Formula:
    """A number, which may be a fitted one, is a formula too."""
    scope, value = attrs.evolve(entry.scope, variables=variables), entry.value
    if isinstance(value, Quantity):
        return Formula("fitted", attrs.evolve(scope, parameters={"fitted": value}), entry.error)
    if not isinstance(value, str | int | float):
        raise entry.mismatch("an expression or a number")
    return Formula(str(value if isinstance(value, str) else entry.number()), scope, entry.error)


def _check_new(name: str, entry: Entry) -> None:
    if name in entry.scope:
        kind = "a parameter" if name in entry.scope.parameters else "a variable"
        raise entry.error(f"{name} is {kind}, so the agent cannot set it. Choose another name.")
    if name in _RESERVED or not name.isidentifier() or keyword.iskeyword(name) or len(name) > 200:
        raise entry.error(f"{name!r:.60} cannot be the name of a value. Choose another.")


def _read_memory(entry: Entry) -> Memory:
    entry.table(("over", "initial"))
    over = tuple(v for item in _listed(entry["over"]) for v in toolkit.read_references(item))
    for variable in over:
        if variable.is_number or variable.role == "clock":
            raise entry["over"].error(f"{variable.name} has no labels to index a table by.")
    if len(over) > aifsim.limits.MEMORY_AXES:
        cause = f"{len(over)} indices are past the limit of {aifsim.limits.MEMORY_AXES}."
        raise entry["over"].error(cause, aifsim.LimitError)
    given = entry["initial"] or attrs.evolve(entry["initial"], value=0)
    initial = _formula(given, entry.scope.variables)
    for name, (variable, ago) in initial.named.items():
        if ago or over.count(variable) != 1:
            raise initial.error(f"it can read parameters and the variables of `over`, not {name}")
    return Memory(over, initial)


def _grouped(update: Entry) -> list[tuple[Entry | None, list[Entry]]]:
    """Each block's `when` and its statements."""
    items = _listed(update)
    if not any(isinstance(item.value, dict) for item in items):
        return [(None, items)] * bool(items)
    for item in items:
        if not isinstance(item.value, dict):
            raise item.error("among blocks, a statement needs its own: { then = [ … ] }.")
        if "then" not in item.table(("when", "then")):
            raise item["then"].mismatch("a list of statements")
    return [(item["when"] or None, _listed(item["then"])) for item in items]


def _check_reads(formula: Formula, unset: Iterable[str]) -> None:
    for variable, ago in formula.named.values():
        if variable.role == "factor":
            raise formula.error(
                f"{variable.name} is a factor, which is hidden from the agent. Read a modality"
            )
        if variable.name in unset and not ago:
            raise formula.error(
                f"{variable.name} is read before it is set. To keep it from tick to tick, add "
                f"memory.{variable.name} = {{ initial = 0 }}"
            )


def _spent(steps: int, formula: Formula, entry: Entry) -> int:
    """`steps`, and those of reading `formula`, whose constants are worked out at once."""
    steps += formula.meter.steps + _STEPS_A_CHARACTER * len(formula.text)
    if steps > (most := aifsim.limits.EXPRESSION_STEPS):
        cause = f"reading the equations takes more than the limit of {most:,} steps."
        raise entry.error(cause, aifsim.LimitError)
    return steps


def read_rules(memory: Entry, update: Entry, score: Entry) -> Rules:
    tables, groups, steps = {}, _grouped(update), 0
    count = len(memory.table()) + sum(1 + len(statements) for _, statements in groups)
    if count > aifsim.limits.EQUATIONS:
        raise (update or memory).error(
            f"{count:,} statements, blocks and tables of memory are past the limit of "
            f"{aifsim.limits.EQUATIONS:,}. One statement can change a whole table.",
            aifsim.LimitError,
        )
    for name, entry in memory.table().items():
        _check_new(name, entry)
        tables[name] = _read_memory(entry)
        steps = _spent(steps, tables[name].initial, entry)
    if (
        cells := sum(math.prod(table.shape) for table in tables.values())
    ) > aifsim.limits.MEMORY_CELLS:
        cause = (
            f"{toolkit.amount(cells)} numbers are past the limit of {aifsim.limits.MEMORY_CELLS:,}."
        )
        raise memory.error(cause, aifsim.LimitError)
    unset = set()  # the scratch values that no statement has set yet
    for entry in (entry for _, statements in groups for entry in statements):
        if (target := Statement.target_of(entry.text())) and target not in tables:
            _check_new(target, entry)
            unset.add(target)
    scope = update.scope
    variables = {name: v for name, v in scope.variables.items() if v.role != "clock"}
    variables = {name: Variable(name, (), "clock") for name in _CLOCKS} | variables
    variables |= {name: Variable(name, ()) for name in (*tables, *sorted(unset))}
    scope, blocks = attrs.evolve(scope, variables=variables), []
    for when, entries in groups:
        blocks.append(block := Block(_formula(when, variables) if when else None, []))
        if block.when:
            _check_reads(block.when, unset)
            steps = _spent(steps, block.when, update)
        for entry in entries:
            block.statements.append(statement := Statement(entry.text(), scope, entry.error))
            if statement.is_indexed and statement.target not in tables:
                hint = toolkit.suggest(statement.target, tables) if tables else ""
                raise statement.error(
                    f"there is no memory.{statement.target} to index. {hint}".strip()
                )
            _check_reads(statement, unset)
            steps = _spent(steps, statement, entry)
            unset.discard(statement.target)
    if not score and not any(variable.role == "control" for variable in variables.values()):
        return Rules(tables, blocks, None)
    _check_reads(formula := _formula(score, variables), ())
    return Rules(tables, blocks, formula)
