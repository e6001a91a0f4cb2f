import numpy as np
import pytest

from jaxsysid.koopman._update import update_triangle


@pytest.mark.parametrize("unit", [1, 1 + 1j])
def test_panels_give_the_singular_values_of_the_whole(unit):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=(n, 450, 2)) @ [1, unit] for n in (450, 700))
    matrix = left * np.geomspace(1, 1e-14, 450) @ right.T
    matrix[[3, 200]] = 0
    triangle = np.zeros((450, 450), matrix.dtype)
    for panel in np.hsplit(matrix, [100, 650]):
        update_triangle(triangle, panel.copy())
    ours, whole = (np.linalg.svd(m, compute_uv=False) for m in (triangle, matrix))
    np.testing.assert_allclose(ours, whole, rtol=1e-12, atol=1e-15 * whole[0])
    gram = matrix.conj() @ matrix.T
    np.testing.assert_allclose(
        triangle.conj().T @ triangle, gram, atol=1e-14 * whole[0] ** 2
    )
