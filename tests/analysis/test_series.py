import jax
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from jaxsysid.analysis import (
    choose_embedding,
    correlation_dimension,
    correlation_sum,
    divergence,
    embed,
    largest_lyapunov,
)
from jaxsysid.analysis._series._neighbours import nearest


@pytest.fixture(scope="module")
def x(lorenz):
    return lorenz(0.02 * np.arange(10_000))[:, 0]


def test_lorenz_from_x_alone(x):
    choice = choose_embedding(x)
    assert (choice.delay * 0.02, choice.dimension) == (pytest.approx(0.17, abs=0.03), 3)
    assert embed(x).shape == (len(x) - 2 * choice.delay, 3)
    assert correlation_dimension(x) == pytest.approx(2.05, rel=0.1)
    assert largest_lyapunov(x, 0.02) == pytest.approx(0.906, rel=0.15)


def test_units_do_not_matter(x):
    one, other = divergence(x, 0.02), divergence(5 - 1e6 * x, 1.2)
    assert other.value * 60 == pytest.approx(one.value, rel=1e-6)
    assert 0 < one.error < 0.1
    assert "Slope" in str(one)


def test_trials_and_gaps(x):
    holed = np.where(np.random.default_rng(0).uniform(size=len(x)) < 0.02, np.nan, x)
    trials = [holed[6000:], holed[:2500], holed[2500:6000]]
    assert correlation_dimension(trials) == pytest.approx(2.05, rel=0.1)
    assert largest_lyapunov(trials, 0.02) == pytest.approx(0.906, rel=0.15)
    apart = embed([np.arange(3), np.arange(10, 14)], delay=2, dimension=2)
    assert apart.tolist() == [[0, 2], [10, 12], [11, 13]]


def test_the_henon_map(henon):
    x = henon(10_000)[:, 0]
    assert embed(x).shape == (9999, 2)
    assert correlation_dimension(x) == pytest.approx(1.22, rel=0.05)
    assert largest_lyapunov(x, 1) == pytest.approx(0.419, rel=0.05)


def test_the_correlation_sum_counts_what_scipy_does(henon):
    x = 3 * henon(1500)[:, 0]
    found, distances = (
        correlation_sum(x, delay=1, dimension=2),
        pdist(embed(x, delay=1, dimension=2)),
    )
    truth = [np.mean(distances < radius) for radius in np.exp(found.x[found.fitted])]
    np.testing.assert_allclose(np.exp(found.y[found.fitted]), truth, rtol=0.02)


def test_neighbours_are_those_of_scipys_tree(x):
    points, queries = embed(x, delay=8, dimension=3), 4 * np.arange(2048)
    others, distances = nearest(points, np.arange(len(points)), queries, 0)
    true_distances, truth = KDTree(points).query(points[queries], 2)
    assert (others == truth[:, 1]).mean() > 0.995
    assert (distances < 1.5 * true_distances[:, 1]).all()


@pytest.mark.parametrize(
    "signal",
    [
        lambda n: np.sin(n * np.pi / 20),
        lambda n: np.sin(0.1 * n) + np.sin(0.1 * 2**0.5 * n),
        lambda n: np.tanh(5 * np.sin(0.1 * n)) + np.cos(0.1 * n) / 2,
    ],
    ids=["exact repeats", "torus", "fast and slow"],
)
def test_regular_motion_has_no_exponent(signal):
    assert abs(largest_lyapunov(signal(np.arange(10_000)), 1)) < 1e-3


@pytest.mark.parametrize(
    "poles",
    [
        [1, -1.9, 0.95],
        *(pytest.param(p, marks=pytest.mark.slow) for p in ([1], [1, -0.95], [1, -1])),
    ],
)
def test_noise_is_given_no_dimension_and_no_exponent(poles):
    noise = lfilter([1], poles, np.random.default_rng(0).normal(size=10_000))
    with pytest.raises(ValueError, match="nois"):
        correlation_dimension(noise)
    found = divergence(noise, 1)
    assert not found.ok
    assert np.isnan(found.value)


@pytest.mark.slow
def test_a_batch_gives_the_same_as_plain_calls(x):
    def both(x):
        return correlation_dimension(x), largest_lyapunov(x, 0.02)

    found = np.array(jax.vmap(both)(np.stack([x, np.ones_like(x)])))
    np.testing.assert_allclose(found[:, 0], both(x), rtol=1e-3)
    assert np.isnan(found[:, 1]).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: embed(np.ones((500, 2))), "one real variable"),
        (lambda: embed(np.ones(500)), "constant"),
        (lambda: embed(np.arange(20)), "at least 100"),
        (lambda: embed(np.arange(20), delay=10, dimension=3), "shorter"),
        (lambda: embed(np.arange(20), delay=0, dimension=3), "at least 1"),
        (lambda: largest_lyapunov(np.arange(500)), "`t` is missing"),
        (lambda: largest_lyapunov(np.arange(500), np.arange(500) ** 2), "evenly"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call()
