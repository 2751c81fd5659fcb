"""Random tasks with any mixture of features, and an agent for them that uses nothing of aifsim."""

import copy
import itertools
from types import SimpleNamespace

import attrs
import numpy as np
from scipy.special import entr, softmax
from scipy.stats import norm

from endings import FORMS, holds
from oracles import novelty
from sensed import Sensed, log

PARAMETERS = {"shift": 0.4, "spread": 1.3, "liking": 0.7}
GRID = np.linspace(-22, 22, 881)


@attrs.define
class Tick:
    trial: int
    clock: int
    readings: dict
    action: dict  # empty if it was missed, and at a trial's last tick
    last: bool
    told: bool | None  # whether `until` holds, if the agent learns that


def log_sum(logs, axis=None):
    return np.logaddexp.reduce(logs, axis=axis)


class Task(Sensed):
    """Each number's mean, sd and utility read `parameters`. `off` names features to leave out."""

    def __init__(self, seed, off=(), **sizes):
        super().__init__(seed, **sizes)
        random, self.parameters = self.random, dict(PARAMETERS)

        def has(feature, chance):
            return random.random() < chance and feature not in off

        if has("certain", 0.3):
            self._make_certain()
        self.ticks, self.trials = int(random.integers(3, 6)), 3 if has("trials", 0.6) else 1
        form = FORMS[random.integers(len(FORMS))].format(s=self.factors[-1], o=self.modalities[-1])
        self.until = form if has("until", 0.35) else None
        self.episodic = self.trials > 1 or bool(self.until)
        self.discount, self.horizon = float(random.choice([1, 0.8])), int(random.integers(1, 3))
        self.targets = {n: random.integers(-2, 3, random.choice([1, 3])) for n in self.numbers}
        self.effort = random.normal(size=(self.sizes["u0"], self.sizes["s0"]))
        self.allowed = "u0 == 0 or " + random.choice(["s0 != 1", "o0 != 1"])
        self.allowed = self.allowed if has("allowed", 0.25) else None
        self.misses, self.curious = has("misses", 0.3), has("information", 0.5)
        self.outliers = 0.15 * has("outliers", 0.3)
        self.habit = {n: random.dirichlet(np.full(self.sizes[n], 5)) for n in self.controls}
        names = [*self.factors, *self.modalities, *self.controls]
        names += [f"{name}_initial" for name in self.factors * (self.trials > 1)]
        self.learned = {
            name: {"counts": 2, "rate": 0.7, "forgetting": float(random.choice([0, 0.2]))}
            for name in (names if has("learning", 0.5) else ())
            if random.random() < 0.4
        }

    def _make_certain(self):
        """s0 follows from the actions, and nothing else ties the other factors together."""
        random, size = self.random, self.sizes["s0"]
        self.parents["s0"], self.initial["s0"] = ["u0", "s0"], np.eye(size)[0]
        self.tables["s0"] = np.eye(size)[random.integers(size, size=(self.sizes["u0"], size))]
        for name in [*self.factors[1:], *self.modalities, *self.numbers]:
            own = name if name in self.factors else random.choice(self.factors)
            kept = [p in ("s0", own, *self.controls) for p in self.parents[name]]
            self.tables[name] = self.tables[name][tuple(slice(None) if k else 0 for k in kept)]
            self.parents[name] = [*itertools.compress(self.parents[name], kept)]

    def document(self, inference="exact", planner="exhaustive"):
        def nested(cells):
            if cells.ndim > 1:
                return list(map(nested, cells))
            return {"mean": f"{cells[0]} + shift", "sd": f"{cells[1]} * spread"}

        planner = {"use": planner, "horizon": self.horizon, "information": self.curious}
        document = super().document(
            parameters=dict(self.parameters),
            run={"ticks": self.ticks, "trials": self.trials, "discount": self.discount},
            agent={"inference": inference, "planner": planner, "choice": "sample"},
            rewards={"effort": {"depends_on": ["u0", "s0"], "table": self.effort.tolist()}},
        )
        document["run"] |= {"until": self.until} if self.until else {}
        planner |= {"allowed": self.allowed} if self.allowed else {}
        for name, targets in self.targets.items():
            utility = [f"-liking * abs({name} - {target})" for target in targets]
            document["modalities"][name] |= {"table": nested(self.tables[name]), "utility": utility}
        for name, habit in self.habit.items():
            document["controls"][name]["habit"] = habit.tolist()
        entries = document["controls"] | document["factors"] | document["modalities"]
        for name, options in self.learned.items():
            entries[name[:2]]["learn" + name[2:]] = dict(options)
        return document

    def row(self, name, case):
        row = super().row(name, case)
        if name in self.numbers:
            return row * [1, self.parameters["spread"]] + [self.parameters["shift"], 0]
        return row

    def ends(self, readings, tick, trial):
        """For each state. To `until`, weights on several labels are a missing reading."""
        labels = labels_of(readings)
        if not self.until or any(n in self.until and n not in labels for n in self.modalities):
            return np.zeros(len(self.states), bool)
        known = labels | {"tick": tick, "trial": trial}
        return np.array([holds(self.until, state | known) for state in self.states])

    def _readings(self, case):
        random, readings = self.random, {}
        for name in self.modalities + self.numbers:
            if not set(self.parents[name]) <= set(case) or random.random() < 0.2:
                continue
            if name in self.numbers:
                far = 300 * random.normal() * (random.random() < self.outliers)
                readings[name] = random.normal(*self.row(name, case)) + far
                continue
            readings[name] = label = int(random.choice(self.sizes[name], p=self.row(name, case)))
            if random.random() < 0.5:
                weights = random.random(self.sizes[name]) * (random.random(self.sizes[name]) < 0.7)
                weights[label] += 0.1
                readings[name] = dict(enumerate(weights.tolist()))
        return readings

    def play(self):
        """One subject's ticks."""
        random, ticks = self.random, []
        for trial in range(self.trials):
            state, action = random.choice(len(self.states), p=self.start()), {}
            for clock in range(self.ticks):
                readings = self._readings(self.states[state] | action)
                ended = bool(self.ends(readings, clock, trial)[state])
                last = ended or clock == self.ticks - 1
                action = self.actions[random.integers(len(self.actions))]
                action = action | {"u0": 0} if self.allowed else action
                missed = not last and self.misses and random.random() < 0.3
                shown = {} if missed or (last and self.episodic) else action
                # Rows show an ending only where another trial cuts this one short.
                told = (
                    ended
                    if not last or (clock < self.ticks - 1 and trial + 1 < self.trials)
                    else None
                )
                ticks.append(Tick(trial, clock, readings, shown, last, told))
                if last:
                    break
                state = random.choice(len(self.states), p=self.matrix(action)[state])
        return ticks

    def rows(self, ticks):
        """In the order observe-act."""
        frame = self.frame([(tick.readings, tick.action) for tick in ticks])
        frame = frame.assign(**{name: None for name in self.controls if name not in frame})
        return frame.assign(trial=[tick.trial for tick in ticks])

    def log_moves(self, tick, before):
        """Each action that may have led to `tick`, with ln P(it, next state, evidence | state)."""
        told = 0.0
        if tick.told is not None:
            told = log(1.0 * (self.ends(tick.readings, tick.clock, tick.trial) == tick.told))
        if not tick.clock:
            first = log(self.start()) + self.log_likelihood(tick.readings, {}) + told
            return [({}, log(np.eye(len(first))) + first)]
        actions = [before] if before else self.actions
        return [
            (u, log(self.matrix(u) / len(actions)) + self.log_likelihood(tick.readings, u) + told)
            for u in actions
        ]

    def passes(self, ticks):
        """With no learning: filtered and smoothed joints, the evidence, and the best path's."""
        filtered, pairs, evidence, best = [], [], 0.0, 0.0
        for _, trial in itertools.groupby(ticks, lambda tick: tick.trial):
            trial = list(trial)
            befores = [{}, *(tick.action for tick in trial)]
            steps = [
                log_sum([logs for _, logs in self.log_moves(tick, before)], 0)
                for tick, before in zip(trial, befores, strict=False)
            ]
            forward, backward = [np.zeros(len(self.states))], [np.zeros(len(self.states))]
            path = forward[0]
            for step, later in zip(steps, steps[::-1], strict=True):
                forward.append(log_sum(forward[-1][:, None] + step, 0))
                backward.append(log_sum(later + backward[-1], 1))
                path = (path[:, None] + step).max(axis=0)
            forward, backward = np.array(forward), np.array(backward[::-1])
            filtered += [*softmax(forward[1:], axis=1)]
            pairs += [*softmax(forward[:-1, :, None] + steps + backward[1:, None], axis=(1, 2))]
            evidence, best = evidence + log_sum(forward[-1]), best + path.max()
        smoothed = np.sum(pairs, axis=1)
        return SimpleNamespace(
            filter=filtered, smooth=smoothed, pairs=pairs, evidence=evidence, best=best
        )

    def counted(self, name, tick, pairs):
        """What `tick` adds to a table, given each action with its (state, next state) posterior.

        For a number that is the sums of 1, x and x².
        """
        is_move, shape = name in self.factors, self.tables[name].shape
        counts = np.zeros((*shape[:-1], 3) if name in self.numbers else shape)
        for action, pair in pairs if (tick.clock if is_move else name in tick.readings) else ():
            for i, j in np.argwhere(pair):
                case = self.states[i if is_move else j] | action
                given = self.states[j][name] if is_move else tick.readings[name]
                if name in self.numbers:
                    shares = given ** np.arange(3)
                elif isinstance(given, dict):
                    by_model = self.row(name, case) if self.rules[name] == "likelihood" else 1
                    shares = np.array([*given.values()]) * by_model
                    shares = shares / (shares.sum() or 1)
                else:
                    shares = np.eye(self.sizes[name])[given]
                counts[tuple(case[parent] for parent in self.parents[name])] += pair[i, j] * shares
        return counts


def labels_of(readings):
    given = {n: [k for k in r if r[k]] if isinstance(r, dict) else [r] for n, r in readings.items()}
    return {name: labels[0] for name, labels in given.items() if len(labels) == 1}


class Mind:
    """The active-inference agent of a `Task`. With `branches` it plans on what it will see."""

    def __init__(self, task, branches=False):
        self.task, self.branches = copy.copy(task), branches
        for tables in ("tables", "initial", "habit"):
            setattr(self.task, tables, dict(getattr(task, tables)))
        self.first = {name: 2 * self._home(name)[name[:2]] for name in task.learned}
        self.counts, self.before = dict(self.first), {}

    def _home(self, name):
        task = self.task
        return task.initial if name[2:] else task.habit if name in task.controls else task.tables

    def _count(self, name, *ways):
        """Each of `ways` is the evidence under one action that may have been taken."""
        first, options, total = self.first[name], self.task.learned[name], np.sum(ways)
        kept, counts = (1 - options["forgetting"]) * (self.counts[name] - first), 0.0
        for way in ways if total else ():
            evidence, new = way * (first > 0), self.counts[name]
            if evidence.sum():
                new = first + kept + options["rate"] * evidence / evidence.sum()
            counts = counts + new * way.sum() / total
        if total:
            self.counts[name] = counts
            self._home(name)[name[:2]] = counts / counts.sum(axis=-1, keepdims=True)

    def step(self, tick):
        """The belief, the surprise, and each joint action's probability if one is due."""
        task = self.task
        origins = log(np.eye(len(task.states))) if not tick.clock else self.origins
        moves = task.log_moves(tick, self.before)
        both = log_sum(origins[:, :, None] + log_sum([logs for _, logs in moves], 0), 1)
        self.origins = both - (total := log_sum(both))
        pairs = [(a, np.exp(log_sum(origins, 0)[:, None] + logs - total)) for a, logs in moves]
        for name in task.learned.keys() - task.controls:
            if name[2:] and tick.last:
                self._count(name, task.marginals(np.exp(log_sum(self.origins, 1)))[name[:2]])
            elif name in task.modalities or (name in task.factors and tick.readings):
                apart = any(c in task.parents[m] for m in tick.readings for c in task.controls)
                ways = [[pair] for pair in pairs] if apart else [pairs]
                self._count(name, *(task.counted(name, tick, way) for way in ways))
        logs = log_sum(self.origins, 0)
        joint, chances = np.exp(logs.clip(-600)) * np.isfinite(logs), None
        if not (tick.last and task.episodic):
            chances = self._decide(joint, tick)
        for name in task.learned.keys() & tick.action.keys():
            self._count(name, np.eye(task.sizes[name])[tick.action[name]])
        self.before = tick.action
        return SimpleNamespace(beliefs=task.marginals(joint), surprise=-total, chances=chances)

    def _decide(self, joint, tick):
        task = self.task
        self._steps = (
            min(task.horizon, task.ticks - 1 - tick.clock) if task.episodic else task.horizon
        )
        labels, cases = labels_of(tick.readings), []
        for o0, action in itertools.product(range(task.sizes["o0"]), task.actions):
            if labels.get("o0", o0) == o0 and (self.before or action) == action:
                chances = 1 if "o0" in labels else task.likelihood({"o0": o0}, action)
                cases += self._cases(joint * chances, {"o0": o0})
        values = self._values(joint, cases, tick.clock, tick.trial, 0)
        habits = [np.prod([task.habit[n][a[n]] for n in task.controls]) for a in task.actions]
        return softmax(values + np.log(habits))

    def _is_legal(self, cases, action):
        return all(holds(self.task.allowed or "True", case | action) for case in cases)

    def _cases(self, mass, readings):
        """What `allowed` must hold for."""
        return [state | readings for state in itertools.compress(self.task.states, mass)]

    def _liking(self, name, action, tick):
        """E utility of a number, by state. |x − c| has a folded normal distribution."""
        task = self.task
        means, sds = np.array([task.row(name, s | action) for s in task.states]).T
        gaps = (means - task.targets[name][min(tick, len(task.targets[name]) - 1)]) / sds
        folded = 2 * np.exp(-gaps * gaps / 2) / np.sqrt(2 * np.pi) + gaps * (2 * norm.cdf(gaps) - 1)
        return -task.parameters["liking"] * sds * folded

    def _curiosity(self, mass, after, action):
        task, total = self.task, 0.0
        for name in task.modalities + task.numbers if task.curious else ():
            if name in task.numbers:
                rows = task.densities(name, action, GRID)
            else:
                rows = np.array([task.row(name, s | action) for s in task.states])
            total += mass.sum() * entr(after / mass.sum() @ rows).sum()
            total -= after @ entr(rows).sum(axis=1)
        for name in task.learned.keys() & task.parents.keys():
            worth = novelty(self.counts[name])
            places = [tuple((s | action)[p] for p in task.parents[name]) for s in task.states]
            total += (mass if name in task.factors else after) @ [worth[k] for k in places]
        return total

    def _values(self, mass, cases, clock, trial, step):
        """Of each action, from `mass`, the states in which the trial is going."""
        task, values = self.task, []
        for action in task.actions:
            if not self._is_legal(cases, action):
                values.append(-np.inf)
                continue
            after = mass @ task.matrix(action)
            effort = mass @ task.effort[action["u0"], [s["s0"] for s in task.states]]
            value, going = task.discount**step * (effort + self._curiosity(mass, after, action)), []
            likings = [
                sum(self._liking(name, action, clock + 1 + later) for name in task.numbers)
                for later in range(self._steps - step)
            ]
            for readings in task.readings:
                seen = after * task.likelihood(readings, action)
                ends = task.ends(readings, clock + 1, trial)
                liked = sum(
                    task.utility[n][o] - log_sum(task.utility[n]) for n, o in readings.items()
                )
                for later, liking in enumerate(likings):
                    share = seen * ends if later else seen
                    value += task.discount ** (step + later) * (share * (liked + liking)).sum()
                going.append((seen * ~ends, self._cases(seen * ~ends, readings)))
            if step + 1 < self._steps:
                if not self.branches:
                    going = [(sum(seen for seen, _ in going), [c for _, own in going for c in own])]
                for seen, own in going:
                    if seen.any():
                        later = self._values(seen, own, clock + 1, trial, step + 1)
                        value += later.max() if self.branches else log_sum(later)
                    elif not self.branches:  # every policy counts, though none goes on
                        value += np.log(len(task.actions))
            values.append(value)
        return np.array(values)


def study(task, subjects=2):
    """Each subject's ticks, and all their rows."""
    played = [task.play() for _ in range(subjects)]
    frames = [task.rows(ticks).assign(subject=f"p{k}") for k, ticks in enumerate(played)]
    return played, frames
