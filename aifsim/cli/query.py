"""`aifsim query`"""

from typing import Annotated, Any

from typer import Argument, Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import Json, OneScenario, Plugins, Seed, Sets, SpecPath
from aifsim.cli.display import print_blocks, print_json, progress_bars, say
from aifsim.errors import DataError
from aifsim.networks import blocks


def _joint_rows(joint: "aifsim.Factor") -> list[list[Any]]:
    cases = joint.table.to_series().items()
    return [[*(key if isinstance(key, tuple) else (key,)), p] for key, p in cases]


def _posterior_json(posterior: "aifsim.Posterior") -> dict[str, Any]:
    joint, errors = posterior.joint, posterior.errors
    facts = {key: getattr(posterior, key) for key in ("marginals", "log_evidence", "method")}
    if joint:
        facts["joint"] = {"variables": joint.unconditioned, "rows": _joint_rows(joint)}
    if errors is not None:
        facts["standard_errors"] = errors[""].ravel() if joint else posterior.by_label(errors)
        facts["effective_samples"] = posterior.effective_samples
    if posterior.steps:
        facts["steps"] = posterior.steps
    if posterior.value_of:
        facts["value_of"] = posterior.value_of
    return facts


def _show_separation(apart: bool, as_json: bool) -> None:
    if as_json:
        print_json({"separated": apart})
    else:
        say("d-separated" if apart else "not d-separated")


def _show_samples(frame: Any, as_json: bool) -> None:
    from aifsim.results.row_files import csv_text

    if as_json:
        print_json({"samples": frame.to_dict("list")})
    else:
        print(csv_text(frame), end="")


def _show_explanation(best: Any, as_json: bool) -> None:
    if as_json:
        print_json(best._asdict())
    else:
        print_blocks(blocks.explanation_blocks(best))


def _show_decision(decision: Any, values: dict[str, float], as_json: bool) -> None:
    table = decision.utilities.to_dataframe()
    if as_json:
        facts = decision._asdict() | {"utilities": table.reset_index().to_dict("records")}
        print_json(facts | ({"value_of": values} if values else {}))
    else:
        print_blocks([*blocks.decision_blocks(decision), *blocks.value_blocks(values)])


def _refuse_idle(modes: dict[str, Any], options: dict[str, Any]) -> None:
    """At most one of `modes` may be on, and then none of `options`."""
    chosen = [name for name, on in modes.items() if on]
    if chosen and (idle := chosen[1:] + [name for name, on in options.items() if on]):
        raise DataError(f"{idle[0]} has no effect with {chosen[0]}. Leave one out.")


def _method(method: str | None, **options: Any) -> Any:
    chosen = arguments.value_of(method) if method else None
    if not (given := {key: value for key, value in options.items() if value is not None}):
        return chosen
    default = "elimination" if "order" in given else "likelihood-weighting"
    return (chosen if isinstance(chosen, dict) else {"use": chosen or default}) | given


def query(
    network: SpecPath,
    variables: Annotated[
        list[str] | None, Argument(help="The variables to ask about; by default all.")
    ] = None,
    given: Annotated[
        list[str] | None,
        Option(metavar="NAME=LABEL", help="Evidence, or weights as NAME=A:0.7,B:0.3; repeatable."),
    ] = None,
    do: Annotated[
        list[str] | None, Option(metavar="NAME=LABEL", help="An intervention; repeatable.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="M", help="A query plugin; by default an exact one.")
    ] = None,
    joint: Annotated[
        bool, Option("--joint", help="One posterior over all the variables named.")
    ] = False,
    explain: Annotated[bool, Option("--explain", help="Print each join and elimination.")] = False,
    order: Annotated[
        str | None, Option(metavar="A,B,C", help="Eliminate these variables first.")
    ] = None,
    samples: Annotated[
        int | None, Option(metavar="N", help="How many samples a sampling method draws.")
    ] = None,
    seed: Seed = None,
    mpe: Annotated[bool, Option("--mpe", help="The most probable explanation.")] = False,
    decide: Annotated[
        bool, Option("--decide", help="The action of highest expected utility.")
    ] = False,
    value_of: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="What seeing this is worth to the decision; repeatable."),
    ] = None,
    separated: Annotated[
        list[str] | None,
        Option(
            "--separated-from",
            metavar="NAME",
            help="Test whether the variables are d-separated from this one.",
        ),
    ] = None,
    draw: Annotated[int | None, Option(metavar="N", help="Print N forward samples as CSV.")] = None,
    scenario: OneScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Ask a Bayes net for posteriors, explanations or decisions."""
    _refuse_idle(
        {
            "--mpe": mpe,
            "--decide": decide,
            "--separated-from": separated,
            "--draw": draw is not None,
        },
        {
            "--joint": joint,
            "--explain": explain,
            "--method, --order or --samples": (method or order or samples) and not decide,
            "--value-of": value_of and not decide,
            "a variable": variables and not separated,
        },
    )
    spec = arguments.open_spec(network, sets, plugins)
    asked: dict[str, Any] = {"do": arguments.pairs(do, "--do", "NAME=LABEL"), "scenario": scenario}
    bare = [item for item in given or () if separated and "=" not in item]
    asked["given"] = dict.fromkeys(map(str.strip, bare)) | arguments.pairs(
        [item for item in given or () if item not in bare], "--given", "NAME=LABEL"
    )
    if separated:
        if not variables:
            example = "query NET A --separated-from B --given C"
            raise DataError(f"--separated-from needs a variable to test, as in: {example}.")
        _show_separation(aifsim.d_separated(spec, variables, separated, **asked), as_json)
        return
    first = order and [name.strip() for name in order.split(",")]
    chosen = _method(method, samples=samples, seed=seed, order=first)
    if draw is not None:
        _show_samples(aifsim.sample(spec, draw, seed=seed or 0, **asked), as_json)
    elif mpe:
        _show_explanation(aifsim.most_probable(spec, **asked), as_json)
    elif decide:
        decision, values = aifsim.decide(spec, method=chosen, **asked), {}
        if value_of:
            values = aifsim.query(spec, value_of=value_of, method=chosen, **asked).value_of
        _show_decision(decision, values, as_json)
    else:
        with progress_bars():
            posterior = aifsim.query(
                spec,
                variables,
                value_of=value_of or (),
                method=chosen,
                joint=joint,
                explain=explain,
                **asked,
            )
        if as_json:
            print_json(_posterior_json(posterior))
        else:
            print_blocks(blocks.posterior_blocks(posterior))
