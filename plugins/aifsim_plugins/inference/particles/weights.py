"""Normalises the particles' weights, and resamples where few of them have most of the weight."""

import functools

import numpy as np

from aifsim import Circuit
from aifsim.toolkit import Array, Program
from aifsim_plugins.inference.particles.cloud import total


@functools.cache
def _powers() -> Program:
    """log weight, the largest -> the weight over the largest, and its square"""
    log, top = (circuit := Circuit()).input(1), circuit.input(1)
    weight = (log - top.maximum(-1e300)).exp()
    return circuit.compile([weight, weight * weight])


@functools.cache
def _summary() -> Program:
    """the sums of those two, the largest log weight -> ln Σ w, and (Σ w)² / Σ w²"""
    (mass, squares), top = (circuit := Circuit()).input(2), circuit.input(1)
    return circuit.compile(mass.log() + top, [mass * mass / squares])


def _relative(logs: Array) -> tuple[Array, Array]:
    top = logs.max(axis=0, keepdims=True)
    return _powers()(logs.reshape(1, -1), top)[0].reshape(2, *logs.shape), top


def summarised(logs: Array) -> tuple[Array, Array]:
    """From (particle, lane) log weights, each lane's log of their sum and its effective size."""
    powers, top = _relative(logs)
    log_total, size = _summary()(total(powers), top)
    return log_total, size


def ancestors(logs: Array, uniform: Array, count: int) -> Array:
    """(new particle, lane): which particle each of `count` copies, by systematic resampling.

    The copies lie evenly along the running total of the weights, from each lane's `uniform` on.
    """
    running = _relative(logs)[0][0].cumsum(axis=0)
    reached = np.minimum(running / running[-1] * count + uniform, count).astype(np.intp)
    copies = np.diff(reached, axis=0, prepend=0)
    particles = np.tile(np.arange(len(logs)), logs.shape[1])
    return particles.repeat(copies.T.ravel()).reshape(-1, count).T


def resampled(particles: Array, uniform: Array) -> Array:
    """(row, particle, lane) `particles`, drawn anew where the effective size is under half."""
    rows, count, lanes = particles.shape
    thin = np.flatnonzero(summarised(particles[0])[1][0] < count / 2)
    if not len(thin):
        return particles
    sources = np.arange(count * lanes).reshape(count, lanes)
    sources[:, thin] = ancestors(particles[0][:, thin], uniform[:, thin], count) * lanes + thin
    particles = particles.reshape(rows, -1).take(sources, axis=1)
    particles[0][:, thin] = -np.log(count)
    return particles
