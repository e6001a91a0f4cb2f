import numpy as np
import pytest

import jaxsysid as jsi

CLEAN = "t,x,y\n0,1.5,-2\n0.5,,1e3\n1,0.25,4\n"
XS = [[1.5, -2], [np.nan, 1000], [0.25, 4]]


def read(tmp_path, text, **options):
    path = tmp_path / "table.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return jsi.read(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace(",", ", ").replace("t", "Time (s)"),
        "Run 7 of 2024,,\n\n# a note\n" + CLEAN + ",,\n\n",
        CLEAN.replace("y\n", "y\ns,m,m\n"),
        "# " + CLEAN.replace(",,", ",nan,").replace(",", " "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",checked\n"),
        CLEAN.replace("1e3", '"1,000.0"').replace("-", "−"),
        ",x,t,y\n0,1.5,0,-2\n1,,0.5,1e3\n2,0.25,1,4",
        "date,x,y\n2024-01-01 00:00:00,1.5,-2\n2024-01-01 00:00:00.5,,1e3\n"
        "2024-01-01T01:00:01+01:00,0.25,4",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    run = read(tmp_path, text)
    assert run.names == ("x", "y")
    np.testing.assert_array_equal(run.ts, [0, 0.5, 1])
    np.testing.assert_array_equal(run.xs, XS)


def test_files_with_no_header(tmp_path):
    run = read(tmp_path, CLEAN.partition("\n")[2], columns=[2])
    np.testing.assert_array_equal(run.xs, [[-2], [1000], [4]])
    run = read(tmp_path, "86\n141\n95\n", step=2)
    np.testing.assert_array_equal(np.c_[run.ts, run.xs], [[0, 86], [2, 141], [4, 95]])


def test_the_decimal_mark_can_be_given(tmp_path):
    text = "t;x\n0;1,234\n1;2,500\n"
    assert read(tmp_path, text, decimal=",").xs[0, 0] == 1.234
    assert read(tmp_path, text, decimal=".").xs[0, 0] == 1234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of numbers"),
        ("t;x\n0;1,234\n1;2,500\n", "decimals or thousands"),
        ("a,b\n1,2\n2,3\n", "which column holds the times"),
        (CLEAN + "0.7,1,1\n", "line 5 is missing, or not after"),
        (CLEAN + "2,1\n", "line 5 has 2 cells"),
        (CLEAN.replace("0.5", "#REF!"), "line 3 has '#REF!'"),
        (CLEAN.replace("0.25", "oops"), "line 4 has 'oops'"),
        ("t,x\n0,1,5\n1,2,5\n", "header on line 1 has 2 names"),
        ("date,x\n01/02/2024,1\n02/02/2024,2\n", "year-month-day"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_file_names_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "shape", "last"),
    [
        ("hudson-bay-lynx-hare.csv", (21, 2), 1920),
        ("vonKarman_a.dat", (3000, 9), 299.9),
        ("single_pendulum.csv", (55001, 2), 55),
    ],
)
def test_public_tables(public_data, name, shape, last):
    run = jsi.read(public_data / "data" / name)
    assert (run.xs.shape, run.ts[-1]) == (shape, pytest.approx(last))
