"""`aifsim.report`"""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import xarray

from aifsim.errors import DataError, Error, needs_extra
from aifsim.files import check_writable, write_text
from aifsim.fitting.comparison import ModelRecovery
from aifsim.fitting.fits import Fit
from aifsim.fitting.tables import short_names, size_of_data
from aifsim.reporting import sections
from aifsim.reporting.fits import of_fits
from aifsim.results.storage import open_results, refuse_posterior
from aifsim.results.tables import size_of
from aifsim.spec.documents import parse_toml
from aifsim.spec.loading import Spec, load
from aifsim.wording import suggest

try:
    import jinja2
except ImportError as error:
    raise needs_extra("plot", "a report", error) from None

_SPEC_CHARACTERS = 200_000
_OPEN_ROWS = 30  # a longer table is folded away


def _stored_spec(
    results: xarray.DataTree, plugins: Iterable[str | Path]
) -> tuple[Spec | None, bool]:
    """And whether it has its plugins. Without them it still gives the model."""
    with contextlib.suppress(Error):
        document = parse_toml(results.attrs["spec"].encode(), "the results' spec")
        document.pop("extends", None)  # a stored spec is whole, and must not make us read files
        with contextlib.suppress(Error):
            return load(document, plugins=plugins), True
        for part in (document, *document.get("scenarios", {}).values()):
            for key in ("environment", "agent", "reference", "metrics"):
                part.pop(key, None)
        return load(document), False
    return None, False


def report(
    results: xarray.DataTree | str | Path | Fit | Mapping[str, Fit] | ModelRecovery,
    path: str | Path,
    *,
    spec: Spec | None = None,
    plugins: Iterable[str | Path] = (),
    checks: xarray.Dataset | Mapping[str, xarray.Dataset] | None = None,
) -> None:
    """Writes one HTML page about `results` to `path`. The page needs no network.

    `results` are those of a run or a sweep, a file of them, a `Fit`, several fits by name, or
    what `aifsim.recover_models` returns. `spec` is the model to draw and explain. By default it is
    the one stored in the results, loaded with the files `plugins`. `checks` is what `Fit.simulate`
    returned, or several such by their fits' names.
    """
    check_writable(path)
    results = open_results(results) if isinstance(results, str | Path) else results
    if isinstance(results, xarray.DataTree):
        refuse_posterior(results, "the tree")
        spec, runnable = (spec, True) if spec else _stored_spec(results, plugins)
        facts: dict[str, object] = {
            "title": Path(results.attrs["source"]).name,
            "subtitle": f"{size_of(results)}; seed {results.attrs['seed']}",
        }
        facts |= {
            "spec": results.attrs["spec"][:_SPEC_CHARACTERS],
            "description": results.attrs.get("description"),
            "version": results.attrs["aifsim_version"],
        }
        parts = sections.of_results(results, spec, runnable)
    else:
        results = {results.source: results} if isinstance(results, Fit) else results
        fits = results.own if isinstance(results, ModelRecovery) else results
        if not fits:
            raise DataError("there are no fits to report.")
        name, first = next(iter(fits.items()))
        checks = {name: checks} if isinstance(checks, xarray.Dataset) else checks or {}
        for wrong in checks.keys() - fits.keys():
            raise DataError(
                f"there is a check of {wrong!r}, but no such fit. {suggest(wrong, fits)}"
            )
        facts = {
            "title": f"Fit of {', '.join(short_names(fits).values())}",
            "subtitle": size_of_data(first),
        }
        parts = of_fits(results, checks, spec)
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        trim_blocks=True,
    )
    write_text(path, template.render(sections=list(parts), open_rows=_OPEN_ROWS, **facts))
