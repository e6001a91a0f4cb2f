import jax
import numpy as np
import pytest

from jaxsysid import systems

IKEDA = 1 + 0.9 * (2 + 3j) * np.exp(1j * (0.4 - 6 / 14))


@pytest.mark.parametrize(
    ("system", "x", "answer"),
    [
        (systems.Lorenz(), [1, 2, 3], [10, 23, -6]),
        (systems.Rossler(), [1, 2, 3], [-5, 1.4, -13.9]),
        (systems.SinePower(3), [-np.pi / 6], [0.125]),
        (systems.VanDerPol(2), [2, 3], [3, -20]),
        (systems.Duffing(gamma=0.5), [2, 3], [3, -6.9 + 0.5 * np.cos(1.2)]),
        (systems.LotkaVolterra(), [2, 3], [-3, -3]),
        (systems.FoodChain(2, 1, 2, 3, 4, 1, 2), [1, 2, 3], [-1.5, -18, 9]),
        (systems.Logistic(3), [0.25], [0.5625]),
        (systems.Henon(), [2, 3], [-1.6, 0.6]),
        (systems.StandardMap(2), [np.pi / 2, 1], [np.pi / 2 + 3, 3]),
        (systems.Ikeda(), [2, 3], [IKEDA.real, IKEDA.imag]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equations_names_and_parameters(system, x, answer):
    np.testing.assert_allclose(system(1, np.array(x, float)), answer)
    assert len(system.names) == len(x)
    assert all(leaf.dtype == np.float64 for leaf in jax.tree.leaves(system))


def test_a_parameter_must_be_a_number():
    with pytest.raises(TypeError, match="numbers"):
        systems.Lorenz(rho="28")
