"""What a report of a run or a sweep shows, in order. A figure with nothing to show is left out."""

import base64
import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import xarray

from aifsim import plot
from aifsim.circuits.tape import Array
from aifsim.commands.agent import Agent
from aifsim.commands.run import run
from aifsim.errors import Error, Notice
from aifsim.model.dynamic import Model
from aifsim.plot.neural import TICKS
from aifsim.plot.style import Figure, NothingToDrawError, group
from aifsim.results import legends, tables
from aifsim.results.explanations import action_rows, action_taken
from aifsim.results.summary import headlines, terms_of
from aifsim.spec.loading import Spec
from aifsim.wording import number

_DECISION_TICK, _READINGS = 5, 8
_MEANS = "Each point is a mean over runs, with its 95% interval."
_PAIRED = (
    "A paired difference compares runs that had the same random numbers. It is called higher or "
    "lower if its 95% interval leaves out 0."
)
_METRICS = (
    "A figure after ± is the standard error of a mean. Indented rows are parts of the one above."
)
_TERMS = {
    "utility": "Utility is how much the agent likes the readings and rewards that it expects.",
    "information": "Information is what it expects to find out about the hidden state.",
    "novelty": "Novelty is what it expects to learn about its own tables.",
    "later": "Later is the value of what follows the steps shown.",
}


@attrs.frozen
class Section:
    heading: str
    caption: str
    image: str = ""
    rows: Sequence[tables.Rows] = ()
    notes: Sequence[str] = ()  # paragraphs after the tables
    above: Sequence[Mapping[str, str]] = ()  # what names mean, before the figure
    below: Mapping[str, str] = attrs.Factory(dict)  # and at the end


def drawn(
    heading: str,
    caption: str,
    draw: Callable[[], Figure],
    *rows: tables.Rows,
    notes: Sequence[str] = (),
) -> Iterator[Section]:
    import matplotlib

    try:
        figure = draw()
    except NothingToDrawError:
        yield from [Section(heading, "", "", rows, notes)] * bool(rows)
        return
    # Text stays text, so the browser finds a font for any script.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(
            buffer := io.BytesIO(),
            format="svg",
            dpi=200,
            metadata={"Date": None, "Creator": None, "Type": None, "Format": None},
        )
    yield Section(heading, caption, base64.b64encode(buffer.getvalue()).decode(), rows, notes)


def of_model(spec: Spec | None) -> Iterator[Section]:
    if spec:
        caption = "What each variable depends on. A dashed arrow, or ↺, reads the tick before."
        yield from drawn("Model", caption, lambda: plot.graph(spec))


def _labels(model: Model, arrays: Mapping[str, Array], tick: int) -> dict[str, Any]:
    """The first run's readings or actions at a tick, less any that are missing."""
    found = {name: (model.variables[name], cells[0, tick]) for name, cells in arrays.items()}
    return {
        name: float(cell) if variable.is_number else variable.labels[cell]
        for name, (variable, cell) in found.items()
        if (not np.isnan(cell) if variable.is_number else cell >= 0)
    }


def _explained(spec: Spec, node: xarray.DataTree) -> tuple[str, xarray.Dataset]:
    """Takes the agent through the first run's first readings and actions again.

    The words say what it read at the last of them, and which action the results have there.
    """
    agent = Agent(spec, node.name)
    readings, actions = group(node, "observations"), group(node, "actions")
    model, applied = agent.model, None
    if (
        not isinstance(model, Model)
        or len(readings) < len(model.modalities)
        or not _labels(model, actions, 0)
    ):
        raise NothingToDrawError("the results have no decision")
    for tick in range(min(_DECISION_TICK + 1, node.sizes["tick"])):
        if not (taken := _labels(model, actions, tick)):
            break
        seen = _labels(model, readings, tick)
        for name, cells in group(node, "weights").items():
            if name not in seen and cells[0, tick].any():
                seen[name] = dict(
                    zip(model.variables[name].labels, cells[0, tick].tolist(), strict=True)
                )
        agent.step(seen, applied=applied)
        applied, last = taken, tick
    explanation = agent.explain(applied=applied)
    read = [f"{name} = {number(label, 4)}" for name, label in seen.items()]
    read[_READINGS:] = ["…"] * (len(read) > _READINGS)
    words = f"At tick {last} of the first run it read {', '.join(read) or 'nothing'}."
    return f"{words} The action taken was {action_taken(explanation)}.", explanation


def _why(spec: Spec, node: xarray.DataTree) -> Iterator[Section]:
    heading = f"Why it acted: {node.name}"
    try:
        caption, explanation = _explained(spec, node)
    except Error as error:
        yield Section(heading, f"Not shown: {error}")
        return
    notes = []
    if "policy" in explanation.dims:
        caption += " A policy is a plan for the next ticks, and these are the best."
        notes.append("An action's probability adds up all the policies that begin with it.")
        notes += (_TERMS[term] for term in terms_of(explanation))
    rows = action_rows(explanation)
    yield from drawn(
        heading, caption, lambda: plot.decision(explanation), rows, notes=[" ".join(notes)]
    )


def _with_rates(results: xarray.DataTree, name: str, spec: Spec | None) -> xarray.DataTree:
    """Firing rates are too many to keep for every run, so the first is run again for them."""
    node = results.children[name]
    notes = group(node, "diagnostics")
    is_replay = "subject" in node.coords
    if not spec or is_replay or any(key.startswith("xn_") for key in notes):
        return results
    settings = {"record": ["diagnostics", "neural"], "runs": 1, "seed": int(node.attrs["seed"])}
    settings |= {"ticks": int(node.attrs["ticks"]), "trials": min(int(node.attrs["trials"]), TICKS)}
    with contextlib.suppress(Error), warnings.catch_warnings(action="ignore", category=Notice):
        again = run(spec.with_overrides({"run": settings}, [name]), name)
        energy = group(again.children[name], "diagnostics")["total_free_energy"][0]
        if np.allclose(energy, notes["total_free_energy"][0, : len(energy)], 1e-9, 1e-9):
            return again
    return results


def _of_policies(results: xarray.DataTree, name: str, spec: Spec | None) -> Iterator[Section]:
    """For an agent that keeps a posterior over policies, as `spm` does."""
    node = results.children[name]
    if "total_free_energy" not in group(node, "diagnostics"):
        return
    first, early = (
        "The first run" + f", up to tick {most}" * (node.sizes["tick"] > most)
        for most in (150, TICKS)
    )
    lines = " Grey lines divide the trials." * bool(node.attrs["trials"] > 1)
    rates = _with_rates(results, name, spec)
    for heading, caption, draw, source in (
        ("Policies", f"{first}.{lines}", plot.policies, results),
        ("Precision and dopamine", f"{first}, at each update.{lines}", plot.precision, results),
        (
            "Firing rates",
            f"{early}. A row is the belief in one value at one tick of the trial, and darker is "
            "surer.",
            plot.rasters,
            rates,
        ),
        (
            "Evoked responses",
            f"{early}. Each line is the change in one firing rate with each sweep.",
            plot.evoked,
            rates,
        ),
        ("Across trials", "The first run. Darker is more probable.", plot.trials, results),
    ):
        yield from drawn(f"{heading}: {name}", caption, functools.partial(draw, source, name))


def _one_run(results: xarray.DataTree, name: str, spec: Spec | None) -> Iterator[Section]:
    node = results.children[name]
    extent = "The first run" + ", up to tick 150" * (node.sizes.get("tick", 0) > 150)
    extent += (
        f"; the first 6 of {count} factors" if (count := len(group(node, "beliefs"))) > 6 else ""
    )
    yield from drawn(
        f"What happened: {name}", f"{extent}.", functools.partial(plot.timeline, results, name)
    )
    yield from drawn(
        f"What the agent believed: {name}",
        f"{extent}.",
        functools.partial(plot.beliefs, results, name),
    )
    yield from _of_policies(results, name, spec)
    if spec and "planner" in node.attrs:
        yield from _why(spec, node)


def _with_legends(section: Section, results: xarray.DataTree, shown: list[str]) -> Section:
    """The figure needs the scenarios and the headline metrics. The rest can follow the tables."""
    first, every = (legends.of_metrics(results, names) for names in (headlines(results), shown))
    rest = {name: text for name, text in every.items() if name not in first}
    return attrs.evolve(section, above=[legends.of_scenarios(results), first], below=rest)


def of_results(results: xarray.DataTree, spec: Spec | None, runnable: bool) -> Iterator[Section]:
    yield from of_model(spec)
    if "varied" in results.attrs:
        points = tables.sweep_rows(results)
        for section in drawn("Sweep", _MEANS, lambda: plot.sweep(results), points):
            yield _with_legends(section, results, points[0])
        return
    metrics, differences = tables.metric_rows(results), tables.difference_rows(results)
    notes = [_METRICS] + [_PAIRED] * (len(differences) > 1)
    for section in drawn(
        "Scenarios", _MEANS, lambda: plot.comparison(results), metrics, differences, notes=notes
    ):
        yield _with_legends(section, results, [row[0] for row in metrics])
    bands = "Means over runs; bands are two standard errors."
    if next(iter(results.children.values())).attrs["kind"] == "gaussian":
        yield from drawn("Regulation", bands, lambda: plot.regulator(results, spec))
        return
    yield from drawn(
        "Learning", f"Each trial's first decision. {bands}", lambda: plot.learning(results)
    )
    yield from drawn(
        "Distance to the reference",
        f"How far the agent's beliefs are from those of the reference, which only watches. {bands}",
        lambda: plot.distance(results),
    )
    yield from drawn(
        "Convergence",
        "An update of the beliefs repeats its sweep until the free energy, a measure of misfit, "
        "stops falling. This is over all ticks of all runs.",
        lambda: plot.convergence(results),
    )
    yield from _one_run(results, next(iter(results.children)), spec if runnable else None)
