"""Assumed-density filtering on a junction forest of small clusters, after Boyen and Koller."""

import math
from collections.abc import Sequence

import attrs
from attrs.validators import ge

import aifsim
from aifsim import toolkit
from aifsim.toolkit import Model
from aifsim_plugins.inference.joint import JointFilter, Scope

Members = frozenset[str]
_FEW = 4  # scopes


class Clustered(JointFilter):
    """Joints over small overlapping clusters of the factors that tables read together."""

    replayable = trusted = True

    @attrs.frozen
    class Options:
        clusters: aifsim.Entry | None = None
        budget: int = attrs.field(default=2**15, validator=ge(1))  # states of any cluster
        merge: int = attrs.field(default=256, validator=ge(1))  # of one that joins several scopes

    def __init__(self, model: Model, options: Options) -> None:
        self._sizes = {factor.name: factor.size for factor in model.factors}
        if options.clusters:
            clusters = self._given(options.clusters)
        else:
            clusters = self._found(model, options)
        clusters += [frozenset([name]) for name in self._sizes.keys() - set().union(*clusters)]
        rank = {name: position for position, name in enumerate(self._sizes)}
        names = list(self._sizes)
        ordered: list[Scope] = [
            tuple(names[k] for k in ranks)
            for ranks in sorted(sorted(rank[n] for n in c) for c in clusters)
        ]
        try:
            if (states := max(map(self._states, clusters), default=0)) > aifsim.limits.JOINT_STATES:
                raise aifsim.LimitError(f"a cluster has {toolkit.amount(states)} states")
            super().__init__(model, options, ordered)
        except aifsim.LimitError as error:
            mend = 'Use smaller clusters, or inference = "mean-field" or "particles".'
            raise aifsim.LimitError(f"clustered inference is too large: {error}. {mend}") from None

    def _states(self, members: Members) -> int:
        return math.prod(self._sizes[name] for name in members)

    def _cliques(self, scopes: Sequence[Members]) -> list[Members]:
        """The smallest clusters found that hold the scopes and form a junction forest."""
        # The second rule, fewest new edges, adds none where none is needed.
        ordering = toolkit.find_order([sorted(scope) for scope in scopes], self._sizes, rule=1)  # type: ignore[arg-type]
        return _largest([frozenset(map(str, clique)) for clique in ordering.cliques])

    def _given(self, entry: aifsim.Entry) -> list[Members]:
        clusters = []
        for cluster in entry.items():
            variables = [v for item in cluster.items() for v in toolkit.read_references(item)]
            if wrong := [variable.name for variable in variables if variable.role != "factor"]:
                raise cluster.error(f"{wrong[0]} is not a factor. Remove it.")
            clusters.append(frozenset(variable.name for variable in variables))
        cliques = self._cliques(clusters)
        for clique in cliques:
            if clique not in clusters:
                raise entry.error(
                    "these clusters overlap in a loop, so they form no junction tree. Drop a "
                    f"link, or add a cluster that closes it, such as {sorted(clique)}."
                )
        return cliques

    def _found(self, model: Model, options: Options) -> list[Members]:
        """Takes the scopes that fit, the sensors' first."""
        merged, scopes = min(options.merge, options.budget), dict[Members, None]()
        for variable in model.modalities + model.factors:
            cases = model.tables[variable.name].tree.scopes
            # Each of a transition's many scopes would be a cluster that predicts by all the rest.
            most = merged if variable.role == "factor" and len(cases) > _FEW else options.budget
            for case in cases:
                scope = frozenset(p.name for p in (*case, variable) if p.role == "factor")
                if len(scope) > 1 and self._states(scope) <= most:
                    scopes[scope] = None
        wanted, whole = list(scopes), set(scopes)
        accepted: list[Members] = []
        pending = [wanted]
        while pending:
            group = pending.pop()
            near, far = _connected(accepted, group)
            cliques = self._cliques(near + group)
            if all(clique in whole or self._states(clique) <= merged for clique in cliques):
                accepted = far + cliques
            elif len(group) > 1:
                pending += [group[len(group) // 2 :], group[: len(group) // 2]]
        return accepted


def _largest(sets: Sequence[Members]) -> list[Members]:
    holding: dict[str, list[Members]] = {}
    kept = []
    for members in sorted(sets, key=len, reverse=True):
        if not any(members <= other for other in holding.get(min(members), ())):
            kept.append(members)
            for name in members:
                holding.setdefault(name, []).append(members)
    return kept


def _connected(
    clusters: list[Members], group: list[Members]
) -> tuple[list[Members], list[Members]]:
    """The clusters that `group` touches, directly or not, and the others."""
    reached, near, far = set().union(*group), list[Members](), clusters
    while touched := [cluster for cluster in far if not reached.isdisjoint(cluster)]:
        far = [cluster for cluster in far if reached.isdisjoint(cluster)]
        reached.update(*touched)
        near += touched
    return near, far
