"""The small filter that runs beside the particles, for when they run out.

Particles alone cannot tell a reading that is impossible from one whose state they have lost.
"""

from aifsim import toolkit
from aifsim.toolkit import Forest, Model
from aifsim_plugins.inference.exact import Exact
from aifsim_plugins.inference.mean_field import MeanField

_EXACT_CELLS = 2**12


def independent_parts(model: Model) -> Forest:
    """Groups of factors, such that every exact belief is the product of their joints."""
    certain = toolkit.certain_factors(model)
    groups = toolkit.independent_groups(model, certain)
    if model.any_belief or len(groups) < 2:
        return Forest(model, [tuple(factor.name for factor in model.factors)])
    return Forest(model, groups, groups=groups, certain=certain)


def backstop(parts: Forest) -> Exact | MeanField:
    """Exact on `parts` if that costs little; or else mean-field, for the values still possible."""
    model = parts.model
    if sum(parts.sizes) <= max(_EXACT_CELLS, sum(factor.size for factor in model.factors)):
        return Exact(model, Exact.Options(), parts)
    return MeanField(model, MeanField.Options(iterations=1))
