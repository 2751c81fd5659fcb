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


def _children(element: ElementTree.Element, *tags: str) -> list[ElementTree.Element]:
    return [child for child in element if child.tag.rpartition("}")[2].upper() in tags]


def _texts(element: ElementTree.Element, *tags: str) -> list[str]:
    return ["".join(child.itertext()).strip() for child in _children(element, *tags)]


class XmlBif(aifsim.Format):
    """Bayes nets and one-step influence diagrams in XMLBIF 0.3."""

    suffixes = (".xmlbif", ".bifxml", ".xml")

    def read(self, content: bytes, path: Path) -> dict[str, Any]:
        import defusedxml.ElementTree

        def error(cause: str) -> aifsim.Error:
            return aifsim.SpecError(f"{path}: {cause}")

        def single(element: ElementTree.Element, tag: str, owner: str) -> str:
            if len(found := _texts(element, tag)) != 1:
                raise error(f"{owner} needs one <{tag}>, and has {len(found)}.")
            return found[0]

        try:
            networks = _children(defusedxml.ElementTree.fromstring(content), "NETWORK")
        except defusedxml.DefusedXmlException:
            raise error("XML entities are not allowed. Write their text out.") from None
        except (ElementTree.ParseError, ValueError, LookupError) as problem:
            raise error(f"this is not valid XML: {problem}.") from None
        if len(networks) != 1:
            raise error(f"XMLBIF has one <NETWORK> inside <BIF>, and this has {len(networks)}.")
        variables, types = dict[str, Variable](), dict[str, str]()
        for element in _children(networks[0], "VARIABLE"):
            if (name := single(element, "NAME", "a <VARIABLE>")) in variables:
                raise error(f"the variable {name} is declared twice.")
            types[name] = element.get("TYPE", element.get("type", "nature")).lower()
            outcomes = ["reward"] if types[name] == "utility" else _texts(element, "OUTCOME")
            if types[name] not in ("nature", "decision", "utility") or not outcomes:
                raise error(
                    f"{name} must have an <OUTCOME>, and the TYPE nature, decision or utility."
                )
            variables[name] = Variable(
                name, labels_of(outcomes, INTEGERS in _texts(element, "PROPERTY"))
            )
        entries: dict[str, dict[str, Any]] = {}
        for element in _children(networks[0], "DEFINITION", "PROBABILITY"):
            name = single(element, "FOR", "a <DEFINITION>")
            given = _texts(element, "GIVEN")
            for unknown in (n for n in (name, *given) if n not in variables):
                raise error(
                    f"there is no variable {unknown!r}. {aifsim.suggest(unknown, variables)}"
                )
            if name in entries:
                raise error(f"{name} is defined twice.")
            variable, parents = variables[name], [variables[parent] for parent in given]
            if types[name] == "decision":
                entries[name] = {"values": list(variable.labels), "depends_on": given}
                continue
            shape = [v.size for v in (*parents, variable)]
            try:
                cells = np.array(
                    single(element, "TABLE", f"the definition of {name}").split(), float
                )
            except ValueError as problem:
                raise error(f"the table of {name}: {problem}.") from None
            if len(cells) != math.prod(shape) or len(shape) > 30:
                raise error(
                    f"the table of {name} needs {aifsim.amount(math.prod(shape))} numbers, and "
                    f"has {len(cells):,}."
                )
            if types[name] == "utility":
                entries[name] = {
                    "depends_on": given,
                    "table": aifsim.written_table(cells.reshape(shape[:-1]), parents),
                }
            else:
                entries[name] = aifsim.written_variable(variable, parents, cells.reshape(shape))
        document: dict[str, Any] = {"format": 1, "kind": "network"}
        for name, kind in types.items():
            if name not in entries and kind != "decision":
                raise error(f"the variable {name} has no <DEFINITION>. Add one.")
            section = {"nature": "variables", "decision": "controls", "utility": "rewards"}[kind]
            document.setdefault(section, {})[name] = entries.get(
                name, {"values": list(variables[name].labels)}
            )
        return document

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
