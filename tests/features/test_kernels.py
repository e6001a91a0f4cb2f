import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from jaxsysid.features import RadialBasis, RandomFourier

XS = np.random.default_rng(0).normal(size=(30, 4))
KERNEL = rbf_kernel(XS / XS.std(axis=0), gamma=1 / 4)
UNITS = np.array([1e-6, 1, 1e3, 5])


def lift(library, xs):
    return np.asarray(library.bind(list("abcd")).lift(xs))


def test_radial_terms_are_columns_of_the_kernel_in_any_units():
    xs = XS * UNITS + UNITS
    values = lift(RadialBasis(xs, 30, jax.random.key(0)), xs)
    np.testing.assert_allclose(values[:, np.argsort(values.argmax(axis=0))], KERNEL)


def test_random_fourier_terms_sample_the_same_kernel():
    values = lift(RandomFourier(XS * UNITS, 5000, jax.random.key(0)), XS * UNITS)
    np.testing.assert_allclose(values @ values.T / 5000, KERNEL, atol=0.05)


def test_two_sets_of_centres_are_not_taken_for_duplicates():
    first, second = (RadialBasis(XS, 30, jax.random.key(0), width) for width in (1, 2))
    with pytest.raises(ValueError, match="share a `name`"):
        lift(first + second, XS)
    wide = RadialBasis(XS, 30, jax.random.key(0), 2, name="wide")
    assert lift(first + wide, XS).shape == (30, 60)
