"""The one reader of `(data, t)`, for every fitting function."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from ._checks import as_inexact, require_x64
from ._sources import Source, read_source, require_no_infinity, split
from ._times import read_times
from ._tracing import is_traced, namespace
from ._trajectory import default_names


@dataclasses.dataclass(frozen=True)
class Records:
    """Trials laid end to end. Arrays are NumPy's unless they are traced.

    Attributes:
        parts: The states as they were given, `(trial, time, state)` each: neither
            copied nor promoted, so a memory-mapped array stays on its disk.
        ts: The time of each sample, if there are times.
        inputs: The inputs at each sample; it has no columns if there are none.
    """

    parts: tuple[Any, ...]
    ts: Float[Array, " sample"] | None
    inputs: Inexact[Array, "sample input"]
    names: tuple[str, ...]
    input_names: tuple[str, ...]

    @functools.cached_property
    def xs(self) -> Inexact[Array, "sample state"]:
        """Every state, in double precision. NaN marks a missing value."""
        return as_inexact(_join(self.parts), "data")

    @functools.cached_property
    def lengths(self) -> tuple[int, ...]:
        """The number of samples in each trial."""
        return tuple(n for part in self.parts for n in [part.shape[1]] * len(part))

    @functools.cached_property
    def trial(self) -> Int[np.ndarray, " sample"]:
        """The trial that each sample belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def precision(self) -> float:
        """The relative rounding error of the type that the states came in."""
        types = [part.dtype for part in self.parts if part.dtype.kind in "fc"]
        return max(float(np.finfo(dtype).eps) for dtype in [*types, np.float64])

    @functools.cached_property
    def steps(self) -> Float[Array, " pair"]:
        """The time from each sample to the next one in its trial."""
        assert self.ts is not None
        return namespace(self.ts).diff(self.ts)[np.diff(self.trial) == 0]

    def failures(self, ordered: bool = True) -> dict[str, Bool[ArrayLike, ""]]:
        """For a `Status`: the checks that could not be made on traced values."""
        failures = {}
        if is_traced(self.parts, self.inputs):
            xp = namespace(self.parts, self.inputs)
            infinite = xp.isinf(self.xs).any() | xp.isinf(self.inputs).any()
            failures["`data` or `inputs` holds an infinity."] = infinite
        if ordered and is_traced(self.ts):
            increasing = ((self.steps > 0) & (self.steps < np.inf)).all()
            failures["`t` must be finite and increase strictly."] = ~increasing
        return failures

    def aligned(self, values: Any, argument: str) -> Inexact[Array, "sample column"]:
        """Further values with one row for each sample, laid out like `xs`."""
        return _align(values, self.parts, argument)[0]


def read_records(
    data: Any,
    t: Any = None,
    *,
    names: Sequence[str] | None = None,
    inputs: Any = None,
    input_names: Sequence[str] | None = None,
    timed: bool = True,
    ordered: bool = True,
) -> Records:
    """Check and lay out the data of a fitting function.

    Args:
        data: A `Trajectory`; an array `(time,)`, `(time, state)` or
            `(trajectory, time, state)`; a Series or DataFrame; or a list of these.
        t: The step, the times, or a list of these. It overrides the data's own times.
            Dates and durations become seconds.
        names: The states' names; by default the data's own, else `x0, x1, ...`.
        inputs: `(time, input)` values in any of the forms of `data`.
        input_names: The inputs' names; by default their own, else `u0, u1, ...`.
        timed: Whether times are required.
        ordered: Whether times must increase.
    """
    require_x64()
    sources, own_names = _read_all(data, "data")
    parts = tuple(source.values for source in sources)
    times = read_times(t, sources, ordered)
    if timed and times is None:
        raise ValueError(
            "`t` is missing and the data carry no times. Pass the step, as in "
            "`t=0.01`, or the array of times."
        )
    ts = None if times is None else _join([each[..., None] for each in times])[:, 0]
    if inputs is None:
        samples = sum(part.shape[0] * part.shape[1] for part in parts)
        inputs, own_input_names = np.zeros((samples, 0)), None
    else:
        inputs, own_input_names = _align(inputs, parts, "inputs")
    names = _choose_names(names, own_names, parts[0].shape[2], "x", "names")
    input_names = _choose_names(
        input_names, own_input_names, inputs.shape[1], "u", "input_names"
    )
    if len({*names, *input_names}) < len(names) + len(input_names):
        repeated = Counter(names + input_names).most_common(1)[0][0]
        raise ValueError(
            f"Two variables are named {repeated!r}. Give distinct `names`."
        )
    return Records(parts, ts, inputs, names, input_names)


def _read_all(data: Any, argument: str) -> tuple[list[Source], tuple[str, ...] | None]:
    """The sources in `data`, with their columns in one order, and those names."""
    sources = [read_source(member, argument) for member in split(data)]
    names = next((source.names for source in sources if source.names), None)
    width = sources[0].values.shape[2]
    for index, source in enumerate(sources):
        if not source.values.size:
            raise ValueError(f"`{argument}` is empty, or holds an empty trajectory.")
        if source.values.shape[2] != width:
            raise ValueError(
                f"Member {index} of `{argument}` has {source.values.shape[2]} "
                f"variables, but the first has {width}. Time must be the first axis."
            )
        if names and source.names and source.names != names:
            if sorted(source.names) != sorted(names):
                raise ValueError(
                    f"Member {index} of `{argument}` has the variables {source.names}, "
                    f"but an earlier one has {names}."
                )
            order = np.array([source.names.index(name) for name in names])
            sources[index] = Source(source.values[..., order], source.times, names)
        require_no_infinity(source.values, argument)
    return sources, names


def _join(parts: Sequence[Any]) -> Any:
    rows = [part.reshape(-1, part.shape[2]) for part in parts]
    return rows[0] if len(rows) == 1 else namespace(rows).concatenate(rows)


def _align(
    values: Any, parts: Sequence[Any], argument: str
) -> tuple[Any, tuple[str, ...] | None]:
    sources, names = _read_all(values, argument)
    given = [source.values for source in sources]
    wanted = [n for part in parts for n in [part.shape[1]] * len(part)]
    found = [n for part in given for n in [part.shape[1]] * len(part)]
    if len(found) == 1 and found * len(wanted) == wanted:
        given = [namespace(given).repeat(given[0], len(wanted), axis=0)]
    elif found != wanted:
        raise ValueError(
            f"`{argument}` needs one row for each sample of `data`, but its "
            f"trajectories have {found[:8]} rows and those of `data` have {wanted[:8]}."
        )
    return as_inexact(_join(given), argument), names


def _choose_names(
    given: Sequence[str] | None,
    own: tuple[str, ...] | None,
    count: int,
    prefix: str,
    argument: str,
) -> tuple[str, ...]:
    if given is None:
        return own or default_names(count, prefix)
    if isinstance(given, str) and count == 1:
        return (given,)
    if len(given) != count:
        raise ValueError(
            f"`{argument}` has {len(given)} entries, but there are {count} variables. "
            "Variables are columns, and time runs down the rows."
        )
    return tuple(map(str, given))
