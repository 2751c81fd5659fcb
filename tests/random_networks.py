"""Small random Bayes nets, with their joints written out."""

import numpy as np

import aifsim
from oracles import distributions

EXACT = ["enumeration", "elimination", "junction-tree"]
SAMPLERS = ["rejection", "likelihood-weighting", "gibbs"]


class RandomNetwork:
    def __init__(self, seed, generic=False):
        """`generic` tables have no zeros and no equal rows, and so hide no dependence."""
        random = np.random.default_rng(seed)
        self.names, sizes = list("abcdef"[: random.integers(2, 7)]), random.integers(2, 4, 6)
        entries, self.sizes, self.tables = {}, dict(zip(self.names, sizes, strict=False)), {}
        for k, name in enumerate(self.names):
            parents = [int(p) for p in random.permutation(k) if random.random() < 0.5]
            table = distributions(random, sizes[[*parents, k]], True)
            if generic:
                table = random.dirichlet(np.ones(sizes[k]), sizes[parents])
            entries[name] = {
                "values": list(range(sizes[k])),
                "depends_on": [self.names[p] for p in parents],
                "table": table,
            }
            self.tables[name] = table, [*parents, k]
        self.entries, self.joint = entries, self.product(self.tables.values())
        self.spec = aifsim.load(
            {
                "kind": "network",
                "variables": {n: entries[n] for n in random.permutation(self.names)},
            }
        )
        case = np.unravel_index(
            random.choice(self.joint.size, p=self.joint.ravel()), self.joint.shape
        )
        self.given = {
            name: int(k) for name, k in zip(self.names, case, strict=True) if random.random() < 0.3
        }
        self.order = random.permutation(self.names).tolist()
        self.weights = self.joint.copy()
        for axis, name in enumerate(self.names):
            if name in self.given:
                np.moveaxis(self.weights, axis, 0)[np.arange(sizes[axis]) != self.given[name]] = 0

    def product(self, tables):
        """The product of (cells, axes) pairs, with an axis for every variable."""
        operands = [part for table in tables for part in table]
        return np.einsum(*operands, list(range(len(self.names))))

    def posterior(self, *names):
        return (
            np.einsum(
                self.weights, list(range(len(self.names))), [self.names.index(n) for n in names]
            )
            / self.weights.sum()
        )
