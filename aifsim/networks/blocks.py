"""What a network's answers show on the command line, under `print` and in a notebook."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from aifsim.display import FRAME_ROWS, Block, Grid, frame_grid
from aifsim.wording import number, with_error

if TYPE_CHECKING:
    from aifsim.networks.decide import Decision
    from aifsim.networks.most_probable import Explanation
    from aifsim.networks.query import Posterior


def _probabilities(posterior: Posterior) -> Grid:
    """Its rows are made only as they are read, since a joint may have millions."""
    variables = posterior.network.variables
    cases: Iterable[tuple[Any, ...]]
    if joint := posterior.joint:
        header, arrays = [*joint.unconditioned, joint.title], [joint.table.values]
        cases = itertools.product(*(variables[name].labels for name in joint.unconditioned))
    else:
        header, arrays = ["variable", "label", "probability"], [*posterior.arrays.values()]
        cases = ((name, label) for name in posterior for label in variables[name].labels)
    chances = (float(p) for cells in arrays for p in cells.flat)
    errors = (error for cells in (posterior.errors or {}).values() for error in cells.flat)
    texts = map(with_error, chances, errors) if posterior.errors else map(number, chances)
    rows = ([*case, text] for case, text in zip(cases, texts, strict=True))
    length = sum(cells.size for cells in arrays)
    return Grid(itertools.chain([header], rows), len(header) - 1, length=length)


def posterior_blocks(posterior: Posterior) -> Iterator[Block]:
    yield from [*posterior.steps, ""] if posterior.steps else ()
    yield _probabilities(posterior)
    notes = [f"method {posterior.method}"]
    if posterior.log_evidence is not None:
        notes.append(f"log evidence {posterior.log_evidence:.6g}")
    if posterior.effective_samples:
        notes.append(f"effective sample size {posterior.effective_samples:,.0f}")
    yield from ("", "; ".join(notes))
    yield from value_blocks(posterior.value_of)


def value_blocks(values: Mapping[str, float]) -> Iterator[Block]:
    """The value of information, by what is seen."""
    if values:
        rows = [[name, number(value)] for name, value in values.items()]
        yield from ("", Grid([["seeing", "is worth"], *rows], left=1))


def explanation_blocks(best: Explanation) -> Iterator[Block]:
    yield Grid([["variable", "label"], *best.labels.items()], left=2)
    yield f"probability {best.probability:.6g}, given the evidence"


def decision_blocks(decision: Decision) -> Iterator[Block]:
    yield frame_grid(decision.utilities.to_dataframe())
    if decision.utilities.size > FRAME_ROWS:
        yield f"{FRAME_ROWS} of {decision.utilities.size:,} actions are shown."
    yield "best: " + ", ".join(f"{name} = {label}" for name, label in decision.action.items())
