"""`aifsim query`"""

import sys
from typing import Annotated, Any

from typer import Argument, Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import Json, OneScenario, Plugins, Seed, Sets, SpecPath
from aifsim.cli.display import print_frame, print_json, print_table, progress_bars, say
from aifsim.errors import DataError
from aifsim.wording import number, with_error


def _print_posterior(posterior: Any, as_json: bool) -> None:
    joint, errors = posterior.joint, posterior.errors
    rows = []
    if joint:
        cases = joint.table.to_series()
        rows = [[*(key if isinstance(key, tuple) else (key,)), p] for key, p in cases.items()]
    if as_json:
        facts = {
            "marginals": posterior.marginals,
            "log_evidence": posterior.log_evidence,
            "method": posterior.method,
        }
        if joint:
            facts["joint"] = {"variables": joint.unconditioned, "rows": rows}
        if errors is not None:
            facts["standard_errors"] = errors[""].ravel() if joint else posterior.by_label(errors)
            facts["effective_samples"] = posterior.effective_samples
        return print_json(facts | ({"steps": posterior.steps} if posterior.steps else {}))
    for step in posterior.steps:
        say(step)
    if posterior.steps:
        say()
    if not joint:
        rows = [
            [name, label, p]
            for name, cells in posterior.marginals.items()
            for label, p in cells.items()
        ]
    spreads = [error for cells in (errors or {}).values() for error in cells.ravel()]
    cells = [
        [*row[:-1], with_error(row[-1], spreads[k]) if spreads else number(row[-1])]
        for k, row in enumerate(rows)
    ]
    header = [*joint.unconditioned, joint.title] if joint else ["variable", "label", "probability"]
    print_table(header, cells, left=len(header) - 1)
    say()
    notes = [f"method {posterior.method}"]
    notes += (
        [f"log evidence {posterior.log_evidence:.6g}"] if posterior.log_evidence is not None else []
    )
    notes += (
        [f"effective sample size {posterior.effective_samples:,.0f}"]
        if posterior.effective_samples
        else []
    )
    return say("; ".join(notes))


def _method(method: str | None, **options: Any) -> Any:
    chosen = arguments.value_of(method) if method else None
    if not (given := {key: value for key, value in options.items() if value is not None}):
        return chosen
    default = "elimination" if "order" in given else "likelihood-weighting"
    return (chosen if isinstance(chosen, dict) else {"use": chosen or default}) | given


def query(
    network: SpecPath,
    variables: Annotated[list[str] | None, Argument(help="All, if none is named.")] = None,
    given: Annotated[
        list[str] | None, Option(metavar="NAME=LABEL", help="Evidence; repeatable.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="M", help="A query plugin; by default an exact one.")
    ] = None,
    joint: Annotated[
        bool, Option("--joint", help="One posterior over all the variables named.")
    ] = False,
    explain: Annotated[bool, Option("--explain", help="Print each join and elimination.")] = False,
    order: Annotated[str | None, Option(metavar="A,B,C", help="Eliminate these first.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="For a sampling method.")] = None,
    seed: Seed = None,
    mpe: Annotated[bool, Option("--mpe", help="The most probable explanation.")] = False,
    decide: Annotated[
        bool, Option("--decide", help="The action of highest expected utility.")
    ] = False,
    separated: Annotated[
        list[str] | None, Option("--separated-from", metavar="NAME", help="Test d-separation.")
    ] = None,
    draw: Annotated[int | None, Option(metavar="N", help="Print N forward samples as CSV.")] = None,
    scenario: OneScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Ask a Bayes net for posteriors, explanations or decisions."""
    modes = [
        name
        for name, on in {
            "--mpe": mpe,
            "--decide": decide,
            "--separated-from": separated,
            "--draw": draw is not None,
        }.items()
        if on
    ]
    unused = {
        "--joint": joint,
        "--explain": explain,
        "--method": method and not decide,
        "a variable": variables and not separated,
    }
    if clash := modes[1:] + [name for name, on in unused.items() if on and modes]:
        raise DataError(f"{clash[0]} has no effect with {modes[0]}. Leave one out.")
    spec = arguments.open_spec(network, sets, plugins)
    if separated:
        if not variables:
            raise DataError(
                "--separated-from needs a variable to test, as in: query NET A --separated-from "
                "B --given C."
            )
        apart = aifsim.d_separated(
            spec,
            variables,
            separated,
            [g.partition("=")[0].strip() for g in given or ()],
            scenario=scenario,
        )
        return (
            print_json({"separated": apart})
            if as_json
            else say("d-separated" if apart else "not d-separated")
        )
    evidence = arguments.pairs(given, "--given", "NAME=LABEL")
    if draw is not None:
        from aifsim.results.rows import write_rows

        frame = aifsim.sample(spec, draw, evidence, seed=seed or 0, scenario=scenario)
        return (
            print_json({"samples": frame.to_dict("list")})
            if as_json
            else write_rows([frame], list(frame.columns), sys.stdout)
        )
    if mpe:
        best = aifsim.most_probable(spec, evidence, scenario=scenario)
        if as_json:
            return print_json(best._asdict())
        print_table(["variable", "label"], best.labels.items(), left=2)
        return say(f"probability {best.probability:.6g}, given the evidence")
    chosen = _method(
        method, samples=samples, seed=seed, order=order and [n.strip() for n in order.split(",")]
    )
    if decide:
        decision = aifsim.decide(spec, evidence, method=chosen, scenario=scenario)
        table = decision.utilities.to_dataframe()
        if as_json:
            return print_json(
                decision._asdict() | {"utilities": table.reset_index().to_dict("records")}
            )
        print_frame(table)
        return say(
            "best: " + ", ".join(f"{name} = {label}" for name, label in decision.action.items())
        )
    with progress_bars():
        posterior = aifsim.query(
            spec,
            variables,
            evidence,
            method=chosen,
            joint=joint,
            explain=explain,
            scenario=scenario,
        )
    return _print_posterior(posterior, as_json)
