"""A system as a function of one real vector: the changes in what is to be fitted."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from ...core import as_inexact, is_traced, namespace, settle
from ...features import Basis
from ...features._custom import _Functions
from .._assessment import Assessment
from .._model import Model

# Larger arrays are taken for a network's weights, which share their units.
_LARGEST_LIST = 16


@final
class Family(eqx.Module):
    """The systems that differ from a given one in their parameters.

    The *entries* are the fitted arrays end to end, each with its real parts first.

    Attributes:
        arrays, others, structure: The given system, flattened.
        copies: For each fitted array, the positions of the leaves that hold it.
        ties: For a model with constraints, the directions in which its coefficients can
            move. Their amounts then stand in for the coefficients as the first entries.
        slots: The entry that each parameter changes.
        free: False for a parameter that is only there to keep a traced size static.
        pools: Parameters with the same number here are damped alike.
        sizes: Each parameter's order of magnitude.
    """

    arrays: tuple[Any, ...]
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)
    copies: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    ties: Float[Array, "entry direction"] | None
    slots: Int[Array, " parameter"]
    free: Bool[Array, " parameter"]
    pools: Int[Array, " parameter"]
    sizes: Float[Array, " parameter"]

    def __call__(self, changes: Float[Array, " parameter"]) -> Any:
        """The system whose parameters have changed by this much."""
        moves = self._split(self._spread(changes * self.free))
        if self.ties is not None:
            moves[0] = self.ties @ moves[0]
        leaves = [
            other if array is None else array
            for array, other in zip(self.arrays, self.others, strict=True)
        ]
        for positions, move in zip(self.copies, moves, strict=True):
            for position in positions:
                leaves[position] = leaves[position] + _shaped(move, leaves[position])
        return jax.tree.unflatten(self.structure, leaves)

    def errors(self, covariance: Float[Array, "parameter parameter"]) -> Any:
        """The system with standard errors for its fitted arrays, and None elsewhere."""
        xp = namespace(self, covariance)
        variances = self._split(
            self._spread(xp.where(self.free, covariance.diagonal(), 0))
        )
        if self.ties is not None:
            count = self.ties.shape[1]
            finite = xp.nan_to_num(covariance[:count, :count], posinf=0)
            ties = self.ties * self.free[None, :count]
            unknown = xp.abs(ties) @ xp.isinf(variances[0]) > 0
            variances[0] = xp.where(unknown, np.inf, (ties @ finite * ties).sum(axis=1))
        leaves: list[Any] = [None] * len(self.arrays)
        for positions, variance in zip(self.copies, variances, strict=True):
            shape = self.arrays[positions[0]].shape
            total = xp.maximum(variance.reshape(-1, *shape).sum(axis=0), 0)
            for position in positions:
                leaves[position] = xp.asarray(xp.sqrt(total))
        return jax.tree.unflatten(self.structure, leaves)

    @property
    def _counts(self) -> list[int]:
        counts = [_count(self.arrays[positions[0]]) for positions in self.copies]
        return counts if self.ties is None else [self.ties.shape[1], *counts[1:]]

    def _spread(self, values: Float[Array, " parameter"]) -> Float[Array, " entry"]:
        count = sum(self._counts)
        if len(values) == count:
            return values
        if is_traced(self, values):
            return jnp.zeros(count).at[self.slots].set(values, unique_indices=True)
        return np.bincount(self.slots, values, count)  # pyright: ignore[reportReturnType]

    def _split(self, entries: Float[Array, " entry"]) -> list[Array]:
        bounds = itertools.pairwise(np.cumsum([0, *self._counts]))
        return [entries[start:stop] for start, stop in bounds]


def find_family(system: Any, chooser: Callable[[Any], Any] | None) -> Family:
    """The family in which the leaves that `chooser` picks, or else all, can vary."""
    is_model = isinstance(system, Model)
    bare = dataclasses.replace(system, assessment=None) if is_model else system
    leaves, structure = jax.tree.flatten(bare)
    leaves = [
        as_inexact(leaf, "model") if _is_inexact(leaf) else leaf for leaf in leaves
    ]
    positions = jax.tree.unflatten(structure, range(len(leaves)))
    copies = (
        _copies_in(positions, bare) if is_model else [(i,) for i in range(len(leaves))]
    )
    if chooser is not None:
        chosen = set(jax.tree.leaves(chooser(positions)))
        copies = [each for each in copies if chosen & set(each)]
    copies = [
        each for each in copies if _is_inexact(leaves[each[0]]) and leaves[each[0]].size
    ]
    parts = [_describe(leaves[each[0]]) for each in copies]
    ties = None
    if is_model and copies and copies[0] == (positions.coefficients,):
        ties, parts[0] = _describe_coefficients(system)
    free, pooled, sizes = (
        namespace(columns).concatenate(columns)
        for columns in zip(*parts, _NONE, strict=True)
    )
    firsts = np.cumsum([0, *(len(part[0]) for part in parts)])
    pools = np.where(
        pooled, np.repeat(firsts[:-1], np.diff(firsts)), np.arange(len(free))
    )
    # Tied amounts keep their places, so that `ties` can be read by position.
    kept = np.ones(len(free), bool) if is_traced(free) or ties is not None else free
    if not kept.any():
        raise ValueError(
            "`model` has nothing to fit. Its parameters must be floats or float "
            "arrays, held in the fields of an Equinox module; for a `Model`, not zero "
            "or known."
        )
    return Family(
        tuple(leaf if eqx.is_array(leaf) else None for leaf in leaves),
        tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves),
        structure,
        tuple(copies),
        ties,
        np.flatnonzero(kept),  # pyright: ignore[reportArgumentType]
        free[kept],
        pools[kept],  # pyright: ignore[reportArgumentType]
        sizes[kept],
    )


_NONE = np.zeros(0, bool), np.zeros(0, bool), np.zeros(0)


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or eqx.is_inexact_array(leaf)


def _count(array: Inexact[Array, "..."]) -> int:
    return array.size * (1 + (array.dtype.kind == "c"))


def _shaped(entries: Float[Array, " entry"], like: Inexact[Array, "..."]) -> Array:
    parts = entries.reshape(-1, *like.shape)
    return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]


def _describe(array: Inexact[Array, "..."]) -> tuple[Any, Any, Any]:
    """Whether each entry of `array` is free, whether it is pooled, and its size."""
    xp, count, pooled = namespace(array), _count(array), array.size > _LARGEST_LIST
    sizes = xp.tile(xp.abs(array).ravel(), count // array.size)
    typical = xp.sqrt(xp.mean(sizes**2))
    sizes = xp.where(pooled | (sizes == 0), xp.where(typical > 0, typical, 1), sizes)
    return np.ones(count, bool), np.full(count, pooled), sizes


def _describe_coefficients(model: Model) -> tuple[Any, tuple[Any, Any, Any]]:
    """`ties`, and the same for the coefficients that are neither zero nor known."""
    coefficients, fitted = as_inexact(model.coefficients, "model"), model.assessment
    xp, rows = namespace(coefficients), len(coefficients)
    repeats = _count(coefficients) // coefficients.size
    sizes = xp.tile(xp.abs(coefficients).ravel(), repeats)
    if fitted is not None and fitted.unknowns.ties is not None:
        ties, free = settle((_directions(fitted), fitted.chosen))
        xp = namespace(ties, sizes)
        sizes = (xp.abs(ties) * sizes[:, None]).max(axis=0)
        return ties, (free & (sizes > 0), np.zeros(len(free), bool), sizes)
    free = (coefficients != 0) & np.isin(np.arange(rows), model.form.fitted(rows))[
        :, None
    ]
    if fitted is not None:
        free = free & (settle(fitted.unknowns.offset) == 0)
    return None, (
        namespace(free).tile(free.ravel(), repeats),
        np.zeros(len(sizes), bool),
        sizes,
    )


@jax.jit
def _directions(fitted: Assessment) -> Float[Array, "entry direction"]:
    def entries(amounts: Array) -> Array:
        flat = fitted.coefficients(amounts).ravel()
        return jnp.concatenate([flat.real, flat.imag]) if fitted.is_complex else flat

    return jax.jacfwd(entries)(jnp.zeros(len(fitted.chosen)))


def _copies_in(positions: Any, model: Model) -> list[tuple[int, ...]]:
    """The coefficients, then each custom term's arrays with their copies."""
    copies = dict[Any, list[int]]()
    for key, table in _custom_tables(positions.basis, model.basis):
        for index, position in enumerate(jax.tree.leaves(table)):
            copies.setdefault((key, index), []).append(position)
    return [(positions.coefficients,), *map(tuple, copies.values())]


def _custom_tables(positions: Basis, basis: Basis) -> Iterator[tuple[Any, Any]]:
    """Each custom table's positions, with a key that only its copies share."""
    terms = iter(basis.factors)
    for places, group in zip(positions.groups, basis.groups, strict=True):
        factors = itertools.chain.from_iterable(itertools.islice(terms, len(group)))
        labels = frozenset(
            factor.label for factor in factors if factor.kind == "custom"
        )
        tables = [table for table in group.tables if isinstance(table, _Functions)]
        found = [table for table in places.tables if isinstance(table, _Functions)]
        for table, place in zip(tables, found, strict=True):
            yield (labels, [each is table for each in tables].index(True)), place
