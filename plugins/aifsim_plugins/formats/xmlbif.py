"""XMLBIF 0.3, with its decision and utility nodes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

import aifsim
from aifsim import Network, Variable
from aifsim_plugins.formats.bif import INTEGERS, labels_of

_SECTIONS = {"nature": "variables", "decision": "controls", "utility": "rewards"}


def _children(element: ElementTree.Element, *tags: str) -> list[ElementTree.Element]:
    return [child for child in element if child.tag.rpartition("}")[2].upper() in tags]


def _texts(element: ElementTree.Element, *tags: str) -> list[str]:
    return ["".join(child.itertext()).strip() for child in _children(element, *tags)]


class _Reader:
    def __init__(self, content: bytes, path: Path) -> None:
        self._path = path
        self._variables: dict[str, Variable] = {}
        self._types: dict[str, str] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        network = self._network(content)
        for element in _children(network, "VARIABLE"):
            self._declare(element)
        for element in _children(network, "DEFINITION", "PROBABILITY"):
            self._define(element)

    def _error(self, cause: str) -> aifsim.Error:
        return aifsim.SpecError(f"{self._path}: {cause}")

    def _single(self, element: ElementTree.Element, tag: str, owner: str) -> str:
        if len(found := _texts(element, tag)) != 1:
            raise self._error(f"{owner} needs one <{tag}>, and has {len(found)}.")
        return found[0]

    def _network(self, content: bytes) -> ElementTree.Element:
        import defusedxml.ElementTree

        try:
            found = _children(defusedxml.ElementTree.fromstring(content), "NETWORK")
        except defusedxml.DefusedXmlException:
            raise self._error("XML entities are not allowed. Write their text out.") from None
        except (SyntaxError, ValueError, LookupError) as problem:  # its ParseError may be a copy
            raise self._error(f"this is not valid XML: {problem}.") from None
        if len(found) != 1:
            raise self._error(f"XMLBIF has one <NETWORK> inside <BIF>, and this has {len(found)}.")
        return found[0]

    def _declare(self, element: ElementTree.Element) -> None:
        if (name := self._single(element, "NAME", "a <VARIABLE>")) in self._variables:
            raise self._error(f"the variable {name} is declared twice.")
        self._types[name] = kind = element.get("TYPE", element.get("type", "nature")).lower()
        outcomes = ["reward"] if kind == "utility" else _texts(element, "OUTCOME")
        if kind not in _SECTIONS or not outcomes:
            raise self._error(
                f"{name} must have an <OUTCOME>, and the TYPE nature, decision or utility."
            )
        labels = labels_of(outcomes, INTEGERS in _texts(element, "PROPERTY"))
        self._variables[name] = Variable(name, labels)

    def _define(self, element: ElementTree.Element) -> None:
        name, given = self._single(element, "FOR", "a <DEFINITION>"), _texts(element, "GIVEN")
        for unknown in (n for n in (name, *given) if n not in self._variables):
            mend = aifsim.suggest(unknown, self._variables)
            raise self._error(f"there is no variable {unknown!r}. {mend}")
        if name in self._entries:
            raise self._error(f"{name} is defined twice.")
        variable, parents = self._variables[name], [self._variables[parent] for parent in given]
        if self._types[name] == "decision":
            self._entries[name] = {"values": list(variable.labels), "depends_on": given}
            return
        cells = self._table(element, name, [v.size for v in (*parents, variable)])
        if self._types[name] == "utility":
            table = aifsim.written_table(cells[..., 0], parents)
            self._entries[name] = {"depends_on": given, "table": table}
        else:
            self._entries[name] = aifsim.written_variable(variable, parents, cells)

    def _table(self, element: ElementTree.Element, name: str, shape: list[int]) -> aifsim.Array:
        text = self._single(element, "TABLE", f"the definition of {name}")
        try:
            cells = np.array(text.split(), float)
        except ValueError as problem:
            raise self._error(f"the table of {name}: {problem}.") from None
        if len(cells) != math.prod(shape) or len(shape) > 30:
            needed = aifsim.amount(math.prod(shape))
            raise self._error(
                f"the table of {name} needs {needed} numbers, and has {len(cells):,}."
            )
        return cells.reshape(shape)

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {"format": 1, "kind": "network"}
        for name, kind in self._types.items():
            if name not in self._entries and kind != "decision":
                raise self._error(f"the variable {name} has no <DEFINITION>. Add one.")
            entry = self._entries.get(name, {"values": list(self._variables[name].labels)})
            document.setdefault(_SECTIONS[kind], {})[name] = entry
        return document


class XmlBif(aifsim.Format):
    """Bayes nets and one-step influence diagrams in XMLBIF 0.3."""

    suffixes = (".xmlbif", ".bifxml", ".xml")

    def read(self, content: bytes, path: Path) -> dict[str, Any]:
        return _Reader(content, path).document()

    def write(self, model: Network, document: Mapping[str, Any]) -> str:
        if model.kind != "network":
            raise aifsim.DataError("XMLBIF holds only networks. Use .toml.")
        root = ElementTree.Element("BIF", VERSION="0.3")
        network = ElementTree.SubElement(root, "NETWORK")

        def add(parent: ElementTree.Element, tag: str, *texts: object) -> None:
            for text in map(str, texts):
                if text != text.strip() or not text.isprintable():
                    raise aifsim.DataError(f"XMLBIF cannot hold {text!r} as it is. Use .toml.")
                ElementTree.SubElement(parent, tag).text = text

        add(network, "NAME", "unknown")
        kinds = dict.fromkeys(model.rewards, "utility") | dict.fromkeys(model.controls, "decision")
        for variable in (
            *model.variables.values(),
            *(table.variable for table in model.rewards.values()),
        ):
            kind = kinds.get(variable.name, "nature")
            element = ElementTree.SubElement(network, "VARIABLE", TYPE=kind)
            add(element, "NAME", variable.name)
            add(element, "OUTCOME", *variable.labels)
            add(element, "PROPERTY", *[INTEGERS] * isinstance(variable.labels[0], int))
        tables = {**model.tables, **model.rewards}
        for name, parents in (
            {**model.controls} | {name: t.parents for name, t in tables.items()}
        ).items():
            if parents or name in tables:
                element = ElementTree.SubElement(network, "DEFINITION")
                add(element, "FOR", name)
                add(element, "GIVEN", *(parent.name for parent in parents))
                if name in tables:
                    cells = tables[name].array().ravel().tolist()
                    add(element, "TABLE", " ".join(map(repr, cells)))
        ElementTree.indent(root)
        return (
            '<?xml version="1.0" encoding="UTF-8"?>\n'
            + ElementTree.tostring(root, encoding="unicode")
            + "\n"
        )
