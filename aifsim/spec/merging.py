"""Puts one declaration of a variable on top of another, and keeps what it does not name.

That serves an overlay and a family's `members` alike. Each function takes the old value, and the
new one as an entry, so that an error can name its place.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from aifsim.spec.entries import Entry

# None where they cannot be told: they differ among a family's members, or the spec is not whole.
Labels: TypeAlias = tuple[str, ...] | None

# Setting one of these drops the other.
RIVALS = {"table": "rules", "rules": "table", "preference": "utility", "utility": "preference"}
RIVALS |= {"values": "type", "type": "values"}


@attrs.frozen(slots=False)
class Layout:
    """What a variable's numbers are laid out by. Labels are worked out only if they are needed."""

    values: Any  # as written, as is `depends_on`
    depends_on: Any
    find: Callable[[], Sequence[Labels]]

    @functools.cached_property
    def axes(self) -> Sequence[Labels]:
        """Each parent's labels, and last the variable's own."""
        return self.find()


def merge_variable(
    old: dict[str, Any], new: Entry, before: Layout, after: Layout, *, whole: bool, plain: bool
) -> dict[str, Any]:
    """`whole` says that `old` is all that is said of the variable, and not itself a change.

    With `plain` its table holds numbers, and not distributions.
    """
    changes = new.table()
    dropped = {RIVALS.get(key) for key in changes}
    merged = {key: value for key, value in old.items() if key not in dropped}
    merged |= new.value
    same_parents = before.depends_on == after.depends_on
    if "utility" in changes and "preference" not in changes:
        merged["utility"] = _utility(old, new["utility"], before.axes[-1], after.axes[-1])
    # Under other parents or values, the old rows would mean something else.
    if "table" in changes and "table" in old and same_parents and before.values == after.values:
        parents = before.axes[:-1], after.axes[:-1]
        merged["table"] = _rows(old["table"], new["table"], *parents, plain, not after.axes[-1])
    for key in ("learn", "learn_initial", "learn_preference"):
        options = {} if old.get(key) is True else old.get(key)
        if key not in changes or not isinstance(options, dict):
            continue
        if new[key].value is True:
            merged[key] = old[key]
        elif isinstance(new[key].value, dict):
            merged[key] = options | new[key].value
            if isinstance(new[key]["rate"].value, dict) and (whole or "rate" in options):
                rate = options.get("rate", 1)  # by the reading's label
                rate = rate if isinstance(rate, dict | list) else {"*": rate}
                kept = by_label(rate, new[key]["rate"], before.axes[-1], after.axes[-1])
                merged[key]["rate"] = kept | new[key]["rate"].value
            if new[key]["counts"] and same_parents and (whole or "counts" in options):
                # A factor with no parents depends on itself.
                axes = [layout.axes[:-1] or layout.axes for layout in (before, after)]
                counts = _rows(options.get("counts", 1), new[key]["counts"], axes[0], axes[1], True)
                merged[key]["counts"] = counts
    return merged


def by_label(old: Any, new: Entry, before: Labels, after: Labels) -> dict[str, Any]:
    """`old`, a table or a list in the order of `before`, as a table of the labels that remain."""
    before = before or after
    if isinstance(old, list):
        if before is not None and len(before) == len(old):
            old = dict(zip(before, old, strict=True))
        elif len(new.value) < len(old):
            raise new.error(
                f"this would replace a list of {len(old)}, and there is no one set of labels to "
                "match its items by. Give them all."
            )
    if not isinstance(old, dict):
        return {}
    gone = set(before or ()) - set(after or before or ())
    return {label: value for label, value in old.items() if label not in gone}


def _rows(
    old: Any,
    new: Entry,
    before: Sequence[Labels],
    after: Sequence[Labels],
    plain: bool,
    unlabelled: bool = False,
) -> Any:
    """A table nested by parents, down to a distribution or, with `plain`, a number.

    The mean and sd of an `unlabelled` variable can each be changed alone.
    """
    if unlabelled and not after and _is_normal(old) and _is_normal(new.value):
        return old | new.value
    if not (isinstance(new.value, dict) and after) or old is None:
        return new.value
    if plain and not isinstance(old, dict | list):
        old = dict.fromkeys(after[0] or (), old)  # one number stands for every case
    rows = by_label(old, new, before[0] if before else None, after[0])
    return rows | {
        label: _rows(rows.get(label), row, before[1:], after[1:], plain, unlabelled)
        for label, row in new.table().items()
    }


def _is_normal(row: Any) -> bool:
    return isinstance(row, dict) and row.keys() <= {"mean", "sd"}


def _utility(old: dict[str, Any], new: Entry, before: Labels, after: Labels) -> Any:
    before, after = (labels and tuple(map(label_key, labels)) for labels in (before, after))
    listed = _is_by_tick(new.value)
    news = new.items() if listed else [new]
    if all(_names_all(entry.value, after) for entry in news):
        return new.value
    utility = {"*": 0} if "preference" in old else old.get("utility", {})
    olds = utility if _is_by_tick(utility) else [utility]
    ticks = [  # the last of each repeats
        _scores(olds[min(tick, len(olds) - 1)], news[min(tick, len(news) - 1)], before, after)
        for tick in range(max(len(olds), len(news)))
    ]
    return ticks if listed or olds is utility else ticks[0]


def _is_by_tick(utility: Any) -> bool:
    return isinstance(utility, list) and {*map(type, utility)} in ({list}, {dict}, {list, dict})


def _names_all(scores: Any, labels: Labels) -> bool:
    if not isinstance(scores, dict) or "*" in scores:
        return True
    return labels is not None and scores.keys() >= set(labels)


def label_key(label: str) -> str:
    """A label as a key of a utility or a distribution, where some text is syntax."""
    return f"={label!r}" if label == "*" or label.startswith("=") else label


def _scores(old: Any, new: Entry, before: Labels, after: Labels) -> Any:
    if _names_all(new.value, after):
        return new.value
    scores = by_label(old, new, before, after)
    computed = [key for key in new.value if key.startswith("=")]
    for key in scores.keys() - new.value.keys() - {"*"}:
        # Keys that meet add up, and a later overlay may change what a computed label is. So the
        # old number gives way in an expression.
        if others := new.value if key.startswith("=") else computed:
            named = ", ".join(form for other in others for form in _forms(other))
            meets = " or ".join(f"{form} in [{named}]" for form in _forms(key))
            scores[key] = f"0 if {meets} else ({scores[key]})"
    return scores | new.value


def _forms(key: str) -> list[str]:
    """The expressions that a key's label may equal."""
    if key.startswith("="):
        return [f"({key[1:]})"]
    return [repr(key), key] if re.fullmatch(r"0|-?[1-9][0-9]*", key) else [repr(key)]
