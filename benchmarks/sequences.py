"""Smoothing and Viterbi on one long series, against hmmlearn and jitted dynamax."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas
from dynamax.hidden_markov_model import inference
from hmmlearn.hmm import CategoricalHMM

import aifsim
from timing import Row, best_of


def _rows(states: int, ticks: int) -> Iterator[Row]:
    random, symbols = np.random.default_rng(0), max(states // 2, 4)
    learner = CategoricalHMM(states, n_features=symbols, implementation="scaling", random_state=0)
    learner.startprob_ = np.full(states, 1 / states)
    learner.transmat_ = 0.5 * np.eye(states) + 0.5 * random.dirichlet(np.ones(states), states)
    learner.emissionprob_ = random.dirichlet(np.ones(symbols), states)
    seen = learner.sample(ticks)[0]
    spec = aifsim.from_arrays(
        [learner.emissionprob_.T], [learner.transmat_.T], factors=["state"], modalities=["seen"]
    )
    frame, series = pandas.DataFrame({"seen": seen[:, 0]}), jnp.asarray(seen[:, 0])
    start, matrix, logs = (
        jnp.asarray(a)
        for a in (learner.startprob_, learner.transmat_, np.log(learner.emissionprob_.T))
    )
    smoother = jax.jit(lambda y: inference.hmm_smoother(start, matrix, logs[y]).smoothed_probs)
    mode = jax.jit(lambda y: inference.hmm_posterior_mode(start, matrix, logs[y]))
    np.testing.assert_allclose(
        aifsim.infer(spec, frame, "smooth")["state"], learner.predict_proba(seen), atol=1e-9
    )
    np.testing.assert_allclose(
        aifsim.infer(spec, frame, "viterbi").log_probability, learner.decode(seen)[0], rtol=1e-9
    )
    for task, peers in {
        "smooth": {
            "hmmlearn": lambda: learner.predict_proba(seen),
            "dynamax": lambda: smoother(series).block_until_ready(),
        },
        "viterbi": {
            "hmmlearn": lambda: learner.decode(seen),
            "dynamax": lambda: mode(series).block_until_ready(),
        },
    }.items():
        ours = best_of(lambda task=task: aifsim.infer(spec, frame, task)["state"], repeats=10)
        seconds, name = min((best_of(work), name) for name, work in peers.items())
        yield Row(f"`{task}`, {states} states × {ticks:,} ticks", ours, seconds, name)


def rows() -> Iterator[Row]:
    for states, ticks in ((2, 10**6), (16, 200_000), (96, 20_000)):
        yield from _rows(states, ticks)
