"""From what users pass to `Samples`."""

from typing import Any

import numpy as np

from ..core import Records, is_traced, namespace
from ._form import Form
from ._track import Samples


def read_samples(records: Records, derivatives: Any, form: Form) -> Samples:
    """The samples of `records`. All are complex if any are; a map counts its steps."""
    xs, inputs = records.xs, records.inputs
    ts: Any = records.ts
    if derivatives is not None:
        if form.depth > 1:
            raise ValueError(
                "`derivatives` needs `order=1`. Pass the positions and velocities as "
                "`data`, and the velocities and accelerations as `derivatives`."
            )
        derivatives = records.aligned(derivatives, "derivatives")
        if derivatives.shape != xs.shape:
            raise ValueError(
                f"`derivatives` has {derivatives.shape[1]} columns, but `data` has "
                f"{xs.shape[1]} variables."
            )
    if any(
        part is not None and part.dtype.kind == "c"
        for part in (xs, inputs, derivatives)
    ):
        if form.angles:
            raise ValueError("`angles` must be real, but the data are complex.")
        xs = xs.astype(complex)
        derivatives = None if derivatives is None else derivatives.astype(complex)
    if form.discrete or ts is None:
        starts = np.cumsum((0, *records.lengths[:-1]))
        counted = np.arange(len(xs), dtype=float) - np.repeat(starts, records.lengths)
        ts = (
            counted
            if ts is None
            else namespace(ts).where((records.steps == 1).all(), ts, counted)
        )
    return Samples(xs, inputs, ts, derivatives)


def require_distinct(records: Records) -> None:
    """Refuse a variable that is never measured, or that is a copy of another."""
    if is_traced(records.xs, records.inputs):
        return
    seen = dict[bytes, tuple[str, np.ndarray]]()
    columns = (*records.xs.T, *records.inputs.T)
    for name, column in zip(records.names + records.input_names, columns, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"{name!r} is NaN at every sample. Drop that variable.")
        sample = column[:: 1 + len(column) // 1000]
        twin, other = seen.setdefault(sample.tobytes(), (name, column))
        varies = (sample != sample[0]).any()
        if twin != name and varies and np.array_equal(column, other, equal_nan=True):
            raise ValueError(
                f"{name!r} is a copy of {twin!r}, so no equation can tell them apart. "
                "Drop one of them."
            )
