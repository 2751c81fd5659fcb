"""Random models whose trials end, and brute-force plans for them that use nothing of aifsim."""

import functools
import itertools

import numpy as np
from scipy.special import entr

from oracles import World

FORMS = [
    "s0 == 0",
    "s0 == 0 and {s} == 1",
    "s0 == 0 or {s} == 1 and tick > 1",
    "o0 == 1",
    "o0 == 1 and {s} == 0",
    "{o} == s0 and o0 != 0",
    "{o} == 0 and o0 == 1 or tick == 3",
    "s0 == trial % 2 and {o} == 0",
]


@functools.cache
def _compiled(condition):
    return compile(condition, "condition", "eval")


def holds(condition, case):
    """By Python's own reading of the text."""
    return bool(eval(_compiled(condition), {}, case))


class Ending(World):
    """With `until`, preferences that may change with the tick, two rewards and a discount."""

    def __init__(self, seed, form=None, ticks=5, **sizes):
        super().__init__(seed, controls=1, **sizes)
        random, self.ticks = self.random, ticks
        form = form or FORMS[random.integers(len(FORMS))]
        self.until = form.format(s=self.factors[-1], o=self.modalities[-1])
        self.discount = float(random.choice([1, 0.8]))
        self.by_step = {n: random.random() < 0.3 for n in self.modalities}
        self.utility = {
            n: random.normal(size=(random.choice([1, 3]), self.sizes[n])) * (random.random() < 0.8)
            for n in self.modalities
        }
        self.arrival = random.normal(size=self.sizes["s0"])
        self.effort = random.normal(size=(self.sizes["u0"], self.sizes["s0"]))

    def document(self, **sections):
        document = super().document(**sections)
        for name, entry in document["modalities"].items():
            entry["preference_by"] = "step" if self.by_step[name] else "tick"
        document["rewards"] = {
            "arrival": {"depends_on": ["s0"], "table": self.arrival.tolist()},
            "effort": {"depends_on": ["u0", "s0"], "table": self.effort.tolist()},
        }
        run = {"ticks": self.ticks, "trials": 3, "until": self.until, "discount": self.discount}
        return document | {"run": run | sections.get("run", {})}

    def ends(self, readings, tick, trial):
        """For each state. It does not hold while a reading that it names is missing."""
        if any(name in self.until and name not in readings for name in self.modalities):
            return np.zeros(len(self.states), bool)
        known = readings | {"tick": tick, "trial": trial}
        return np.array([holds(self.until, state | known) for state in self.states])

    def liking(self, readings, tick, step):
        total = 0.0
        for name, index in readings.items():
            rows = self.utility[name]
            row = rows[min(step if self.by_step[name] else tick, len(rows) - 1)]
            total += row[index] - np.logaddexp.reduce(row)
        return total

    def information(self, joint, action):
        total = 0.0
        for name in self.modalities:
            rows = np.array([self.row(name, s | action) for s in self.states])
            total += entr(joint @ rows).sum() - joint @ entr(rows).sum(axis=1)
        return total

    def step(self, mass, action, tick, trial, step, horizon):
        """The score of a step from `mass`, the states where the trial is going, and what goes on.

        The score has all later preferences of the readings that end the trial at this step.
        """
        values, after = [s["s0"] for s in self.states], mass @ self.matrix(action)
        now = (
            mass @ self.effort[action["u0"], values] + self.discount * after @ self.arrival[values]
        )
        score = self.discount**step * (
            now + mass.sum() * self.information(after / mass.sum(), action)
        )
        going = []
        for readings in self.readings:
            seen, ends = (
                after * self.likelihood(readings, action),
                self.ends(readings, tick + 1, trial),
            )
            for later in range(min(horizon - step, self.ticks - 1 - tick)):
                share = seen[ends].sum() if later else seen.sum()
                liking = self.liking(readings, tick + 1 + later, step + later)
                score += self.discount ** (step + later) * share * liking
            going.append(seen * ~ends)
        return score, going

    def sequences(self, joint, tick, trial, horizon):
        """The score of every sequence of actions, up to the trial's last tick; an axis a step."""
        horizon = min(horizon, self.ticks - 1 - tick)
        scores = np.zeros((len(self.actions),) * horizon)
        for policy in itertools.product(range(len(self.actions)), repeat=horizon):
            mass = joint
            for step, action in enumerate(policy):
                if mass.sum() > 0:
                    score, going = self.step(
                        mass, self.actions[action], tick + step, trial, step, horizon
                    )
                    scores[policy], mass = scores[policy] + score, np.sum(going, axis=0)
        return scores

    def values(self, mass, tick, trial, horizon, step=0):
        """Of each action, when every later action is the best for what has been seen."""
        values = []
        for action in self.actions:
            score, going = self.step(mass, action, tick, trial, step, horizon)
            if step + 1 < horizon and tick + 2 < self.ticks:
                score += sum(
                    self.values(seen, tick + 1, trial, horizon, step + 1).max()
                    for seen in going
                    if seen.sum() > 0
                )
            values.append(score)
        return np.array(values)

    def lived(self, node, run):
        """For each tick of a result: the tick of its trial, the trial, and the exact belief."""
        trials, before = node["trial"].values[run], None
        for row in np.flatnonzero(trials >= 0):
            if not row or trials[row] != trials[row - 1]:
                prior, before, tick = self.start(), {}, 0
            seen = {n: int(node["observations"][n][run, row]) for n in self.modalities}
            seen = {name: index for name, index in seen.items() if index >= 0}
            state = self.states.index({n: int(node["states"][n][run, row]) for n in self.factors})
            ends = self.ends(seen, tick, int(trials[row]))
            joint = prior * self.likelihood(seen, before) * (ends == ends[state])
            yield row, tick, int(trials[row]), joint / joint.sum(), joint.sum(), bool(ends[state])
            before = {"u0": max(int(node["actions/u0"][run, row]), 0)}
            prior, tick = joint / joint.sum() @ self.matrix(before), tick + 1
