"""SPM's scheme in plain NumPy, a loop for each of its indices.

A model is a dict with SPM's names, and indices from 0: T, settings, A, B, C, D, E, the counts a to
e, V as [step][policy][factor] or U as [policy][factor], and perhaps `lower` and `link`.
"""

import copy
import functools

import numpy as np
from scipy.special import digamma

TINY = np.exp(-16)


def lg(x):
    return np.log(x + 1e-16)


def softmax(x):
    weights = np.exp(x - x.max(axis=0))
    return weights / weights.sum(axis=0)


def norm(x):
    total = x.sum(axis=0)
    return np.where(total > 0, x / np.where(total > 0, total, 1), 1 / len(x))


def outer(vectors):
    return functools.reduce(np.multiply.outer, vectors)


def novelty(n):
    return (1 / (n + 1e-16) - 1 / (n + 1e-16).sum(axis=0)) / 2


class Oracle:
    def __init__(self, model, variant):
        self.model, self.variant, self.settings = model, variant, model["settings"]
        self.counts = {k: [np.array(n, float) for n in model[k]] for k in "abcd" if k in model}
        if "c" in model:
            self.counts["c"] = [c * np.ones(model["T"]) for c in self.counts["c"]]
        if "e" in model:
            self.counts["e"] = [np.array(model["e"], float)]
        self.first = copy.deepcopy(self.counts)
        self.lower = Oracle(model["lower"], variant) if "lower" in model else None

    def set_up(self, given):
        model, counts, ticks = self.model, self.counts, self.model["T"]
        self.deep = "V" in model
        self.A = [norm(np.array(a, float)) for a in counts.get("a", model["A"])]
        raw = counts.get("b") or [norm(np.array(b, float)) for b in model["B"]]
        self.forward = [norm(m) for m in raw]
        self.backward = [norm(m.swapaxes(0, 1)) for m in raw]
        if "c" in counts:
            self.C = [lg(softmax(digamma(c + 1 / 32))) for c in counts["c"]]
        else:
            self.C = [lg(softmax(np.array(c, float) * np.ones(ticks))) for c in model["C"]]
        initial = [given.get(f, d) for f, d in enumerate(model["D"])]
        self.D = [norm(np.array(d, float)) for d in counts.get("d", initial)]
        count = len(model["V"][0]) if self.deep else len(model["U"])
        self.E = norm(np.array(counts.get("e", [model.get("E", np.ones(count))])[0], float))
        self.V = np.array(model["V"] if self.deep else [model["U"]] * ticks)

    def messages(self, k, t, horizon, back_to, xn, vn):
        x, factors, total, skipped = [each[k] for each in self.x], len(self.x), 0, ()
        for sweep in range(16):
            if sweep not in skipped:
                before, total = total, 0.0
                for j in range(horizon):
                    for f in range(factors):
                        ell = 0.0
                        if j <= t:
                            joint = self.L[j]
                            for other in reversed(range(factors)):
                                if other != f:
                                    joint = joint.swapaxes(other, -1) @ x[other][j]
                            ell = lg(joint)
                        prior = self.D[f]
                        if j:
                            prior = self.forward[f][:, :, self.V[j - 1, k, f]] @ x[f][j - 1]
                        own = lg(x[f][j])
                        v = lg(prior) + ell - own
                        if j + 1 < back_to:
                            later = self.backward[f][:, :, self.V[j, k, f]] @ x[f][j + 1]
                            v = v + lg(later) + ell - own
                        total += x[f][j] @ v / 2
                        if 0 < j < horizon - 1:
                            total -= (x[f][j] * ell).sum() * (factors - 1) / factors
                        x[f][j] = softmax(own + v / self.settings["tau"])
                        vn[f][k, sweep, j] = v - v.mean()
                if sweep in (1, 2) and total - before <= np.exp(-8):
                    skipped = range(sweep + 1, 4)
            for f in range(factors):
                xn[f][k, sweep, :horizon] = x[f][:horizon]
        return total

    def value(self, k, t, horizon):
        counts, x, total = self.counts, [each[k] for each in self.x], 0.0
        sensor = np.ones((1, self.A[0][0].size))
        for a in self.A:
            sensor = (sensor[:, None] * a.reshape(len(a), -1)).reshape(-1, sensor.shape[1])
        for j in range(t, horizon):
            states = outer([each[j] for each in x]).ravel()
            for g, a in enumerate(self.A):
                expected = a.reshape(len(a), -1) @ states
                total += expected @ self.C[g][:, j]
                if "a" in counts:
                    weights = novelty(counts["a"][g]) * (counts["a"][g] > 0)
                    total += expected @ weights.reshape(len(a), -1) @ states
            kept = states * (states > TINY)
            outcomes = sensor @ kept
            total += (sensor * np.log(sensor + TINY)).sum(axis=0) @ kept
            total -= outcomes @ np.log(outcomes + TINY)
            for f, b in enumerate(counts.get("b", ())):
                if self.variant != "spm12" and j + 1 < horizon and k < b.shape[2]:
                    total += x[f][j] @ (novelty(b) * (b > 0))[:, :, k] @ x[f][j + 1]
        # A d of zeros adds the same 1e15 to every policy, and with that only rounding is left.
        starts = enumerate(counts.get("d", ()))
        return total + sum(novelty(d) @ x[f][0] for f, d in starts if d.any())

    def add(self, key, index, place, evidence):
        n, first = self.counts[key][index][place], self.first[key][index][place]
        tutorial = self.variant.startswith("tutorial")
        rate = self.settings["eta"] if tutorial or key != "d" else 1
        added = rate * evidence * (1 if key == "e" else n > 0)
        if self.variant == "tutorial":
            n = first + (1 - self.settings["omega"]) * (n - first)
        elif self.variant == "tutorial2022":
            n = self.settings["omega"] * n
        self.counts[key][index][place] = n + added

    def learn(self, seen, posteriors, averaged):
        for t, outcomes in enumerate(seen):
            for g, outcome in enumerate(outcomes):
                if "a" in self.counts:
                    self.add("a", g, ..., outer([outcome, *(each[t] for each in averaged)]))
                if "c" in self.counts:
                    self.add("c", g, np.s_[:, t], outcome)
            for f, x in enumerate(self.x if t and "b" in self.counts else ()):
                for k, share in enumerate(posteriors[t]):
                    moved = share * np.outer(x[k, t], x[k, t - 1])
                    self.add("b", f, np.s_[:, :, self.V[t - 1, k, f]], moved)
        for f, each in enumerate(averaged if "d" in self.counts else ()):
            self.add("d", f, ..., each[0])
        if "e" in self.counts:
            self.add("e", 0, ..., posteriors[-1])

    def from_below(self, data, beliefs, outcomes):
        links, states = self.model["link"], outer(beliefs).ravel()
        given = {}
        for link in links:
            a = self.A[link["modality"]]
            given[link["factor"]] = np.array(link["matrix"]) @ a.reshape(len(a), -1) @ states
        result = self.lower.trial(data, given)
        for link in links:
            outcomes[link["modality"]] = result["X"][link["factor"]][-1][0] @ link["matrix"]
        return result

    def trial(self, data, given=None):
        """Every figure of a trial with forced outcomes and actions, `given` a D from above."""
        self.set_up(given or {})
        settings, ticks, count = self.settings, self.model["T"], len(self.E)
        self.x = [np.full((count, ticks, len(d)), 1 / len(d)) for d in self.D]
        for x, d in zip(self.x, self.D, strict=True):
            x[:, 0] = d
        out = {k: [] for k in ("policy", "F", "G", "H", "gamma", "wn", "un", "action", "lower")}
        out |= {k: [[] for _ in self.D] for k in ("X", "xn", "vn")}
        self.L, seen, live, rate = [], [], np.arange(count), settings["beta"]
        for t in range(ticks):
            outcomes = [np.eye(len(a))[o] for a, o in zip(self.A, data["o"][t], strict=True)]
            if self.lower:
                beliefs = [each[-1][t] for each in out["X"]] if t else self.D
                out["lower"].append(self.from_below(data["lower"][t], beliefs, outcomes))
            seen.append(outcomes)
            self.L.append(
                np.prod([np.tensordot(*p, 1) for p in zip(outcomes, self.A, strict=True)], 0)
            )
            if self.deep and t:
                with np.errstate(divide="ignore"):
                    logs = np.log(out["policy"][-1][live])
                live = live[logs - logs.max() > -settings["zeta"]]
            self.x = [softmax((lg(x) / settings["erp"]).T).T for x in self.x]
            horizon, back_to = (ticks, ticks) if self.deep else (min(t + 2, ticks), t + 1)
            xn, vn = ([np.zeros((count, 16, *x.shape[1:])) for x in self.x] for _ in "xv")
            energy, value, q = np.zeros((3, count))
            for k in live:
                energy[k] = self.messages(k, t, horizon, back_to, xn, vn)
                value[k] = self.value(k, t, horizon) if count > 1 else 0
            for _ in range(16):
                logits = lg(self.E[live]) + value[live] / rate
                q[live], prior = softmax(logits + energy[live]), softmax(logits)
                if self.deep:
                    rate -= (rate - settings["beta"] + (q[live] - prior) @ value[live]) / 2
                out["wn"].append(1 / rate)
                out["un"].append(q.copy())
            total = q[live] @ (energy[live] - lg(q[live]) + lg(prior))
            for key, each in {"policy": q, "F": energy, "G": value, "H": total}.items():
                out[key].append(each)
            out["gamma"].append(1 / rate)
            for f in range(len(self.D)):
                out["xn"][f].append(np.tensordot(q, xn[f], 1))
                out["vn"][f].append(np.tensordot(q, vn[f], 1))
                out["X"][f].append(out["xn"][f][-1][-1])
            firsts = [out["X"][f][-1][0] for f in given or ()]
            if t + 1 == ticks or (given and -sum(x @ lg(x) for x in firsts) < settings["chi"]):
                break
            shares = np.zeros([b.shape[2] for b in self.forward])
            np.add.at(shares, tuple(self.V[t].T), q)
            shares = (shares / shares.max()) ** settings["alpha"]
            out["action"].append(shares / shares.sum())
            if not self.deep:
                self.V[t] = data["u"][t]
                self.x = [np.full_like(x, 1 / x.shape[2]) for x in self.x]
        self.learn(seen, out["policy"], [each[-1] for each in out["X"]])
        out |= {"ticks": t + 1, "dn": 8 * np.gradient(out["wn"]) + np.array(out["wn"]) / 8}
        out |= {k: copy.deepcopy(n[0] if k == "e" else n) for k, n in self.counts.items()}
        absent = ["lower"] * (not self.lower) + ["gamma", "wn", "dn", "un"] * (count == 1)
        return {key: each for key, each in out.items() if key not in absent}


def run(model, variant, trials):
    oracle = Oracle(model, variant)
    return [oracle.trial(data) for data in trials]


def log_likelihood(model, variant, trials):
    return sum(
        np.log(shares[tuple(taken)] + 2.0**-52)
        for result, data in zip(run(model, variant, trials), trials, strict=True)
        for shares, taken in zip(result["action"], data["u"], strict=True)
    )
