import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxsysid as jsi
from jaxsysid.analysis import collapse, rank_coefficients
from jaxsysid.features import Custom, Polynomial
from jaxsysid.systems import FoodChain, Henon, Ikeda, Logistic, Lorenz

HENON_CRISIS = 1.426921


def _holds(found, truth):
    return found.bracket[0] <= truth <= found.bracket[1]


@pytest.mark.parametrize("start", [1.5, 2.9, 3.55, 3.83, 3.99])
def test_the_logistic_map_passes_its_cascade_and_windows(start):
    found = collapse(Logistic, start, 4.4, 0.3, [0, 1000])
    assert found.kind == "infinity"
    assert found.value == pytest.approx(4, abs=1e-5)
    assert _holds(found, 4)
    assert found.exponent == pytest.approx(0.5, abs=0.25)
    assert not found.lost[found.values < 4].any()


def test_lifetimes_past_the_logistic_crisis_follow_the_width_of_the_hole():
    found = collapse(Logistic, 3.9, 4.4, 0.3, [0, 1000])
    past = found.values > 4
    # A step escapes with the chance that the natural measure gives to the hole.
    chances = np.sqrt(found.values[past] - 4) / np.pi
    assert found.lost.sum() == pytest.approx(chances @ found.lifetimes[past], rel=0.3)


@pytest.mark.parametrize(("start", "stop"), [(2.5, 3.999), (3.99, 1.5), (2.99, 3.01)])
def test_ordinary_changes_are_no_collapse(start, stop):
    found = collapse(Logistic, start, stop, 0.3, [0, 1000])
    assert not found.found
    assert np.isnan(found.value)
    assert str(found).startswith("No collapse")


def test_a_gradual_extinction():
    found = collapse(Logistic, 3.7, 0.5, 0.3, [0, 1000])
    assert found.kind == "extinction"
    assert found.value == pytest.approx(1, abs=5e-4)
    assert _holds(found, 1)


class Radial(jsi.Flow):
    """A rotation whose radius has r' = r (growth + cubic r² − r⁴)."""

    cubic: float
    growth: float = 0.0

    def __call__(self, t, x, u=None):
        square = x @ x
        rate = self.growth + self.cubic * square - square**2
        return rate * x + jnp.stack([-x[1], x[0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cubic", "start", "stop", "truth"),
    [(-1, -1, 1, None), (-1, -0.01, 0.01, None), (1, -0.5, 1, 0), (1, 0.5, -1, -0.25)],
    ids=["supercritical", "supercritical, close up", "subcritical", "fold of cycles"],
)
def test_only_a_jump_that_cannot_be_undone_is_a_collapse(cubic, start, stop, truth):
    family = jax.tree_util.Partial(Radial, float(cubic))
    found = collapse(family, start, stop, [0.1, 0], [0, 100])
    assert found.kind == ("none" if truth is None else "attractor")
    if truth is not None:
        assert found.value == pytest.approx(truth, abs=1e-3)
        assert _holds(found, truth)


@pytest.fixture(scope="module")
def henon_model(henon, noisy):
    return jsi.identify_map(noisy(henon(300), 1e-4), names=["x", "y"])


def test_the_henon_crisis_from_300_points(henon_model):
    found = collapse(henon_model.vary("x", "x^2"), -1.4, -1.6, [0, 0], np.arange(1000))
    assert found.value == pytest.approx(-HENON_CRISIS, rel=1e-4)


@pytest.mark.slow
def test_the_henon_crisis_from_a_periodic_window(henon, noisy):
    model = jsi.identify_map(noisy(henon(300, lambda n: 1.3), 1e-4), names=["x", "y"])
    found = collapse(model.vary("x", "x^2"), -1.3, -1.6, [0, 0], np.arange(1000))
    assert found.value == pytest.approx(-HENON_CRISIS, rel=1e-4)


def test_ranking_finds_the_nearest_crisis(henon_model):
    ranking = rank_coefficients(henon_model, [0, 0], [0, 1000])
    # Rescaling x and y shows that only the products of these pairs matter.
    assert set(ranking.terms[:2]) == {"1", "x^2"}
    np.testing.assert_allclose(ranking.distances[:2], HENON_CRISIS / 1.4 - 1, atol=2e-4)
    assert ranking.distances[2] == pytest.approx(ranking.distances[3], abs=1e-3)
    assert ranking.critical[ranking.terms.index("x^2")] == pytest.approx(-1.4269, 1e-4)
    assert ranking.kinds == ("infinity",) * 4
    assert "1.92%" in str(ranking)
    assert not rank_coefficients(henon_model, [0, 0], [0, 1000], reach=0.01).found.any()


@pytest.mark.slow
def test_ranking_intervals_match_the_scatter_between_records(henon, noisy):
    distances, halves = [], []
    for seed in range(10):
        model = jsi.identify_map(noisy(henon(300), 0.01, seed), library=Polynomial(2))
        ranking = rank_coefficients(model, [0, 0], [0, 1000], reach=0.1)
        row = ranking.terms.index("x0^2")
        distances.append(ranking.distances[row])
        halves.append(np.ptp(ranking.intervals[row]) / 2)
    errors = np.array(distances) - (HENON_CRISIS / 1.4 - 1)
    assert (abs(errors) < halves).sum() >= 8
    assert np.median(halves) < 5 * np.sqrt(np.mean(errors**2))


def test_lorenz_chaos_is_lost_near_24_06():
    found = collapse(lambda rho: Lorenz(rho=rho), 28, 20, [1, 1, 1], [0, 100])
    assert found.kind == "attractor"
    assert found.value == pytest.approx(24.06, rel=0.02)
    assert _holds(found, 24.06)


@pytest.mark.slow
def test_lorenz_chaos_is_lost_near_24_06_from_data(lorenz, noisy):
    ts = 0.01 * np.arange(3000)
    xs = noisy(lorenz(ts), 0.01)
    model = jsi.identify(xs, ts, names=list("xyz"))
    found = collapse(model.vary("y", "x"), 28, 20, xs[-1], ts)
    assert found.value == pytest.approx(24.06, rel=0.02)


@pytest.mark.slow
def test_the_food_chain_goes_extinct_where_scipy_says(noisy):
    def run(k, ts):
        def rates(t, state):
            r, c, p = state.tolist()
            grazing = 0.4 * 2.009 * c * r / (r + 0.16129)
            hunting = 0.08 * 2.876 * p * c / (c + 0.5)
            return [
                r * (1 - r / k) - grazing,
                grazing - 0.4 * c - hunting,
                hunting - 0.08 * p,
            ]

        return solve_ivp(
            rates, ts[[0, -1]], [0.55, 0.35, 0.8], "DOP853", ts, rtol=1e-9, atol=0
        ).y.T

    alive = [run(k, np.array([0, 2e4]))[-1, 2] > 0.1 for k in (0.9995, 1.0005)]
    assert alive == [True, False]
    responses = Custom(
        {
            "grazing": lambda x: x[0] * x[1] / (x[0] + 0.16129),
            "hunting": lambda x: x[1] * x[2] / (x[1] + 0.5),
        }
    )
    ts = 0.5 * np.arange(4000)
    xs = noisy(run(0.97, ts), 1e-3)
    model = jsi.identify(xs, ts, library=Polynomial(2) + responses, names=list("RCP"))
    found = collapse(lambda k: model.vary("R", "R^2")(-1 / k), 0.97, 1.1, xs[-1], ts)
    known = collapse(FoodChain, 0.97, 1.1, xs[-1], ts)
    assert found.kind == known.kind == "extinction"
    assert found.value == pytest.approx(1, abs=1e-3)
    assert known.value == pytest.approx(0.99976, abs=1e-5)


@pytest.mark.slow
def test_the_ikeda_crisis():
    found = collapse(Ikeda, 0.9, 1.2, [0, 0], [0, 1000])
    assert found.kind == "attractor"
    assert found.value == pytest.approx(1.0027, abs=2e-3)


@pytest.mark.slow
def test_a_batch_of_searches():
    def search(b):
        return collapse(lambda a: Henon(a, b), 1, 2.5, [0, 0], [0, 1000])

    found = jax.vmap(search)(np.array([0.3, 0, 2]))
    np.testing.assert_allclose(found.value, [HENON_CRISIS, 2, np.nan], rtol=1e-4)
    assert found.ok.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"start": 4.2}, ValueError, "does not settle"),
        ({"stop": 3}, ValueError, "must differ"),
        ({"stop": np.inf}, ValueError, "finite"),
        ({"start": [3, 4]}, TypeError, "one real number"),
        ({"observe": 0}, TypeError, "function of the state"),
        ({"x0": np.ones(10**6)}, ValueError, "GB"),
    ],
)
def test_bad_arguments(change, error, words):
    arguments = {"family": Logistic, "start": 3, "stop": 5, "x0": 0.3, "ts": [0, 9]}
    with pytest.raises(error, match=words):
        collapse(**arguments | change)


def test_only_a_model_is_ranked():
    with pytest.raises(TypeError, match="use `collapse`"):
        rank_coefficients(Henon(), [0, 0], [0, 9])
