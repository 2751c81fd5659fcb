"""Pairs the parts of a Gymnasium space with a spec's variables.

A Dict sorts its keys, so its order says nothing of what the user meant.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import aifsim
from aifsim.toolkit import Variable

Place: TypeAlias = tuple[str | int, ...]  # a Dict's keys, and positions in a Tuple or an array


def _name(place: Place) -> str:
    return "_".join(map(str, place))


def _stem(place: Place) -> Place:
    """Up to the last key."""
    return place[: max((k + 1 for k, key in enumerate(place) if isinstance(key, str)), default=0)]


def _are_ordered(places: Sequence[Place]) -> bool:
    """Whether positions, and never keys, put these in their order."""
    return all(
        isinstance(next(a for a, b in zip(one, other, strict=False) if a != b), int)
        for one, other in itertools.pairwise(places)
    )


def _by_name(places: Sequence[Place], names: Sequence[str]) -> dict[int, str]:
    """Each part's variable, where a name tells: that of all its keys, or else of the inner ones."""
    groups: dict[Place, list[int]] = defaultdict(list)
    for part, place in enumerate(places):
        if stem := _stem(place):
            groups[stem].append(part)
    found: dict[int, str] = {}
    for outer in range(max(map(len, groups), default=0)):
        claims: dict[str, list[Place]] = defaultdict(list)
        for stem in (stem for stem in groups if len(stem) > outer):
            claims[_name(stem[outer:])].append(stem)
        # The longest first, since `door_lock` is no member of `door`.
        for name in sorted(claims, key=len, reverse=True):
            stem, *rivals = claims[name]
            parts, free = groups[stem], [n for n in names if n not in found.values()]
            members = [name] * (name in free)
            if len(parts) > 1:
                members = [n for n in free if n.startswith(f"{name}_")]
                numbered = [_name(places[part][outer:]) for part in parts]
                members = numbered if set(numbered) <= set(members) else members
            if not rivals and len(members) == len(parts):
                found |= zip(groups.pop(stem), members, strict=True)
    return found


def matched(
    parts: Sequence[tuple[Place, int]], variables: Sequence[Variable], owner: str, role: str
) -> list[int]:
    """The position among `variables` of each part, which is given as its place and size."""
    places, sizes = [place for place, _ in parts], [size for _, size in parts]
    ours = {variable.name: variable.size for variable in variables}

    def misfit() -> aifsim.Error:
        mend = ' A size of 0 is type = "number".' * (0 in (*sizes, *ours.values()))
        if _are_ordered(places):
            return aifsim.SpecError(
                f"{owner} needs {role} of sizes {sizes}, and the spec's have "
                f"{list(ours.values())}. Make them match, in order.{mend}"
            )
        theirs = {_name(place): size for place, size in parts}
        return aifsim.SpecError(
            f"{owner} needs {role} with the names and sizes {theirs}, and the spec's are {ours}. "
            f"Make them match.{mend}"
        )

    if len(parts) != len(ours):
        raise misfit()
    found = _by_name(places, list(ours))
    left = [part for part in range(len(parts)) if part not in found]
    free = [name for name in ours if name not in found.values()]
    if not _are_ordered([places[part] for part in left]):  # only sizes can tell these apart
        left, free = sorted(left, key=sizes.__getitem__), sorted(free, key=ours.__getitem__)
    found |= zip(left, free, strict=True)
    if any(ours[name] != sizes[part] for part, name in found.items()):
        raise misfit()
    for size in dict.fromkeys(sizes[part] for part in left):
        if not _are_ordered(alike := [places[part] for part in left if sizes[part] == size]):
            raise aifsim.SpecError(
                f"{owner} has the parts {list(map(_name, alike))}, and nothing says which of the "
                f"{role} {[name for name in free if ours[name] == size]} each is. A Dict's parts "
                "are matched by name, so give them those names."
            )
    return [list(ours).index(found[part]) for part in range(len(parts))]
