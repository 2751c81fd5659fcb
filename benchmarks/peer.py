"""pymdp at its best: a jitted rollout in float32, with compile time left out."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pymdp.agent import Agent
from pymdp.envs.env import PymdpEnv
from pymdp.envs.rollout import rollout

import aifsim
from timing import best_of


def arrays_of(spec: aifsim.Spec) -> dict[str, Any]:
    arrays = aifsim.to_arrays(spec)
    floats = {"A", "B", "C", "D", "pA", "pB"}
    return {
        k: [jnp.asarray(a, jnp.float32) for a in v] if k in floats else v for k, v in arrays.items()
    }


def agent_of(spec: aifsim.Spec, horizon: int, runs: int = 1, **options: Any) -> Agent:
    options = {
        "num_iter": 10,
        "sampling_mode": "marginal",
        "policy_len": horizon,
        "batch_size": runs,
    } | options
    return Agent(**arrays_of(spec), **options)


def rollout_of(spec: aifsim.Spec, agent: Agent, ticks: int, **options: Any) -> Callable[[], Any]:
    arrays = arrays_of(spec)
    world = PymdpEnv(
        **{key: arrays[key] for key in ("A", "B", "D", "A_dependencies", "B_dependencies")}
    )
    jitted = jax.jit(lambda agent, key: rollout(agent, world, ticks - 1, key, **options))
    return lambda: jax.block_until_ready(jitted(agent, jax.random.PRNGKey(0)))[1]


def check_same(spec: aifsim.Spec, agent: Agent, trace: dict[str, Any], ticks: int = 8) -> None:
    """On pymdp's readings and actions, and with its schedule, aifsim believes and decides alike."""
    ours = aifsim.Agent(
        spec.with_overrides({"agent.inference": {"use": "mean-field-parallel", "iterations": 10}})
    )
    model, applied = ours.model, None
    columns = dict(
        zip((control.name for control in model.controls), agent.control_fac_idx, strict=True)
    )
    first = np.asarray(agent.policies.policy_arr)[:, 0]
    for tick in range(min(ticks, trace["action"].shape[1])):
        seen = zip(model.modalities, trace["observation"], strict=True)
        ours.step({m.name: m.labels[int(o[0, tick].item())] for m, o in seen}, applied=applied)
        for belief, theirs in zip(ours.beliefs.values(), trace["qs"], strict=True):
            np.testing.assert_allclose(belief, np.ravel(theirs[0, tick]), atol=2e-3)
        for name, column in columns.items():
            np.testing.assert_allclose(
                ours.decisions[name],
                np.bincount(first[:, column], trace["qpi"][0, tick]),
                atol=2e-3,
            )
        applied = {
            c.name: c.labels[int(trace["action"][0, tick, columns[c.name]])] for c in model.controls
        }


def seconds_a_tick(spec: aifsim.Spec, horizon: int, runs: int, ticks: int) -> float:
    agent = agent_of(spec, horizon, runs)
    work = rollout_of(spec, agent, ticks)
    check_same(spec, agent, work())
    return best_of(work) / (ticks * runs)
