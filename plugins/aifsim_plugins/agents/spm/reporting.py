"""The agent's arrays as users see them: their axes and labels, and explanations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aifsim import toolkit
from aifsim.toolkit import TERMS, Array, ListedPolicies
from aifsim_plugins.agents.spm.levels import lower_axis
from aifsim_plugins.agents.spm.precision import ITERATIONS, centre_slopes
from aifsim_plugins.agents.spm.scheme import Scheme
from aifsim_plugins.agents.spm.tables import normalised
from aifsim_plugins.agents.spm.tick import new_trial
from aifsim_plugins.agents.spm.valuing import Valuing

if TYPE_CHECKING:
    import xarray


def labels(scheme: Scheme, axis: str) -> Sequence[str | int] | None:
    model, (name, _, suffix) = scheme.model, axis.rpartition("_")
    if suffix in ("value", "next") and name in model.variables:
        return model.variables[name].labels
    if axis in ("time", "tick", "iteration"):
        return range(ITERATIONS if axis == "iteration" else scheme.ticks)
    if axis == "policy":
        return scheme.policies.labels(model)
    if axis == "action":
        return ListedPolicies(np.arange(model.actions.shape[1])[None], deep=False).labels(model)
    if scheme.lower and axis.startswith("lower_"):
        return labels(scheme.lower.scheme, axis.removeprefix("lower_"))
    return None


def count_axes(scheme: Scheme) -> dict[str, tuple[str, ...]]:
    """Of every level's counts, in the order of the state."""
    axes: dict[str, tuple[str, ...]] = {}
    for name, item in scheme.counts.items():
        parents = scheme.model.parents(item.of or "") if item.kind in "ab" else ()
        own = f"{item.of}_{'next' if item.kind == 'b' else 'value'}" if item.of else "policy"
        axes[name] = (*["time"] * (item.kind == "c"), *(f"{p.name}_value" for p in parents), own)
    below = count_axes(scheme.lower.scheme) if scheme.lower else {}
    return axes | {f"lower_{name}": tuple(map(lower_axis, own)) for name, own in below.items()}


def count_rows(scheme: Scheme) -> dict[tuple[str, Any], slice]:
    """Where each table of counts lies in the state, by its name and its axes' labels."""
    rows: dict[tuple[str, Any], slice] = {}
    start = 0
    for name, axes in count_axes(scheme).items():
        labelled = tuple(tuple(labels(scheme, axis) or ()) for axis in axes)
        rows[name, labelled] = slice(start, start := start + math.prod(map(len, labelled)))
    return rows


def written_counts(scheme: Scheme, counts: Mapping[str, Array]) -> dict[str, Any]:
    """The overlay that starts from `counts` of preferences, policies and lower levels."""
    agent: dict[str, Any] = {}
    modalities: dict[str, Any] = {}
    for name in counts.keys() & scheme.counts.keys():
        totals, of = counts[name].sum(axis=-1), scheme.counts[name].of
        shares, learn = normalised(counts[name]).tolist(), {"counts": totals.tolist()}
        if of is None:
            agent |= {"habit": shares, "learn": learn}
            continue
        said, model = modalities, scheme.model
        for family in (k for k, group in model.families.items() if model.variables[of] in group):
            said = modalities.setdefault(family, {"members": {}})["members"]
            of = of.removeprefix(f"{family}_")
        said[of] = {"preference": shares, "learn_preference": learn}
    below = {k.removeprefix("lower_"): counts[k] for k in counts if k not in scheme.counts}
    if scheme.lower and below:
        agent["lower"] = {"spec": toolkit.counted(scheme.lower.scenario, below)}
    return {"agent": agent, "modalities": modalities}


def revise_dopamine(scheme: Scheme, notes: Mapping[str, Array], trials: Array) -> None:
    """Centres the slope at the end of each tick that another of its trial follows."""
    if "dopamine" in notes:
        centre_slopes(notes["dopamine"], notes["precision_updates"], trials[1:] == trials[:-1])
    prefix, above = "", list[int]()
    while scheme.lower:
        scheme, prefix = scheme.lower.scheme, f"lower_{prefix}"
        if f"{prefix}dopamine" in notes:
            signal, precisions = (
                np.moveaxis(
                    notes[prefix + name].reshape(*above, scheme.ticks, ITERATIONS, *trials.shape),
                    (len(above) + 1, len(above)),
                    (0, 1),
                )
                for name in ("dopamine", "precision_updates")
            )
            ran = notes[f"{prefix}ticks"].reshape(*above, *trials.shape)
            centre_slopes(signal, precisions, np.less.outer(np.arange(1, scheme.ticks), ran))
        above.append(scheme.ticks)


def explained(scheme: Scheme, inputs: Sequence[Array], top: int, chosen: int) -> xarray.Dataset:
    """The live policies of one run, as `aifsim.explain` gives them.

    G counts the present tick too. Its terms, and the novelty of d, are in the first step.
    """
    import xarray

    trial, model, now = new_trial(scheme, None), scheme.model, int(inputs[-1][0, 0])
    terms, state = Valuing(trial).terms, trial.state
    outputs = state["q", ""][now], state["live", ""], state["F", ""], *terms.values()
    posterior, live, energy, *cells = (a[..., 0] for a in trial.circuit.compile(*outputs)(*inputs))
    actions = scheme.policies.actions[now * trial.deep :]
    ranked = np.argsort(-posterior, kind="stable")
    ranked = ranked[live[ranked] > 0]
    shown = np.arange(len(ranked)) < top
    shown[np.flatnonzero(actions[0, ranked] == chosen)[:1]] = True
    ranked, sources = ranked[shown], list(dict.fromkeys(source for _, source in terms))
    parts = np.zeros((len(TERMS), len(ranked), len(actions), len(sources)))
    for (term, source), by_time in zip(terms, cells, strict=True):
        part = parts[TERMS.index(term), ..., sources.index(source)]
        part += by_time[now + 1 : now + 1 + len(actions), ranked].T
        part[:, 0] += by_time[now, ranked]
    indices = zip(model.controls, model.actions[:, actions[:, ranked].T], strict=True)
    named = np.stack([np.array(c.labels, object)[rows] for c, rows in indices], axis=-1)
    return xarray.Dataset(
        {
            "action": (("policy", "step", "control"), named),
            "probability": ("policy", posterior[ranked]),
            "score": ("policy", parts.sum(axis=(0, 2, 3))),
            "free_energy": ("policy", energy[ranked]),
            "later": ("policy", np.zeros(len(ranked))),
            "reached": (("policy", "step"), np.ones(parts.shape[1:3])),
            **{k: (("policy", "step", "source"), a) for k, a in zip(TERMS, parts, strict=True)},
        },
        {"policy": np.arange(len(ranked)), "step": np.arange(len(actions)), "source": sources},
    )
