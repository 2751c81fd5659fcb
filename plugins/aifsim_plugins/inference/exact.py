"""Exact filtering on the joint over all factors."""

from collections.abc import Sequence

import numpy as np

import aifsim
from aifsim import toolkit
from aifsim.toolkit import Array, Forest, Model
from aifsim_plugins.inference.joint import JointFilter, Scope, with_ancestors

_WAY_OUT = 'Use inference = "clustered", "mean-field" or "particles".'
_SMALL = 2**10  # joint states, which are quicker kept whole
_GAIN = 32  # up to 16 times that size, parts are worth having only if so many times smaller


def _forest(model: Model) -> Forest:
    # Learning a transition or a first value needs the odds among all the states.
    whole = model.any_belief or any(
        item.kind in ("transition", "initial") for item in model.learned
    )
    whole = whole or model.joint_states <= _SMALL or len(model.factors) == 1
    if not whole and (certain := toolkit.certain_factors(model)):
        groups = toolkit.independent_groups(model, certain)
        parts = Forest(model, groups, groups=groups, certain=certain)
        if model.joint_states > min(_GAIN * sum(parts.sizes), 16 * _SMALL):
            return parts
    return Forest(model, [tuple(factor.name for factor in model.factors)])


class Exact(JointFilter):
    """Bayes' rule on the joint over all factors.

    In a large joint, a factor whose value follows from the actions is kept apart. So are the
    groups of other factors that knowing it leaves independent. The joint is their product.
    """

    replayable = trusted = True
    is_exact = True

    def __init__(
        self, model: Model, options: JointFilter.Options, forest: Forest | None = None
    ) -> None:
        forest = forest or _forest(model)
        if (states := sum(forest.sizes)) > aifsim.limits.JOINT_STATES:
            raise aifsim.LimitError(
                f"exact inference would keep {toolkit.amount(states)} joint states "
                f"({toolkit.memory(8 * states)} a copy), past the limit of "
                f"{aifsim.limits.JOINT_STATES:,}. {_WAY_OUT}"
            )
        try:
            super().__init__(model, options, forest)
        except aifsim.LimitError as error:
            raise aifsim.LimitError(f"exact inference is too large: {error}. {_WAY_OUT}") from None

    def adopt(self, belief: Array, other: aifsim.Inference) -> Array:
        forest = self.forest
        if forest.groups:
            marginals, spans = other.marginals(belief), self.model.spans
            sure = all(
                (np.count_nonzero(marginals[spans[n]], axis=0) == 1).all() for n in forest.certain
            )
            clusters = (set(other.cluster(f.name)) - forest.certain for f in self.model.factors)
            if isinstance(other, JointFilter):
                clusters = (set(cluster) - forest.certain for cluster in other.forest.clusters)
            if not sure or any(len(forest.split(cluster)) > 1 for cluster in clusters):
                raise toolkit.BeliefFormError("this belief needs the whole joint.")
        return super().adopt(belief, other)

    def carried(self, scopes: Sequence[Scope]) -> Forest:
        """Open-loop planning needs only the marginals over each scope and all its ancestors."""
        forest = self.forest
        parts = map(forest.split, with_ancestors(self.model, scopes))
        clusters = list(dict.fromkeys(part for each in parts for part in each))
        if set(clusters) == set(forest.clusters) or (forest.groups and not clusters):
            return forest
        return Forest(self.model, clusters or [()], False, forest.groups, forest.certain)
