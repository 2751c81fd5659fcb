"""XML elements that know their line."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax import ContentHandler, SAXParseException

import aifsim
from aifsim import toolkit


class Element(ElementTree.Element):
    line = 0


class _Handler(ContentHandler):
    def __init__(self, line: Callable[[], int]) -> None:
        self.builder, self._line = ElementTree.TreeBuilder(Element), line

    def startElement(self, name: str, attrs: Any) -> None:
        element: Any = self.builder.start(name.rpartition(":")[2], dict(attrs.items()))
        element.line = self._line()

    def endElement(self, name: str) -> None:
        self.builder.end(name.rpartition(":")[2])

    def characters(self, content: str) -> None:
        self.builder.data(content)


def parsed(content: bytes, path: Path) -> Element:
    """The root of the XML in `content`. Tags lose their prefix.

    Namespaces are not checked, since POMDPXFiles.jl has written files that declare them wrongly.
    """
    import defusedxml.expatreader

    if content.count(b"<") - content.count(b"</") > aifsim.limits.XML_ELEMENTS:
        raise aifsim.LimitError(
            f"{path}: it has more than the limit of {aifsim.limits.XML_ELEMENTS:,} XML elements."
        )
    # Python's parser opens no outside file, so a DOCTYPE may name one.
    parser = defusedxml.expatreader.create_parser(forbid_external=False)
    parser.setContentHandler(handler := _Handler(parser.getLineNumber))
    try:
        parser.parse(io.BytesIO(content))
    except defusedxml.DefusedXmlException:
        raise aifsim.SpecError(
            f"{path}: XML entities are not allowed. Write their text out."
        ) from None
    except SAXParseException as problem:
        cause = f"{problem.getMessage()}: line {problem.getLineNumber()}"
        raise aifsim.SpecError(f"{path}: this is not valid XML: {cause}.") from None
    except (ValueError, LookupError) as problem:  # of its encoding
        raise aifsim.SpecError(f"{path}: this is not valid XML: {problem}.") from None
    return handler.builder.close()  # type: ignore[return-value]


class ElementError(Exception):
    """A mistake at an element. Whoever knows the file turns it into an error of `kind`."""

    def __init__(
        self, element: Element, cause: str, kind: type[aifsim.Error] = aifsim.SpecError
    ) -> None:
        self.element, self.cause, self.kind = element, cause, kind

    def within(self, path: Path) -> aifsim.Error:
        place = f"{path}, line {self.element.line}, <{self.element.tag[:40]}>"
        return self.kind(f"{place}: {self.cause}" + "." * (self.cause[-1] not in ".?"))


def children(element: Element, *tags: str) -> list[Element]:
    """All of its children, each of which must have one of `tags`."""
    found: list[Any] = list(element)
    for child in found:
        if child.tag not in tags:
            mend = toolkit.suggest(child.tag[:40], tags) if tags else "It holds only text."
            raise ElementError(child, f"it has no place in <{element.tag}>. {mend}")
    return found


def single(element: Element, *tags: str) -> Element:
    """Its one child that has any of `tags`."""
    found: list[Any] = [child for child in element if child.tag in tags]
    if len(found) != 1:
        needed = " or ".join(f"<{tag}>" for tag in tags)
        raise ElementError(element, f"it needs one {needed}, and has {len(found)}")
    return found[0]  # type: ignore[no-any-return]


def words(element: Element) -> list[str]:
    children(element)
    return (element.text or "").split()


def attribute(element: Element, name: str) -> str:
    if not (text := element.get(name, "").strip()):
        raise ElementError(element, f"it needs the attribute `{name}`")
    return text
