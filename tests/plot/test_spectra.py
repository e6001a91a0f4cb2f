import numpy as np
from matplotlib.figure import Figure

import jaxsysid as jsi


def test_modes_are_drawn_where_they_are():
    ts = np.arange(500) * 0.02
    z = 2 * np.exp((-0.5 + 4j) * ts)
    result = jsi.edmd(np.c_[z.real, z.imag], ts)
    above, below = Figure().subplots(2)
    assert jsi.plot.spectrum(result, above) is above
    points = above.collections[-1]
    assert points.get_label() == "trusted"
    np.testing.assert_allclose(points.get_offsets(), [[-0.5, 4], [-0.5, -4]])
    assert above.get_ylim()[1] > 4
    sizes = jsi.plot.amplitudes(result, below).collections[0].get_offsets()
    np.testing.assert_allclose(sizes, [[-0.5, 2**0.5]] * 2)
