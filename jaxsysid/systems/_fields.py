"""Partial differential equations on a periodic grid, with derivatives by FFT."""

import abc
import dataclasses
import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact

from ..core import Flow, is_traced, namespace


class Jet(NamedTuple):
    """A variable, differentiated `orders` times along each axis of space.

    Attributes:
        variable: Its position in the sequence of states, inputs and coordinates.
    """

    variable: int
    orders: tuple[int, ...]
    conjugate: bool = False


Product = tuple[Jet, ...]


class Waves(NamedTuple):
    """The Fourier modes of a periodic grid. Real fields need half of them."""

    shape: tuple[int, ...]
    lengths: Float[Array, " axis"]
    real: bool

    def forward(self, fields: Inexact[Array, "*n"]) -> Complex[Array, "*modes"]:
        """The amplitudes of the modes, over the last axes."""
        transform = jnp.fft.rfftn if self.real else jnp.fft.fftn
        return transform(fields, axes=range(-len(self.shape), 0))

    def backward(self, spectra: Complex[Array, "*modes"]) -> Inexact[Array, "*n"]:
        """The fields that have these amplitudes."""
        transform = jnp.fft.irfftn if self.real else jnp.fft.ifftn
        return transform(spectra, self.shape, axes=range(-len(self.shape), 0))

    @property
    def numbers(self) -> tuple[np.ndarray, ...]:
        """How many periods of each mode fit along each axis."""
        numbers = [np.rint(np.fft.fftfreq(size) * size) for size in self.shape]
        if self.real:
            numbers[-1] = np.arange(self.shape[-1] // 2 + 1.0)
        return np.ix_(*numbers)

    @property
    def unaliased(self) -> np.ndarray:
        """The modes that the two-thirds rule keeps."""
        pairs = zip(self.numbers, self.shape, strict=True)
        return functools.reduce(operator.and_, (3 * abs(n) < size for n, size in pairs))

    def symbol(self, orders: Iterable[int]) -> Complex[Array, "*modes"]:
        """The factor by which a derivative multiplies each mode."""
        pattern, scale = np.ones((), complex), 1.0
        for axis, (order, n) in enumerate(zip(orders, self.numbers, strict=True)):
            # The shortest wave is a cosine, whose odd derivatives vanish on the grid.
            n = n * (order % 2 == 0 or 2 * abs(n) < self.shape[axis])
            pattern = pattern * 1j**order * (2 * np.pi * n) ** order
            scale = scale / self.lengths[axis] ** order if order else scale
        return jnp.asarray(pattern * scale)


class FieldFlow(Flow):
    """A flow whose state is a field `(*space)`, or several `(field, *space)`.

    `simulate` treats the stiff linear terms of such a flow exactly.
    """

    @abc.abstractmethod
    def equations(self) -> "PeriodicPde":
        """The flow as a sum of terms."""

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "*state"], u: Any = None
    ) -> Inexact[Array, "*state"]:
        equations = self.equations()
        return equations.rates(equations.read_state(x), u)


@final
class PeriodicPde(FieldFlow):
    """∂state/∂t = coefficients @ terms, on a box with periodic sides.

    Attributes:
        terms: Products of the variables and their derivatives.
        velocity: The states, one for each axis, that a pressure keeps divergence-free.
        shape: The points along each axis, or None if any number will do.
    """

    coefficients: Inexact[Array, "state term"]
    lengths: Float[Array, " axis"]
    origins: Float[Array, " axis"]
    terms: tuple[Product, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    input_names: tuple[str, ...] = eqx.field(static=True, default=())
    velocity: tuple[int, ...] = eqx.field(static=True, default=())
    shape: tuple[int, ...] | None = eqx.field(static=True, default=None)

    def equations(self) -> Self:
        return self

    def pruned(self) -> Self:
        """The same equations without the terms that are known to be absent."""
        if is_traced(self.coefficients):
            return self
        coefficients = np.asarray(self.coefficients)
        used = np.flatnonzero(coefficients.any(axis=0))
        terms = tuple(self.terms[index] for index in used)
        return dataclasses.replace(
            self, coefficients=coefficients[:, used], terms=terms
        )

    def read_state(self, x: Any) -> Inexact[Array, "*state"]:
        """One state, from an array or from a dict of its fields."""
        several = len(self.names) > 1
        if isinstance(x, Mapping):
            fields = _by_name(x, self.names, "x0")
            if len({np.shape(field) for field in fields}) > 1:
                raise ValueError("The fields of `x0` must all have the same shape.")
            x = fields if several else fields[0]
        x = namespace(x).asarray(x)
        lead, axes = (len(self.names),) * several, len(self.lengths)
        space = self.shape or x.shape[len(lead) :]
        if x.shape != (*lead, *space) or len(space) != axes:
            wanted = ", ".join(map(str, (*lead, *(self.shape or ["points"] * axes))))
            raise ValueError(
                f"`x0` has shape {x.shape}, but a state of {', '.join(self.names)} has "
                f"shape ({wanted}). For several starts, use `jax.vmap`."
            )
        return x

    def read_inputs(self, inputs: Any, times: int, x0: Array) -> Any:
        """`inputs` as `simulate` takes them, if they are a dict of fields."""
        if not self.input_names and inputs is not None:
            raise TypeError("These equations take no `inputs`.")
        if not isinstance(inputs, Mapping):
            return inputs
        xp, shape = namespace(inputs), (times, *x0.shape[-len(self.lengths) :])
        fields = _by_name(inputs, self.input_names, "inputs")
        try:
            fields = [xp.broadcast_to(xp.asarray(field), shape) for field in fields]
        except ValueError:
            raise ValueError(
                f"Each of `inputs` must have shape {shape}, or {shape[1:]} if steady."
            ) from None
        return xp.stack(fields, axis=1).reshape(times, -1)

    def rates(self, x: Inexact[Array, "*state"], u: Any) -> Inexact[Array, "*state"]:
        """∂x/∂t under the inputs `u`, which are `(input, *space)` in any layout."""
        space = x.shape[-len(self.lengths) :]
        fields = jnp.concatenate([x.reshape(-1, *space), self._inputs(u, space)])
        fields = fields.astype(jnp.result_type(fields, self.coefficients, float))
        waves = Waves(space, self.lengths, not jnp.iscomplexobj(fields))
        spectra = solenoidal(waves.forward(fields), waves, self.velocity)
        rates = (self.linear_part(waves) * spectra[None, : len(self.names)]).sum(axis=1)
        rates += self._products(fields, spectra, waves)
        return waves.backward(solenoidal(rates, waves, self.velocity)).reshape(x.shape)

    def linear_part(self, waves: Waves) -> Complex[Array, "state state *modes"]:
        """The matrix that the linear terms apply to each mode."""
        size = len(self.names)
        columns = [jnp.zeros((size, *waves.unaliased.shape), complex)] * size
        for index, term in enumerate(self.terms):
            if self._is_linear(term):
                symbol = waves.symbol(term[0].orders)
                columns[term[0].variable] += self._times(index, symbol)
        return jnp.stack(columns, axis=1)

    def _is_linear(self, term: Product) -> bool:
        return (
            len(term) == 1
            and term[0].variable < len(self.names)
            and not term[0].conjugate
        )

    def _times(self, term: int, values: Array) -> Inexact[Array, "state ..."]:
        column = self.coefficients[:, term]
        return column.reshape(-1, *[1] * values.ndim) * values[None]

    def _products(self, fields: Array, spectra: Array, waves: Waves) -> Array | float:
        """The spectra of the other terms.

        Aliasing can make nonlinear transport unstable, so it is filtered out of that.
        """

        @functools.cache
        def value(jet: Jet, filtered: bool) -> Array:
            if jet.conjugate:
                return value(jet._replace(conjugate=False), filtered).conj()
            if jet.variable >= len(fields):
                return self._coordinate(jet.variable - len(fields), waves.shape)
            if not (filtered or any(jet.orders)):
                return fields[jet.variable]
            symbol = waves.symbol(jet.orders) * (waves.unaliased if filtered else 1)
            return waves.backward(spectra[jet.variable] * symbol)

        sums = dict[bool, Array]()
        for index, term in enumerate(self.terms):
            if self._is_linear(term):
                continue
            nonlinear = sum(jet.variable < len(self.names) for jet in term) > 1
            filtered = nonlinear and any(any(jet.orders) for jet in term)
            product = jnp.ones(waves.shape, fields.dtype)
            for jet in term:
                product *= value(jet, filtered)
            sums[filtered] = sums.get(filtered, 0) + self._times(index, product)
        return sum(
            waves.forward(total) * (waves.unaliased[None] if filtered else 1)
            for filtered, total in sums.items()
        )

    def _coordinate(self, axis: int, shape: tuple[int, ...]) -> Array:
        shares = np.indices(shape, sparse=True)[axis] / shape[axis]
        return self.origins[axis] + self.lengths[axis] * shares

    def _inputs(self, u: Any, space: tuple[int, ...]) -> Inexact[Array, "input *n"]:
        shape = (len(self.input_names), *space)
        u = jnp.zeros(0) if u is None else jnp.asarray(u)
        if u.size != math.prod(shape):
            raise TypeError(
                f"The equations take the input fields {self.input_names}, so `inputs` "
                f"must be a dict of them, or a function of t that gives shape {shape}."
            )
        return u.reshape(shape)


def solenoidal(
    spectra: Complex[Array, "field *modes"], waves: Waves, velocity: tuple[int, ...]
) -> Complex[Array, "field *modes"]:
    """The spectra, with the gradient part taken out of the fields `velocity`."""
    if not velocity:
        return spectra
    rows, units = np.array(velocity), np.eye(len(velocity), dtype=int)
    k = jnp.stack([waves.symbol(unit).imag for unit in units.tolist()])
    square = (k**2).sum(axis=0)
    along = (k * spectra[rows]).sum(axis=0) / jnp.where(square > 0, square, 1)
    return spectra.at[rows].add(-k * along[None])


def _by_name(fields: Mapping, names: tuple[str, ...], argument: str) -> list[Any]:
    if set(fields) != set(names):
        raise ValueError(
            f"`{argument}` must hold the fields {names}, but has {tuple(fields)}."
        )
    return [fields[name] for name in names]
