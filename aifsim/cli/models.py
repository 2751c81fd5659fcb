"""Commands about specs and plugins themselves."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import Json, OneScenario, Plugins, Runs, Scenarios, Sets, SpecPath, Ticks
from aifsim.cli.display import (
    print_blocks,
    print_frame,
    print_json,
    print_table,
    progress_bars,
    say,
)
from aifsim.wording import amount, duration, listing, memory

_SHOWN_CELLS = 5000


def check(
    spec: SpecPath,
    scenario: Scenarios = None,
    runs: Runs = None,
    ticks: Ticks = None,
    sets: Sets = None,
    plugins: Plugins = None,
    seconds: Annotated[float, Option(help="The most time to spend on checking.")] = 2.0,
    as_json: Json = False,
) -> None:
    """Validate a spec; give its sizes, and its time and memory."""
    from aifsim.commands.check import check_loaded

    with progress_bars():
        facts = check_loaded(
            lambda: arguments.open_spec(spec, sets, plugins, runs=runs, ticks=ticks),
            scenario,
            seconds,
        )
    if as_json:
        return print_json(facts)
    unbuilt, untimed = facts.get("unbuilt", []), facts.get("untimed", [])
    say(f"{spec} is a valid {facts['kind']} spec{', as far as it was checked' * bool(unbuilt)}.")
    for group in ("controls", "factors", "modalities", "variables"):
        if sizes := facts.get(group):
            named = [
                name if facts["kind"] == "gaussian" else f"{name} ({size or 'number'})"
                for name, size in sizes.items()
            ]
            say(
                f"{group}: {', '.join(named[:12])}"
                + f" and {len(named) - 12:,} more" * (len(named) > 12)
            )
    for key in ("joint_states", "junction_tree_cells"):
        if key in facts:
            say(f"{key.replace('_', ' ')}: {amount(facts[key])}")
    if lacking := facts.get("without_tables"):
        say(f"With no table for {', '.join(lacking[:12])}, readings must come from elsewhere.")
    if "scenarios" in facts:
        rows = [
            [
                name,
                s.get("inference", s["agent"]),
                s.get("planner", ""),
                amount(s["policies"]) if "policies" in s else "",
                f"{s['runs']:,}",
                f"{s['ticks']:,}",
                "?" if name in untimed else duration(s["seconds"]),
                memory(s["recorded_bytes"]),
            ]
            for name, s in facts["scenarios"].items()
        ]
        header = ["scenario", "inference", "planner", "policies", "runs", "ticks", "time"]
        if any("inference" not in s for s in facts["scenarios"].values()):
            header[1] = "agent or inference"
        say()
        print_table([*header, "recorded"], rows, left=3)
        say()
        size = memory(facts["estimated_bytes"])
        if unbuilt or untimed:
            say(f"Running it takes at least {size}.")
        else:
            taken = duration(facts["estimated_seconds"])
            say(f"Running it takes about {taken} and {size}, after start-up.")
    for names, task in ((unbuilt, "build"), (untimed, "run one tick of")):
        if names:
            say(f"{seconds:g} s was too short to {task} {listing(names)}. Raise --seconds.")
    return None


def show(
    spec: SpecPath,
    table: Annotated[
        str | None,
        Argument(
            help="A variable, NAME.initial, NAME.preference, NAME.habit or a Gaussian matrix."
        ),
    ] = None,
    scenario: OneScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Show the model's structure, or one table with its labels."""
    frame = aifsim.show(arguments.open_spec(spec, sets, plugins), table, scenario)
    if as_json:
        print_json({"rows": [n for n in frame.index.names if n], **frame.to_dict("split")})
    elif table:
        given = ", ".join(str(name) for name in frame.index.names if name)
        say(f"{table}, given {given}" if given else table)
        print_frame(frame, most=_SHOWN_CELLS // frame.shape[1])
    else:
        from aifsim.model.describing import structure_grid

        print_blocks([structure_grid(frame)])


def init(
    example: Annotated[str | None, Argument(help="The spec to copy here.")] = None,
    as_json: Json = False,
) -> None:
    """List the bundled specs, or copy one here."""
    if example is not None:
        paths = [str(path) for path in aifsim.init(example)]
        print_json({"files": paths}) if as_json else say(f"Wrote {' and '.join(paths)}.")
    elif as_json:
        print_json(aifsim.examples())
    else:
        print_table(["example", ""], aifsim.examples().items(), wrap=True)


def convert(
    spec: SpecPath,
    out: Annotated[Path, Argument(help="The file to write, in the format of its extension.")],
    sets: Sets = None,
    plugins: Plugins = None,
) -> None:
    """Convert between TOML, BIF, XMLBIF, .pomdp and .pomdpx, or from .mat."""
    arguments.check_outputs([spec], out)
    aifsim.convert(arguments.open_spec(spec, sets, plugins), out)
    say(f"Wrote {out}.")


def _default(field: Any) -> Any:
    import attrs

    if field.default is attrs.NOTHING:
        return None if "Configured" in str(field.type) else "required"  # a role has a default
    value = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default  # type: ignore[arg-type]
    if isinstance(value, aifsim.Quantity):
        return float(value.value)
    return value if isinstance(value, str | int | float | None) else str(value)


def plugins(plugins: Plugins = None, as_json: Json = False) -> None:
    """List each plugin, its origin and its options."""
    from aifsim.spec.options import option_fields

    found: dict[str, dict[str, Any]] = {}
    for plugin in aifsim.plugins(plugins or ()):
        factory: Any = plugin.factory
        options = {key: _default(field) for key, field in option_fields(factory.Options).items()}
        summary = (inspect.getdoc(factory) or "").partition("\n")[0]
        found.setdefault(plugin.role, {})[plugin.name] = {
            "origin": plugin.origin,
            "summary": summary,
            "options": options,
        }
    if as_json:
        return print_json(found)
    for role, group in found.items():
        rows = []
        for name, facts in group.items():
            listed = ", ".join(
                k if v in (None, "()", "{}") else f"{k}={v}" for k, v in facts["options"].items()
            )
            rows.append([name, facts["origin"], facts["summary"] + f"\n{listed}" * bool(listed)])
        print_table([role, "origin", ""], rows, wrap=True)
        say()
    return None
