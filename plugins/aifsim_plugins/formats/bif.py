"""The Bayesian Interchange Format, as JavaBayes, bnlearn, pgmpy and aGrUM write it."""

import itertools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

import aifsim
from aifsim import Network, Variable
from aifsim_plugins.formats.tokens import Tokens

_SKIP = r"[\s,|]++|//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_WORD = r'(?:[^\s,|{}()\[\];"/]|/(?![/*]))++'
_TOKEN = rf'"(?:[^"\\\n]|\\.)*+"|{_WORD}'
_PROPERTY = re.compile(r'(?:"[^"\n]*+"|[^;])*+;')
INTEGERS = "aifsim integer labels"  # a property, so that converting back loses nothing


def labels_of(names: list[str], integers: bool) -> tuple[Any, ...]:
    is_integer = integers and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
    return tuple(map(int, names) if is_integer else names)


@attrs.define
class _Block:
    parents: list[str]
    start: int
    table: list[float] | None = None
    default: list[float] | None = None
    rows: dict[tuple[str, ...], tuple[list[float], int]] = attrs.Factory(dict)


class _Reader:
    def __init__(self, content: bytes, path: Path) -> None:
        self.tokens = Tokens(content, path, _SKIP, _TOKEN)
        self.variables: dict[str, Variable] = {}
        self.blocks: dict[str, _Block] = {}
        readers = {
            "network": self._network,
            "variable": self._variable,
            "probability": self._probability,
        }
        while self.tokens.peek():
            # Any text may stand between blocks, but a stray brace is a misspelt block.
            if reader := readers.get(token := self.tokens.take()):
                reader()
            elif token in "{}":
                raise self.tokens.error("a block must begin with network, variable or probability")

    def _name(self) -> str:
        token = self.tokens.take("a name")
        if len(token) == 1 and token in '{}()[];"':
            raise self.tokens.error(f"expected a name, and found {token!r}")
        return re.sub(r'\\(["\\])', r"\1", token[1:-1]) if token[0] == '"' else token

    def _names(self, end: str) -> list[str]:
        names = []
        while not self.tokens.accept(end):
            names.append(self._name())
        return names

    def _numbers(self) -> list[float]:
        numbers = []
        while not self.tokens.accept(";"):
            numbers.append(self.tokens.number("a number or ';'"))
        return numbers

    def _property(self) -> str:
        tokens = self.tokens
        if not (match := _PROPERTY.match(tokens.text, tokens.position)):
            raise tokens.error("this property has no ';'")
        tokens.position = match.end()
        if re.match(r'\s*"?function\b', match[0]):
            raise tokens.error(
                "noisy-max and other `function` nodes are not supported. Write the table out in "
                "full"
            )
        return match[0]

    def _network(self) -> None:
        self._names("{")
        while not self.tokens.accept("}"):
            self.tokens.expect("property")
            self._property()

    def _variable(self) -> None:
        tokens, name, labels, integers = self.tokens, self._name(), None, False
        if name in self.variables:
            raise tokens.error(f"the variable {name} is declared twice")
        tokens.expect("{")
        while not tokens.accept("}"):
            if tokens.accept("property"):
                integers |= INTEGERS in self._property()
                continue
            for token in ("type", "discrete", "["):
                tokens.expect(token)
            count = tokens.number()
            for token in "]{":
                tokens.expect(token)
            if len(labels := self._names("}")) != count or not labels:
                raise tokens.error(
                    f"{name} declares {count:g} states and lists {len(labels)}. Quote any name "
                    "with a space"
                )
            tokens.accept(";")
        if labels is None:
            raise tokens.error(f"the variable {name} has no `type discrete`")
        self.variables[name] = Variable(name, labels_of(labels, integers))

    def _probability(self) -> None:
        tokens = self.tokens
        tokens.expect("(")
        name, *parents = [self._name(), *self._names(")")]
        if name in self.blocks:
            raise tokens.error(f"{name} has two probability blocks")
        self.blocks[name] = block = _Block(parents, tokens.position)
        tokens.expect("{")
        while (token := tokens.take("'}'")) != "}":
            if token == "property":
                self._property()
            elif token in ("table", "default"):
                setattr(block, token, self._numbers())
            elif token == "(":
                case = tuple(self._names(")"))
                block.rows[case] = self._numbers(), tokens.position
            else:
                raise tokens.error(
                    f"expected table, default or a row in brackets, and found {token[:40]!r}"
                )

    def entry(self, variable: Variable) -> dict[str, Any]:
        name, error = variable.name, self.tokens.error
        block = self.blocks[name]
        parents = [self.variables[parent] for parent in block.parents]
        shape = [parent.size for parent in parents]
        if (size := variable.size * math.prod(shape)) > aifsim.limits.TABLE_CELLS or len(
            shape
        ) > 30:
            raise error(
                f"the table of {name} has {aifsim.amount(size)} numbers, past the limit",
                block.start,
                aifsim.LimitError,
            )
        cells = np.full((*shape, variable.size), np.nan)

        def counted(numbers: list[float], count: int, position: int) -> list[float]:
            if len(numbers) != count:
                raise error(f"{name} needs {count} numbers here, and has {len(numbers)}", position)
            return numbers

        if block.default is not None:
            cells[...] = counted(block.default, variable.size, block.start)
        if block.table is not None:  # here the variable itself changes slowest
            cells[...] = np.moveaxis(
                np.reshape(counted(block.table, size, block.start), (-1, *shape)), 0, -1
            )
        for case, (numbers, position) in block.rows.items():
            if len(case) != len(parents):
                raise error(
                    f"a row of {name} names {len(case)} states for {len(parents)} parents", position
                )
            for parent, label in zip(parents, case, strict=True):
                if parent.find(label) is None:
                    raise error(parent.unknown(label), position)
            cells[tuple(map(Variable.find, parents, case))] = counted(
                numbers, variable.size, position
            )
        for *indices, _ in np.argwhere(np.isnan(cells))[:1]:
            missing = ", ".join(
                str(parent.labels[k]) for parent, k in zip(parents, indices, strict=True)
            )
            raise error(f"{name} has no row for ({missing}). Add it, or a `default`", block.start)
        return aifsim.written_variable(variable, parents, cells)


class Bif(aifsim.Format):
    """Bayes nets in the Bayesian Interchange Format."""

    suffixes = (".bif",)

    def read(self, content: bytes, path: Path) -> dict[str, Any]:
        reader = _Reader(content, path)
        for name, block in reader.blocks.items():
            for unknown in (n for n in (name, *block.parents) if n not in reader.variables):
                cause = (
                    f"there is no variable {unknown!r}. {aifsim.suggest(unknown, reader.variables)}"
                )
                raise reader.tokens.error(cause, block.start)
        for name in (name for name in reader.variables if name not in reader.blocks):
            raise aifsim.SpecError(
                f"{path}: the variable {name} has no probability block. Add one."
            )
        variables = {name: reader.entry(variable) for name, variable in reader.variables.items()}
        return {"format": 1, "kind": "network", "variables": variables}

    def write(self, model: Network, document: Mapping[str, Any]) -> str:
        if model.kind != "network" or model.controls or model.rewards:
            raise aifsim.DataError(
                "BIF holds only a network with no controls or rewards. Use .toml, or .xmlbif for "
                "decisions."
            )
        lines = ["network unknown {", "}"]
        for name, variable in model.variables.items():
            states = ", ".join(map(_quoted, variable.labels))
            lines += [
                f"variable {_quoted(name)} {{",
                f"  type discrete [ {variable.size} ] {{ {states} }};",
            ]
            lines += [f'  property "{INTEGERS}" ;'] * isinstance(variable.labels[0], int) + ["}"]
        for name, table in model.tables.items():
            parents = ", ".join(_quoted(parent.name) for parent in table.parents)
            lines.append(f"probability ( {_quoted(name)}{' | ' * bool(parents)}{parents} ) {{")
            cases = itertools.product(
                *([_quoted(label) for label in p.labels] for p in table.parents)
            )
            for case, row in zip(
                cases, table.array().reshape(-1, table.variable.size).tolist(), strict=True
            ):
                lines.append(
                    f"  {'(' + ', '.join(case) + ')' if case else 'table'} "
                    f"{', '.join(map(repr, row))};"
                )
            lines.append("}")
        return "\n".join(lines) + "\n"


def _quoted(name: object) -> str:
    text = str(name)
    if "\n" in text:
        raise aifsim.DataError(f"BIF cannot hold {text!r}, which has a line break. Use .toml.")
    return text if re.fullmatch(_WORD, text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
