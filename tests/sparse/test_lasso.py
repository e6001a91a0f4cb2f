import numpy as np
import pytest
from sklearn.linear_model import Lasso, LassoCV, LassoLars

from jaxsysid.sparse import lasso, lasso_cv

# One for each route: direct, through the Gram matrix, and on working sets.
SMALL, TALL, WIDE = (30, 64), (150, 64), (60, 200)
every_route = pytest.mark.parametrize("shape", [SMALL, TALL, WIDE], ids=str)


def noisy(G, a, level=0.05):
    return G @ a + level * np.std(G @ a) * np.random.default_rng(0).normal(size=len(G))


def largest_alpha(G, y):
    return np.abs(y @ G).max() / len(y)


def solved(*arguments, **options):
    solution = lasso(*arguments, **options)
    assert solution.ok, solution.status.message
    return np.asarray(solution.coefficients)


def assert_same(found, expected):
    np.testing.assert_array_equal(found != 0, expected != 0)
    assert np.abs(found - expected).max() <= 1e-6 * np.abs(expected).max()


@every_route
@pytest.mark.parametrize(
    "kind",
    [
        "gaussian",
        "power series",
        "scaled power series",
        "wild columns",
        "condition 1e6",
    ],
)
def test_equals_scikit_learn(draw, kind, shape):
    for seed, share in enumerate([0.3, 0.03, 0.003]):
        G, truth, _ = draw(kind, seed, shape)
        y = noisy(G, truth)
        alpha = share * largest_alpha(G, y)
        peer = Lasso(alpha, fit_intercept=False, tol=1e-14, max_iter=10**7).fit(G, y)
        assert_same(solved(G, y, alpha), peer.coef_)


def test_equals_least_angle_regression_far_down_the_path(power_series):
    G, rates = power_series(np.random.default_rng(0), TALL[0])
    G /= np.sqrt(np.mean(G**2, axis=0))
    y = rates[:, 1] + np.random.default_rng(1).normal(size=len(G))
    peer = LassoLars(1e-3, fit_intercept=False, max_iter=5000).fit(G, y)
    assert_same(solved(G, y, 1e-3), np.where(abs(peer.coef_) > 1e-12, peer.coef_, 0))


@every_route
def test_is_stationary_with_any_options(kind, draw, assert_stationary, shape):
    for seed in range(12):
        G, truth, options = draw(kind, seed, shape)
        y = noisy(G, truth)
        alpha = largest_alpha(G, y) * [1e-1, 1e-4, 1e-10][seed // 4]
        a = solved(G, y, alpha, **options)
        weights = len(G) * alpha * options["weights"]
        assert_stationary(G, y, a, **options | {"weights": weights})


@every_route
def test_edges(draw, shape):
    G, truth, _ = draw("gaussian", 0, shape)
    y = noisy(G, truth)
    assert not solved(G, 0 * y, 0.1).any()
    assert not solved(0 * G, y, 0.1).any()
    assert not solved(G, y, largest_alpha(G, y)).any()
    assert (solved(G, y, 0.1, lower=2, upper=2) == 2).all()
    fit = G @ np.linalg.lstsq(G, y)[0]
    np.testing.assert_allclose(G @ solved(G, y, 0.0), fit, atol=1e-12)


def test_a_tall_ill_conditioned_support_is_not_squared(power_series):
    G, rates = power_series(np.random.default_rng(0), TALL[0])
    a = solved(G, rates[:, 2], 0.0)
    assert np.flatnonzero(a).tolist() == [1, 20]
    np.testing.assert_allclose(a[[1, 20]], [-8 / 3, 1], rtol=1e-9)


def test_reweighting_follows_its_formula_for_each_target(draw):
    G, truth, _ = draw("gaussian", 0, SMALL)
    ys, alphas = np.c_[noisy(G, truth), noisy(G, truth[::-1])], np.array([0.01, 0.02])
    weights = np.linspace(0.5, 2, 128).reshape(64, 2)
    solution = lasso(G, ys, alphas, weights=weights, reweight=1)
    assert solution.gap.shape == solution.steps.shape == (2,) and solution.ok
    for target, (y, alpha, w) in enumerate(zip(ys.T, alphas, weights.T, strict=True)):
        first = np.abs(solved(G, y, alpha, weights=w))
        second = solved(G, y, alpha, weights=w / (1 + first / (0.1 * first.max())))
        assert_same(np.asarray(solution.coefficients)[:, target], second)


@pytest.mark.parametrize("seed", range(3))
def test_cross_validation_equals_scikit_learn(draw, seed):
    G, truth, _ = draw("gaussian", seed, (153, 10), support=3)
    y = noisy(G, truth, 0.5)
    peer = LassoCV(cv=5, fit_intercept=False, tol=1e-12, max_iter=10**5).fit(G, y)
    solution = lasso_cv(G, y)
    assert solution.ok and solution.alpha == pytest.approx(peer.alpha_, rel=1e-9)
    assert_same(np.asarray(solution.coefficients), peer.coef_)


def test_cross_validation_goes_on_while_the_error_falls(draw):
    G, _, _ = draw("gaussian", 0, (153, 10))
    G[:, 0] *= 1e6  # its term enters six decades before the other
    truth = np.r_[1e-6, 1, np.zeros(8)]
    np.testing.assert_allclose(lasso_cv(G, G @ truth).coefficients, truth, rtol=1e-4)
    zero = lasso_cv(G, np.zeros(len(G)))
    assert zero.ok and not zero.coefficients.any()


def test_cross_validation_with_candidates_and_bounds(draw):
    G, truth, _ = draw("gaussian", 2, SMALL, support=3)
    y, alphas = noisy(G, truth, 0.2), np.geomspace(1e-4, 0.1, 20)
    shared = {"alphas": alphas, "fit_intercept": False, "positive": True}
    peer = LassoCV(**shared, cv=4, tol=1e-12, max_iter=10**6).fit(G, y)
    solution = lasso_cv(G, y, lower=0, folds=4, alphas=alphas)
    assert solution.ok and solution.alpha == peer.alpha_
    assert_same(np.asarray(solution.coefficients), peer.coef_)


def test_cross_validation_with_an_unpenalised_constant(draw):
    G, truth, _ = draw("gaussian", 0, (18, 10), support=2)
    G[:, 0] = 1
    y = 1000 + noisy(G, truth, 0.5)
    peer = LassoCV(cv=5, tol=1e-12, max_iter=10**6).fit(G[:, 1:], y)
    solution = lasso_cv(G, y, weights=np.arange(10) > 0)
    assert solution.ok and solution.alpha == pytest.approx(peer.alpha_, rel=1e-9)
    assert_same(np.asarray(solution.coefficients)[1:], peer.coef_)
