import jax
import numpy as np
import pytest

from jaxsysid.sparse import basis_pursuit, lasso, lasso_cv, stlsq

RNG = np.random.default_rng(0)
G = RNG.normal(size=(6, 10))
Y = G[:, :4] @ [3, -2, 1.5, 1] + 0.1 * RNG.normal(size=6)
WEIGHTS = RNG.uniform(0.8, 1.2, 10)


def assert_derivatives(function, *points):
    """Both modes against central differences, for each argument, at each point."""

    @jax.jit
    def both(arguments, tangents, cotangent):
        value, linear = jax.linearize(function, *arguments)
        pulled = jax.linear_transpose(linear, *arguments)(cotangent)
        return value, linear(*tangents), pulled

    rng = np.random.default_rng(1)
    for point in points:
        point, cotangent = [np.array(x, float) for x in point], rng.normal(size=10)
        for index, argument in enumerate(point):
            if not argument.any():
                continue
            tangents = [np.zeros_like(x) for x in point]
            tangents[index] = np.array(rng.normal(size=argument.shape))
            ahead, behind = (
                [np.array(x + h * dx) for x, dx in zip(point, tangents, strict=True)]
                for h in (1e-6, -1e-6)
            )
            values = [both(x, tangents, cotangent)[0] for x in (ahead, behind)]
            expected = np.subtract(*values) / 2e-6
            _, forward, pulled = both(point, tangents, cotangent)
            np.testing.assert_allclose(forward, expected, atol=1e-6)
            reverse = np.vdot(pulled[index], tangents[index])
            assert reverse == pytest.approx(cotangent @ expected, abs=1e-6)


def test_lasso_derivatives():
    def solve(G, y, alpha, weights, upper):
        return lasso(G, y, alpha, weights=weights, upper=upper, reweight=1).coefficients

    assert_derivatives(solve, (G, Y, 0.1, WEIGHTS, 1.5))


def test_basis_pursuit_derivatives():
    def solve(G, y, noise, weights, lower):
        options = {"noise": noise, "weights": weights, "lower": lower}
        return basis_pursuit(G, y, **options).coefficients

    assert_derivatives(solve, (G, Y, 0.5, WEIGHTS, -0.5), (G, Y, 0, WEIGHTS, -0.5))


def test_cross_validation_derivatives():
    assert_derivatives(lambda G, y: lasso_cv(G, y, folds=3).coefficients, (G, Y))


def test_stlsq_derivatives():
    tall = np.random.default_rng(0).normal(size=(20, 10))
    y = tall[:, :3].sum(axis=1) + 0.05 * np.cos(np.arange(20))
    assert_derivatives(lambda G, y: stlsq(G, y, 0.5).coefficients, (tall, y))


def test_an_accelerators_lockstep_batch_under_grad(monkeypatch):
    monkeypatch.setattr(jax.custom_batching, "sequential_vmap", lambda loop: loop)
    ys, alpha = np.array([[3, 0.1, -2], [0, 0, 0], [1, 5, 0.7]]), 0.2

    def size(alpha):
        a = jax.vmap(lambda y: lasso(np.eye(3), y, alpha).coefficients)(ys)
        return abs(a).sum()

    value, slope = jax.jit(jax.value_and_grad(size))(alpha)
    assert value == pytest.approx(np.maximum(abs(ys) - 3 * alpha, 0).sum())
    assert slope == pytest.approx(-3 * 5)


def test_every_route_lowers_for_cuda():
    def solve(tall, wide):
        return (
            lasso_cv(tall, tall[:, 0]).coefficients,
            lasso(wide, wide[:, 0], 0.1).coefficients,
            basis_pursuit(tall, tall[:, 0]).coefficients,
            stlsq(tall, tall[:, 0], 0.1).coefficients,
        )

    traced = jax.jit(solve).trace(np.ones((153, 10)), np.ones((60, 200)))
    assert "cusolver" in traced.lower(lowering_platforms=("cuda",)).as_text()
