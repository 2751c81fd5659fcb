"""`aifsim fit`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import (
    By,
    Cluster,
    DataPaths,
    Jobs,
    Json,
    OneScenario,
    Order,
    Plugins,
    Report,
    Seed,
    Sets,
    SpecPath,
)
from aifsim.cli.display import progress_bars
from aifsim.cli.outputs import save_rows, show_and_save
from aifsim.errors import DataError


def fit(
    spec: SpecPath,
    data: DataPaths = None,
    free: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW:HIGH", help="A parameter to fit, and its range; repeatable."),
    ] = None,
    prior: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=PRIOR",
            help="A prior: normal:MEAN:SD, lognormal:MU:SIGMA, beta:A:B or gamma:SHAPE:SCALE.",
        ),
    ] = None,
    by: By = None,
    order: Order = None,
    group: Annotated[
        bool, Option("--group", help="Fit the subjects together, by hierarchical Bayes.")
    ] = False,
    effect: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=COLUMN",
            help="Let a group's parameter depend on a column, or on several as A,B; repeatable. "
            "A:VALUE sets the baseline.",
        ),
    ] = None,
    subjects: Annotated[
        Path | None, Option(metavar="FILE", help="A table of subjects, with columns for --effect.")
    ] = None,
    ess: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The effective sample size that a group fit must reach; 400 by default.",
        ),
    ] = None,
    compare: Annotated[
        list[str] | None, Option(metavar="SPEC", help="Fit this spec too, and compare; repeatable.")
    ] = None,
    recover: Annotated[
        int | None, Option(metavar="N", help="Simulate N subjects, and fit those.")
    ] = None,
    effect_size: Annotated[
        float | None,
        Option(
            metavar="LOGITS",
            help="The true size of the effects, with --recover and --group; 1 by default.",
        ),
    ] = None,
    spread: Annotated[
        float | None,
        Option(
            metavar="LOGITS",
            help="The true spread of subjects, with --recover and --group; 0.5 by default.",
        ),
    ] = None,
    simulate: Annotated[
        int | None, Option(metavar="N", help="Let each fitted agent play the task N times.")
    ] = None,
    hold_out: Annotated[
        float | None,
        Option(metavar="SHARE", help="Fit without each subject's last trials, and score those."),
    ] = None,
    starts: Annotated[
        int | None,
        Option(
            metavar="N", help="Starting points of the optimiser; by default two for each parameter."
        ),
    ] = None,
    scenario: OneScenario = None,
    seed: Seed = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    csv: Annotated[
        Path | None, Option(metavar="F.csv|.parquet", help="Save a row for each spec and subject.")
    ] = None,
    choices: Annotated[
        Path | None, Option(metavar="F.csv|.parquet", help="Save each choice's probability.")
    ] = None,
    regressors: Annotated[
        Path | None,
        Option(metavar="F.csv|.parquet", help="Save your rows, with what the agent computed."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="F.nc", help="Save a group's posterior draws, for ArviZ.")
    ] = None,
    report: Report = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Fit parameters to recorded choices."""
    from aifsim.cli.fit_output import Findings
    from aifsim.commands.fit import fit_models, refuse_without_group
    from aifsim.fitting.comparison import share_out
    from aifsim.fitting.predictive import check_simulations

    data, by = data or None, by or None
    inputs = [spec, *(data or ()), *(compare or ()), subjects]
    arguments.check_outputs(inputs, csv, choices, regressors, out, report=report)
    bounds = arguments.pairs(free, "--free", "NAME=LOW:HIGH")
    priors = arguments.pairs(prior, "--prior", "NAME=FAMILY:A:B")
    effects = arguments.lists(effect, "--effect", "PARAMETER=COLUMN[,COLUMN]") or None
    sizes: dict[str, Any] = {"effect_size": effect_size, "spread": spread}
    if not group:
        refuse_without_group(effect=effects, subjects=subjects, ess=ess, out=out, **sizes)
    if recover is None and (effect_size, spread) != (None, None):
        raise DataError("--effect-size and --spread describe a simulated group. Add --recover N.")
    if data is None and recover is None:
        raise DataError("give the CSV of choices to fit, or --recover N to simulate some.")
    if recover is not None and (data or subjects or hold_out is not None):
        raise DataError(
            "--recover simulates its own choices, and fits them all. Leave out the data, "
            "--subjects and --hold-out."
        )
    paths = [spec, *(compare or ())]
    for path in (path for k, path in enumerate(paths) if path in paths[:k]):
        raise DataError(f"{path} is given twice. --compare takes another spec.")
    with progress_bars() as progress:
        specs = {path: arguments.open_spec(path, sets, plugins, seed=seed) for path in paths}
        scenarios = {path: each.scenario(scenario) for path, each in specs.items()}
        if simulate is not None:
            for each in scenarios.values():
                check_simulations(each, simulate)
        if out and not share_out(scenarios, bounds, priors)[spec]:
            raise DataError(f"--out saves the draws of {spec}, which has no free parameter.")
        common: dict[str, Any] = {
            "priors": priors,
            "group": group,
            "effects": effects,
            "ess": ess,
            "scenario": scenario,
            "starts": starts,
            "jobs": jobs,
            "cluster": cluster,
            "progress": progress,
        }
        if data:
            common |= {"by": by, "order": order, "hold_out": hold_out, "subjects": subjects}
            found = Findings(fit_models(specs, data, bounds, **common))
        elif compare:
            models = aifsim.recover_models(specs, recover or 0, bounds, **sizes, **common)
            found = Findings(models.own, models)
        else:
            alone = aifsim.recover(specs[spec], recover or 0, bounds, **sizes, **common)
            found = Findings({spec: alone})
        if simulate is not None:
            for path, fitted in found.fits.items():
                found.checks[path] = fitted.simulate(simulate, jobs=jobs, progress=progress)
    result = found.fits[spec]
    show_and_save(
        found.print_json if as_json else found.print,
        (csv, lambda path: save_rows(found.to_frame(), path)),
        (choices, lambda path: save_rows(result.choices(), path)),
        (regressors, lambda path: save_rows(result.regressors(jobs), path)),
        (out, lambda path: aifsim.save_results(result.to_datatree(), path)),
        (report, found.report),
    )
