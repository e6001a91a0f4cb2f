import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxsysid as jsi
from jaxsysid.equations import FlowModel
from jaxsysid.features import Polynomial

TS = np.arange(100) * 0.05
SPIRAL = np.exp((-0.5 + 4j) * TS).view(float).reshape(-1, 2)


def stored(name):
    return jsi.load(Path(__file__).parents[1] / "io" / "format1" / f"{name}.npz")


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_models_run_is_laid_over_the_data(ax):
    model = stored("flow_model")
    jsi.plot.trajectory(0.5 * SPIRAL, ax, t=TS, model=model, variables=[1])
    for line in ax.lines:
        np.testing.assert_allclose(line.get_ydata(), 0.5 * SPIRAL[:, 1], atol=0.01)
    ax.clear()
    jsi.plot.phase_portrait(SPIRAL, ax, t=TS, model=model)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), SPIRAL, atol=0.02)
    with pytest.raises(ValueError, match="no variable 'z'"):
        jsi.plot.trajectory(SPIRAL, ax, variables="z")


def test_coefficients_carry_their_intervals(ax):
    model = stored("flow_model")
    jsi.plot.coefficients(model, ax)
    assert ax.get_yticklabels()[1].get_text() == "p:  q"
    (left, _), (right, _) = ax.collections[1].get_segments()[0]
    assert left < -4 < right
    assert right - left == pytest.approx(2 * 1.96 * model.standard_errors[0, 2])


@pytest.mark.parametrize("names", [["a$b", "_c$"], ["<i>", "x_1 %"], ["Größe", "$\\"]])
def test_names_stay_text(names):
    figure, run = Figure(), jsi.Trajectory(TS, SPIRAL, names)
    first, second, third = figure.subplots(3)
    model = FlowModel(np.eye(2, 3, 1), Polynomial(1).bind(names))
    jsi.plot.trajectory(run, first)
    jsi.plot.phase_portrait(run, second)
    jsi.plot.coefficients(model, third)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text := io.StringIO(), format="svg")
    for name in names:
        name = name.replace("<", "&lt;").replace(">", "&gt;")
        assert text.getvalue().count(f">{name}<") == 2
        assert f">{name}:  {name}<" in text.getvalue()


def test_a_collapse_is_marked_on_the_diagram(ax):
    jsi.plot.bifurcation(stored("diagram"), ax, collapse=stored("collapse"))
    np.testing.assert_allclose(ax.lines[0].get_xydata()[0], [2.5, 0.6])
    assert ax.lines[1].get_xdata()[0] == pytest.approx(4, abs=1e-3)


def test_the_gap_of_a_power_law_closes(ax):
    lengths, gaps = jsi.plot.relaxation(stored("relaxation"), ax).lines[0].get_data()
    assert np.polyfit(np.log(lengths), np.log(gaps), 1)[0] < -0.5


def test_the_order_parameter_stands_over_its_floor(ax):
    order, floor = jsi.plot.order_parameter(np.c_[TS, -TS], ax, t=TS).lines
    np.testing.assert_allclose(order.get_ydata(), abs(np.cos(TS[1:])))
    assert floor.get_ydata()[0] == pytest.approx(np.sqrt(np.pi / 8))


def test_a_volcano_has_a_crater(ax):
    mesh = jsi.plot.volcano(np.exp(1j * np.arange(5000)), ax).collections[0]
    density = mesh.get_array()
    assert density[len(density) // 2, len(density) // 2] == 0 < density.max()


def test_every_link_is_drawn(ax):
    nodes, links = jsi.plot.network(stored("game_network"), ax).collections
    assert len(nodes.get_offsets()) == len(links.get_segments()) == 5


def test_a_field_has_x_across(ax):
    u = np.arange(24.0).reshape(2, 3, 4)
    mesh = jsi.plot.field(u, ax, grid=([0, 2, 4], range(4))).collections[0]
    np.testing.assert_array_equal(mesh.get_array(), u[-1].T)
    assert ax.get_xlim() == (-1, 5)
    with pytest.raises(ValueError, match="`grid` give"):
        jsi.plot.field(u, ax, grid=(range(4), range(3)))
