"""What a model can do once it is found."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sympy

import jaxsysid as jsi
from jaxsysid.equations import FlowModel
from jaxsysid.features import Custom, Fourier, Polynomial


@pytest.fixture(scope="module")
def model(lorenz):
    return jsi.identify(lorenz.xs, lorenz.ts, names=lorenz.names)


def test_it_prints(model, henon):
    assert str(model) == "x' = -10 x + 10 y\ny' = 28 x - y - x*z\nz' = -2.667 z + x*y"
    assert r"y' &= 28\,x - y - x\,z" in model._repr_latex_()
    found = jsi.identify_map(henon.xs[:60], names=henon.names)
    assert str(found) == "x[+1] = 1 + y - 1.4 x^2\ny[+1] = 0.3 x"
    assert isinstance(model, jsi.Model) and isinstance(model, jsi.Flow)
    assert isinstance(found, jsi.Model) and isinstance(found, jsi.Map)


def test_it_simulates(model, lorenz):
    run = jsi.simulate(model, lorenz.xs[0], lorenz.ts[:200])
    np.testing.assert_allclose(run.xs, lorenz.xs[:200], atol=1e-3)
    assert run.names == ("x", "y", "z")
    with pytest.raises(RuntimeError, match="t = "):
        jsi.simulate(model.vary("z", "z^2")(5.0), lorenz.xs[0], lorenz.ts[:200])


def test_it_scores(model, lorenz, lorenz_rates):
    assert model.score(lorenz.xs, 0.01) == pytest.approx(1, abs=1e-9)
    frame = pd.DataFrame(lorenz.xs, lorenz.ts, lorenz.names)[["z", "x", "y"]]
    assert model.score(frame) == pytest.approx(1, abs=1e-9)
    rates = lorenz_rates(0, lorenz.xs.T).T
    expected = 1 - np.mean((8 * lorenz.xs[:, 0]) ** 2) / rates[:, 1].var() / 3
    score = model.vary("y", "x")(20.0).score(lorenz.xs, derivatives=rates)
    assert score == pytest.approx(expected)
    with pytest.raises(ValueError, match="3 measured variables"):
        model.score(lorenz.xs[:, :2], 0.01)


def test_a_coefficient_varies_under_transforms(model):
    family, x = model.vary("y", "x"), jnp.array([2.0, 3, 5])
    slopes = jax.jit(jax.vmap(jax.grad(lambda rho: family(rho)(0, x)[1])))(
        np.arange(3.0)
    )
    np.testing.assert_allclose(slopes, 2)
    assert family(20.0).as_dict()["y"]["x"] == 20
    with pytest.raises(ValueError, match="no 'w'"):
        model.vary("y", "w")
    with pytest.raises(AttributeError, match="as it was fitted"):
        _ = family(20.0).adequate


def test_any_name_comes_out_as_itself():
    names = ["a$b", "x_1 %"]
    library = Polynomial(2) + Fourier(2) + Custom({"f": lambda x: x[0]})
    model = FlowModel(np.zeros((2, 15)), library.bind(names))
    for state, term, value in [
        (0, "a$b*x_1 %", 2.0),
        (1, "sin(2*a$b)", -1e-7),
        (1, "f", 1.0),
    ]:
        model = model.vary(names[state], term)(value)
    a, x, f = map(sympy.Symbol, [*names, "f"])
    assert model.to_sympy() == {a: 2.0 * a * x, x: -1e-7 * sympy.sin(2 * a) + 1.0 * f}
    assert r"2\,\text{a\$b}\,\text{x\_1 \%}" in model._repr_latex_()
    assert r"-1 \cdot 10^{-7}\,\sin(2\text{a\$b})" in model._repr_latex_()
