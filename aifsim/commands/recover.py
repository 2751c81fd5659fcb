"""`aifsim.recover` and `aifsim.recover_models`"""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas

from aifsim.commands.fit import ESS, free_in_group, naming, refuse_without_group
from aifsim.commands.run import silent
from aifsim.errors import DataError
from aifsim.fitting.comparison import ModelRecovery, share_effects, share_out
from aifsim.fitting.fits import Fit, Settings
from aifsim.fitting.group.covariates import Effects, columns_of
from aifsim.fitting.group.planting import Planting
from aifsim.fitting.parameters import read_free
from aifsim.fitting.people import People, as_seen_by, check_same_task, check_task, draw_from_priors
from aifsim.fitting.study import Study
from aifsim.model.dynamic import Model
from aifsim.roles.interfaces import Progress
from aifsim.simulation.simulator import Simulator
from aifsim.spec.loading import SpecLike, load


def recover_models(
    specs: Mapping[str, SpecLike],
    subjects: int,
    free: Mapping[str, Any] | None = None,
    *,
    priors: Mapping[str, Any] | None = None,
    scenario: str | None = None,
    starts: int | None = None,
    group: bool = False,
    effects: Effects | None = None,
    effect_size: float | None = None,
    spread: float | None = None,
    ess: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> ModelRecovery:
    """Model recovery: each of `specs`, by name, simulates `subjects`, and all are fitted to them.

    A spec is fitted on its own [fit], and on those of `free` and `priors` that it has. `scenario`,
    `starts`, `jobs`, `cluster` and `progress` are as in `aifsim.fit`. The result's `confusion()`
    says how often each model explained each model's subjects best, and its `fits[a][b]` is the fit
    of b to the subjects of a. `group`, `effects`, `effect_size`, `spread` and `ess` are as in
    `aifsim.recover`, and a spec has the effects on its own free parameters.
    """
    if subjects < 2 or not specs:
        raise DataError("recovery needs a spec, and 2 or more subjects.")
    loaded = {name: load(spec) for name, spec in specs.items()}
    chosen = {name: spec.scenario(scenario) for name, spec in loaded.items()}
    for each in chosen.values():
        check_task(each)
        Simulator(each).sizing.check_memory(subjects)
    check_same_task(chosen)
    parameters, planted = share_out(chosen, free or {}, priors or {}), {}
    sizes = {k: v for k, v in (("effect_size", effect_size), ("spread", spread)) if v is not None}
    if group:
        parameters = free_in_group(parameters, priors, starts, ess)
        shared = share_effects(parameters, effects or {})
        splits = [split for given in (effects or {}).values() for split in columns_of(given)]
        planting = Planting(subjects, [*dict.fromkeys(splits)] or ["group"], **sizes)
        for name, own in parameters.items():
            if own:
                wanted = {own[0].name: "group"} if effects is None else shared[name]
                planted[name] = planting.plant(chosen[name], own, wanted)
    else:
        refuse_without_group(effect=effects or None, ess=ess, **sizes)
    fits: dict[str, dict[str, Fit]] = {name: {} for name in specs}

    def overall(task: str, share: float) -> None:
        progress(task, (sum(map(len, fits.values())) + share) / len(specs) ** 2)

    for simulated, own in parameters.items():
        if simulated in planted:
            values = planted[simulated].values
        else:
            values = draw_from_priors(chosen[simulated], own, subjects)
        people = People(chosen[simulated], own, values)
        played = people.play(np.arange(subjects), jobs)
        truth = pandas.DataFrame(values.T, list(played.subjects), [p.name for p in own])
        for name, spec in loaded.items():
            data = as_seen_by(chosen[name].model_as(Model), people.model, played)
            study = Study(spec, scenario, data, parameters[name], jobs, cluster, overall)
            is_own, posterior = name == simulated, None
            if name in planted:
                with naming(name and f"{name}, on the subjects of {simulated}"):
                    found, posterior = study.as_group(planted[name].terms, ess or ESS)
                posterior = attrs.evolve(posterior, truth=planted[name].figures if is_own else None)
            else:
                found = study.individually(starts)
            given = Settings(spec, scenario), parameters[name], found, data
            fits[simulated][name] = Fit(*given, truth if is_own else None, posterior)
    return ModelRecovery(fits)


def recover(
    spec: SpecLike,
    subjects: int,
    free: Mapping[str, Any] | None = None,
    *,
    priors: Mapping[str, Any] | None = None,
    scenario: str | None = None,
    starts: int | None = None,
    group: bool = False,
    effects: Effects | None = None,
    effect_size: float | None = None,
    spread: float | None = None,
    ess: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Fit:
    """Parameter recovery: simulates subjects, and fits each one's choices.

    `subjects` is how many to simulate. Each is one run of `spec` that samples its choices, with
    true values of the free parameters drawn from their priors. `free`, `priors`, `scenario`,
    `starts`, `jobs`, `cluster` and `progress` are as in `aifsim.fit`. The result also has the
    `truth`, which its `recovery()` compares with the fits.

    With `group` the subjects are drawn from a group instead, and fitted as one, to `ess` effective
    draws. Its means are the spec's own values, and its spreads are `spread` (0.5). `effects` maps
    a parameter to the name of an effect, or several. Each effect raises that parameter by
    `effect_size` (1) in half of the subjects. Both sizes are on the logit scale. By default the
    first parameter has an effect named "group". The result's `group.to_frame()` shows each true
    value beside its posterior.
    """
    spec = load(spec)
    if not read_free(spec.scenario(scenario), free or {}, priors or {}):
        raise DataError("recovery needs a free parameter. Give one with --free, or in [fit].")
    return recover_models(
        {"": spec},
        subjects,
        free,
        priors=priors,
        scenario=scenario,
        starts=starts,
        group=group,
        effects=effects,
        effect_size=effect_size,
        spread=spread,
        ess=ess,
        jobs=jobs,
        cluster=cluster,
        progress=progress,
    ).own[""]
