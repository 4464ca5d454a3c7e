"""The lookup layer against its twin, which is a dense layer on the codes."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets.kernels.examples import Chunk
from fastnets.kernels.lookup.layer import LINK, Lookup, sum_table, weights_in
from fastnets.kernels.lookup.places import Knots, find_places
from fastnets.kernels.lookup.predict import PackedVotes, Vote
from fastnets.kernels.lookup.training import Factors, pack_lookup, scratch_size, train_lookup
from fastnets.kernels.mlp.layout import Objective
from fastnets.kernels.optimizer import DIFFERENTIATE, GRADIENT, MEASURE, PARAMETERS, PLAIN, Step
from fastnets.kernels.training import Plan, train_chunk
from fastnets.models.mlp.architecture import Architecture, flatten
from fastnets.reference import lookup as twin
from fastnets.reference.mlp import Network
from fastnets.runtime import Team
from fastnets.simd import aligned_zeros

# Numbers with the anchor in the middle and at either end, and levels. Each has a missing value.
CODES = [
    twin.Code(2, np.array([0.5, 0.4, 0, 0.3, 0.6, 0.9]), np.array([-2, -0.5, 0, 1, 1.5])),
    twin.Code(0, np.array([0, 0.7, 0.8]), np.array([0.0, 1])),
    twin.Code(3, np.array([0.9, 0.5, 0.2, 0, 0.7])),
    twin.Code(2, np.array([0.3, 0.2, 0, 0.1]), np.array([-1, -0.7, 0])),
]
FIRSTS = np.array([0, 6, 9, 14])


def lookup_for(n_units):
    links = []
    for j, (code, first) in enumerate(zip(CODES, FIRSTS, strict=True)):
        for k in sorted(range(len(code.steps)), key=lambda k: abs(k - code.anchor))[1:]:
            is_knot = code.heights is not None and k < len(code.heights)
            parent = k - np.sign(k - code.anchor) if is_knot else code.anchor
            run = code.heights[k] - code.heights[parent] if is_knot else 0
            links.append((first + k, first + parent, first + code.anchor, j, code.steps[k], run))
    return Lookup(FIRSTS, np.array(links, LINK), 18, n_units)


def problem(n, layers, activation="silu", loss="squared_error", seed=0):
    rng = np.random.default_rng(seed)
    activations = (activation,) * (len(layers) - 2) + ("identity",)
    shape = Architecture(layers[0], layers[1:-1], layers[-1], activations, loss)
    dense = Network(*shape.split(rng.normal(0, 0.1, shape.n_parameters)), activations, loss)
    rows, biases = rng.normal(0, 0.5, (18, layers[0])), rng.normal(size=layers[0])
    network = twin.LookupNetwork(CODES, rows, biases, rng.uniform(0.5, 2, (4, 2)), dense)
    places = np.column_stack([rng.integers(len(code.steps), size=n) for code in CODES]) * 1.0
    for code, column in zip(CODES, places.T, strict=True):
        if code.heights is not None:
            column += rng.random(n) * (column < len(code.heights) - 1) * (rng.random(n) < 0.8)
    arrays = places, rng.dirichlet(np.ones(layers[-1] + (layers[-1] == 1)), n), rng.random(n)
    places, targets, weights = (each.astype(np.float32) for each in arrays)
    chunk = Chunk(places, targets[:, : layers[-1]].copy(), weights, 0, n)
    return SimpleNamespace(shape=shape, network=network, chunk=chunk)


def parts_of(network):
    dense = network.dense
    return [*dense.coefs, *dense.intercepts, network.rows, network.biases, network.scales]


def run(case, plan, factors=(1.0, 1.0, 1.0)):
    lookup = lookup_for(case.shape.n_inputs)
    model, positions, size = pack_lookup(lookup, case.shape, Objective(), Factors(*factors))
    states, losses = aligned_zeros((1, 4, size), np.float32), np.zeros(1)
    states[0, PARAMETERS, positions] = flatten(parts_of(case.network), [])
    scratches = aligned_zeros((1, scratch_size(model)), np.float32)
    train_chunk(Team(1), (train_lookup, None, model, scratches, plan), states, case.chunk, losses)
    return losses[0] / len(case.chunk.X), states[0][:, positions]


def test_twin_codes_by_hand():
    line, steps = CODES[0].parts(np.array([3.5, 0.75, 2, 5]))
    assert_allclose(line[:, 2], [1.25, -0.875, 0, 0])
    assert_allclose(steps[0], [0, 0, 0, 0.3, 0.3, 0])
    assert_allclose(steps[1], [0.125, 0.4, 0, 0, 0, 0])
    assert_allclose(steps[2:], [[0] * 6, [0] * 5 + [0.9]])
    assert_allclose(CODES[2].parts(np.array([1.0, 3]))[1], [[0, 0.5, 0, 0, 0], [0] * 5])


def test_twin_gradient_by_finite_differences(rng):
    case = problem(9, (5, 4, 2))
    examples = [each.astype(float) for each in case.chunk[:3]]
    gradients = case.network.loss_and_gradient(*examples)[1]
    for part, gradient in zip(parts_of(case.network), gradients, strict=True):
        move, losses = 1e-6 * rng.normal(size=part.shape), []
        for factor in (1, -2):
            part += factor * move
            losses.append(case.network.loss_and_gradient(*examples)[0])
        part += move
        assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient * move).sum(), rel=1e-5)


@pytest.mark.kernel
@given(
    n=st.sampled_from([1, 7, 31, 32, 33, 64, 65, 200]),
    layers=st.sampled_from([(64, 64, 1), (128, 64, 64, 3), (192, 128, 17)]),
    activation=st.sampled_from(["relu", "silu"]),
    loss=st.sampled_from(["squared_error", "poisson", "softmax", "logistic"]),
)
def test_loss_and_gradient_match_the_twin(n, layers, activation, loss):
    case = problem(n, layers, activation, loss if layers[-1] > 1 else "squared_error")
    expected, gradients = case.network.loss_and_gradient(*case.chunk[:3])
    found, state = run(case, Plan(Step(DIFFERENTIATE), n))
    assert found == pytest.approx(expected, rel=1e-4)
    assert run(case, Plan(Step(MEASURE), n))[0] == found
    assert_allclose(state[GRADIENT], flatten(gradients, []), rtol=1e-3, atol=2e-5)


@pytest.mark.kernel
def test_steps_are_taken_on_the_codes_weights():
    case, rate, decay = problem(250, (64, 64, 2)), 0.01, 5.0
    state = run(case, Plan(Step(PLAIN, rate, decay), 100, penalty_rows=250.0), (2.0, 3.0, 4.0))[1]
    rates, decays = [1, 1, 1, 1, 2, 1, 3], [1, 1, 0, 0, 1, 0, 4]
    for start in range(0, 250, 100):
        batch = (each[start : start + 100] for each in case.chunk[:3])
        gradients = case.network.loss_and_gradient(*batch)[1]
        for part, gradient, r, d in zip(
            parts_of(case.network), gradients, rates, decays, strict=True
        ):
            part -= rate * r * (gradient + d * decay / 250 * part)
    assert_allclose(state[PARAMETERS], flatten(parts_of(case.network), []), atol=2e-6)


def vote_of(case, is_exponential, weight):
    network, lookup = case.network, lookup_for(case.shape.n_inputs)
    table = np.zeros((19, lookup.n_units), np.float32)
    table[0] = network.biases
    flat = flatten(parts_of(network)[-3:], []).astype(np.float32)
    sum_table(lookup, weights_in.function(lookup, flat), table[1:])
    dense = map(np.vstack, zip(network.dense.intercepts, network.dense.coefs, strict=True))
    return Vote([table, *dense], case.shape.activations[0], is_exponential, weight)


@pytest.mark.kernel
@given(n=st.sampled_from([1, 5, 7, 24, 25, 241, 700]), n_outputs=st.sampled_from([1, 17, 64, 200]))
def test_votes_match_the_twin_in_any_batch(n, n_outputs):
    first, second = (
        problem(n, (128, 64, n_outputs)),
        problem(n, (64, 64, 128, n_outputs), "relu", seed=1),
    )
    votes, places = (
        PackedVotes(FIRSTS, [vote_of(first, True, 0.3), vote_of(second, False, 0.7)]),
        first.chunk.X,
    )
    expected = 0.3 * np.exp(first.network.outputs(places)) + 0.7 * second.network.outputs(places)
    found = votes.outputs(places, None)
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    assert_array_equal(votes.outputs(places[-1:], 1), found[-1:])


@pytest.mark.kernel
@given(sizes=st.lists(st.integers(1, 70), min_size=1, max_size=4), n=st.sampled_from([1, 20_000]))
def test_places_match_the_twin(sizes, n):
    rng, counts = np.random.default_rng(n), np.array(sizes)
    knots = [np.sort(rng.normal(size=size)) for size in sizes]
    values = rng.choice([np.nan, np.inf, -np.inf, *rng.normal(size=50), *knots[0]], (len(sizes), n))
    sources = np.arange(len(sizes))[::-1].copy()
    found = find_places(
        Knots(sources, counts.cumsum() - counts, counts, np.hstack(knots)), values, 2
    )
    expected = np.column_stack([*map(twin.find_places, knots, values[sources])])
    assert_allclose(found, expected, rtol=1e-6)
