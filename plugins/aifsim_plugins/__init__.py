"""Every built-in algorithm. They register as any other plugin does, on aifsim's public names."""

import aifsim
from aifsim_plugins.environments.model import SampledModel
from aifsim_plugins.inference.clustered import Clustered
from aifsim_plugins.inference.exact import Exact
from aifsim_plugins.inference.mean_field import MeanField, ParallelMeanField
from aifsim_plugins.metrics import beliefs, convergence, decisions, expressions, runtime
from aifsim_plugins.planners.beam import Beam
from aifsim_plugins.planners.exhaustive import Exhaustive
from aifsim_plugins.planners.mcts import TreeSearch
from aifsim_plugins.planners.random import Random
from aifsim_plugins.planners.scripted import Scripted
from aifsim_plugins.planners.sophisticated import Sophisticated


@aifsim.hookimpl
def aifsim_inference() -> dict[str, type]:
    return {
        "exact": Exact,
        "clustered": Clustered,
        "mean-field": MeanField,
        "mean-field-parallel": ParallelMeanField,
    }


@aifsim.hookimpl
def aifsim_planners() -> dict[str, type]:
    return {
        "exhaustive": Exhaustive,
        "beam": Beam,
        "sophisticated": Sophisticated,
        "mcts": TreeSearch,
        "random": Random,
        "scripted": Scripted,
    }


@aifsim.hookimpl
def aifsim_metrics() -> dict[str, type]:
    return {
        "fraction": expressions.Fraction,
        "mean": expressions.Mean,
        "total": expressions.Total,
        "discounted_return": decisions.DiscountedReturn,
        "agreement": decisions.Agreement,
        "tracking": beliefs.Tracking,
        "distance": beliefs.Distance,
        "max_distance": beliefs.MaxDistance,
        "entropy_gap": beliefs.EntropyGap,
        "iterations": convergence.Iterations,
        "unconverged": convergence.Unconverged,
        "free_energy_rises": convergence.FreeEnergyRises,
        "runtime": runtime.Runtime,
        "reference_runtime": runtime.ReferenceRuntime,
    }


@aifsim.hookimpl
def aifsim_environments() -> dict[str, type]:
    return {"model": SampledModel}
