"""Circuits and contractions against NumPy."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from scipy.special import logsumexp, softmax, xlogy

from aifsim import Circuit
from aifsim.circuits.matrices import exact_product
from aifsim.toolkit import Elimination, Ring, Rounding, Sources, Stream, Tensor, absorb, contract
from support import close, seeds

LANES = 64 + 16 + 7  # a block of each width


def test_exp_and_log_are_accurate_over_the_whole_range():
    x = Circuit().input(1)
    program = x.circuit.compile(x.log(), x.xlogx(), (-x).exp())
    values = np.concatenate(
        [np.geomspace(1e-300, 700, 5000), np.linspace(0.5, 2, 5000), [0.0, 1.0]]
    )
    logs, products, exponentials = (row[0] for row in program(values[None]))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(logs, np.log(values), rtol=2e-15)
    np.testing.assert_allclose(products, xlogy(values, values), rtol=2e-15)
    np.testing.assert_allclose(exponentials, np.exp(-values), rtol=1e-15)


def test_softmax_keeps_zeros_and_loses_no_possible_value():
    logits = Circuit().input(3)
    shares, total = logits.circuit.compile(*logits.softmax())(
        np.array([[0, -np.inf, -5000], [1, 2, 3], [-np.inf] * 3]).T
    )
    assert shares[:, 0].tolist() == [1, 0, 1e-300]
    close(shares[:, 1], softmax([1, 2, 3]))
    assert not shares[:, 2].any() and total[0, 2] == -np.inf


def test_each_lane_leaves_a_loop_by_itself():
    circuit = Circuit()
    (value, _), laps = circuit.repeat(
        5, [circuit.input(1), 0.0], lambda x, n: ([x * 0.5, n + 1.0], x < 1.0)
    )
    values, counts = circuit.compile(value, laps)(np.array([[0.5, 3.0, 100.0]]))
    assert values[0].tolist() == [0.25, 0.375, 3.125]
    assert counts.T.tolist() == [[1, 1, 1, 1, 1], [1, 2, 3, 3, 3], [1, 2, 3, 4, 5]]


@pytest.mark.parametrize("ring", list(Ring))
@given(seed=seeds)
def test_contraction_equals_numpy_and_is_the_same_in_any_batch(ring, seed):
    random, circuit = np.random.default_rng(seed), Circuit()
    sizes = dict(zip("abcde", random.choice([1, 2, 3, 5, 17], 5).tolist(), strict=True))
    scopes = ["".join(random.permutation(list(sizes))[: random.integers(low, 5)]) for low in (2, 0)]
    union = sorted(set("".join(scopes)))
    keep = [dim for dim in union if random.random() < 0.6]
    cells = [random.random((*(sizes[d] for d in scope), LANES)) for scope in scopes]
    cells[1] *= random.random(cells[1].shape) < random.choice([0.3, 1])
    if constant := random.random() < 0.5:
        cells[1][...] = cells[1][..., :1]
    products = np.einsum(f"{scopes[0]}z,{scopes[1]}z->{''.join(union)}z", *cells)
    summed = tuple(k for k, dim in enumerate(union) if dim not in keep)
    expected = products.max(axis=summed) if ring == Ring.MAX_PLUS else products.sum(axis=summed)
    parts = [circuit.input(*array.shape[:-1]) for array in cells]
    tensors = [
        Tensor.of(circuit, p, s).within(ring)
        for p, s in zip([parts[0], cells[1][..., 0] if constant else parts[1]], scopes, strict=True)
    ]
    program = circuit.compile([contract(*tensors, keep, ring).rows(keep)])
    (result,) = program(*(array.reshape(-1, LANES) for array in cells))
    np.testing.assert_allclose(
        np.exp(result) if ring.on_logs else result, expected.reshape(-1, LANES), rtol=1e-12
    )
    for lane in (7, 70, 85):
        alone = program(*(array.reshape(-1, LANES)[:, [lane]] for array in cells))
        assert np.array_equal(alone[0], result[:, [lane]])


def test_the_bounds_check_stops_a_kernel_that_overruns():
    script = (
        "import numpy, aifsim\n"
        "x = aifsim.Circuit().input(50)\n"
        "program = x.circuit.compile(x.exp())\n"
        "print(program(numpy.zeros((50, 1)))[0].sum(), flush=True)\n"
        "program.registers = 10\n"
        "program(numpy.zeros((50, 1)))"
    )
    checked = os.environ | {"AIFSIM_BOUNDSCHECK": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=checked, capture_output=True)
    assert float(done.stdout) == 50 and done.returncode


def test_a_long_product_is_rescaled():
    circuit, factors = Circuit(), np.tile([[1e-3, 2e-3], [2e-3, 1e-3]], (300, 1))
    whole = Elimination([Tensor.of(circuit, row, "x") for row in factors], (), Ring.GUARDED)
    (total,) = circuit.compile(whole.result.rows().log() + whole.log_scale)()
    close(total, logsumexp(np.log(factors).sum(axis=0)))


def test_streams_are_uniform_normal_and_unrelated():
    from scipy import stats

    runs = np.arange(4000)
    numbers = np.vstack(
        [
            Stream(0, "a", runs).uniform(3),
            Stream(0, "b", runs).uniform(1),
            Stream(1, "a", runs).uniform(1),
        ]
    )
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(Stream(0, "a", runs).normal(5).ravel(), "norm").pvalue > 0.001
    close(np.corrcoef([*numbers, np.roll(numbers[0], 1)]), np.eye(6), 0.06)


@pytest.mark.parametrize("ring", list(Ring))
@pytest.mark.parametrize("lanes", [1, 19])
def test_a_large_constant_in_panels_is_the_matrix_product(ring, lanes):
    random, circuit = np.random.default_rng(0), Circuit()
    matrix, vectors = random.random((3, 70, 2, 67)), random.random((2, 70, lanes))
    pair = Tensor.of(circuit, circuit.input(2, 70), "bs"), Tensor.of(circuit, matrix, "asbn")
    product = contract(*(tensor.within(ring) for tensor in pair), "abn", ring)
    (found,) = circuit.compile(product.rows("abn"))(vectors.reshape(-1, lanes))
    terms = np.einsum("asbn,bsl->sabnl", matrix, vectors)
    expected = terms.max(axis=0) if ring == Ring.MAX_PLUS else terms.sum(axis=0)
    close(np.exp(found) if ring.on_logs else found, expected)


@pytest.mark.parametrize("singular", [0.0, 1.0])
@pytest.mark.parametrize(("pivots", "variables", "others"), [(1, 1, 1), (3, 7, 4), (11, 11, 5)])
def test_rotations_keep_the_gaussian_in_any_batch(pivots, variables, others, singular):
    random, circuit = np.random.default_rng(0), Circuit()
    sources = Sources(circuit.input(pivots + others, variables), circuit.input(pivots + others))
    means = circuit.input(pivots + others)
    first = Sources(*(part[:pivots] for part in sources)).unit_triangular()
    new, rest, turns = absorb(first, Sources(*(a[pivots:] for a in sources)), Rounding(singular))
    program = circuit.compile(*new, *rest, *turns.applied(means[:pivots], means[pivots:]))
    loadings = random.normal(size=(19, pivots + others, variables))
    loadings *= random.random(loadings.shape) < 0.7
    loadings[:, :pivots] = np.triu(loadings[:, :pivots], 1) + np.eye(pivots, variables)
    variances, values = random.integers(3, size=(2, 19, pivots + others)) * 0.7
    given = [a.reshape(19, -1).T for a in (loadings, variances, values)]
    found = program(*given)
    for lane in range(19):
        U, d, Z, e, p, w = (a[..., lane] for a in found)
        L, Z = loadings[lane], np.pad(Z, ((0, 0), (pivots, 0)))
        close(U.T * d @ U + Z.T * e @ Z, L.T * variances[lane] @ L)
        close(p @ U + w @ Z, values[lane] @ L)
    for alone, together in zip(program(*(a[:, 7:8] for a in given)), found, strict=True):
        assert np.array_equal(alone, together[..., 7:8])


def test_an_exact_product_keeps_what_rounding_takes():
    random, circuit = np.random.default_rng(0), Circuit()
    matrix, vectors = random.normal(size=(3, 5)), random.normal(size=(5, 19)) * 1e9
    high, low = circuit.compile(*exact_product(matrix, circuit.input(5)))(vectors)
    exact = np.vectorize(Fraction, "O")
    close(exact(matrix) @ exact(vectors) - exact(high) - exact(low), 0, 1e-20)


def test_threads_may_compile_one_circuit_at_once():
    """A run's batches do, and from Python 3.12 on a cached property no longer holds them apart."""
    circuit = Circuit()
    values = circuit.input(3)
    multiples = [values * float(k) for k in range(2, 40)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            programs = list(pool.map(lambda rows: circuit.compile(*[rows] * 20), multiples * 5))
    finally:
        sys.setswitchinterval(interval)
    for k, program in enumerate(programs):
        close(program(np.ones((3, 1))), np.full((20, 3, 1), k % 38 + 2))


@pytest.mark.parametrize("ring", Ring)
@pytest.mark.parametrize("pooled", [False, True])
def test_sums_of_any_length_in_any_batch(ring, pooled):
    lengths, random = [0, 1, 2, 64, 65, 0, 300], np.random.default_rng(0)
    owners = np.arange(len(lengths)).repeat(lengths)
    a, b = random.random((len(owners), LANES)), random.random(len(owners))
    if ring.on_logs:
        a, a[:3, 0] = -2000 * a, -np.inf
    circuit = Circuit()
    terms = circuit.input(len(b)), b if pooled else circuit.rows(b)
    program = circuit.compile(circuit.sums(len(lengths), owners, *terms, ring))
    add = {Ring.MAX_PLUS: np.maximum, Ring.LOG_PLUS: np.logaddexp}.get(ring, np.add)
    products, zero = (a + b[:, None], -np.inf) if ring.on_logs else (a * b[:, None], 0.0)
    (found,) = program(a)
    close(found, [add.reduce(products[owners == k], initial=zero) for k in range(len(lengths))])
    for lanes in (1, 5, 9, 25):
        assert (program(a[:, :lanes])[0] == found[:, :lanes]).all()


@pytest.mark.parametrize("lanes", [5, 9, 25])
def test_a_short_block_touches_only_its_own_lanes(lanes):
    circuit, around = Circuit(), np.full(3 * lanes + 32, -7, np.int32)
    program = circuit.compile(circuit.input(3) + circuit.input(1), integers=[0])
    given, own = np.arange(3 * lanes, dtype=np.int32).reshape(3, -1), around[16:-16].reshape(3, -1)
    program(given, np.ones((1, lanes)), into=[own])
    assert (own == given + 1).all() and {*around[:16], *around[-16:]} == {-7}
