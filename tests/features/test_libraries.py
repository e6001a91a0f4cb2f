import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.preprocessing import PolynomialFeatures

from jaxsysid.features import (
    Constant,
    Custom,
    Fourier,
    PhasePairs,
    Polynomial,
    PowerSeries,
    Time,
)

XS = np.random.default_rng(0).normal(size=(7, 3))


def lift(library, xs=XS, names="xyz"):
    basis = library.bind(list(names))
    return dict(
        zip(basis.terms, np.asarray(eqx.filter_jit(basis.lift)(xs)).T, strict=True)
    )


def test_polynomial_equals_scikit_learn():
    peer = PolynomialFeatures(4).fit(XS)
    ours = lift(Polynomial(4))
    names = peer.get_feature_names_out(list("xyz"))
    assert list(ours) == [name.replace(" ", "*") for name in names]
    np.testing.assert_allclose(np.array(list(ours.values())).T, peer.transform(XS))


def test_power_series_has_every_exponent():
    ours = lift(PowerSeries(3))
    assert len(ours) == 64
    x, y, z = XS.T
    np.testing.assert_allclose(ours["x^3*y^3*z^3"], (x * y * z) ** 3)
    np.testing.assert_allclose(ours["x^2*z"], x**2 * z)


def test_fourier_values():
    ours = lift(Fourier(3) + Constant())
    assert len(ours) == 19
    np.testing.assert_allclose(ours["cos(2*y)"], np.cos(2 * XS[:, 1]), atol=1e-15)
    np.testing.assert_allclose(ours["sin(z)"], np.sin(XS[:, 2]), atol=1e-15)
    np.testing.assert_array_equal(ours["1"], 1)


def test_product_orders_states_inputs_and_time():
    basis = (Time(1) * Fourier(1) * Polynomial(1)).bind(["x", "y"], ["u"])
    values = dict(zip(basis.terms, basis([2.0, 3.0], [5.0], 7.0), strict=True))
    assert values["y*sin(x)*t"] == pytest.approx(3 * np.sin(2) * 7)
    assert values["cos(y)*u*t"] == pytest.approx(np.cos(3) * 5 * 7)
    with pytest.raises(ValueError, match="needs `t`"):
        basis([2.0, 3.0], [5.0])


@given(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3))
def test_polynomials_add_and_multiply_without_duplicates(first, second, size):
    names = list("xyz"[:size])
    product = (Polynomial(first) * Polynomial(second)).terms(names)
    assert sorted(product) == sorted(Polynomial(first + second).terms(names))
    joined = (Polynomial(first) + Polynomial(second) + Constant()).terms(names)
    assert joined == Polynomial(max(first, second)).terms(names)


def test_dropping_duplicates_keeps_names_with_values():
    product, direct = lift(Polynomial(1) * Polynomial(2)), lift(Polynomial(3))
    for term, values in direct.items():
        np.testing.assert_allclose(product[term], values)


def test_integer_and_complex_states():
    np.testing.assert_array_equal(Polynomial(3)(10**7), [1, 1e7, 1e14, 1e21])
    np.testing.assert_allclose(Fourier(1)([1j]), [np.cos(1j), np.sin(1j)])


def test_polynomial_gradient_is_finite_at_zero():
    slopes = jax.jacrev(Polynomial(3))(jnp.zeros(1))
    np.testing.assert_array_equal(slopes[:, 0], [0, 1, 0, 0])


def test_custom_terms():
    custom = Custom({"x+y": lambda x: x[0] + x[1], "exp": jnp.exp})
    ours = lift(custom * (Constant() + custom))
    np.testing.assert_allclose(ours["x+y"], XS[:, 0] + XS[:, 1])
    np.testing.assert_allclose(ours["(x+y)^2"], (XS[:, 0] + XS[:, 1]) ** 2)
    np.testing.assert_allclose(ours["exp(x)*exp(z)"], np.exp(XS[:, 0] + XS[:, 2]))
    assert Custom({"x*u": lambda x, u: x[0] * u[0]})([2.0], [3.0]) == 6


def test_parameters_of_a_custom_term_are_leaves():
    class Wave(eqx.Module):
        omega: jax.Array

        def __call__(self, x):
            return jnp.sin(self.omega * x[0])

    slope = jax.grad(lambda omega: Custom({"wave": Wave(omega)})([2.0])[0])(3.0)
    assert slope == pytest.approx(2 * np.cos(6))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[3], "data lack"),
        (lambda x: np.sin(x[0]), "jax.numpy"),
        (lambda x: x[:2], "returns shape"),
    ],
)
def test_bad_custom_terms_are_named(function, message):
    with pytest.raises((TypeError, ValueError), match=f"'bad'.*{message}"):
        Custom({"bad": function}).terms(list("xyz"))


def test_a_state_named_like_time_is_refused():
    with pytest.raises(ValueError, match="both spelled 't'"):
        (Polynomial(1) + Time(1)).terms(["t"])


@pytest.mark.parametrize("library", [Polynomial(30), PowerSeries(3)])
def test_a_huge_library_is_refused_before_it_is_listed(library):
    with pytest.raises(ValueError, match="terms for 100 variables"):
        library(np.zeros(100))


@pytest.mark.parametrize("degree", [-1, 2.5, "3"])
def test_bad_degree(degree):
    with pytest.raises((TypeError, ValueError), match="degree"):
        Polynomial(degree)


@pytest.mark.parametrize("size", [4, 5])
def test_phase_pairs_can_draw_every_pair(size):
    pairs = list(itertools.combinations("abcde"[:size], 2))
    xs = np.random.default_rng(1).normal(size=(3, size))
    ours = lift(PhasePairs(len(pairs), jax.random.key(0)), xs, "abcde"[:size])
    assert set(ours) == {f"{f}({a} - {b})" for a, b in pairs for f in ("cos", "sin")}
    np.testing.assert_allclose(ours["sin(b - d)"], np.sin(xs[:, 1] - xs[:, 3]))
    with pytest.raises(ValueError, match=f"only {len(pairs)}"):
        PhasePairs(len(pairs) + 1, jax.random.key(0))(xs[0])


def test_phase_pairs_are_distinct_and_uniform_under_a_traced_key():
    x = 2.0 ** np.arange(12) / 4096  # every difference is distinct, and below π/2
    keys = jax.random.split(jax.random.key(0), 500)
    sines = np.asarray(jax.jit(jax.vmap(lambda k: PhasePairs(10, k)(x)))(keys))[:, 1::2]
    assert all(len(set(row)) == 10 for row in sines)
    counts = np.unique(sines.round(12), return_counts=True)[1]
    assert len(counts) == 66
    assert stats.chisquare(counts).pvalue > 1e-3


def test_phase_pairs_of_a_million_oscillators():
    names = [str(i) for i in range(10**6)]
    assert len(PhasePairs(1000, jax.random.key(0)).terms(names)) == 2000


def test_selected_and_unrolled_terms_match_the_tables():
    library = Polynomial(2) * Time(1) + Fourier(1) + Custom({"tanh": jnp.tanh})
    basis, point = (
        library.bind(["x", "y"], ["u"]),
        (jnp.array([0.3, -2]), jnp.ones(1), 5),
    )
    values = np.asarray(basis(*point))
    np.testing.assert_allclose(list(basis.unroll(*point)), values)
    positions = [1, 7, len(values) - 1]
    few = basis.select(positions)
    assert few.terms == tuple(basis.terms[i] for i in positions)
    np.testing.assert_allclose(few(*point), values[positions])
