"""Hidden Markov models on one long series, against hmmlearn and jitted dynamax."""

import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas
from dynamax.hidden_markov_model import inference
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

import aifsim
from timing import Row, best_of

_ITERATIONS = 10  # of Baum-Welch


def _with_labels(states: int, random: np.random.Generator) -> tuple[Any, dict, Callable]:
    """hmmlearn's model, our modality, and the log likelihoods of a series in JAX."""
    symbols = max(states // 2, 4)
    theirs = CategoricalHMM(states, n_features=symbols, implementation="scaling")
    theirs.emissionprob_ = table = random.dirichlet(np.ones(symbols), states)
    logs = jnp.asarray(np.log(table.T))
    return theirs, {"values": list(range(symbols)), "table": table.tolist()}, lambda y: logs[y]


def _with_numbers(states: int, random: np.random.Generator) -> tuple[Any, dict, Callable]:
    theirs = GaussianHMM(states, implementation="scaling", covars_prior=0, init_params="")
    means, sds = 2.0 * random.permutation(states), random.uniform(0.5, 1.5, states)
    theirs.means_, theirs.covars_ = means[:, None], sds[:, None] ** 2
    table = [{"mean": m, "sd": s} for m, s in zip(means.tolist(), sds.tolist(), strict=True)]
    normal = jnp.asarray(means), jnp.asarray(sds)
    return (
        theirs,
        {"type": "number", "table": table},
        lambda y: jax.scipy.stats.norm.logpdf(y[:, None], *normal),
    )


def _learning(theirs: Any, spec: aifsim.Spec, frame: pandas.DataFrame) -> tuple[Callable, dict]:
    seen, series = frame.to_numpy(), jnp.asarray(frame["seen"].to_numpy())
    theirs.n_iter, theirs.tol = _ITERATIONS, -np.inf

    def step(tables: tuple, _: None) -> tuple[tuple, None]:
        start, matrix, means, sds = tables
        logs = jax.scipy.stats.norm.logpdf(series[:, None], means, sds)
        found = inference.hmm_smoother(start, matrix, logs)
        shares = found.smoothed_probs / found.smoothed_probs.sum(axis=0)
        means = series @ shares
        sds = jnp.sqrt(((series[:, None] - means) ** 2 * shares).sum(axis=0))
        matrix = found.trans_probs / found.trans_probs.sum(axis=1, keepdims=True)
        return (found.smoothed_probs[0], matrix, means, sds), None

    first = theirs.startprob_, theirs.transmat_, theirs.means_[:, 0], theirs.covars_.ravel() ** 0.5
    jitted = jax.jit(lambda tables: jax.lax.scan(step, tables, length=_ITERATIONS)[0][2])

    def ours() -> Any:
        with warnings.catch_warnings(action="ignore", category=aifsim.Notice):
            return aifsim.infer(spec, frame, "learn", iterations=_ITERATIONS, tolerance=-np.inf)

    np.testing.assert_allclose(
        ours().spec.model.likelihood["seen"][0],
        copy.deepcopy(theirs).fit(seen).means_[:, 0],
        0,
        1e-9,
    )
    return ours, {
        "hmmlearn": lambda: copy.deepcopy(theirs).fit(seen),
        "dynamax": lambda: jitted(tuple(map(jnp.asarray, first))).block_until_ready(),
    }


def _rows(kind: str, states: int, ticks: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    moves = 0.5 * np.eye(states) + 0.5 * random.dirichlet(np.ones(states), states)
    theirs, sensor, logs = {"labels": _with_labels, "numbers": _with_numbers}[kind](states, random)
    theirs.startprob_, theirs.transmat_ = np.full(states, 1 / states), moves
    seen, reads = theirs.sample(ticks, random_state=0)[0], {"depends_on": ["state"]}
    state = {"values": list(range(states)), "table": moves.tolist()}
    spec = aifsim.load(
        {"factors": {"state": state | reads}, "modalities": {"seen": sensor | reads}}
    )
    frame, series = pandas.DataFrame({"seen": seen[:, 0]}), jnp.asarray(seen[:, 0])
    start, matrix = jnp.asarray(theirs.startprob_), jnp.asarray(moves)
    smoother = jax.jit(lambda y: inference.hmm_smoother(start, matrix, logs(y)).smoothed_probs)
    mode = jax.jit(lambda y: inference.hmm_posterior_mode(start, matrix, logs(y)))
    np.testing.assert_allclose(
        aifsim.infer(spec, frame, "smooth")["state"], theirs.predict_proba(seen), atol=1e-9
    )
    np.testing.assert_allclose(
        aifsim.infer(spec, frame, "viterbi").log_probability, theirs.decode(seen)[0], rtol=1e-9
    )
    work = {
        "`smooth`": (
            lambda: aifsim.infer(spec, frame, "smooth")["state"],
            {
                "hmmlearn": lambda: theirs.predict_proba(seen),
                "dynamax": lambda: smoother(series).block_until_ready(),
            },
        ),
        "`viterbi`": (
            lambda: aifsim.infer(spec, frame, "viterbi")["state"],
            {
                "hmmlearn": lambda: theirs.decode(seen),
                "dynamax": lambda: mode(series).block_until_ready(),
            },
        ),
    }
    if kind == "numbers":
        work[f"{_ITERATIONS} steps of `learn`"] = _learning(theirs, spec, frame)
    for task, (ours, peers) in work.items():
        seconds, name = min((best_of(call), name) for name, call in peers.items())
        title = f"{task}, {states} states × {ticks:,} {kind}"
        yield Row(title, best_of(ours, repeats=10), seconds, name)


def rows() -> Iterator[Row]:
    for kind in ("labels", "numbers"):
        for states, ticks in ((2, 10**6), (16, 200_000), (96, 20_000)):
            yield from _rows(kind, states, ticks)
