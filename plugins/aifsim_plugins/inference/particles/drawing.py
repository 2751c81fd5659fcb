"""Draws particles from a belief that another plugin kept."""

import math

import numpy as np

import aifsim
from aifsim.toolkit import Array, Stream
from aifsim_plugins.inference.joint import JointFilter
from aifsim_plugins.inference.particles.cloud import Layout
from aifsim_plugins.inference.particles.weights import ancestors

Values = dict[str, Array]  # by factor, its index in each particle


def _picked(weights: Array, rows: Array, uniform: Array) -> Array:
    """For each of `rows`, the column of (row, column) `weights` that its `uniform` number draws."""
    totals = weights.sum(axis=1, keepdims=True)
    shares = (weights / np.where(totals > 0, totals, 1.0)).ravel()
    possible = np.flatnonzero(shares)
    owners, columns = np.divmod(possible, weights.shape[1])
    running = np.append(0.0, shares[possible].cumsum())
    first, end = (np.searchsorted(owners, rows, side) for side in ("left", "right"))
    found = np.searchsorted(running, running[first] + uniform, "right") - 1
    return np.asarray(columns[np.minimum(found, end - 1)])


def from_joints(other: aifsim.Inference, belief: Array, count: int, stream: Stream) -> Values:
    """Draws each cluster of one lane's `belief`, given what it shares with the earlier ones."""
    model, values = other.model, Values()
    clusters = [other.cluster(factor.name) for factor in model.factors]
    if isinstance(other, JointFilter) and other.forest.parents:
        clusters = [other.forest.clusters[index] for index in other.forest.parents]
    for cluster in clusters:
        known = [name for name in cluster if name in values]
        if new := [name for name in cluster if name not in values]:
            shape = [model.variables[name].size for name in new]
            joint = other.joint(belief, (*known, *new)).reshape(-1, math.prod(shape))
            rows = np.zeros(count, int)
            for name in known:
                rows = rows * model.variables[name].size + values[name]
            cases = _picked(joint, rows, stream.uniform(count)[:, 0])
            values |= zip(new, np.unravel_index(cases, shape), strict=True)
    return values


def from_particles(layout: Layout, particles: Array, count: int, stream: Stream) -> Values:
    """Resamples one lane's `particles`, and draws from their vectors."""
    chosen = ancestors(particles[0], stream.uniform(1), count)[:, 0]
    values = Values()
    for name, rows in layout.spans.items():
        cells = particles[rows, :, 0]
        if name not in layout.vectors:
            values[name] = cells[0, chosen].astype(int)
        else:
            values[name] = _picked(cells.T, chosen, stream.uniform(count)[:, 0])
    return values


def as_particles(layout: Layout, values: Values) -> Array:
    """(row, particle), with equal weights. Each vector is sure of its value."""
    particles = np.zeros((layout.width, layout.count))
    particles[0] = -math.log(layout.count)
    for name, rows in layout.spans.items():
        if name not in layout.vectors:
            particles[rows] = values.get(name, 0)  # a trace may be unknown
        else:
            particles[rows.start + values[name], np.arange(layout.count)] = 1.0
    return particles
