"""Linear-Gaussian control; and one long series against statsmodels and jitted dynamax."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas
from dynamax.linear_gaussian_ssm import inference
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

import aifsim
from timing import SPECS, Row, best_of


def _rows(states: int, readings: int, ticks: int, gaps: bool = False) -> Iterator[Row]:
    random = np.random.default_rng(0)
    A = 0.95 * np.linalg.qr(random.normal(size=(states, states)))[0]
    C = random.normal(size=(readings, states))
    noise = 0.1 * np.eye(states)
    blur = np.eye(readings)
    series = random.normal(size=(ticks, readings))
    series[gaps & (random.random(series.shape) < 0.1)] = np.nan
    names = [f"y{k}" for k in range(readings)]
    system = {"states": [f"x{k}" for k in range(states)], "readings": names, "A": A, "C": C}
    system |= {"process_cov": noise, "observation_cov": blur, "initial": {"cov": np.eye(states)}}
    spec = aifsim.load({"kind": "gaussian", "system": system})
    frame = pandas.DataFrame(series, columns=names)
    model = kalman_smoother.KalmanSmoother(
        readings,
        states,
        design=C,
        obs_cov=blur,
        transition=A,
        selection=np.eye(states),
        state_cov=noise,
    )
    model.bind(series)
    model.initialize_known(np.zeros(states), np.eye(states))
    wanted = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    lean = (
        kalman_filter.MEMORY_NO_GAIN
        | kalman_filter.MEMORY_NO_SMOOTHING
        | kalman_filter.MEMORY_NO_STD_FORECAST
    )
    parameters = inference.make_lgssm_params(
        *map(jnp.asarray, (np.zeros(states), np.eye(states), A, noise, C, blur))
    )
    device = jnp.asarray(series)
    np.testing.assert_allclose(
        aifsim.infer(spec, frame, "smooth")["mean"], model.smooth().smoothed_state.T, atol=1e-6
    )
    for task, plain, function in (
        ("smooth", lambda: model.smooth(smoother_output=wanted), inference.lgssm_smoother),
        ("filter", lambda: model.filter(conserve_memory=lean), inference.lgssm_filter),
    ):
        jitted = jax.jit(lambda y, function=function: function(parameters, y))
        ours = best_of(lambda task=task: aifsim.infer(spec, frame, task)["mean"])
        peers = [(best_of(plain), "statsmodels")]
        if not gaps:  # dynamax takes no missing readings
            peers.append((best_of(lambda f=jitted: jax.block_until_ready(f(device))), "dynamax"))
        work = f"`{task}`, {states} states, {readings} read, {ticks:,} ticks"
        yield Row(work + ", a tenth missing" * gaps, ours, *min(peers))


def rows() -> Iterator[Row]:
    seconds = best_of(
        lambda spec: aifsim.run(spec, "moderate"),
        lambda: aifsim.load(SPECS / "regulator.toml", {"run.runs": 20_000}),
    )
    yield Row("The regulator: 20,000 runs × 100 ticks", seconds)
    for case in ((2, 1, 200_000), (4, 2, 100_000), (10, 5, 50_000), (24, 8, 10_000)):
        yield from _rows(*case)
    for case in ((4, 2, 100_000), (24, 8, 10_000)):
        yield from _rows(*case, gaps=True)
