import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsysid.core import cos_sin, require_memory, safe_norm, triangularise


@pytest.mark.parametrize("size", [1e-300, 1, 1e3, 8e8])
def test_cos_sin_equals_the_c_library(size):
    angles = np.random.default_rng(0).uniform(-size, size, 10_000)
    cos, sin = jax.jit(cos_sin)(angles)
    np.testing.assert_allclose(cos, np.cos(angles), rtol=0, atol=3e-16)
    np.testing.assert_allclose(sin, np.sin(angles), rtol=0, atol=3e-16 * min(size, 1))


def test_cos_sin_derivatives_and_missing_values():
    curvature = jax.jit(jax.grad(jax.grad(lambda angle: cos_sin(angle)[1])))
    assert curvature(2.0) == pytest.approx(-np.sin(2))
    assert np.isnan(jax.jit(cos_sin)(np.array([np.nan, np.inf]))).all()


def test_triangularise_differentiates_at_deficient_rank():
    matrix = np.random.default_rng(0).normal(size=(9, 2))[:, [0, 1, 1, 0]]

    def gram_norm(a):
        return jnp.sum((a.T @ a) ** 2)

    ours = jax.jit(jax.grad(lambda a: gram_norm(triangularise(a))))(matrix)
    np.testing.assert_allclose(ours, 4 * matrix @ matrix.T @ matrix)


def test_safe_norm_has_a_gradient_at_zero():
    assert safe_norm(jnp.array([3, 4j])) == 5
    np.testing.assert_array_equal(jax.grad(safe_norm)(jnp.zeros(2)), 0)


def test_a_job_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"The job needs about 1,000,000\.0 GB"):
        require_memory(1e15, "The job", "Shrink it.")
