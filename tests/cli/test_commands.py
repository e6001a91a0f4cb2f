import json

import matplotlib.image
import numpy as np
import pytest

import jaxsysid as jsi
from jaxsysid.cli import main


@pytest.fixture
def table(tmp_path):
    ts = np.arange(500) * 0.02
    z = np.exp((-0.5 + 4j) * ts)
    path = tmp_path / "spiral.csv"
    np.savetxt(path, np.c_[ts, z.real, z.imag], delimiter=",", header="t,p,q")
    return str(path)


def test_identify_prints_the_equations(table, capsys):
    assert main(["identify", table, "--degree", "2"]) == 0
    assert capsys.readouterr().out.splitlines()[:2] == [
        "p' = -0.5 p - 4 q",
        "q' = 4 p - 0.5 q",
    ]


def test_spectrum_prints_a_table_and_saves_a_figure(table, tmp_path, capsys):
    figure = tmp_path / "spectrum.png"
    assert main(["spectrum", table, "--start", "1", "--plot", str(figure)]) == 0
    assert capsys.readouterr().out.splitlines()[2].split()[:2] == ["±4", "0.5"]
    assert matplotlib.image.imread(figure).std() > 0.1


@pytest.mark.parametrize(
    ("command", "path", "truth"),
    [
        (["identify", "--degree", "2"], ["equations", "q", "p"], 4),
        (["spectrum"], ["exponents", 0], [-0.5, 4]),
        (["relaxation"], ["gap"], 0.5),
    ],
)
def test_json_and_a_stored_result(table, tmp_path, capsys, command, path, truth):
    stored, figure = tmp_path / "result.npz", tmp_path / "result.svg"
    options = ["--json", "--save", str(stored), "--plot", str(figure)]
    assert main([*command, table, *options]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    for key in path:
        found = found[key]
    assert found == pytest.approx(truth, rel=1e-3)
    assert jsi.load(stored).ok
    assert figure.stat().st_size > 10_000


def test_the_input_is_never_overwritten(table, capsys):
    assert main(["spectrum", table, "--save", table]) == 1
    assert "already uses" in capsys.readouterr().err
    assert jsi.read(table).names == ("p", "q")


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--columns", "r"], "no column 'r'"), (["--start", "99"], "leave no row")],
)
def test_bad_input_gets_one_line(table, capsys, options, message):
    assert main(["spectrum", table, *options]) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert message in printed.err
    assert len(printed.err.splitlines()) == 1
