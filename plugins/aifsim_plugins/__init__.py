"""Every built-in algorithm. They register as any other plugin does, on aifsim's public names."""

import aifsim
from aifsim_plugins.agents.active_inference import ActiveInference
from aifsim_plugins.agents.equations import Equations
from aifsim_plugins.agents.spm.agent import Spm
from aifsim_plugins.environments.gymnasium import GymnasiumWorld
from aifsim_plugins.environments.linear import LinearWorld
from aifsim_plugins.environments.model import SampledModel
from aifsim_plugins.formats.bif import Bif
from aifsim_plugins.formats.mat import Mat
from aifsim_plugins.formats.pomdp import Mdp, Pomdp
from aifsim_plugins.formats.pomdpx import Pomdpx
from aifsim_plugins.formats.xmlbif import XmlBif
from aifsim_plugins.inference.clustered import Clustered
from aifsim_plugins.inference.exact import Exact
from aifsim_plugins.inference.kalman import Kalman
from aifsim_plugins.inference.mean_field import MeanField, ParallelMeanField
from aifsim_plugins.inference.particles.filter import Particles
from aifsim_plugins.metrics import (
    beliefs,
    control,
    convergence,
    decisions,
    expressions,
    optimality,
    runtime,
)
from aifsim_plugins.planners.beam import Beam
from aifsim_plugins.planners.exhaustive import Exhaustive
from aifsim_plugins.planners.mcts import TreeSearch
from aifsim_plugins.planners.point_based import PointBased
from aifsim_plugins.planners.random import Random
from aifsim_plugins.planners.regulators import FreeEnergy, Lqr
from aifsim_plugins.planners.scripted import Scripted
from aifsim_plugins.planners.sophisticated import Sophisticated
from aifsim_plugins.queries.elimination import VariableElimination
from aifsim_plugins.queries.enumeration import Enumeration
from aifsim_plugins.queries.gibbs import Gibbs
from aifsim_plugins.queries.junction_tree import JunctionTree
from aifsim_plugins.queries.rejection import Rejection
from aifsim_plugins.queries.weighting import LikelihoodWeighting


@aifsim.hookimpl
def aifsim_agents() -> dict[str, type]:
    return {"active-inference": ActiveInference, "equations": Equations, "spm": Spm}


@aifsim.hookimpl
def aifsim_inference() -> dict[str, type]:
    return {
        "exact": Exact,
        "clustered": Clustered,
        "mean-field": MeanField,
        "mean-field-parallel": ParallelMeanField,
        "particles": Particles,
        "kalman": Kalman,
    }


@aifsim.hookimpl
def aifsim_planners() -> dict[str, type]:
    return {
        "exhaustive": Exhaustive,
        "beam": Beam,
        "sophisticated": Sophisticated,
        "mcts": TreeSearch,
        "point-based": PointBased,
        "random": Random,
        "scripted": Scripted,
        "free-energy": FreeEnergy,
        "lqr": Lqr,
    }


@aifsim.hookimpl
def aifsim_metrics() -> dict[str, type]:
    return {
        "fraction": expressions.Fraction,
        "mean": expressions.Mean,
        "total": expressions.Total,
        "discounted_return": decisions.DiscountedReturn,
        "lower_bound": optimality.LowerBound,
        "upper_bound": optimality.UpperBound,
        "regret": optimality.Regret,
        "agreement": decisions.Agreement,
        "tracking": beliefs.Tracking,
        "distance": beliefs.Distance,
        "max_distance": beliefs.MaxDistance,
        "entropy_gap": beliefs.EntropyGap,
        "iterations": convergence.Iterations,
        "unconverged": convergence.Unconverged,
        "free_energy_rises": convergence.FreeEnergyRises,
        "cost": control.Cost,
        "estimation_error": control.EstimationError,
        "control_gap": control.ControlGap,
        "runtime": runtime.Runtime,
        "reference_runtime": runtime.ReferenceRuntime,
    }


@aifsim.hookimpl
def aifsim_environments() -> dict[str, type]:
    return {"model": SampledModel, "linear": LinearWorld, "gymnasium": GymnasiumWorld}


@aifsim.hookimpl
def aifsim_queries() -> dict[str, type]:
    return {
        "enumeration": Enumeration,
        "elimination": VariableElimination,
        "junction-tree": JunctionTree,
        "rejection": Rejection,
        "likelihood-weighting": LikelihoodWeighting,
        "gibbs": Gibbs,
    }


@aifsim.hookimpl
def aifsim_formats() -> dict[str, type]:
    return {"bif": Bif, "xmlbif": XmlBif, "pomdp": Pomdp, "mdp": Mdp, "pomdpx": Pomdpx, "mat": Mat}
