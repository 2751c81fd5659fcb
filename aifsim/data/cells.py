"""When two cells say the same thing, and what number a cell holds."""

import re
import unicodedata

NOT_AVAILABLE = ("", "na", "n/a", "nan", "null")
NUMBER = re.compile(r"[-+−]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")


def folded(text: object) -> str:
    """Without case, spaces, or the apostrophe that keeps a cell text in a spreadsheet."""
    return unicodedata.normalize("NFKC", str(text)).strip().removeprefix("'").casefold()


def stem(title: str) -> str:
    """The variable that a column is of: `texture` for `texture=carpet`."""
    return title.partition("=")[0]


def number(text: str, separator: str = ",") -> float | None:
    """A comma is a decimal mark, unless it is the file's separator."""
    if not NUMBER.fullmatch(text) or (separator == "," and "," in text):
        return None
    return float(text.replace(",", ".").replace("−", "-"))


def doubtful(numbers: list[str], separator: str) -> tuple[str, str] | None:
    """One of a column's numbers whose mark may stand between thousands, and the reason."""
    mark, other = ".," if separator == ";" else ",."
    marked = [text for text in numbers if mark in text]
    if marked and any(other in text for text in numbers):
        return marked[0], "has another decimal mark than others here. Use just one."
    if marked and all(re.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}", text) for text in marked):
        return marked[0], "may be a fraction, or may be in the thousands. Write 1250 or 1.25."
    return None
