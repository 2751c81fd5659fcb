"""What plugins build on. `toolkit.pyi` lists the names, and docs/reference.md explains them.

Each is imported when it is first used, so that a command loads only what its plugins need.
"""

from typing import Any

import lazy_loader

import aifsim

_load, __dir__, __all__ = lazy_loader.attach_stub("aifsim", __file__)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"aifsim.toolkit has no {name!r}")
    value = globals().setdefault(name, _load(name))
    vars(aifsim).pop(name, None)  # the loader keeps it there, where it is not a public name
    return value
