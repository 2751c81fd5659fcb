"""Models in SPM's arrays as specs and data, and aifsim's results in SPM's arrays."""

import numpy as np
import pandas as pd

import aifsim
from spm_oracle import norm


def acting(model):
    """The factors that have several actions."""
    return [f for f, b in enumerate(model["B"]) if np.shape(b)[2] > 1]


def to_spec(model, variant, trials=1):
    settings, controls = model["settings"], acting(model)
    omega = settings.get("omega", 0)
    learning = {
        "rate": settings["eta"],
        "forgetting": {"tutorial": omega, "tutorial2022": 1 - omega}.get(variant, 0),
    }

    def table(letter, index, key, learn):
        """SPM's first axis goes last."""
        cells = model.get(letter, model.get(letter.upper()))
        cells = np.array(cells if index is None else cells[index], float)
        cells = cells[..., 0] if letter == "b" and index not in controls else cells
        written = {key: np.moveaxis(norm(cells), 0, -1).tolist()}
        counts = {learn: {"counts": cells.sum(axis=0).tolist(), **learning}}
        return written | (counts if letter in model else {})

    def action(row):
        return {f"u{f}": int(row[f]) for f in controls}

    spec = {"run": {"ticks": model["T"], "trials": trials}, "factors": {}, "modalities": {}}
    spec["controls"] = {f"u{f}": {"values": [*range(np.shape(model["B"][f])[2])]} for f in controls}
    for f, b in enumerate(model["B"]):
        spec["factors"][f"s{f}"] = {
            "values": [*range(len(b))],
            "depends_on": [f"s{f}", *[f"u{f}"] * (f in controls)],
            **table("b", f, "table", "learn"),
            **table("d", f, "initial", "learn_initial"),
        }
    for g, a in enumerate(model["A"]):
        spec["modalities"][f"o{g}"] = {
            "values": [*range(len(a))],
            "depends_on": [*spec["factors"]],
            **table("a", g, "table", "learn"),
            **(
                table("c", g, "preference", "learn_preference")
                if "c" in model
                else {"utility": np.transpose(model["C"][g]).tolist()}
            ),
        }
    spec["agent"] = agent = {
        "use": "spm",
        "variant": variant,
        "action_precision": settings["alpha"],
    }
    agent |= {key: settings[key] for key in ("beta", "tau", "erp", "zeta")}
    if "V" in model:
        agent["policies"] = [[*map(action, policy)] for policy in np.swapaxes(model["V"], 0, 1)]
    else:
        agent["policies"] = [*map(action, model["U"])]
    if "e" in model or "E" in model:
        agent |= table("e", None, "habit", "learn")
    if "lower" in model:
        links = [
            link | {"factor": f"s{link['factor']}", "modality": f"o{link['modality']}"}
            for link in model["link"]
        ]
        chi = model["lower"]["settings"]["chi"]
        agent["lower"] = {"spec": to_spec(model["lower"], variant), "link": links, "chi": chi}
    return spec


def _row(model, data, t):
    row = {f"o{g}": o for g, o in enumerate(data["o"][t]) if o >= 0}
    if t + 1 < model["T"]:
        row |= {f"u{f}": data["u"][t][f] for f in acting(model)}
    for tick in range(model["lower"]["T"] if "lower" in model else 0):
        below = _row(model["lower"], data["lower"][t], tick)
        row |= {f"lower_{name}_{tick}": value for name, value in below.items()}
    return row


def to_frame(model, trials):
    rows = [
        {"trial": n, **_row(model, data, t)}
        for n, data in enumerate(trials)
        for t in range(model["T"])
    ]
    frame = pd.DataFrame(rows)
    return frame.assign(**{f"u{f}": None for f in acting(model) if model["T"] == 1}).astype("Int64")


def _figures(model, scheme, notes, ticks):
    """One trial, from its notes as (tick, …) arrays."""
    names = {"policy": "policy_posterior", "F": "policy_free_energy", "G": "policy_value"}
    names |= {"H": "total_free_energy", "gamma": "precision"}
    notes = {name: cells[:ticks] for name, cells in notes.items()}
    out = {key: notes[name] for key, name in names.items() if name in notes} | {"ticks": ticks}
    for key, name in {"wn": "precision_updates", "dn": "dopamine", "un": "un"}.items():
        if name in notes:
            out[key] = np.concatenate(notes[name])
    for key, name in {"X": "trial_beliefs", "xn": "xn", "vn": "vn"}.items():
        if f"{name}_{scheme.model.factors[0].name}" in notes:
            out[key] = [notes[f"{name}_{factor.name}"] for factor in scheme.model.factors]
    sizes = [np.shape(b)[2] for b in model["B"]]
    out["action"] = notes.get("decisions", np.ones(ticks))[:-1].reshape(-1, *sizes)
    if "lower" in model:
        below = {k.removeprefix("lower_"): a for k, a in notes.items() if k.startswith("lower_")}
        lengths = below.pop("ticks").astype(int)
        out["lower"] = [
            _figures(model["lower"], scheme.lower.scheme, {k: a[t] for k, a in below.items()}, n)
            for t, n in enumerate(lengths)
        ]
    return out


def _counts(model, scheme, counts, tick, prefix=""):
    def one(name, like):
        cells = np.moveaxis(counts[prefix + name].values[0, tick], -1, 0)
        return cells.reshape(*cells.shape, *[1] * (np.ndim(like) - cells.ndim))

    suffixes = {"a": "", "b": "", "c": "_preference", "d": "_initial"}
    out = {
        key: [
            one((scheme.modalities if key in "ac" else scheme.model.factors)[k].name + suffix, like)
            for k, like in enumerate(model[key])
        ]
        for key, suffix in suffixes.items()
        if key in model
    }
    return out | ({"e": one("habit", model["e"])} if "e" in model else {})


def _joint_decisions(spec, node):
    """Results have each control's own probabilities, and the agent has the joint."""

    def labels(group, variables, tick):
        indices = {v: node[group][v.name].values[0, tick] for v in variables}
        return {v.name: v.labels[k] for v, k in indices.items() if k >= 0}

    agent, applied, decisions = aifsim.Agent(spec, seed=0), None, []
    for tick in range(node.sizes["tick"]):
        agent.step(labels("observations", spec.model.modalities, tick), applied=applied)
        report = agent._live.agent.report
        applied = labels("actions", spec.model.controls, tick) or None
        decisions.append(report.get("joint_decisions", report["decisions"])[:, 0].copy())
    return np.array(decisions)


def gaps(found, expected, skipped=(), depth=0):
    """The largest difference in each figure that is `expected`, over all trials and levels."""
    worst = {}
    for ours, theirs in zip(found, expected, strict=True):
        for key, cells in theirs.items():
            if key in skipped:
                continue
            if key == "lower":
                # Counts are recorded at each top tick, so not after every trial two levels down.
                below = gaps(ours[key], cells, (*skipped, *"abcde" * depth), depth + 1)
                each = {f"lower {k}": gap for k, gap in below.items()}
            elif key == "X":  # after an early stop SPM leaves out the times that were not reached
                pairs = zip(ours[key], map(np.array, cells), strict=True)
                each = {key: max(abs(np.array(a)[:, : b.shape[1]] - b).max() for a, b in pairs)}
            elif key in ("xn", "vn", "a", "b", "c", "d"):
                each = {
                    key: max(
                        abs(a - np.array(b)).max() for a, b in zip(ours[key], cells, strict=True)
                    )
                }
            else:  # SPM leaves the last tick out of q, under one-step policies
                cut = np.array(ours[key])[: len(cells)] if key in ("policy", "un") else ours[key]
                each = {key: abs(np.ravel(cut) - np.ravel(cells)).max(initial=0)}
            worst |= {k: np.maximum(gap, worst.get(k, 0)) for k, gap in each.items()}
    return worst


RECORD = ["observations", "actions", "states", "diagnostics", "decisions", "counts"]


def figures(model, spec, node):
    """The `spm` agent's figures for each trial of the first run, in the form of the oracle's."""
    scheme = spec.scenario(None).roles["agent"].agent.options
    notes = {name: cells.values[0] for name, cells in node["diagnostics"].data_vars.items()}
    if acting(model):
        notes["decisions"] = _joint_decisions(spec, node)
    ticks, results, counts = model["T"], [], node.children.get("counts")
    for n in range(node.sizes["tick"] // ticks):
        own = {name: cells[n * ticks : (n + 1) * ticks] for name, cells in notes.items()}
        results.append(out := _figures(model, scheme, own, ticks))
        out |= _counts(model, scheme, counts, (n + 1) * ticks - 1)
        for t, lower in enumerate(out.get("lower", ())):
            lower |= _counts(model["lower"], scheme.lower.scheme, counts, n * ticks + t, "lower_")
    return results


def lived(model, spec, node):
    """The first run's trials, as the oracle takes them."""

    def trial(model, scheme, read):
        """`read(name, tick)` gives a label's index."""
        ticks, controls = range(model["T"]), iter(scheme.model.controls)
        by_factor = [next(controls) if f in acting(model) else None for f in range(len(model["B"]))]
        data = {
            "o": [[read(m.name, t) for m in scheme.modalities] for t in ticks],
            "u": [[read(c.name, t) if c else 0 for c in by_factor] for t in ticks[:-1]],
        }
        if scheme.lower:
            below = model["lower"], scheme.lower.scheme
            data["lower"] = [
                trial(*below, lambda name, j, t=t: read(f"lower_{name}_{j}", t)) for t in ticks
            ]
        return data

    scheme = spec.scenario(None).roles["agent"].agent.options
    groups = [node[key] for key in ("observations", "actions") if key in node.children]
    cells = {k: a.values[0] for group in groups for k, a in group.data_vars.items()}
    return [
        trial(model, scheme, lambda name, t, first=first: cells[name][first + t])
        for first in range(0, node.sizes["tick"], model["T"])
    ]


def replayed(model, variant, trials, neural=False):
    record = {"run.record": [*RECORD, *["neural"] * neural]}
    spec = aifsim.load(to_spec(model, variant, len(trials)), record)
    tree = aifsim.replay(spec, to_frame(model, trials), order="observe-act")
    return figures(model, spec, tree["main"])


def hint_task(alpha=32, win=4):
    """The explore-exploit task of Smith, Friston and Whyte (2022), with d learned."""
    hint, result = np.zeros((2, 3, 2, 4))
    hint[0, :, [0, 2, 3]], hint[1:, :, 1] = 1, np.eye(2)
    result[0, :, :2], result[1:, :, 2] = 1, [[0.2, 0.8], [0.8, 0.2]]
    result[1:, :, 3] = result[:0:-1, :, 2]
    settings = {"alpha": alpha, "beta": 1, "zeta": 3, "eta": 0.5, "tau": 12, "erp": 1, "omega": 0}
    return {
        "T": 3,
        "settings": settings,
        "A": [hint, result, np.eye(4)[:, None].repeat(2, axis=1)],
        "B": [np.eye(2)[..., None], np.eye(4)[:, None].repeat(4, axis=1)],
        "C": [np.zeros((3, 1)), [[0, 0, 0], [0, -1, -1], [0, win, win / 2]], np.zeros((4, 1))],
        "D": [[1, 0], [1, 0, 0, 0]],
        "d": [[0.25, 0.25], [1, 0, 0, 0]],
        "V": [[[0, u] for u in step] for step in ([0, 1, 1, 2, 3], [0, 2, 3, 0, 0])],
    }


def hint_spec(trials=32):
    """With parameters to fit, in a world whose better machine changes after four trials."""
    spec = to_spec(hint_task(), "tutorial", trials)
    spec["parameters"] = {"alpha": 32, "win": 4, "loss": 1, "eta": 0.5}
    spec["agent"]["action_precision"] = "alpha"
    spec["modalities"]["o1"]["utility"] = [[0, 0, 0], [0, "-loss", "win"], [0, "-loss", "win / 2"]]
    for factor in spec["factors"].values():
        factor["learn_initial"]["rate"] = "eta"
    world = {"factors": {"s0": {"initial": "=0 if trial < 4 else 1"}}} if trials > 1 else {}
    return spec | {"environment": {"model": world}, "data": {"order": "observe-act"}}


def hint_trials(frame):
    """One run's frame as the oracle's trials."""
    readings = frame[["o0", "o1", "o2"]].to_numpy(int).reshape(-1, 3, 3)
    actions = frame["u1"].dropna().to_numpy(int).reshape(-1, 2)
    return [{"o": o, "u": [[0, k] for k in u]} for o, u in zip(readings, actions, strict=True)]
