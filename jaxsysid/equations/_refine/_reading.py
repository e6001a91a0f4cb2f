"""From what users pass to a `Record` with a column for every state."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Inexact

from ...core import Map, Records, as_inexact, default_names, is_traced, namespace
from .._form import Form
from .._identify import _positions
from .._model import Model
from ._record import Record


def state_names(system: Any, records: Records) -> tuple[str, ...]:
    """The system's own names, else the data's."""
    return tuple(getattr(system, "names", None) or records.names)


def read_record(
    system: Any, records: Records, x0: Any, angles: Sequence[str | int]
) -> Record:
    """Lay the measurements out as states of `system`."""
    names = state_names(system, records)
    form = Form(discrete=isinstance(system, Map))
    xs, inputs = records.xs, records.inputs
    if isinstance(system, Model):
        system._require_single()
        system._require_width(inputs.shape[1], inputs=True)
        form = system.form
        xs = xs.astype(np.result_type(xs.dtype, system.coefficients.dtype))
        inputs = inputs[:, _order(records.input_names, system.input_names)]
    form = dataclasses.replace(form, angles=_positions((*form.angles, *angles), names))
    is_complex = xs.dtype.kind == "c"
    if is_complex and form.angles:
        raise ValueError("`angles` must be real, but the data are complex.")
    values = _as_real(_as_states(xs, records.names, names, form.depth), is_complex)
    lengths = np.array(records.lengths)
    last = np.repeat(np.cumsum(lengths) - 1, lengths)
    first = last + 1 - np.repeat(lengths, lengths)
    counted = np.arange(len(xs), dtype=float) - first
    ts = clock = counted if records.ts is None else records.ts
    if form.discrete:
        clock = namespace(ts).where((ts % 1 == 0).all(), ts, counted)
    return Record(
        values,
        ts,  # pyright: ignore[reportArgumentType]
        clock,  # pyright: ignore[reportArgumentType]
        inputs,
        first,  # pyright: ignore[reportArgumentType]
        last,  # pyright: ignore[reportArgumentType]
        None if x0 is None else _as_real(_read_guess(x0, names)[None], is_complex)[0],
        form,
        is_complex,
        stencil=int(lengths[lengths > 1].min(initial=4)),
    )


def _order(given: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    """The positions that put `given` in the order of `wanted`, if it has them all."""
    if set(given) <= set(wanted):
        return np.argsort([wanted.index(name) for name in given])
    return np.arange(len(given))


def _as_states(
    xs: Inexact[Array, "sample variable"],
    given: tuple[str, ...],
    names: tuple[str, ...],
    depth: int,
) -> Inexact[Array, "sample state"]:
    """Place the columns by name, or else in order if they are all there."""
    whole = len(given) in (len(names), len(names) // depth)
    if set(given) <= set(names) and (whole or given != default_names(len(given))):
        measured = given
    elif whole:
        measured = names[: len(given)]
    else:
        raise ValueError(
            f"`data` has the variables {given}, but `model` has the states {names}. "
            "Say which were measured with `names`, or give the others as columns of "
            "NaN."
        )
    xp = namespace(xs)
    places = {name: column for column, name in enumerate(measured)}
    columns = [places.get(name, -1) for name in names]
    return xp.column_stack([xs, np.full(len(xs), np.nan)])[:, np.array(columns)]


def _as_real(values: Inexact[Array, "sample state"], is_complex: bool) -> Array:
    if not is_complex:
        return values
    xp = namespace(values)
    parts = xp.concatenate([values.real, values.imag], axis=1)
    return xp.where(xp.tile(xp.isnan(values), (1, 2)), np.nan, parts)


def _read_guess(x0: Any, names: tuple[str, ...]) -> Inexact[Array, " state"]:
    guess = as_inexact(x0, "x0")
    if guess.shape != (len(names),) or not (
        is_traced(guess) or np.isfinite(guess).all()
    ):
        raise ValueError(
            f"`x0` must hold one finite value for each of the states {names}."
        )
    return guess
