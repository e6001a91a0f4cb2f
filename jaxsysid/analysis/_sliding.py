"""Refitting equations over a sliding window, to show how their coefficients move."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact

from ..core import (
    Trajectory,
    as_count,
    is_traced,
    namespace,
    progress,
    read_records,
    require_memory,
    under_jit,
)
from ..equations import Model, identify, identify_map
from ..features import Library, Polynomial, Time
from ._arguments import position

# Fewer windows than this are fitted sooner than their batch would be compiled.
_WORTH_COMPILING = 512
_CUBIC = Polynomial(3)


class SlidingFit(eqx.Module):
    """One model for each window of a record.

    Attributes:
        times: The middle of each window.
        coefficients, standard_errors, adequate: As for `Model`.
        ok: False for a window that could not be fitted; its coefficients are NaN.
    """

    times: Float[Array, "*batch window"]
    coefficients: Inexact[Array, "*batch window state term"]
    standard_errors: Float[Array, "*batch window state term"]
    adequate: Bool[Array, "*batch window"]
    ok: Bool[Array, "*batch window"]
    template: Model = eqx.field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        """The states, one for each equation."""
        return self.template.names

    @property
    def terms(self) -> tuple[str, ...]:
        """The library's terms."""
        return self.template.terms

    def series(self, state: str, term: str) -> tuple[Array, Array]:
        """One coefficient in each window, and its standard error."""
        place = position(state, self.names, "state"), position(term, self.terms, "term")
        return self.coefficients[..., *place], self.standard_errors[..., *place]

    def model(self, window: int) -> Model:
        """The model of one window, such as −1 for the latest."""
        values = self.coefficients[..., window, :, :]
        return eqx.tree_at(lambda model: model.coefficients, self.template, values)

    def __str__(self) -> str:
        if is_traced(self) or self.times.ndim > 1 or not self.ok.any():
            return repr(self)
        values = np.asarray(self.coefficients)[np.asarray(self.ok)]
        lines = [
            f"{len(values)} of {len(self.times)} windows fitted, from "
            f"t = {self.times[0]:.6g} to {self.times[-1]:.6g}",
            f"{'equation':10}{'term':12}{'first':>11}{'last':>11}  windows",
        ]
        for state, term in np.argwhere(values.any(axis=0)):
            series = values[:, state, term]
            lines.append(
                f"{self.names[state]:10}{self.terms[term]:12}{series[0]:11.4g}"
                f"{series[-1]:11.4g}  {np.count_nonzero(series)}"
            )
        return "\n".join(lines)


def sliding_fit(
    data: Any,
    t: Any = None,
    *,
    window: int,
    stride: int | None = None,
    library: Library = _CUBIC,
    discrete: bool = False,
    inputs: Any = None,
    names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    **options: Any,
) -> SlidingFit:
    """`identify` on each window of one record. The last window ends with the record.

    Each coefficient may change linearly within a window, where its drift would
    otherwise call in false terms. The result is its value at the window's middle.

    The windows are one `vmap`. A plain call with a few of them fits each in turn, which
    gives the same models sooner than that batch would compile.

    Args:
        data, t, library, inputs, names, input_names: As for `identify`.
        window: The samples in a window.
        stride: The samples from one window to the next; by default half a window.
        discrete: Whether to fit a map, with `identify_map`. It then needs no `t`.
        options: Further arguments of `identify`, such as `prior` or `order`.
    """
    records = read_records(
        data, t, names=names, inputs=inputs, input_names=input_names, timed=not discrete
    )
    if not isinstance(library, Library):
        raise TypeError(f"`library` must be one of `jsi.features`, not {library!r}.")
    leaves = jax.tree.leaves(library, is_leaf=lambda part: isinstance(part, Time))
    if any(isinstance(part, Time) for part in leaves):
        raise ValueError("`library` must have no terms in time: the windows follow it.")
    window, length = as_count(window, "window", 2), len(records.xs)
    stride = window // 2 if stride is None else as_count(stride, "stride", 1)
    if len(records.lengths) > 1 or window > length:
        raise ValueError(
            f"`data` must be one record of at least `window` = {window} samples, but "
            f"it has lengths {records.lengths[:8]}."
        )
    starts = np.arange(length - window, -1, -stride)[::-1]
    require_memory(
        16 * len(starts) * window * (records.xs.shape[1] + records.inputs.shape[1] + 2),
        f"Fitting {len(starts):,} windows",
        "Use a longer `stride`.",
    )
    ts = np.arange(length, dtype=float) if records.ts is None else records.ts
    rows = starts[:, None] + np.arange(window)
    times: Any = (ts[starts] + ts[starts + window - 1]) / 2
    # A map's time counts its steps.
    clocks = (
        rows - rows.mean(axis=1, keepdims=True)
        if discrete
        else ts[rows] - times[:, None]
    )
    options = options | {"library": library * Time(1)}
    windows = clocks, records.xs[rows], records.inputs[rows]

    def fit(ts: Any, xs: Any, us: Any) -> Model:
        known = {"inputs": us, "input_names": records.input_names} if us.size else {}
        record = Trajectory(ts, xs, records.names)
        return (identify_map if discrete else identify)(record, **known, **options)

    if is_traced(windows, options) or under_jit() or len(starts) >= _WORTH_COMPILING:
        models = jax.vmap(fit)(*windows)
        last = jax.tree.map(lambda leaf: leaf[-1], models)
        parts = _summary(models)
    else:
        last, parts = _fit_in_turn(fit, windows)
    time = (last.basis.variables.size,)
    steady = [
        index
        for index, term in enumerate(last.basis.factors)
        if all(factor.variables != time for factor in term)
    ]
    values, errors = (part[..., np.array(steady)] for part in parts[:2])
    template = dataclasses.replace(
        last, coefficients=values[-1], basis=last.basis.select(steady), assessment=None
    )
    return SlidingFit(times, values, errors, *parts[2:], template=template)


def _summary(model: Model) -> tuple[Any, Any, Any, Any]:
    xp = namespace(model)
    errors = xp.where(model.ok[..., None, None], model.standard_errors, np.nan)
    return model.coefficients, errors, model.adequate, model.ok


def _fit_in_turn(fit: Any, windows: tuple) -> tuple[Model, Any]:
    """The last model and the summaries. A fault is raised if no window escapes it."""
    fits: list[Model | ValueError] = []
    for index in progress(range(len(windows[0])), "windows"):
        try:
            fits.append(fit(*(part[index] for part in windows)))
        except ValueError as error:
            fits.append(error)
    models = [model for model in fits if isinstance(model, Model)]
    if not models:
        raise fits[0]  # pyright: ignore[reportGeneralTypeIssues]
    blank = *(part * np.nan for part in _summary(models[0])[:2]), False, False
    summaries = (_summary(each) if isinstance(each, Model) else blank for each in fits)
    return models[-1], [np.stack(part) for part in zip(*summaries, strict=True)]
