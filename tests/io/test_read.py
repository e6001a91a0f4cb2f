import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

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
        CLEAN.replace("t,x,y", "Time (s),x (m),y [m/s]"),
        CLEAN.replace("1e3", "1\xa0000"),
        CLEAN.replace("t,", "T,"),
        CLEAN.replace("y\n", "y\nseconds,m,m\n# checked, twice, today\n"),
        "Sample rate,2\n" + CLEAN,
        CLEAN.replace("\n", ",a,b,c,d\n"),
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


@pytest.mark.parametrize(
    ("text", "options", "names", "xs"),
    [
        ("x,v\nm,m/s\n1,2\n3,4\n", {}, ("x", "v"), [[1, 2], [3, 4]]),
        ("x,y\n# checked, twice\n1,2\n3,4\n", {}, ("x", "y"), [[1, 2], [3, 4]]),
        ("T,x\n1,2\n3,4\n", {}, ("T", "x"), [[1, 2], [3, 4]]),
        ("x\n1,5\n2,25\n", {"decimal": ","}, ("x",), [[1.5], [2.25]]),
        (",0,1\n0,1,2\n1,3,4\n", {}, ("x0", "x1"), [[1, 2], [3, 4]]),
        ("a,b,c\n,1,2\n,3,4\n", {"columns": [1]}, ("b",), [[1], [3]]),
        ("x,y,site,by\n1,,A,B\n3,4,A,B\n", {}, ("x", "y"), [[1, np.nan], [3, 4]]),
        ("z\n(1+2j)\n3j\n", {}, ("z",), [[1 + 2j], [3j]]),
    ],
)
def test_files_with_a_step(tmp_path, text, options, names, xs):
    run = read(tmp_path, text, step=1, **options)
    assert run.names == names
    np.testing.assert_array_equal(run.xs, xs)


@pytest.mark.parametrize(
    ("text", "message"),
    [("x,y\n1,1\n,\n3,3\n", "line 3 is empty"), ("t,x\n0,1\n1,1\n5,1\n", "leave out")],
)
def test_a_step_is_refused_where_it_could_be_wrong(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, step=1)


def test_the_decimal_mark_can_be_given(tmp_path):
    text = "t;x\n0;1,234\n1;2,500\n"
    assert read(tmp_path, text, decimal=",").xs[0, 0] == 1.234
    assert read(tmp_path, text, decimal=".").xs[0, 0] == 1234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of numbers"),
        ("t;x\n0;1,234\n1;2,500\n", "decimals or thousands"),
        ("Zeit,T\n0,1\n1,2\n2,3\n", "which column holds the times"),
        ("a,b\n1,2\n2,3\n", "which column holds the times"),
        (CLEAN + "0.7,1,1\n", "line 5 is missing, or not after"),
        (CLEAN + "2,1\n", "line 5 has 2 cells"),
        (CLEAN.replace("0.5", "#REF!"), "line 3 has '#REF!'"),
        (CLEAN.replace("0.25", "oops"), "line 4 has 'oops'"),
        ("t,x\n0,1,5\n1,2,5\n", "header on line 1 has 2 names"),
        ("date,x\n01/02/2024,1\n02/02/2024,2\n", "day or its month first"),
        ("date,x\n2024-02-28,1\n2024-02-30,2\n", "line 3 has the date"),
        ("t,x,case\n0,1,1\n1,2,1\n0,3,2\n", "name it with `trial`"),
        ("t,x,run\n0,1,a\n1,2,\n", "line 3 has no label"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_file_names_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "layout",
    ["%Y%m%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d/%m/%y", "%d %b %Y", '"%B %d, %Y"'],
)
def test_dates_that_can_be_read_in_only_one_way(tmp_path, layout):
    days = pd.date_range("2024-02-11", periods=3).strftime(layout)
    run = read(tmp_path, "date,x\n" + "".join(f"{day},1\n" for day in days))
    np.testing.assert_array_equal(run.ts, [0, 86400, 172800])


def test_doubts_are_settled_by_arguments(tmp_path):
    text = "date,x\n01/02/2024,1\n02/02/2024,2\n"
    assert read(tmp_path, text, date_format="%m/%d/%Y").ts[1] == 31 * 86400
    assert read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16").names == ("x", "y")
    assert read(tmp_path, "time,x\n9:59:59,1\n10:00:00.5,2\n").ts[1] == 1.5


@pytest.mark.parametrize(("label", "options"), [("Trial", {}), ("k", {"trial": "k"})])
def test_a_column_of_labels_splits_trials(tmp_path, label, options):
    text = f"{label},t,x\n7,0,1\n2,0,4\n7,1,2\n2,1,5\n7,2,3\n"
    first, second = read(tmp_path, text, **options)
    assert first.names == second.names == ("x",)
    np.testing.assert_array_equal(np.c_[first.ts, first.xs], [[0, 1], [1, 2], [2, 3]])
    np.testing.assert_array_equal(np.c_[second.ts, second.xs], [[0, 4], [1, 5]])


def test_a_workbook(tmp_path):
    frame = pd.DataFrame(np.array(XS) / 3, columns=["x", "y"])
    frame.insert(0, "Date", pd.date_range("2024-01-01", periods=3))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame([["A title"]]).to_excel(book, header=False, index=False)
        frame.to_excel(book, startrow=2, startcol=1, index=False)
        frame[:2].to_excel(book, sheet_name="short", index=False)
    with pytest.raises(ValueError, match="Choose one with `sheet`"):
        jsi.read(tmp_path / "a.xlsx")
    run = jsi.read(tmp_path / "a.xlsx", sheet=0)
    assert run.names == ("x", "y")
    np.testing.assert_array_equal(run.ts, [0, 86400, 172800])
    np.testing.assert_allclose(run.xs, np.array(XS) / 3, rtol=1e-15)
    assert len(jsi.read(tmp_path / "a.xlsx", sheet="short").ts) == 2


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_named_arrays(tmp_path, suffix):
    def stored(arrays, **options):
        path = tmp_path / f"a.{suffix}"
        savemat(path, arrays) if suffix == "mat" else np.savez(path, **arrays)
        return jsi.read(path, **options)

    ts, (x, y) = [0, 0.5, 1], np.transpose(XS)
    run = stored({"x": x, "time": ts, "y": y, "gain": 2})
    assert run.names == ("x", "y")
    np.testing.assert_array_equal(np.c_[run.ts, run.xs], np.c_[ts, XS])
    np.testing.assert_array_equal(stored({"t": ts, "u": [x, y], "x": [1, 2]}).xs, XS)
    np.testing.assert_array_equal(stored({"x": x, "y": y}, step=0.5).ts, ts)
    square = {"t": ts, "u": [x, y, y]}
    np.testing.assert_array_equal(stored(square, axis=1).xs[:, :2], XS)
    for arrays, message in [
        (square, "with `axis`"),
        ({"x": x, "y": y}, "with `step`"),
        ({"t": [0, 1, 1], "x": x}, "index 2 is missing, or not after"),
    ]:
        with pytest.raises(ValueError, match=message):
            stored(arrays)


def test_a_lone_matrix_is_a_table_with_no_header(tmp_path):
    table = np.c_[np.arange(5) / 2, np.eye(5, 2)]
    np.save(tmp_path / "a.npy", table)
    np.save(tmp_path / "b.npy", table.T)
    for run in jsi.read(tmp_path / "a.npy"), jsi.read(tmp_path / "b.npy", axis=1):
        np.testing.assert_array_equal(np.c_[run.ts, run.xs], table)
    with pytest.raises(ValueError, match="`axis`"):
        jsi.read(tmp_path / "b.npy")


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "xlsx"])
@pytest.mark.parametrize("content", [b"", CLEAN.encode() * 9, b"PK\x03\x04 cut short"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, suffix, content):
    (tmp_path / f"a.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match="no sound"):
        jsi.read(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("name", "step", "shape", "last"),
    [
        ("hudson-bay-lynx-hare.csv", None, (21, 2), 1920),
        ("vonKarman_a.dat", None, (3000, 9), 299.9),
        ("single_pendulum.csv", None, (55001, 2), 55),
        ("double_pendulum.csv", None, (80001, 4), 80),
        ("santafe_laser.txt", 1, (10093, 1), 10092),
        ("SNLS80mV.mat", 2, (131072, 2), 262142),
        ("burgers.mat", None, (101, 256), 10),
        ("kdv.mat", None, (201, 512), 20),
        ("kuramoto_sivishinky.mat", None, (251, 1024), 100),
        ("nls.mat", None, (501, 512), np.pi),
        ("harmonic_osc.mat", None, (401, 512), 10),
    ],
)
def test_public_data(public_data, name, step, shape, last):
    run = jsi.read(public_data / "data" / name, step=step)
    assert (run.xs.shape, run.ts[-1]) == (shape, pytest.approx(last))
