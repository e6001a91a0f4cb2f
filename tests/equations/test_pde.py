"""`identify_pde`, on fields that SciPy or a formula made."""

import dataclasses
import functools
import tracemalloc

import jax
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter

import jaxsysid as jsi

TURN = 2 * np.pi
BURGERS = {"u*u_x": -1, "u_xx": 0.1}


def circle(points):
    return TURN * np.arange(points) / points


def slope(field, order=1, axis=-1):
    k = 1j * np.fft.fftfreq(field.shape[axis], 1 / field.shape[axis])
    found = np.fft.ifft(np.fft.fft(np.moveaxis(field, axis, -1)) * k**order)
    return np.moveaxis(found if np.iscomplexobj(field) else found.real, -1, axis)


def laplacian(field):
    return slope(field, 2, -1) + slope(field, 2, -2)


def solve(rates, start, ts):
    def flat(t, y):
        return np.ravel(rates(t, y.reshape(np.shape(start))))

    run = solve_ivp(flat, ts[[0, -1]], np.ravel(start), t_eval=ts, rtol=1e-8, atol=1e-9)
    return run.y.T.reshape(len(ts), *np.shape(start))


def ripples(shape, seed, waves=3):
    square = sum(k**2 for k in np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in shape)))
    noise = np.fft.fftn(np.random.default_rng(seed).normal(size=shape))
    field = np.fft.ifftn(noise * (square > 0) * (square <= waves**2)).real
    return field / field.std()


def noisy(field, level, seed=0):
    return field + level * field.std() * np.random.default_rng(seed).normal(
        size=field.shape
    )


def near(truth, rel):
    return {name: pytest.approx(terms, rel=rel) for name, terms in truth.items()}


X, TS = circle(128), 0.03 * np.arange(80)
fit = functools.partial(jsi.identify_pde, t=TS, grid=(X,), periodic=True)


@pytest.fixture(scope="module")
def burgers():
    start = np.sin(X) + 0.5 * np.cos(2 * X) + 0.2
    return solve(lambda _, u: 0.1 * slope(u, 2) - u * slope(u), start, TS)


@pytest.fixture(scope="module")
def model(burgers):
    return fit(burgers)


@pytest.fixture(scope="module")
def turbulence():
    """The vorticity and velocity of a flow with viscosity 0.05, and the times."""
    square = sum(k**2 for k in np.ix_(*[np.fft.fftfreq(40, 1 / 40)] * 2))

    def velocity(w):
        stream = np.fft.ifft2(np.fft.fft2(w) / np.maximum(square, 1)).real
        return slope(stream, axis=-1), -slope(stream, axis=-2)

    def rates(_, w):
        u, v = velocity(w)
        return 0.05 * laplacian(w) - u * slope(w, axis=0) - v * slope(w, axis=1)

    ts = 0.06 * np.arange(40)
    w = solve(rates, 2 * ripples((40, 40), 0), ts)
    return w, *velocity(w), ts


def carried(name):
    return {
        f"u*{name}_x": -1,
        f"v*{name}_y": -1,
        f"{name}_xx": 0.05,
        f"{name}_yy": 0.05,
    }


def test_a_clean_field_gives_its_equation(model, burgers):
    assert isinstance(model, jsi.Model)
    assert isinstance(model, jsi.Flow)
    assert model.as_dict() == near({"u": BURGERS}, 1e-5)
    assert str(model) == "u_t = -u*u_x + 0.1 u_xx"
    assert r"-u\,{u}_{x} + 0.1\,{u}_{xx}" in model._repr_latex_()
    u, u_x, u_xx = sympy.symbols("u u_x u_xx")
    assert float(model.to_sympy()[u].subs({u: 2, u_x: 3, u_xx: 5})) == pytest.approx(
        -5.5, 1e-5
    )
    assert model.adequate
    assert ((model.evidence > 0) == (model.coefficients != 0)).all()
    assert model.score(burgers, TS) == pytest.approx(1, abs=1e-6)
    assert model.vary("u", "u_xx")(0.2).score(burgers, TS) < 0.9
    assert model.alternatives(3)[2].as_dict() == near(model.as_dict(), 1e-8)


def test_a_model_is_saved_whole(model, tmp_path):
    jsi.save(tmp_path / "model.npz", model)
    loaded = jsi.load(tmp_path / "model.npz")
    assert str(loaded) == str(model)
    np.testing.assert_array_equal(loaded.standard_errors, model.standard_errors)
    np.testing.assert_array_equal(loaded.grid, model.grid)


def test_noise_leaves_no_bias_and_the_standard_errors_are_true(burgers):
    models = [fit(noisy(burgers, 0.3, seed)) for seed in range(60)]
    exact = [each for each in models if set(each.as_dict()["u"]) == set(BURGERS)]
    assert len(exact) >= 58
    assert all(each.adequate for each in exact)
    for term, value in BURGERS.items():
        place = 0, exact[0].terms.index(term)
        scores = [
            (m.coefficients[place] - value) / m.standard_errors[place] for m in exact
        ]
        assert abs(np.mean(scores)) < 0.4
        assert 0.7 < np.std(scores) < 1.3


def test_noise_does_not_move_a_cubic_term_into_the_linear_one():
    ts = 0.02 * np.arange(200)
    u = solve(lambda _, u: u - u**3 + 0.02 * slope(u, 2), ripples((128,), 1, 6), ts)
    # Taken as it is, the cube of this field would be off by 3σ²u, or 0.09 u.
    found = fit(noisy(u, 0.2), t=ts).as_dict()["u"]
    assert set(found) == {"u", "u^3", "u_xx"}
    assert found["u"] / found["u^3"] == pytest.approx(-1, rel=0.02)


@given(st.tuples(*[st.integers(-9, 9)] * 3))
def test_units_do_not_matter(burgers, powers):
    size, time, length = (10.0**power for power in powers)
    u = noisy(burgers, 0.1)
    usual = fit(u).as_dict()["u"]
    found = fit(size * u, t=time * TS, grid=(length * X,)).as_dict()["u"]
    factors = {"u*u_x": length / size / time, "u_xx": length**2 / time}
    assert {term: c / factors[term] for term, c in found.items()} == pytest.approx(
        usual
    )


def test_a_model_retraces_its_field_on_any_periodic_grid(model, burgers):
    np.testing.assert_allclose(
        jsi.simulate(model, burgers[0], TS).xs, burgers, atol=1e-5
    )
    mirrored = jsi.simulate(model.on(X[::-1]), burgers[0, ::-1], TS)
    np.testing.assert_allclose(mirrored.xs[:, ::-1], burgers, atol=1e-5)
    assert fit(mirrored, t=None, grid=X[::-1]).as_dict() == near({"u": BURGERS}, 1e-4)
    with pytest.raises(ValueError, match=r"has shape \(128\)"):
        jsi.simulate(model, burgers[0, ::2], TS)
    with pytest.raises(ValueError, match="boundary conditions"):
        jsi.simulate(model.on(X, periodic=False), burgers[0], TS)


@pytest.mark.parametrize("kind", ["part", "stretched", "dropped", "paused"])
def test_walls_and_uneven_steps(burgers, kind):
    rows, columns = np.arange(80), np.arange(10, 120)
    if kind == "dropped":
        rows = np.sort(np.random.default_rng(0).permutation(80)[:65])
    elif kind == "paused":
        rows = np.r_[:30, 45:80]
    x, u = X[columns], burgers[rows][:, columns]
    if kind == "stretched":
        x = 3 + 2.5 * np.sin(np.linspace(-1.4, 1.4, 110))
        waves = np.exp(1j * np.outer(np.fft.fftfreq(128, 1 / 128), x))
        u = (np.fft.fft(burgers) @ waves).real / 128
    for level, rel in ((0, 1e-3), (0.05, 0.03)):
        found = jsi.identify_pde(noisy(u, level), TS[rows], grid=(x,))
        assert found.as_dict() == near({"u": BURGERS}, rel)


@pytest.mark.parametrize(
    "kind", ["masked", "scattered", "spikes", "coloured", "trials"]
)
def test_flawed_measurements(burgers, kind):
    generator, u, t = np.random.default_rng(1), noisy(burgers, 0.02), TS
    if kind == "masked":
        rows, columns = np.indices(u.shape)
        hidden = np.hypot(rows - 40, columns - 50) < 14
        u = np.ma.masked_array(np.where(hidden, 99, u), hidden)
    elif kind == "scattered":
        u[generator.random(u.shape) < 0.25] = np.nan
    elif kind == "spikes":
        u += 10 * generator.normal(size=u.shape) * (generator.random(u.shape) < 0.003)
    elif kind == "coloured":
        u = burgers + 0.05 * gaussian_filter(
            generator.normal(size=u.shape), 1, mode="wrap"
        )
    else:
        u, t = [u[50:], u[:40]], [TS[50:], 0.03]
    assert fit(u, t=t).as_dict() == near({"u": BURGERS}, 0.02)


def test_a_very_long_record_takes_little_memory():
    ts = 0.2 * np.arange(30_000)[:, None]
    u = sum(np.cos(k * circle(24) + (0.2 * k**3 - k) * ts + k) for k in (1, 2, 3))
    tracemalloc.start()
    model = fit(noisy(u, 0.1), t=0.2, grid=circle(24))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.as_dict() == near({"u": {"u_x": -1, "u_xxx": -0.2}}, 1e-3)
    assert peak < 5e8  # one set of test functions for all of it would take 3 GB


def test_ends_that_do_not_meet_are_noticed(burgers):
    repeated = np.concatenate([burgers, burgers[:, :1]], axis=1)
    model = fit(repeated, grid=np.append(X, TURN))
    assert model.as_dict() == near({"u": BURGERS}, 1e-4)
    assert "must not repeat its first point" in str(model)


def test_the_error_of_finite_differences_is_no_term():
    def rates(_, u):
        after, before = np.roll(u, -1), np.roll(u, 1)
        return (
            0.1 * (after - 2 * u + before) / X[1] ** 2 - u * (after - before) / 2 / X[1]
        )

    model = fit(solve(rates, np.sin(X) + 0.2, TS))
    assert model.as_dict() == near({"u": BURGERS}, 0.03)
    assert "finite differences" in str(model)


def test_the_model_says_what_the_data_leave_open(burgers):
    lacking = fit(noisy(burgers, 0.01), max_order=1)
    assert not lacking.adequate
    assert "a term is missing" in str(lacking)
    assert "cannot tell u in u_t from u_xx" in str(
        fit(np.exp(-TS)[:, None] * np.sin(2 * X))
    )
    nothing = fit(np.random.default_rng(0).normal(size=burgers.shape))
    assert nothing.as_dict() == {"u": {}}


def test_terms_in_position_and_a_known_force():
    def force(t):
        return np.sin(2 * X - 3 * t)

    def rates(t, u):
        return 0.1 * slope(u, 2) + 0.7 * force(t) - 0.5 * np.cos(X) * u

    inputs = {"f": force(TS[:, None]), "V": np.cos(X)}
    model = fit(noisy(solve(rates, ripples((128,), 2), TS), 0.05), inputs=inputs)
    assert model.as_dict() == near({"u": {"f": 0.7, "u*V": -0.5, "u_xx": 0.1}}, 0.02)
    # u_t = (x u)_x + 0.05 u_xx draws a Gaussian to the origin.
    x, decay = np.linspace(-2, 3, 110), np.exp(-TS)[:, None]
    variance = 0.05 + 0.15 * decay**2
    u = np.exp(-((x - 1.5 * decay) ** 2) / 2 / variance) / np.sqrt(variance)
    found = jsi.identify_pde(noisy(u, 0.01), TS, grid=(x,)).as_dict()
    assert found == near({"u": {"u": 1, "x*u_x": 1, "u_xx": 0.05}}, 0.01)


@pytest.fixture(scope="module")
def klein_gordon():
    def rates(_, y):
        return y[1], 2 * slope(y[0], 2) - y[0] ** 3 - 0.3 * y[1]

    return solve(rates, [ripples((128,), 3), 0 * X], TS)


def test_a_second_time_derivative(klein_gordon):
    model = fit(noisy(klein_gordon[:, 0], 0.05), order=2)
    truth = {"u": {"u_t": 1}, "u_t": {"u_xx": 2, "u^3": -1, "u_t": -0.3}}
    assert model.as_dict() == near(truth, 0.03)
    assert str(model).startswith("u_tt = ")


def test_a_complex_field():
    def rates(_, u):
        return u + (0.05 + 0.1j) * slope(u, 2) - (1 - 2j) * abs(u) ** 2 * u

    u = solve(rates, ripples((128,), 4) + 1j * ripples((128,), 5), TS)
    model = fit(noisy(u.real, 0.05, 0) + 1j * noisy(u.imag, 0.02, 1))
    truth = {"u": 1, "u_xx": 0.05 + 0.1j, "|u|^2*u": -1 + 2j}
    assert model.as_dict() == near({"u": truth}, 0.02)


def test_an_imaginary_part_that_is_only_noise_is_dropped(burgers):
    u = noisy(burgers, 0.05) + 0.03j * np.random.default_rng(1).normal(
        size=burgers.shape
    )
    assert fit(u).coefficients.dtype == float


def test_navier_stokes_is_found_without_the_pressure(turbulence):
    _, u, v, ts = turbulence
    grid, truth = (circle(40),) * 2, {name: carried(name) for name in "uv"}
    for seed in range(3):
        fields = {"v": noisy(v, 0.1, seed), "u": noisy(u, 0.1, 9 + seed)}
        model = fit(fields, t=ts, grid=grid)
        assert model.as_dict() == near(truth, 0.03)
    assert model.velocity == ("u", "v")
    assert str(model).endswith(" - p_x\nu_x + v_y = 0")
    for field in (u := u.copy(), v := v.copy()):
        field[:, 15:24, 17:25] = np.nan
    found = fit({"u": u, "v": v}, t=ts, grid=grid, periodic=(True, False))
    assert found.as_dict() == near(truth, 1e-3)
    with pytest.raises(ValueError, match="wrong order"):
        fit({"u": u.mT, "v": v.mT}, t=ts, grid=grid)


def test_reaction_diffusion_in_a_plane():
    def rates(_, z):
        return z - (1 + 1j) * abs(z) ** 2 * z + 0.05 * laplacian(z)

    ts = 0.08 * np.arange(60)
    z = solve(rates, (ripples((40, 40), 6) + 1j * ripples((40, 40), 7)) / 2, ts)
    fields = {"u": noisy(z.real, 0.1, 0), "v": noisy(z.imag, 0.1, 1)}
    truth = {
        w: {
            w: 1,
            "u^3": -1,
            "u*v^2": -1,
            "u^2*v": s,
            "v^3": s,
            f"{w}_xx": 0.05,
            f"{w}_yy": 0.05,
        }
        for w, s in (("u", 1), ("v", -1))
    }
    assert fit(fields, t=ts, grid=(circle(40),) * 2).as_dict() == near(truth, 0.05)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda u: {"u": u.T}, ValueError, "axes are in the wrong order"),
        (lambda u: {"u": u.T, "t": 0.03}, ValueError, "axes are in the wrong order"),
        (lambda u: {"grid": (X[:-1],)}, ValueError, "one coordinate for each sample"),
        (lambda u: {"t": TS[1:]}, ValueError, "does not match `t` and `grid`"),
        (lambda u: {"grid": (X, X)}, ValueError, "an array for each axis"),
        (lambda u: {"grid": np.meshgrid(X, X)}, ValueError, "not a step or a mesh"),
        (lambda u: {"grid": (0.1,)}, ValueError, "not a step or a mesh"),
        (lambda u: {"grid": (X**2,)}, ValueError, "uneven"),
        (lambda u: {"grid": (np.cos(X),)}, ValueError, "monotonic"),
        (lambda u: {"t": None}, ValueError, "`t` is missing"),
        (lambda u: {"t": TS[::-1]}, ValueError, "must increase"),
        (lambda u: {"u": u[:8], "t": 0.03}, ValueError, "8 samples along t"),
        (lambda u: {"u": u * np.nan}, ValueError, "too many missing"),
        (lambda u: {"u": u + np.inf}, ValueError, "infinite"),
        (lambda u: {"u": u * 1e120}, ValueError, "overflow"),
        (lambda u: {"u": 0 * u + 0.3}, ValueError, "constant"),
        (lambda u: {"u": {}}, ValueError, "no fields"),
        (lambda u: {"u": "u"}, TypeError, "must hold numbers"),
        (lambda u: {"u": {"a": u, "b": u[1:]}}, ValueError, "one shape"),
        (lambda u: {"u": {"x": u}}, ValueError, "used twice"),
        (lambda u: {"u": [{"a": u}, {"b": u}]}, ValueError, "Every record"),
        (lambda u: {"inputs": u}, TypeError, "dict of known fields"),
        (lambda u: {"inputs": {"f": TS}}, ValueError, "input 'f' has shape"),
        (lambda u: {"periodic": "yes"}, ValueError, "`periodic` must be"),
        (lambda u: {"order": 3}, ValueError, "`order` must be"),
        (lambda u: {"degree": 1.5}, TypeError, "`degree`"),
        (lambda u: {"degree": 5000}, ValueError, "can be searched"),
        (lambda u: {"max_order": 50}, ValueError, "`max_order` must be"),
        (lambda u: {"incompressible": True}, ValueError, "`incompressible` must"),
    ],
)
def test_bad_input_is_named(burgers, change, error, words):
    with pytest.raises(error, match=words):
        fit(**{"u": burgers} | change(burgers))


@pytest.mark.slow
def test_a_batch_equals_plain_calls_and_keeps_a_failure_to_itself(burgers):
    batch = np.stack([noisy(burgers, 0.05, seed) for seed in range(3)])
    batch[1, 5, 5] = np.nan
    models = jax.jit(jax.vmap(fit))(batch)
    np.testing.assert_array_equal(models.ok, [True, False, True])
    assert "no NaN" in models.status.message
    assert np.isnan(models.coefficients[1]).all()
    np.testing.assert_allclose(models.coefficients[2], fit(batch[2]).coefficients, 1e-8)


@pytest.mark.slow
def test_coefficients_have_gradients(burgers, model):
    place = 0, model.terms.index("u*u_x")
    change = jax.grad(lambda size: fit(size * burgers).coefficients[place])(2.0)
    assert change == pytest.approx(1 / 4, rel=1e-3)


@pytest.mark.slow
def test_a_stiff_second_order_model_runs(klein_gordon):
    model = fit(klein_gordon[:, 0], order=2)
    run = jsi.simulate(model, klein_gordon[0], TS)
    np.testing.assert_allclose(run.xs, klein_gordon, atol=1e-3)
    # A beam, whose shortest wave turns 10,000 times.
    row = [-10.0 * (term == "u_xxxx") for term in model.terms]
    beam = dataclasses.replace(
        model, coefficients=np.stack([model.coefficients[0], row])
    )
    run = jsi.simulate(beam, [np.sin(X), 0 * X], TS, max_steps=200)
    np.testing.assert_allclose(run.xs[:, 0, 32], np.cos(10**0.5 * TS), atol=1e-7)


@pytest.mark.slow
def test_a_known_velocity_carries_a_field_and_drives_its_model(turbulence):
    w, u, v, ts = turbulence
    inputs = {"u": u, "v": v}
    model = fit({"w": noisy(w, 0.02)}, t=ts, grid=(circle(40),) * 2, inputs=inputs)
    assert model.as_dict() == near({"w": carried("w")}, 0.01)
    np.testing.assert_allclose(
        jsi.simulate(model, w[0], ts, inputs=inputs).xs, w, atol=0.03
    )
    with pytest.raises(TypeError, match="input fields"):
        jsi.simulate(model, w[0], ts)


@pytest.mark.slow
def test_a_found_flow_runs_with_its_pressure(turbulence):
    _, u, v, ts = turbulence
    model = fit({"u": u, "v": v}, t=ts, grid=(circle(40),) * 2)
    run = jsi.simulate(model, {"u": u[0], "v": v[0]}, ts)
    np.testing.assert_allclose(run.xs, np.stack([u, v], axis=1), atol=2e-3)


@pytest.mark.slow
def test_three_dimensions():
    def rates(_, u):
        return u - u**3 + 0.1 * laplacian(u) + 0.3 * slope(u, 2, 0)

    ts = 0.08 * np.arange(24)
    u = solve(rates, ripples((20,) * 3, 8, 2) / 2, ts)
    model = fit(noisy(u, 0.05), t=ts, grid=(circle(20),) * 3)
    truth = {"u": 1, "u^3": -1, "u_xx": 0.3, "u_yy": 0.1, "u_zz": 0.1}
    assert model.as_dict() == near({"u": truth}, 0.03)


@pytest.mark.slow
def test_coupled_fields_print_by_the_product_rule():
    def rates(_, y):
        h, u = y
        return -slope(h * u), 0.05 * slope(u, 2) - u * slope(u) - slope(h)

    y = solve(rates, [1 + 0.2 * ripples((128,), 9), 0.2 * ripples((128,), 10)], TS)
    model = fit({"h": noisy(y[:, 0], 0.01, 0), "u": noisy(y[:, 1], 0.01, 1)})
    truth = {
        "h": {"h*u_x": -1, "u*h_x": -1},
        "u": {"u*u_x": -1, "h_x": -1, "u_xx": 0.05},
    }
    assert model.as_dict() == near(truth, 0.01)
    with pytest.raises(ValueError, match="no weak form"):
        model.vary("h", "h*u_x")(2.0).score({"h": y[:, 0], "u": y[:, 1]}, TS)


@pytest.mark.slow
def test_a_complex_force_that_is_the_same_everywhere():
    force = np.exp(2j * TS)[:, None]
    waves = np.arange(1, 4)[:, None, None]
    u = np.exp(1j * waves * X - 0.1 * waves**2 * TS[:, None]).sum(axis=0) + force / 2j
    model = fit(u, inputs={"f": force})
    assert model.as_dict() == near({"u": {"f": 1, "u_xx": 0.1}}, 0.01)
