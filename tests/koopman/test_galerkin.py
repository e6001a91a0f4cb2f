"""Plain EDMD, against closed forms and against a direct SVD in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.optimize import linear_sum_assignment

import jaxsysid as jsi
from jaxsysid.features import Constant, Custom, Fourier, PhasePairs, Polynomial, Time

GENERATOR = np.array([[-0.2, 3, 0], [-3, -0.2, 0], [1, 0, -1]])
EXPONENTS = [-0.2 + 3j, -0.2 - 3j, -1]
TS = np.arange(120) * 0.05


def linear(x0, ts=TS):
    return np.array([expm(GENERATOR * t) @ x0 for t in ts])


XS = linear([1.0, 0.0, 2.0])


def direct(lifted, tol):
    """The paper's computation on `(trial, time, term)`: eigenvalues and residuals."""
    x, y = (
        part.reshape(-1, lifted.shape[2]) for part in (lifted[:, :-1], lifted[:, 1:])
    )
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    rank = np.sum(s > tol * s[0])
    u, a = u[:, :rank], y @ vh[:rank].conj().T / s[:rank]
    values, vectors = np.linalg.eig(u.conj().T @ a)
    return values, np.linalg.norm(a @ vectors - u @ vectors * values, axis=0), u, a


def matching(ours, theirs):
    return linear_sum_assignment(abs(np.asarray(ours)[:, None] - theirs[None]))[1]


def test_exact_dmd_of_a_linear_system():
    spectrum = jsi.edmd(XS, TS + 7)
    np.testing.assert_allclose(spectrum.exponents, EXPONENTS, atol=1e-11)
    assert (spectrum.rank, spectrum.delays, spectrum.trusted.all()) == (3, 0, True)
    modes = np.asarray(spectrum.modes)
    np.testing.assert_allclose(GENERATOR @ modes, modes * EXPONENTS, atol=1e-10)
    np.testing.assert_allclose(np.linalg.norm(modes, axis=0), 1)
    np.testing.assert_allclose(modes @ spectrum.amplitudes[0], XS[0], atol=1e-11)
    expected = np.asarray(spectrum.amplitudes) * np.exp(np.outer(TS, EXPONENTS))
    np.testing.assert_allclose(spectrum.eigenfunctions(XS), expected, atol=1e-10)


def test_a_start_time_other_than_zero_shifts_nothing():
    spectrum = jsi.edmd(XS, TS + 7)
    rebuilt = spectrum.reconstruct(lambda x: x, TS + 7)
    np.testing.assert_allclose(rebuilt[0], XS, atol=1e-10)
    ts = np.array([3, 3.01, 4.7, 20])
    expected = linear([0.0, 5, -1], ts - 3)
    np.testing.assert_allclose(spectrum.predict([0, 5, -1], ts), expected, atol=1e-9)


def test_trials_are_not_joined_and_gaps_are_not_crossed():
    second, holed = linear([-4.0, 1, 0])[:50], XS.copy()
    holed[[0, 30], 1] = np.nan
    kept = np.r_[0:70, 80:120]
    spectrum = jsi.edmd([holed[kept], second], [TS[kept], 0.05])
    np.testing.assert_allclose(spectrum.exponents, EXPONENTS, atol=1e-10)
    starts = np.asarray(spectrum.amplitudes) @ np.asarray(spectrum.modes).T
    np.testing.assert_allclose(starts, [XS[1], second[0]], atol=1e-10)


@given(
    st.lists(st.integers(-12, 12), min_size=3, max_size=3),
    st.integers(-6, 6),
    st.permutations(range(3)),
)
def test_units_and_order_change_nothing(powers, clock, order):
    spectrum = jsi.edmd((XS * 10.0 ** np.array(powers))[:, order], 0.05 * 10.0**clock)
    np.testing.assert_allclose(spectrum.exponents * 10.0**clock, EXPONENTS, atol=1e-9)


def test_a_negative_eigenvalue_and_a_complex_state():
    steps = np.arange(120)[:, None]
    real = jsi.edmd((np.array([-0.9, 0.8, 0.5]) ** steps) @ GENERATOR, 1)
    np.testing.assert_allclose(real.exponents[0], np.log(0.9) + np.pi * 1j)
    roots = np.array([0.99j, 0.9 - 0.1j, -0.5j])
    xs = roots**steps @ GENERATOR
    spectrum = jsi.edmd(xs, 1)
    np.testing.assert_allclose(spectrum.eigenvalues, roots, atol=1e-12)
    np.testing.assert_allclose(spectrum.predict(xs[0], np.arange(120)), xs, atol=1e-10)


def test_constant_duplicated_and_single_precision_variables():
    xs = np.column_stack([XS, XS[:, 0], np.full(len(XS), 3), np.zeros(len(XS))])
    for data, error in ((xs, 1e-9), (xs.astype("f4"), 1e-5)):
        spectrum = jsi.edmd(data, TS)
        np.testing.assert_allclose(spectrum.exponents, [0, *EXPONENTS], atol=error)


def test_a_library_finds_the_eigenfunctions_of_a_slow_manifold():
    """x' = −0.3x, y' = −(y − x²) has the eigenfunction y − x²/0.4, with exponent −1."""
    x0, y0 = np.random.default_rng(0).normal(size=(2, 6, 1))
    x = x0 * np.exp(-0.3 * TS)
    runs = np.stack([x, (y0 - x0**2 / 0.4) * np.exp(-TS) + x**2 / 0.4], axis=2)
    spectrum = jsi.edmd(runs, TS, library=Polynomial(2))
    trusted = np.asarray(spectrum.exponents)[np.asarray(spectrum.trusted)]
    np.testing.assert_allclose(trusted, [0, -0.3, -0.6, -1], atol=1e-9)
    mode = np.argmin(abs(spectrum.exponents + 1))
    values = np.asarray(spectrum.eigenfunctions([[0, 1], [1, 0], [2, 10]]))[:, mode]
    np.testing.assert_allclose(values / values[0], [1, -2.5, 0], atol=1e-8)
    np.testing.assert_allclose(spectrum.predict(runs[2, 0], TS), runs[2], atol=1e-8)


@pytest.mark.parametrize("shape", [(2, 200, 6), (2, 30, 300)], ids=["tall", "wide"])
def test_an_explicit_cut_gives_the_papers_computation(shape):
    xs = np.random.default_rng(0).normal(size=shape).cumsum(axis=1) * np.geomspace(
        1, 1e-3, shape[2]
    )
    values, residuals, u, a = direct(xs, 0.01)
    spectrum = jsi.edmd(xs, 0.1, tol=0.01)
    assert spectrum.rank == len(values)
    order = matching(spectrum.eigenvalues, values)
    np.testing.assert_allclose(spectrum.eigenvalues, values[order], atol=1e-10)
    np.testing.assert_allclose(spectrum.residuals, residuals[order], rtol=1e-8)
    mu = np.array([[0, -1 + 2j], [3j, 5]])
    least = [
        np.linalg.svd(a - z * u, compute_uv=False)[-1] for z in np.exp(0.1 * mu.ravel())
    ]
    np.testing.assert_allclose(spectrum.pseudospectrum(mu), np.reshape(least, (2, 2)))
    np.testing.assert_allclose(
        spectrum.eigenfunctions(xs[:, 0]), spectrum.amplitudes, atol=1e-8
    )


@pytest.mark.parametrize("tol", [None, 1e-8])
def test_noise_with_more_terms_than_snapshots_is_not_trusted(tol):
    xs = np.random.default_rng(0).normal(size=(2, 30, 300))
    spectrum = jsi.edmd(xs, 0.1, tol=tol)
    assert not spectrum.trusted.any()
    assert spectrum.residuals.min() > 0.05


def test_inputs_are_separated_from_the_dynamics():
    us = np.random.default_rng(0).normal(size=(2, 120, 2))
    matrix, drive = expm(GENERATOR * 0.05), np.array([[1, 0], [0, 0], [0.5, 2]])
    runs = np.ones((2, 120, 3))
    for k in range(119):
        runs[:, k + 1] = runs[:, k] @ matrix.T + us[:, k] @ drive.T
    spectrum = jsi.edmd(runs[0], TS, inputs=us[0])
    np.testing.assert_allclose(spectrum.exponents, EXPONENTS, atol=1e-10)
    np.testing.assert_allclose(
        spectrum.predict(runs[1, 0], TS, us[1]), runs[1], atol=1e-9
    )
    with pytest.raises(ValueError, match="`inputs` must have shape"):
        spectrum.predict(runs[1, 0], TS)
    with pytest.raises(ValueError, match="pure feedback"):
        jsi.edmd(XS, TS, inputs=XS[:, :2] @ drive[1:])


def test_given_delays_make_a_hankel_matrix():
    xs = XS[:, 2]
    spectrum = jsi.edmd(xs, TS, delays=4, tol=1e-8)
    np.testing.assert_allclose(spectrum.exponents, EXPONENTS, atol=1e-7)
    np.testing.assert_allclose(spectrum.predict(xs[:5], TS)[:, 0], xs, atol=1e-7)
    with pytest.raises(ValueError, match="needs 5 consecutive snapshots"):
        spectrum.predict(xs[0], TS)


def sine_power(eta):
    ts, system = np.linspace(0, 30, 15_001), jsi.systems.SinePower(eta)
    starts = np.pi * np.array([0.5, 0.4, 0.3, 0.2, 0.1])
    return jax.vmap(lambda theta: jsi.simulate(system, theta, ts))(starts)


@pytest.mark.parametrize(("eta", "published", "by_svd"), [(1, 150, 144), (3, 141, 135)])
def test_the_gap_closes_under_algebraic_decay(eta, published, by_svd):
    runs, library = sine_power(eta), Constant() + Fourier(250)
    # The authors' ranks are at the limit of rounding, as in `numpy.linalg.matrix_rank`.
    full = jsi.edmd(runs, library=library, tol=75_000 * np.finfo(float).eps)
    assert full.rank == published
    spectrum = jsi.edmd(runs, library=library)
    assert spectrum.rank == by_svd
    exponents = np.asarray(spectrum.exponents)[np.asarray(spectrum.trusted)]
    slow = np.sum(exponents.real > -0.5)
    if eta == 1:
        assert slow == 1
        np.testing.assert_allclose(exponents[:2], [0, -1], atol=1e-3)
        assert exponents[2].real == pytest.approx(-2, abs=0.25)
    else:
        assert 6 <= slow <= 18
    ts, thetas = np.asarray(runs.ts[0]), np.asarray(runs.xs).reshape(5, -1)
    np.testing.assert_allclose(
        spectrum.reconstruct(lambda x: x[0], ts), thetas, atol=1e-4
    )
    np.testing.assert_allclose(
        spectrum.predict(thetas[1, 0], ts)[:, 0], thetas[1], atol=1e-4
    )


@pytest.fixture(scope="module")
def glass(tmp_path_factory):
    """A wide, memory-mapped record that compresses in time, and its direct EDMD."""
    system = jsi.systems.Daido.random(
        jax.random.key(0), size=150, rank=150, strength=1.75
    )
    ts = np.arange(700) * 0.01
    thetas = jax.vmap(lambda x: jsi.simulate(system, x, ts).xs)(system.ordered_states())
    path = tmp_path_factory.mktemp("glass") / "thetas.npy"
    np.save(path, thetas)
    library = Fourier(4) + PhasePairs(600, jax.random.key(1))
    lifted = library.bind([f"x{i}" for i in range(150)]).lift(thetas.reshape(-1, 150))
    stored = np.load(path, mmap_mode="r")
    reference = direct(np.asarray(lifted).reshape(3, 700, -1), 1e-8)
    return stored, ts, jsi.edmd(list(stored), ts, library=library), reference


def test_streaming_matches_a_direct_svd(glass):
    thetas, ts, spectrum, (values, residuals, _, _) = glass
    assert spectrum.rank == len(values)
    order, trusted = (
        matching(spectrum.eigenvalues, values),
        np.asarray(spectrum.trusted),
    )
    assert trusted.sum() > 30
    expected = np.log(values[order][trusted]) / 0.01
    np.testing.assert_allclose(
        np.asarray(spectrum.exponents)[trusted], expected, atol=5e-3
    )
    np.testing.assert_allclose(spectrum.residuals, residuals[order], rtol=0.1)
    rebuilt = abs(spectrum.reconstruct(lambda x: jnp.exp(1j * x).mean(), ts))
    np.testing.assert_allclose(
        rebuilt, abs(np.exp(1j * thetas).mean(axis=2)), atol=1e-3
    )


def test_eigenfunctions_of_wide_data_evolve_by_their_eigenvalues(glass):
    thetas, _, spectrum, _ = glass
    before, after = np.asarray(spectrum.eigenfunctions(thetas[0, 300:302]))
    trusted = np.asarray(spectrum.trusted)
    misfit = (after - np.asarray(spectrum.eigenvalues) * before)[trusted]
    assert np.linalg.norm(misfit) < 1e-5 * np.linalg.norm(before[trusted])


def test_the_fast_pseudospectrum_equals_an_svd_a_point(glass):
    _, _, spectrum, (_, _, u, a) = glass
    grid = np.linspace(-3, 1, 5)[:, None] + 1j * np.linspace(-30, 30, 5)[None]
    mu = np.append(grid, np.asarray(spectrum.exponents)[::40])
    pencil = np.linalg.qr(np.hstack([u, a]), mode="r")
    u, a = np.hsplit(pencil, 2)
    least = [np.linalg.svd(a - z * u, compute_uv=False)[-1] for z in np.exp(0.01 * mu)]
    np.testing.assert_allclose(spectrum.pseudospectrum(mu), least, rtol=0.01)


def test_a_field_wider_than_a_tile():
    shapes = np.random.default_rng(0).normal(size=(3, 60_000))
    spectrum = jsi.edmd(XS @ shapes, TS)
    np.testing.assert_allclose(spectrum.exponents, EXPONENTS, atol=1e-9)
    other = linear([1.0, 2, 3], TS[:3]) @ shapes
    np.testing.assert_allclose(spectrum.predict(other[0], TS[:3]), other, atol=1e-8)


def test_a_job_that_cannot_fit_is_refused_with_its_size():
    noise = np.random.default_rng(0).normal(size=300_000)
    with pytest.raises(ValueError, match=r"300,000 snapshots and 100,000 terms .* GB"):
        jsi.edmd(noise, 1, library=Fourier(50_000), tol=1e-8)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (XS[:1], {}, "at least 2 snapshots"),
        (XS * 0, {}, "zero throughout"),
        (XS * np.nan, {}, "missing"),
        (XS, {"delays": 119}, "only 120 snapshots"),
        (XS, {"tol": 2}, "`tol`"),
        (XS, {"max_rank": 0}, "`max_rank`"),
        (XS, {"library": Time(1)}, "not time"),
        (XS, {"library": np.sin}, "`library`"),
        (XS, {"library": Custom({"log": jnp.log})}, "infinite or undefined"),
    ],
)
def test_bad_input_names_its_cause(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jsi.edmd(data, 0.05, **options)


def test_printing_lists_each_oscillation_once():
    title, header, *rows, _ = str(jsi.edmd(XS, TS)).splitlines()
    assert title == "Koopman spectrum of rank 3, with 3 trusted"
    assert header.split() == [
        "frequency",
        "decay",
        "rate",
        "error",
        "amplitude",
        "residual",
    ]
    assert sorted(row.split()[:2] for row in rows) == [["0", "1"], ["±3", "0.2"]]
