"""`refine` on maps, which compile faster, and so test what flows share with them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.signal import lfilter

import jaxsysid as jsi
from jaxsysid.equations import MapModel
from jaxsysid.features import Polynomial
from jaxsysid.systems import Henon, Lorenz

TRUTH = np.array([1.4, 0.3])
ROUGH = Henon(1.1, 0.4)
SIZE = 200


def values(system):
    return np.array(jax.tree.leaves(system))


def test_intervals_cover_the_truth(henon):
    scores = []
    for seed in range(30):
        found, report = jsi.refine(ROUGH, henon.noisy(0.01, seed)[:SIZE], report=True)
        scores.append((values(found) - TRUTH) / values(report.standard_errors))
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.3)


def test_jit_and_vmap_agree_with_plain_calls_and_contain_a_failure(henon):
    batch = henon.noisy(0.01)[: 3 * SIZE].reshape(3, SIZE, 2)
    batch[1, 5] = np.inf
    found = values(jax.jit(jax.vmap(lambda xs: jsi.refine(ROUGH, xs)))(batch))
    assert np.isnan(found[:, 1]).all()
    for i in (0, 2):
        assert found[:, i] == pytest.approx(values(jsi.refine(ROUGH, batch[i])))


def test_a_derivative_is_refused(henon):
    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(lambda xs: jsi.refine(ROUGH, xs).a)(henon.xs[:SIZE])


def test_an_optax_optimiser_fits_the_chosen_parameters_alone(henon):
    xs, options = henon.noisy(0.01)[:SIZE], {"parameters": lambda system: system.a}
    found = jsi.refine(Henon(1.1, 0.3), xs, optimiser=optax.adam(0.01), **options)
    assert found.b == 0.3
    assert found.a == pytest.approx(1.4, rel=0.002)


class Learnt(jsi.Map):
    network: eqx.nn.MLP

    def __call__(self, t, x, u=None):
        return jnp.stack([self.network(x[0]) + x[1], 0.3 * x[0]])


def test_a_neural_term(henon):
    network = eqx.nn.MLP("scalar", "scalar", 20, 1, jnp.tanh, key=jax.random.key(0))
    found = jsi.refine(Learnt(network), henon.noisy(0.01)[:SIZE])
    grid = np.linspace(-1.2, 1.2, 50)
    assert jax.vmap(found.network)(grid) == pytest.approx(1 - 1.4 * grid**2, abs=0.02)


def test_a_lagged_map_is_fitted_by_its_free_run():
    rng = np.random.default_rng(0)
    us = rng.standard_normal(1000)
    ys = lfilter([0, 1, 0.5], [1, -1.5, 0.7], us) + rng.standard_normal(1000)
    form = jsi.equations._form.Form(discrete=True, depth=2)
    basis = Polynomial(1).bind(form.state_names(("y",)), form.input_names(("u",)))
    # Least squares on one step is biased by the noise in its regressors.
    past = np.column_stack([ys[1:-1], ys[:-2], us[1:-1], us[:-2]])
    biased = np.linalg.lstsq(past, ys[2:])[0]
    assert biased[0] < 1.1
    model = MapModel(np.array([[0, *biased], [0, 1, 0, 0, 0]]), basis, form)
    found = jsi.refine(model, ys, inputs=us)
    assert found.coefficients[0, :3] == pytest.approx([0, 1.5, -0.7], abs=0.01)
    assert found.coefficients[0, 3:] == pytest.approx([1, 0.5], abs=0.1)
    assert np.array_equal(found.coefficients[1], model.coefficients[1])


def test_a_past_value_that_hardly_matters_does_not_stall_the_fit():
    rng = np.random.default_rng(0)
    us, ys = rng.standard_normal(1000), np.r_[3.0, -2, 1, np.zeros(997)]
    for k in range(2, 999):
        faint = 1e-3 * ys[k - 1] * ys[k - 2] ** 2
        ys[k + 1] = 1.2 * ys[k] - 0.7 * ys[k - 1] + 0.3 * us[k] - faint
    form = jsi.equations._form.Form(discrete=True, depth=3)
    basis = Polynomial(3).bind(form.state_names(("y",)), form.input_names(("u",)))
    truth = {"y": 1.2, "y[-1]": -0.7, "u": 0.3, "y[-1]*y[-2]^2": -1e-3}
    coefficients = np.eye(3, len(basis.terms))
    coefficients[0] = [0.95 * truth.get(term, 0) for term in basis.terms]
    measured = ys + 1e-3 * rng.standard_normal(1000)
    found = jsi.refine(MapModel(coefficients, basis, form), measured, inputs=us)
    assert found.as_dict()["y"] == pytest.approx(truth, abs=3e-4)


def test_prior_knowledge_is_kept(henon):
    xs = henon.noisy(0.01)[:SIZE]
    prior = jsi.Prior(
        known={"x": {"1": 1.0}}, constraints=[({("x", "y"): 1, ("y", "x"): 1}, 1.3)]
    )
    model = jsi.identify_map(xs, library=Polynomial(2), names=["x", "y"], prior=prior)
    found = jsi.refine(model, xs)
    x, y = found.as_dict().values()
    assert x["1"] == 1 and x["y"] + y["x"] == pytest.approx(1.3, abs=1e-12)
    assert x == pytest.approx(henon.truth["x"], rel=0.003) and x != model.as_dict()["x"]
    errors = dict(zip(found.terms, found.standard_errors.T, strict=True))
    assert errors["1"][0] == 0 and errors["y"][0] == pytest.approx(errors["x"][1])
    assert found.ok and found.adequate


class Rotation(jsi.Map):
    factor: complex
    unused: float = 2.0

    def __call__(self, t, x, u=None):
        return self.factor * x


def test_complex_states_and_a_parameter_that_the_data_cannot_decide():
    zs = np.exp((-0.01 + 0.3j) * np.arange(50))
    found, report = jsi.refine(Rotation(0.8 + 0.1j), zs, report=True)
    assert found.factor == pytest.approx(np.exp(-0.01 + 0.3j))
    assert report.states[:, 0] == pytest.approx(zs)
    assert found.unused == 2 and report.standard_errors.unused == np.inf


class Circle(jsi.Map):
    turn: float
    kick: float

    def __call__(self, t, x, u=None):
        return x + self.turn + self.kick * jnp.sin(x)


def test_angles_that_wrap(orbit):
    xs = orbit(lambda x: [(x + 1.1 + 0.5 * np.sin(x)) % (2 * np.pi)], [0.0], 100)
    found = jsi.refine(Circle(0.8, 0.2), xs, angles=0)
    assert values(found) == pytest.approx([1.1, 0.5])


@pytest.mark.parametrize(
    ("system", "shape", "options", "error", "message"),
    [
        (Lorenz, (9, 3), {}, TypeError, "is a class"),
        (lambda t, x, u: -x, (9, 3), {}, ValueError, "nothing to fit"),
        (Lorenz(), (9, 2), {}, ValueError, "which were measured"),
        (Lorenz(), (9, 1), {"names": "w"}, ValueError, "which were measured"),
        (Lorenz(), (1, 3), {}, ValueError, "too few samples"),
        (Lorenz(), (9, 3), {"t": None}, ValueError, "`t` is missing"),
        (Lorenz(), (9, 3), {"x0": [1, 2]}, ValueError, "`x0`"),
        (Lorenz(), (9, 3), {"horizon": -1}, ValueError, "`horizon`"),
        (Lorenz(), (9, 3), {"optimiser": "adam"}, TypeError, "`optimiser`"),
        (Lorenz(), (9, 3), {"parameters": "rho"}, TypeError, "`parameters`"),
        (Lorenz(), (9, 3), {"max_steps": 0}, ValueError, "`max_steps`"),
        (Circle(1.0, 1.0), (3, 10**5), {}, ValueError, "memory"),
        (Rotation(1j), (9, 1), {}, ValueError, "make it complex"),
    ],
)
def test_bad_input_is_refused(system, shape, options, error, message):
    xs = np.random.default_rng(0).random(shape)
    with pytest.raises(error, match=message):
        jsi.refine(system, xs, **{"t": 1} | options)
