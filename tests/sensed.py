"""Random models whose readings may be weights or numbers, and brute-force answers in logs."""

import numpy as np
import pandas
from scipy.special import entr, logsumexp
from scipy.stats import norm

from oracles import World

RULES = ["likelihood", "expected-log"]


def log(cells):
    with np.errstate(divide="ignore"):
        return np.log(cells)


class Sensed(World):
    """The modalities o… are labels or weights, and x… are numbers."""

    def __init__(self, seed, numbers=None, rule=None, **options):
        super().__init__(seed, **options)
        random = self.random
        self.rules = {name: rule or RULES[random.integers(2)] for name in self.modalities}
        self.numbers = [f"x{k}" for k in range(random.integers(3) if numbers is None else numbers)]
        for name in self.numbers:
            chosen = [n for n in self.factors + self.controls if random.random() < 0.5]
            self.parents[name] = [str(n) for n in random.permutation(chosen)]
            shape = [self.sizes[n] for n in self.parents[name]]
            means, sds = random.integers(-3, 4, shape), random.choice([0.3, 1, 1, 2], shape)
            self.tables[name] = np.stack([means, sds], axis=-1).astype(float)

    def document(self, **sections):
        def nested(cells):
            if cells.ndim > 1:
                return list(map(nested, cells))
            return {"mean": float(cells[0]), "sd": float(cells[1])}

        document = super().document(**sections)
        for name, rule in self.rules.items():
            document["modalities"][name] |= {"soft": rule} if rule != RULES[0] else {}
        for name in self.numbers:
            table = {"depends_on": self.parents[name], "table": nested(self.tables[name])}
            document["modalities"][name] = {
                "type": "number",
                "utility": f"-abs({name} - 1)",
            } | table
        return document

    def episode(self, ticks, missing=0.2, outliers=0.0):
        """The weights always leave the true label possible. A number is drawn from no state."""
        random, pairs = self.random, super().episode(ticks, missing)
        for tick, (readings, _) in enumerate(pairs):
            for name in [name for name in readings if random.random() < 0.7]:
                weights = random.random(self.sizes[name]) * (random.random(self.sizes[name]) < 0.7)
                weights[readings[name]] += 0.1
                readings[name] = dict(enumerate(weights.tolist()))
            for name in self.numbers:
                if random.random() > missing and (
                    tick or set(self.parents[name]) <= {*self.factors}
                ):
                    readings[name] = random.normal() * (1000 if random.random() < outliers else 2)
        return pairs

    def frame(self, episode):
        def cells(readings):
            for name, reading in readings.items():
                if isinstance(reading, dict):
                    yield from ((f"{name}={label}", w) for label, w in reading.items())
                else:
                    yield name, reading

        rows = [dict(cells(readings)) | action for readings, action in episode]
        frame = pandas.DataFrame(rows)
        return frame.assign(**{n: None for n in self.modalities + self.numbers if n not in frame})

    def log_likelihood(self, readings, action):
        """By state."""

        def one(name, reading, row):
            if name in self.numbers:
                return norm.logpdf(reading, *row)
            if not isinstance(reading, dict):
                return log(row[reading])
            weights = np.array(list(reading.values()))
            if self.rules[name] == "likelihood":
                return log(weights @ row)
            floor = 2.0**-52 * (np.count_nonzero(weights) > 1)
            return (weights / weights.sum())[weights > 0] @ log(row.clip(floor))[weights > 0]

        cases = (s | action for s in self.states)
        return np.array(
            [sum(one(n, o, self.row(n, case)) for n, o in readings.items()) for case in cases],
            float,
        )

    def log_paths(self, episode):
        """An axis a tick."""
        logs, before = log(self.start()), {}
        for tick, (readings, action) in enumerate(episode):
            if tick:
                logs = logs[..., None] + log(self.matrix(before))
            logs, before = logs + self.log_likelihood(readings, before), action
        return logs

    def filtered(self, episode):
        prior, before, joints = log(self.start()), {}, []
        for readings, action in episode:
            logs = prior + self.log_likelihood(readings, before)
            joints.append(np.exp(logs := logs - logsumexp(logs)))
            prior, before = logsumexp(logs[:, None] + log(self.matrix(action)), axis=0), action
        return joints

    def densities(self, name, action, grid):
        """(state, point), as the probability of each point of an even `grid`."""
        means, sds = np.array([self.row(name, s | action) for s in self.states]).T[..., None]
        return norm.pdf(grid, means, sds) * (grid[1] - grid[0])

    def score(self, joint, action, pooled=False):
        total, grid = super().score(joint, action), np.linspace(-19, 21, 4001)
        for name in self.numbers:
            rows = self.densities(name, action, grid)
            total += joint @ rows @ -abs(grid - 1)
            total += entr(joint @ rows).sum() - joint @ entr(rows).sum(axis=1)
        return total
