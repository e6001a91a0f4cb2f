import json
import runpy
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.features import Custom, PhasePairs

HERE = Path(__file__).parent
SAMPLES = runpy.run_path(str(HERE / "samples.py"))
TS, SPIRAL, FUNCTIONS = SAMPLES["TS"], SAMPLES["SPIRAL"], SAMPLES["FUNCTIONS"]
RING = np.roll(np.eye(5), 1, axis=0) + np.roll(np.eye(5), -1, axis=0)
HEAT = {"u": {"u_xx": pytest.approx(0.1, rel=1e-3)}}

# For each stored result: something that it computes, the truth, and a tolerance.
TRUTHS = {
    "trajectory": (lambda run: run.xs[1], [0.696, 0.18], 1e-12),
    "solution": (lambda solution: solution.coefficients, [1, 0, 0], 1e-7),
    "flow_model": (lambda model: model(0, np.ones(2)), [-4.5, 3.5], 0.1),
    "custom_model": (lambda model: model(0, np.ones(2)), [-4.5, 3.5], 1e-5),
    "map_model": (lambda model: model(0, np.ones(2)), [0.6, 0.3], 1e-8),
    "report": (lambda pair: [pair[0].a, pair[1].ok], [1.4, 1], 1e-7),
    "pde_model": (lambda model: model.as_dict() == HEAT, True, 0),
    "spectrum": (lambda found: np.sort(found.exponents.imag), [-4, 0, 4], 1e-9),
    "noisy_spectrum": (lambda found: found.predict([1, 0], TS), SPIRAL, 0.01),
    "measure": (
        lambda found: np.angle(
            np.trapezoid(np.exp(0.05j * found.frequencies) * found.density[:, 0])
        ),
        0.05 * 4,
        1e-3,  # the record's own mean is taken out
    ),
    "relaxation": (lambda found: found.power, 0.5, 1e-4),
    "game_network": (lambda network: network.adjacency, RING, 0),
    "binary_network": (lambda network: network.adjacency, RING, 0),
    "oscillator_network": (lambda network: network.weights, 0.01 * RING, 1e-6),
    "diagram": (lambda diagram: diagram.points[0], 0.6, 1e-9),
    "collapse": (lambda collapse: collapse.value, 4, 1e-3),
    "fixed_points": (lambda found: np.sort(found.states.ravel())[:2], [0, 0.6], 1e-9),
    "reservoir": (
        lambda network: network.forecast(np.sin(0.3 * np.arange(200)), 2).ravel(),
        np.sin([60, 60.3]),
        0.01,
    ),
}


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert type(a) is type(b)
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", TRUTHS)
def test_files_of_format_1_open_and_round_trip(name, tmp_path):
    result = jsi.load(HERE / "format1" / f"{name}.npz", FUNCTIONS)
    value, truth, tolerance = TRUTHS[name]
    np.testing.assert_allclose(value(result), truth, rtol=0, atol=tolerance)
    jsi.save(tmp_path / "again", result)
    again = jsi.load(tmp_path / "again", FUNCTIONS)
    assert_same(again, result)
    assert str(again) == str(result)


@pytest.mark.slow
def test_fresh_results_round_trip(tmp_path):
    for _, result in SAMPLES["results"]():
        jsi.save(tmp_path / "a.npz", result)
        assert_same(jsi.load(tmp_path / "a.npz", FUNCTIONS), result)


def test_containers_keys_and_odd_values(tmp_path):
    run = jsi.Trajectory([0, 1], [[np.nan, 1j], [-0.0, np.inf]], ["a$b", 'Größe "'])
    library = PhasePairs(3, jax.random.key(4))
    jsi.save(
        tmp_path / "a", {"runs": [run], 2: (np.float32(1), 2j, None), "l": library}
    )
    found = jsi.load(tmp_path / "a")
    assert_same([found["runs"], found[2]], [[run], (np.float32(1), 2j, None)])
    assert found["l"].terms(list("abcd")) == library.terms(list("abcd"))


class Sine(eqx.Module):
    omega: np.ndarray

    def __call__(self, x):
        return jax.numpy.sin(self.omega * x[0])


def test_custom_terms_are_asked_for_and_keep_their_parameters(tmp_path):
    path = tmp_path / "a.npz"
    jsi.save(path, Custom({"wave": Sine(np.array(2.0))}).bind(["x"]))
    with pytest.raises(ValueError, match=r"functions=\{'wave'"):
        jsi.load(path)
    with pytest.raises(ValueError, match="'wave' holds arrays of other shapes"):
        jsi.load(path, {"wave": np.sin})
    basis = jsi.load(path, {"wave": Sine(np.array(0.0))})
    np.testing.assert_allclose(basis(np.ones(1)), np.sin(2))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, *arrays, **named):
        file.write(b"half")
        raise OSError("No space left on device")

    jsi.save(tmp_path / "a", jsi.systems.Lorenz(rho=20))
    with pytest.raises(TypeError, match="holds a Sine"):
        jsi.save(tmp_path / "a", Sine(np.ones(1)))
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        jsi.save(tmp_path / "a", jsi.systems.Lorenz())
    assert jsi.load(tmp_path / "a").rho == 20
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_damage_is_never_misread(tmp_path):
    path, run = tmp_path / "a.npz", jsi.Trajectory(TS[:5], SPIRAL[:5])
    jsi.save(path, run)
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        flipped = whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]
        for content in whole[:place], flipped:
            path.write_bytes(content)
            try:
                found = jsi.load(path)
            except ValueError as error:
                assert "damaged" in str(error) or "memory" in str(error)
            else:
                assert_same(found, run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jaxsysid": 2}, "format 2.*Upgrade"),
        ({"result": {"object": ["pathlib", "Path", {}]}}, "damaged"),
        ({"result": {"object": ["jaxsysid.io", "save", {}]}}, "damaged"),
    ],
)
def test_only_known_formats_and_results_are_built(tmp_path, change, message):
    header = {"jaxsysid": 1, "result": None, "arrays": 0, "functions": []} | change
    np.savez(tmp_path / "a.npz", header=np.frombuffer(json.dumps(header).encode(), "B"))
    with pytest.raises(ValueError, match=message):
        jsi.load(tmp_path / "a.npz")
