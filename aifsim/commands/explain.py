"""`aifsim.explain`"""

import numpy as np
import xarray

from aifsim.errors import DataError
from aifsim.results.explanations import Explained
from aifsim.simulation.simulator import Simulator
from aifsim.spec.loading import SpecLike, load


def explain(
    spec: SpecLike, scenario: str | None = None, *, tick: int = 0, run: int = 0, top: int = 5
) -> xarray.Dataset:
    """Why run number `run` of `spec` acted as it did at `tick`: the best policies, term by term.

    `scenario` is by default the first. The result lists the `top` policies, and the best that
    begins with the action taken. By policy it has `action`, `probability` and `score`, which is
    minus the expected free energy. By policy, step and source it has the terms `utility`,
    `information` and `novelty`. `chosen` is the action taken, and `decision` the probability of
    each of `options`.
    """
    spec = load(spec)
    simulation = Simulator(spec.scenario(scenario or next(iter(spec.scenarios))))
    if not 0 <= tick < simulation.ticks or run < 0:
        raise DataError(f"a run has the ticks 0 to {simulation.ticks - 1}, and runs count from 0.")
    scheduler = simulation.scheduler(np.array([run]))
    scheduler.run(tick)
    if scheduler.timeline.finished:
        raise DataError(f"run {run} is over before tick {tick}.")
    scheduler.perceive_and_decide()
    return Explained.of(scheduler.agents["agent"].explain(top)).assign_attrs(tick=tick, run=run)
