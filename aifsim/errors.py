"""Every error that aifsim raises on purpose, and the wording that they share."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Bad input. The message names the place, the cause and the mend."""


class SpecError(Error):
    """A spec, or a model file in another format, is wrong."""


class DataError(Error):
    """Recorded data, evidence or a call's arguments are wrong."""


class ImpossibleError(DataError):
    """The model gives the readings or the evidence no probability."""


class ZeroMassError(ImpossibleError):
    """A factor whose entries are all zero cannot be normalised."""


class LimitError(Error):
    """The job is past a stated limit of size."""


class PluginError(Error):
    """A plugin failed to load, raised, or broke its contract."""


class OutputError(Error):
    """A file cannot be written."""


class Notice(UserWarning):
    """The call went through, but the user should know something about it."""


def needs_extra(extra: str, purpose: str, error: ImportError) -> Error:
    return DataError(
        f"{purpose} needs {error.name}, which is not installed. Install aifsim with its [{extra}] extra."
    )


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names as a short list, quoted so that 1 and '1' look different."""
    shown = [repr(name) for name in names]
    if len(shown) > most:
        shown[most - 1 : -1] = ["…"]
    return ", ".join(shown) or "none"


def suggest(wrong: object, known: Iterable[object]) -> str:
    """The mend for an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    folded = {str(name).casefold(): name for name in names[:5000]}
    near = difflib.get_close_matches(str(wrong).casefold()[:200], folded, n=1)
    if near:
        return f"Did you mean {folded[near[0]]!r}?"
    return f"Choose from {listing(names)}." if names else "There is none to choose from."


def amount(count: float) -> str:
    """A count that stays readable when it is astronomical."""
    if count < 10**12:
        return f"{int(count):,}"
    return f"{count:.1e}" if count < 10**300 else "over 1e300"


def memory(size: float) -> str:
    """Bytes in the unit that people would say."""
    for unit, scale in (("kB", 10**3), ("MB", 10**6), ("GB", 10**9)):
        if size < 999 * scale:
            return f"{size / scale:.3g} {unit}"
    return f"{amount(size // 10**12)} TB"
