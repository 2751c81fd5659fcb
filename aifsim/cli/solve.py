"""The command that solves a model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import Json, OneScenario, Plugins, Sets, SpecPath, Ticks
from aifsim.cli.display import print_blocks, print_json
from aifsim.cli.outputs import show_and_save


class _Closing:
    """Shows the bounds on standard error, each time that the seconds have doubled."""

    due = 0.0

    def __call__(self, seconds: float, lower: float, upper: float) -> None:
        if not self.due:
            print(f"{'seconds':>8} {'lower':>12} {'upper':>12} {'gap':>10}", file=sys.stderr)
        if seconds >= self.due:
            self.due = min(2 * seconds, seconds + 10) + 0.005
            row = f"{seconds:8.3f} {lower:12.6g} {upper:12.6g} {upper - lower:10.3g}"
            print(row, file=sys.stderr, flush=True)


def solve(
    spec: SpecPath,
    scenario: OneScenario = None,
    seconds: Annotated[
        float | None, Option(metavar="S", help="Search for this much processor time.")
    ] = None,
    gap: Annotated[
        float | None,
        Option(metavar="G", help="Stop when the bounds are this close; 0.001 by default."),
    ] = None,
    ticks: Ticks = None,
    out: Annotated[Path | None, Option(metavar="F.policy", help="Save the policy.")] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Find a near-optimal policy, with bounds on the optimum."""
    arguments.check_outputs([spec], out)
    loaded = arguments.open_spec(spec, sets, plugins, ticks=ticks)
    progress = None if as_json else _Closing()
    solution = aifsim.solve(loaded, scenario, gap=gap, seconds=seconds, progress=progress)
    show_and_save(
        lambda: print_json(solution.facts()) if as_json else print_blocks(solution.in_words()),
        (out, solution.save),
    )
