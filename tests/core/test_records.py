import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from jaxsysid import Trajectory
from jaxsysid.core import Status, read_records

XS = np.arange(12.0).reshape(6, 2)
TS = np.arange(6) / 2


@pytest.mark.parametrize(
    ("data", "t"),
    [
        (XS, 0.5),
        (XS, TS),
        (XS, TS[:, None]),
        (XS.tolist(), TS.tolist()),
        (XS.astype(int), np.timedelta64(500, "ms")),
        (XS.astype("f4")[None], pd.Timedelta("500ms")),
        ([XS], [TS]),
        (Trajectory(TS, XS), None),
        (Trajectory(9 * TS, XS), 0.5),
        (pd.DataFrame(XS, index=TS), None),
        (pd.DataFrame(XS).astype("Int64"), pd.Series(TS)),
        (pd.DataFrame(XS, index=pd.to_timedelta(TS, "s")), None),
        (
            pd.DataFrame(XS, pd.date_range("2020", periods=6, freq="500ms", tz="CET")),
            None,
        ),
    ],
)
def test_every_form_reads_alike(data, t):
    records = read_records(data, t)
    assert records.xs.dtype == np.float64
    np.testing.assert_array_equal(records.xs, XS)
    np.testing.assert_array_equal(records.ts, TS)
    assert (records.names, records.lengths) == (("x0", "x1"), (6,))


def test_trials_keep_their_ends():
    records = read_records([XS, XS[:3]], [0.5, 10 + TS[:3] * 4])
    assert records.lengths == (6, 3)
    np.testing.assert_array_equal(records.steps, [0.5] * 5 + [2] * 2)


def test_a_batched_trajectory_of_scalars_is_several_trials():
    run = jax.vmap(lambda rate: Trajectory(TS, rate * TS))(np.array([1.0, 2.0, 3.0]))
    records = read_records(run)
    assert (records.lengths, records.xs.shape) == ((6, 6, 6), (18, 1))


def test_frames_are_aligned_by_name():
    frame = pd.DataFrame(XS, columns=["a", "b"])
    records = read_records(
        [frame, frame[["b", "a"]]], 1, inputs=pd.Series(TS, name="v")
    )
    assert (records.names, records.input_names) == (("a", "b"), ("v",))
    np.testing.assert_array_equal(records.xs, np.vstack([XS, XS]))
    np.testing.assert_array_equal(records.inputs[:, 0], np.tile(TS, 2))


def test_masked_and_complex_values():
    xs = read_records(np.ma.masked_equal(XS * 1j, 3j), 1).xs
    assert xs[1, 0] == 2j
    assert np.isnan(xs).sum() == 1


def test_a_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "xs.npy", XS.astype("f4"))
    stored = np.load(tmp_path / "xs.npy", mmap_mode="r")
    assert np.shares_memory(read_records(stored, 1).parts[0], stored)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (XS, {}, "`t` is missing"),
        (pd.DataFrame(XS), {}, "`t` is missing"),
        (XS, {"t": 0}, "positive"),
        (XS, {"t": TS[::-1]}, "increase strictly"),
        (XS, {"t": [0, 1, 1, 2, 3, 4]}, "row 2 has 1 after 1"),
        (XS, {"t": [0, 1, np.nan, 2, 3, 4]}, "not finite at row 2"),
        (XS.T, {"t": TS}, "Transpose"),
        (XS[None, None], {"t": 1}, "must be \\(time,\\)"),
        ([], {"t": 1}, "empty"),
        ([XS, XS[:, :1]], {"t": 1}, "has 1 variables"),
        (np.where(XS == 5, np.inf, XS), {"t": 1}, "infinite at row 2, column 1"),
        ("data.csv", {"t": 1}, "must hold numbers, not str"),
        (pd.DataFrame({"a": ["1", "x"]}), {"t": 1}, "Column 'a'"),
        (XS, {"t": 1, "names": ["a"]}, "1 entries"),
        (XS, {"t": 1, "names": ["a", "a"]}, "named 'a'"),
        (XS, {"t": 1, "inputs": TS[:5]}, "one row for each sample"),
    ],
)
def test_bad_input_names_its_cause(data, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_records(data, **arguments)


def test_traced_failures_spoil_only_their_member():
    def check(xs, ts):
        return Status.of(read_records(xs, ts).failures())

    xs = np.stack([XS, XS + np.inf, XS])
    status = jax.jit(jax.vmap(check))(xs, np.stack([TS, TS, -TS]))
    np.testing.assert_array_equal(status.ok, [True, False, False])
    with pytest.raises(ValueError, match=r"infinity.*increase"):
        status.throw()


def test_single_precision_mode_is_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="64-bit"):
        read_records(XS, 1)


def test_the_import_is_light():
    heavy = "{'matplotlib', 'pandas', 'sympy', 'networkx'}"
    program = f"import sys, jaxsysid; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_xarray_objects_carry_their_times_trials_and_names():
    values, ts = np.arange(24.0).reshape(2, 3, 4), np.arange(4) / 2
    coordinates = {"state": ["p", "q"], "time": ts}
    array = xr.DataArray(values, dims=["state", "trial", "time"], coords=coordinates)
    for data in array, array.to_dataset("state").assign(gain=2):
        records = read_records(data)
        assert (records.names, records.lengths) == (("p", "q"), (4, 4, 4))
        np.testing.assert_array_equal(records.xs, values.reshape(2, 12).T)
        np.testing.assert_array_equal(records.ts, np.tile(ts, 3))
    with pytest.raises(ValueError, match='named "time"'):
        read_records(array.rename(time="frame"))
    with pytest.raises(ValueError, match="`t` is missing"):
        read_records(array.drop_vars("time"))


def test_stacked_trials_are_not_joined():
    frame = pd.concat({trial: pd.DataFrame({"x": [1, 2]}) for trial in "ab"})
    with pytest.raises(ValueError, match="trials as a list"):
        read_records(frame, 1)
