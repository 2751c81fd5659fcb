"""Rejection sampling: the simplest way to sample given evidence."""

from collections.abc import Iterator, Mapping

import numpy as np

from aifsim.toolkit import Array
from aifsim_plugins.queries.weighting import LikelihoodWeighting


class Rejection(LikelihoodWeighting):
    """Forward samples of every variable, of which those that agree with the evidence are kept.

        P(x | evidence) ≈ p = the share of the n kept samples that have x
        P(evidence) ≈ n / all samples        standard error = √(p·(1 − p) / n)

    These are the sums of likelihood weighting, with weights of 1 and 0.
    """

    def weighted(
        self, names: Mapping[str, None], evidence: Mapping[str, int]
    ) -> Iterator[tuple[dict[str, Array], Array]]:
        chosen = {name: k for name, k in evidence.items() if name in self.model.controls}
        for rows, logs in super().weighted(names, chosen):
            for name, index in evidence.items():
                logs[rows[name] != index] = -np.inf
            yield rows, logs
