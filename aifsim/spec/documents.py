"""Model files as documents: the nested tables that TOML parses to."""

import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, KeysView, Mapping, ValuesView
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import tomli

from aifsim import deadline, limits
from aifsim.errors import LimitError, SpecError
from aifsim.files import read_past
from aifsim.model.factor import Factor
from aifsim.roles.guard import blame
from aifsim.roles.registry import Registration, Registry
from aifsim.spec.entries import Entry, Text, key_path
from aifsim.spec.overlays import Document, overlay
from aifsim.wording import listing, memory

FORMAT = 1
_TOML_BYTES = 3e6  # that are parsed in a second
_TOML = {dict, list, str, int, float, bool}
_LISTS = {"values", "for_each", "depends_on", "states", "controls", "readings"}  # keys of labels
_SPEC_LINE = re.compile(rb"""(?m)^\W{0,80}(format|extends)["']?[ \t]*=""")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path, registry: Registry) -> Registration | None:
    """The format plugin for a file's extension; None for TOML."""
    formats = registry.plugins["format"].values()
    return next((item for item in formats if suffix_of(path) in item.factory.suffixes), None)  # type: ignore[attr-defined]


def known_suffixes(registry: Registry) -> str:
    formats: Any = registry.plugins["format"].values()
    return listing([".toml", *(suffix for item in formats for suffix in item.factory.suffixes)], 99)


def file_content(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = b"".join(read_past(file, limits.FILE_BYTES))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        mend = " Check the path; `aifsim init` lists the examples." * isinstance(
            error, FileNotFoundError
        )
        raise SpecError(f"{path}: cannot read this file: {cause}.{mend}") from None
    if len(content) > limits.FILE_BYTES:
        raise LimitError(f"{path}: the file is past the limit of {memory(limits.FILE_BYTES)}.")
    return content


def _hint(error: ValueError) -> str:
    """For what word processors and other languages put in a file."""
    if not isinstance(error, tomli.TOMLDecodeError):
        return ""
    found, around = error.doc[error.pos : error.pos + 1], error.doc[: error.pos + 2]
    if found.isalpha() and not found.isascii():
        return f" Put a name that has {found!r} in quotes."
    if not found.isascii():
        return f" It has a {unicodedata.name(found, 'strange character').lower()} there. Retype it."
    return " Write a decimal comma as a point." * bool(re.search(r"\d,\d+\D{0,3}$", around[-40:]))


def parse_toml(content: bytes, source: str) -> Document:
    deadline.reserve(len(content) / _TOML_BYTES)
    try:
        return tomli.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SpecError(
            f"{source}: line {line} is not UTF-8 text. Save the file as UTF-8."
        ) from None
    except RecursionError:
        raise LimitError(f"{source}: it nests deeper than the limit of {limits.NESTING}.") from None
    except ValueError as error:
        raise SpecError(f"{source}: this is not valid TOML: {error}.{_hint(error)}") from None


def read_document(path: Path, registry: Registry, chain: tuple[Path, ...] = ()) -> Document:
    """The file on top of whatever it extends."""
    content = file_content(path)
    if plugin := format_of(path, registry):
        with blame(plugin, "read"):
            return dict(plugin.factory().read(content, path))
    # A spec may have any extension, and is known by the key that it must have.
    if (suffix := suffix_of(path)) != ".toml" and not _SPEC_LINE.search(content):
        what = f"{suffix} files are" if suffix else "a file with no extension is"
        raise SpecError(
            f"{path}: {what} not read, except as a spec that begins with `format = {FORMAT}`. "
            f"The formats that are read are {known_suffixes(registry)}."
        )
    document = plain(parse_toml(content, str(path)), str(path), path.absolute().parent)
    return extended(document, str(path), registry, (*chain, path.resolve()))


def extended(
    document: Document, source: str, registry: Registry, chain: tuple[Path, ...] = ()
) -> Document:
    return on_top(parent_of(document, source, registry, chain), document, source)


def on_top(parent: Document, document: Document, source: str) -> Document:
    changes = {key: value for key, value in document.items() if key != "extends"}
    return overlay(parent, changes, source) if parent else changes


def parent_of(
    document: Document, source: str, registry: Registry, chain: tuple[Path, ...] = ()
) -> Document:
    """What it extends, which may be nothing."""
    spec = Entry(document, source)
    if spec["format"].value != FORMAT and (spec["format"] or not spec["extends"]):
        newer = isinstance(spec["format"].value, int) and spec["format"].value > FORMAT
        mend = (
            "Upgrade aifsim to read it." if newer else f"Begin the spec with `format = {FORMAT}`."
        )
        raise spec["format"].error(f"this version reads format {FORMAT}. {mend}")
    if not spec["extends"]:
        return {}
    parent = spec["extends"].path()
    if parent.resolve() in chain:
        cycle = " → ".join(path.name for path in (*chain[chain.index(parent.resolve()) :], parent))
        raise spec["extends"].error(f"specs extend each other in a cycle: {cycle}. Break it.")
    if len(chain) > limits.NESTING:
        raise spec["extends"].error(
            f"more than {limits.NESTING} specs extend each other.", LimitError
        )
    if not parent.is_file():
        raise spec["extends"].error(f"there is no file {parent}. The path is relative to the spec.")
    return read_document(parent, registry, chain)


def is_labelled(value: Any) -> bool:
    """Whether it is a DataArray, a DataFrame or a Series. Their libraries are slow to import."""
    return hasattr(value, "ndim") and (hasattr(value, "dims") or hasattr(value, "index"))


def _is_array(value: Any) -> bool:
    """With no labels: NumPy's, or another library's that NumPy can take."""
    is_array = hasattr(value, "__array__") and hasattr(value, "ndim")
    return is_array and not (is_labelled(value) and value.ndim)


def _is_table(value: Any) -> bool:
    return callable(value) or ((_is_array(value) or is_labelled(value)) and value.ndim > 0)


def _builtin(value: Any, keys: tuple[Any, ...]) -> Any:
    """Away from any table. A labelled vector is a dict by label, unless it lists labels itself."""
    if is_labelled(value) and value.ndim and (value.ndim == 1 or "parameters" in keys):
        table = value.to_pandas() if hasattr(value, "dims") and value.ndim < 3 else value
        if hasattr(table, "dims"):
            return dict(zip(table[table.dims[0]].values.tolist(), table, strict=True))
        is_list = type(table.index).__name__ == "RangeIndex" or not _LISTS.isdisjoint(keys[-2:])
        rows = table.tolist() if table.ndim == 1 else [row for _, row in table.iterrows()]
        return rows if is_list else dict(zip(table.index, rows, strict=True))
    if _is_array(value):
        return np.asanyarray(value).tolist()
    if isinstance(value, Path):
        return str(value)
    return float(value) if isinstance(value, Fraction) else value


def plain(
    value: Any,
    source: str,
    folder: Path | None = None,
    keys: tuple[Any, ...] = (),
    waits: Callable[[tuple[Any, ...]], bool] | None = None,
) -> Any:
    """A copy made of TOML's types alone. With `folder`, its strings remember that folder.

    An array or a function is left for the caller, at the keys for which `waits` holds.
    """
    if len(keys) > limits.NESTING:
        raise LimitError(
            f"{source}: {key_path(keys[:3])} nests deeper than the limit of {limits.NESTING}."
        )
    if type(value) not in _TOML:
        value = value.table if isinstance(value, Factor) else value
        if waits and _is_table(value) and waits(keys):
            return np.asanyarray(value) if _is_array(value) else value
        value = _builtin(value, keys)
    if isinstance(value, Mapping):
        return {
            str(key): plain(item, source, folder, (*keys, str(key)), waits)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | range | KeysView | ValuesView):
        if isinstance(value, range) and value[limits.TABLE_CELLS :]:
            cause = f"the range is past the limit of {limits.TABLE_CELLS:,} numbers."
            raise LimitError(f"{source}: {key_path(keys)}: {cause}")
        if {*map(type, value)} <= {float, int}:
            return list(value)
        return [plain(item, source, folder, (*keys, k), waits) for k, item in enumerate(value)]
    if isinstance(value, str) and folder and not isinstance(value, Text):
        text = Text(value)
        text.folder = folder
        return text
    if not isinstance(value, str | int | float):
        mend = "Put it in quotes, or leave it out."
        if hasattr(value, "shape"):
            mend = "Give a NumPy array, a DataArray or a DataFrame."
        if _is_table(value):
            mend = "Give a number, a list or an expression; only a table may be one of these."
        cause = f"a spec has no use for {type(value).__name__} values here. {mend}"
        raise SpecError(f"{source}: {key_path(keys)}: {cause}")
    return value


class _Row(float):
    """A row on one line. tomli-w gives each item of a list its own, but writes a float's `str`."""

    text: str

    def __str__(self) -> str:
        return self.text


def _settled(value: Any, in_table: bool = False) -> Any:
    """A copy whose paths are absolute, so that it means the same in any folder."""
    row = _Row()
    if isinstance(value, dict):
        if not (in_table and 0 < len(value) <= 8 and {*map(type, value.values())} <= {float, int}):
            return {k: _settled(item, in_table or k == "table") for k, item in value.items()}
        import tomli_w

        row.text = "{ " + tomli_w.dumps(value).strip().replace("\n", ", ") + " }"
        return row
    if isinstance(value, Text):
        return str(value.path if value.is_path else value)
    if not isinstance(value, list):
        return value
    if {*map(type, value)} <= {float, int} and sum(map(abs, value)) < 2**63:  # JSON has no inf
        import orjson  # it writes floats ten times as fast as Python does

        row.text = orjson.dumps(value).decode().replace(",", ", ")
    elif all(isinstance(item, str) and item.isprintable() for item in value):
        row.text = json.dumps([_settled(item) for item in value], ensure_ascii=False)
    else:
        return [_settled(item) for item in value]
    return row


def to_toml(document: Document) -> str:
    import tomli_w

    return tomli_w.dumps(_settled(document))
