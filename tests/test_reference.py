"""docs/reference.md lists every public name, and each public call explains its arguments."""

import functools
import importlib
import inspect
import re

import pytest

import aifsim
from support import ROOT

MODULES = ["aifsim", "aifsim.toolkit", "aifsim.plot", "aifsim.testing"]
PAGE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def public(module):
    found = importlib.import_module(module)
    return {name: getattr(found, name) for name in found.__all__}


def rows(module):
    """(name, its parameters in brackets or "") for each row under the module's heading."""
    section = re.search(rf"(?ms)^## `{re.escape(module)}`\n(.*?)(?=^## |\Z)", PAGE)[1]
    return re.findall(r"(?m)^\| `(\w+)(\(.*?\))?` \| \S.* \|$", section)


def bare_signature(call):
    """With no types and no defaults."""
    signature = inspect.signature(call)
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))


def test_the_top_level_is_small():
    assert len(aifsim.__all__) <= 70


@pytest.mark.parametrize("module", MODULES)
def test_the_page_lists_each_public_name_once(module):
    assert sorted(name for name, _ in rows(module)) == sorted(public(module))


@pytest.mark.parametrize("module", MODULES)
def test_the_signatures_are_current(module):
    names = public(module)
    shown = {name: text for name, text in rows(module) if text or inspect.isfunction(names[name])}
    assert shown == {name: bare_signature(names[name]) for name in shown}


def faults(name, call, text):
    """What `text` fails to say of a function, or of a class or property if `call` is None."""
    if not text or re.fullmatch(r"\w+\(.*\)", text):  # a named tuple is given one of that form
        return [f"{name} has no docstring"]
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text)))) | {"self", "cls"}
    quoted |= set(re.findall(r"(?m)^\s+(\w+): \S", text.partition("Args:")[2]))
    parameters = inspect.signature(call).parameters if call else ()
    return [f"{name} does not explain `{each}`" for each in parameters if each not in quoted]


def class_faults(cls):
    """A method may inherit its docstring. A constructor's arguments may be in the class's."""
    found = faults(cls.__name__, None, cls.__doc__)
    for name, member in inspect.getmembers_static(cls):
        is_property = isinstance(member, property | functools.cached_property)
        call = next(
            (getattr(member, key) for key in ("fget", "func", "__func__") if hasattr(member, key)),
            member,
        )
        if not inspect.isfunction(call) or not call.__module__.startswith("aifsim"):
            continue
        if call.__code__.co_filename.startswith("<"):  # generated from a record's fields
            continue
        text = inspect.getdoc(getattr(cls, name))
        if name == "__init__":
            found += faults(cls.__name__, call, f"{inspect.getdoc(cls)} {text} {docs_above(cls)}")
        elif not name.startswith("_"):
            found += faults(f"{cls.__name__}.{name}", None if is_property else call, text)
    return found


def docs_above(cls):
    """Of the base class whose constructor it inherits."""
    return next(base for base in cls.__mro__ if "__init__" in vars(base)).__doc__


@pytest.mark.parametrize("module", MODULES)
def test_docstrings_name_every_argument(module):
    found, checked = [], 0
    for name, value in public(module).items():
        if inspect.isfunction(value) or isinstance(value, type):
            if not value.__module__.startswith("aifsim"):
                continue
            checked += 1
            is_class = isinstance(value, type)
            found += class_faults(value) if is_class else faults(name, value, value.__doc__)
    assert checked
    assert not found, "\n".join(found)


def test_a_toolkit_name_stays_out_of_the_top_level():
    assert aifsim.toolkit.Forest and not hasattr(aifsim, "Forest")
