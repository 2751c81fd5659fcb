"""`aifsim.solve`"""

import math

from aifsim.errors import DataError, LimitError, SpecError
from aifsim.model.dynamic import Model
from aifsim.solving.process import Process
from aifsim.solving.solution import GAP, Report, Solution, solved
from aifsim.spec.loading import SpecLike, load


def solve(
    spec: SpecLike,
    scenario: str | None = None,
    *,
    gap: float | None = None,
    seconds: float | None = None,
    progress: Report | None = None,
) -> Solution:
    """Finds a near-optimal policy for the agent's model in `spec`, with bounds on the optimum.

    `scenario` is by default the first. The search stops once the bounds are within `gap`, or when
    its budget is spent. The budget is `seconds` of processor time, or else a fixed amount of work.
    `gap`, `seconds` and the legal actions default to the options of the spec's planner. `progress`
    is called with the seconds so far and the two bounds.

    The result has `lower`, `upper`, `seconds` and their `history`. Its `save(path)` writes the
    policy, for the `policy` option of the planner `point-based`.
    """
    if gap is not None and not 0 <= gap < math.inf:
        raise DataError(f"gap must be a number of 0 or more, not {gap}.")
    if seconds is not None and not 0 < seconds < math.inf:
        raise DataError(f"seconds must be a number above 0, not {seconds}.")
    spec = load(spec)
    chosen = spec.scenario(scenario or next(iter(spec.scenarios)))
    if not isinstance(chosen.model, Model):
        other = "aifsim query" if chosen.model.kind == "network" else 'planner = "lqr"'
        raise chosen.entry.error(f"only a discrete model over time can be solved. Use `{other}`.")
    options = getattr(chosen.roles["agent"].parts.get("planner"), "options", None)
    gap = getattr(options, "gap", GAP) if gap is None else gap
    try:
        process = Process(chosen.model, getattr(options, "allowed", None))
        return solved(process, gap, seconds or getattr(options, "seconds", None), progress)
    except (SpecError, LimitError) as error:
        placed = str(error).startswith(chosen.entry.source)
        raise error if placed else chosen.entry.error(str(error), type(error)) from None
