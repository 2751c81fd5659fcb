"""Names the plugin when it raises, or returns something that breaks its contract."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from aifsim.errors import Error, PluginError
from aifsim.interfaces import Outcome, Plugin, Update
from aifsim.registry import Registration


class _BreachError(Exception):
    pass


@contextlib.contextmanager
def blame(plugin: Registration, method: str) -> Iterator[None]:
    who = f"the {plugin.role} plugin {plugin.name!r} ({plugin.origin})"
    try:
        yield
    except (Error, MemoryError):
        raise
    except _BreachError as breach:
        raise PluginError(f"{who}: {method} returned {breach}.") from None
    except Exception as error:
        raise PluginError(f"{who} raised {error!r} in {method}.") from error


def _array(value: Any, rows: int | None, lanes: int, dtype: type = np.float64) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
        raise _BreachError(f"{type(value).__name__}, not an array of numbers")
    if value.ndim != 2 or value.shape[1] != lanes or rows not in (None, len(value)):
        raise _BreachError(
            f"the shape {value.shape}, not ({'any' if rows is None else rows}, {lanes})"
        )
    if np.isnan(value).any():
        raise _BreachError("NaN")
    return np.ascontiguousarray(value, dtype)


def _probabilities(value: Any, sizes: list[int], lanes: int) -> Any:
    value = _array(value, sum(sizes), lanes)
    totals = np.add.reduceat(value, np.cumsum([0, *sizes[:-1]]), axis=0) if sizes else value
    if (value < 0).any() or not (np.abs(totals - 1) < 1e-6).all():
        raise _BreachError("probabilities that are negative or do not sum to 1")
    return value


def _labels(value: Any, variables: Any, lanes: int) -> Any:
    value = _array(value, len(variables), lanes, np.int32)
    if ((value < -1) | ([variable.size for variable in variables] <= value.T).T).any():
        raise _BreachError("an index that is not one of its variable's labels")
    return value


def _update(model: Any, result: Any, belief: Any, *_: Any) -> Update:
    result = result if isinstance(result, Update) else Update(result)
    rows, lanes = belief.shape
    impossible = result.impossible
    if impossible is not None:
        impossible = _array(np.reshape(impossible, (1, -1)), 1, lanes, np.int32)
        result = result._replace(belief=np.where(impossible, belief, result.belief))
    notes = {name: _array(note, None, lanes) for name, note in result.notes.items()}
    return Update(_array(result.belief, rows, lanes), impossible, notes)


def _outcome(model: Any, result: Any, batch: Any) -> Outcome:
    readings, states, ended = result
    return Outcome(
        _labels(readings, model.modalities, batch.lanes),
        None if states is None else _labels(states, model.factors, batch.lanes),
        None if ended is None else _array(np.reshape(ended, (1, -1)), 1, batch.lanes, np.int32),
    )


def _measures(model: Any, result: Any, trace: Any) -> Any:
    for values in result.values() if isinstance(result, Mapping) else [result]:
        if np.shape(values) != (trace.lanes,):
            raise _BreachError(
                f"the shape {np.shape(values)}, not ({trace.lanes},): one number a run"
            )
        if not np.isfinite(values).all():
            raise _BreachError("NaN or infinity")
    return result


def _finite(model: Any, result: Any, *_: Any) -> Any:
    if isinstance(result, tuple):
        for part in result:
            _finite(model, part)
    elif isinstance(result, np.ndarray) and np.isnan(result).any():
        raise _BreachError("NaN")
    return result


METHODS = {
    "inference": ("initial", "update", "predict", "marginals", "joint"),
    "planner": ("plan",),
    "environment": ("start", "observe", "step"),
    "metric": ("measure",),
    "query": ("answer",),
}
_DISCRETE: dict[str, Callable[..., Any]] = {
    "initial": lambda model, result, numbers: _array(result, None, numbers.shape[1]),
    "update": _update,
    "predict": lambda model, result, belief, *_: _array(result, *belief.shape),
    "marginals": lambda model, result, belief: _probabilities(
        result, [factor.size for factor in model.factors], belief.shape[1]
    ),
    "plan": lambda model, result, _, batch: _probabilities(
        result, [model.actions.shape[1]], batch.lanes
    ),
    "observe": _outcome,
}


def guarded(plugin: Plugin, registration: Registration) -> Plugin:
    """Checks each later call, unless the plugin only calls programs, which check their own."""

    def wrap(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        check = _DISCRETE.get(name, _finite) if plugin.model.kind == "dynamic" else _finite
        check = {
            "measure": _measures,
            "observe": check if check is _outcome else lambda m, r, b: r,
        }.get(name, check)

        @functools.wraps(method)
        def checked(*arguments: Any) -> Any:
            with blame(registration, name):
                return check(plugin.model, method(*arguments), *arguments)

        return checked

    if not plugin.replayable:
        for name in METHODS[registration.role]:
            vars(plugin)[name] = wrap(name, getattr(plugin, name))
    return plugin
