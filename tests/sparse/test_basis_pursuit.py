import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from jaxsysid.sparse import basis_pursuit

WIDE, TALL = (30, 64), (150, 64)


def highs(G, y, weights=1.0, lower=-np.inf, upper=np.inf):
    """The linear program in the positive and negative parts of the coefficients."""
    # HiGHS drops entries below 1e-9, so each column's range is centred on 1.
    logs = np.log(np.where(G == 0, 1, np.abs(G)))
    scale = np.exp((logs.min(axis=0) + logs.max(axis=0)) / 2)
    costs, lower, upper = weights / scale, lower * scale, upper * scale
    parts = linprog(
        np.r_[costs, costs] / np.median(costs),
        A_eq=np.c_[G / scale, -G / scale],
        b_eq=y,
        bounds=np.maximum(np.c_[np.r_[lower, -upper], np.r_[upper, -lower]], 0),
        options={f"{side}_feasibility_tolerance": 1e-9 for side in ("primal", "dual")},
    ).x
    return np.subtract(*np.split(parts, 2)) / scale


def solved(*arguments, **options):
    solution = basis_pursuit(*arguments, **options)
    assert solution.ok, solution.status.message
    return np.asarray(solution.coefficients)


def assert_close(found, expected, tolerance=1e-6):
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("support", [4, 20])
def test_equals_highs(kind, draw, support):
    for seed in range(8):
        G, truth, options = draw(kind, seed, WIDE, support)
        y, weights = G @ truth, options["weights"]
        a, expected = solved(G, y, **options), highs(G, y, **options)
        assert_close(G @ a, y, 1e-11)
        assert (a >= options["lower"]).all() and (a <= options["upper"]).all()
        assert weights @ abs(a) == pytest.approx(weights @ abs(expected), rel=1e-6)
        if kind not in ("duplicates and zeros", "binary"):  # these have ties
            assert_close(a, expected)


@pytest.mark.parametrize("scaled", [False, True])
def test_equals_highs_on_lorenz_rates(power_series, scaled):
    rng = np.random.default_rng(0)
    for index in range(15):
        G, rates = power_series(rng, 30)
        G, y = G / np.linalg.norm(G, axis=0) ** scaled, rates[:, index % 3]
        assert_close(solved(G, y), highs(G, y))


def test_zeros_are_exact_and_the_gap_is_closed(draw):
    for seed in range(0, 40, 4):
        G, truth, _ = draw("gaussian", seed, WIDE, support=4)
        solution = basis_pursuit(G, G @ truth)
        np.testing.assert_allclose(solution.coefficients, truth, rtol=1e-11, atol=0)
        assert abs(solution.gap) < 1e-12 and solution.steps > 0


def test_weights_by_degree_and_reweighting_find_lorenz(power_series, degrees):
    rng, recovered = np.random.default_rng(0), 0
    for _ in range(20):
        G, rates = power_series(rng, 20)
        a = solved(
            G / np.linalg.norm(G, axis=0), rates, weights=1 + degrees, reweight=4
        )
        recovered += np.count_nonzero(a, axis=0).tolist() == [2, 3, 2]
    assert recovered >= 19


def test_a_noise_bound_is_met_at_a_stationary_point(kind, draw, assert_stationary):
    for seed in range(8):
        G, truth, options = draw(kind, seed, WIDE)
        error = np.random.default_rng(seed).normal(size=len(G)) * 10.0 ** -(
            2 + seed % 3
        )
        y, noise = G @ truth + error, np.linalg.norm(error)
        a = solved(G, y, noise=noise, **options)
        residual, weights = y - G @ a, options["weights"]
        assert np.linalg.norm(residual) == pytest.approx(noise, rel=1e-8)
        free = (
            (a != 0) & (a > options["lower"]) & (a < options["upper"]) & (weights > 0)
        )
        term = np.argmax(free * weights / np.maximum(np.linalg.norm(G, axis=0), 1e-6))
        multiplier = abs(residual @ G[:, term]) / weights[term]
        assert_stationary(G, y, a, **options | {"weights": multiplier * weights})


@pytest.mark.parametrize(("size", "noise"), [(0.0, 0.0), (0.0, 1.0), (1.0, 6.0)])
def test_a_target_within_the_noise_needs_no_terms(draw, size, noise):
    G, _, _ = draw("gaussian", 0, WIDE)
    assert not solved(G, np.full(len(G), size), noise=noise).any()


def test_unpenalised_terms_alone_can_meet_the_bound(draw):
    G, _, _ = draw("gaussian", 0, WIDE)
    a = solved(G, 5 * G[:, 0] + 0.01, noise=0.1, weights=np.arange(64) > 0)
    assert a[0] == pytest.approx(5, abs=0.02) and not a[1:].any()


def test_consistent_tall_systems(kind, draw):
    for seed in range(4):
        G, truth, options = draw(kind, seed, TALL)
        a, weights = solved(G, G @ truth, **options), options["weights"]
        assert_close(G @ a, G @ truth, 1e-11)
        assert weights @ abs(a) <= weights @ abs(truth) * (1 + 1e-6)


def test_a_tall_system_that_all_but_agrees_is_consistent(draw):
    G, truth, _ = draw("gaussian", 0, TALL)
    assert_close(solved(G, G @ truth + 1e-12 * np.cos(np.arange(len(G)))), truth, 1e-9)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("gaussian", TALL, {}),
        ("gaussian", TALL, {"noise": 1.0}),
        ("low rank", WIDE, {}),
        ("binary", WIDE, {"lower": 0}),
        ("gaussian", WIDE, {"lower": -0.01, "upper": 0.01}),
    ],
)
def test_infeasibility_is_reported(draw, kind, shape, options):
    G, _, _ = draw(kind, 0, shape)
    solution = basis_pursuit(G, np.cos(np.arange(len(G))), **options)
    assert not solution.ok and "Raise `noise`" in solution.status.message


def test_a_matrix_beyond_double_precision_is_solved_or_reported():
    outcomes = set()
    for seed in range(12):
        rng = np.random.default_rng(seed)
        G = rng.uniform(-1, 1, (30, 1)) ** np.arange(64)
        truth = rng.normal(size=64) * (rng.random(64) < 0.3)
        solution = basis_pursuit(G, G @ truth)
        outcomes.add(bool(solution.ok))
        if solution.ok:
            assert_close(G @ solution.coefficients, G @ truth, 1e-10)
            assert abs(solution.coefficients).sum() <= abs(truth).sum() * (1 + 1e-3)
    assert True in outcomes


@given(st.integers(0, 1000), st.integers(-60, 60), st.integers(-60, 60))
def test_units_and_order_do_not_matter(draw, seed, size, target_size):
    G, truth, _ = draw("gaussian", seed, WIDE, support=20)
    rng, y = np.random.default_rng(seed), G @ truth
    rows, terms = rng.permutation(30), rng.permutation(64)
    row_units, units = 10 ** rng.uniform(-5, 5, 30), 10 ** rng.uniform(-20, 20, 64)
    units, y_unit = units * 10.0**size, 10.0**target_size
    changed = row_units[:, None] * G[rows][:, terms] * units
    a = solved(changed, row_units * y[rows] * y_unit, weights=units)
    assert_close(a * units / y_unit, solved(G, y)[terms], 1e-9)


def test_a_bad_member_does_not_spoil_a_batch(draw):
    kinds = ["gaussian", "low rank", "gaussian", "power series"]
    Gs = np.array([draw(kind, seed, WIDE)[0] for seed, kind in enumerate(kinds)])
    Gs[2, 0, 0], y = np.nan, np.cos(np.arange(30))
    batch = jax.jit(jax.vmap(basis_pursuit, (0, None)))(Gs, y)
    assert batch.ok.tolist() == [True, False, False, True]
    assert "`G` holds NaN" in batch.status.message
    for member in (0, 3):
        assert_close(batch.coefficients[member], solved(Gs[member], y), 1e-8)
