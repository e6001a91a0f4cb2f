import matplotlib.image
import numpy as np
import pytest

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
    ("options", "message"),
    [(["--columns", "r"], "no column 'r'"), (["--start", "99"], "leave no row")],
)
def test_bad_input_gets_one_line(table, capsys, options, message):
    assert main(["spectrum", table, *options]) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert message in printed.err
    assert len(printed.err.splitlines()) == 1
