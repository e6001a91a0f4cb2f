"""A record's lifting, factorisation and ranks: what both estimators start from."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from ..core import Records, is_traced, namespace
from ..features import Basis
from ._galerkin import Subspace, factor, numerical_rank, truncate
from ._lifting import Lifting
from ._noise import Diagnosis, diagnose
from ._pairs import Pairs, find_pairs, flat_parts
from ._scaling import unit_free_scale


def clean_cut(records: Records) -> float:
    """The cut on the singular values of clean data."""
    return max(1e-8, records.precision)


class Decomposition:
    """The SVD of a lifted record. With no `tol`, its terms are scaled first."""

    def __init__(
        self,
        records: Records,
        basis: Basis | None,
        tol: float | None,
        delays: int = 0,
        any_step: bool = False,
    ) -> None:
        self.cut = clean_cut(records) if tol is None else tol
        self.pairs = find_pairs(records, any_step=any_step)
        self.lifting = _lift(records, basis, self.pairs)
        if tol is None:
            scale = unit_free_scale(self.lifting, self.pairs.paired, basis)
            self.lifting = dataclasses.replace(self.lifting, scale=scale)
        if delays:
            self.pairs = find_pairs(records, delays)
            self.lifting = dataclasses.replace(
                self.lifting, present=self.pairs.present, delays=delays
            )
        self.core, self.factored = factor(self.lifting, self.pairs, self.cut)
        self.rank = numerical_rank(self.factored, self.cut)

    def failures(self) -> dict[str, Bool[ArrayLike, ""]]:
        """For a `Status`."""
        xp = namespace(self.factored)
        return {
            "`data` has no two consecutive snapshots without a missing value, beyond "
            "those that `delays` and `inputs` use up. Give a longer record.": (
                self.pairs.paired.sum() <= self.pairs.inputs.shape[1]
            ),
            "A term of `library` is infinite or undefined at some state, or the data "
            "overflow.": ~xp.asarray(self.factored.sound),
            "`inputs` repeat a combination of the terms, as under pure feedback, so "
            "their effects cannot be told apart.": ~xp.asarray(self.factored.separable),
            "`data` is zero throughout, so it has no modes.": self.rank == 0,
        }

    @functools.cached_property
    def whole(self) -> Subspace:
        """Every direction above the cut."""
        return self._truncate(self.rank, self.lifting.shape[1])

    @functools.cached_property
    def diagnosis(self) -> Diagnosis:
        """How much of `whole` is noise, if the terms are the state itself."""
        pairs = self.pairs.paired.sum() - self.pairs.inputs.shape[1]
        values, columns = self.factored.svd.values, self.lifting.shape[1]
        found = diagnose(self.whole.pencil, values, pairs, columns, self.cut)
        return found if is_traced(found) else jax.device_get(found)

    def leading(self, rank: Int[Array, ""], most: int | None) -> Subspace:
        """The first `rank` directions, but at most `most`."""
        bound = most or self.lifting.shape[1]
        rank = namespace(rank).minimum(rank, bound)
        if not is_traced(rank, self.rank) and rank == self.rank:
            return self.whole
        return self._truncate(rank, bound)

    def _truncate(self, rank: Int[Array, ""], bound: int) -> Subspace:
        return truncate(self.lifting, self.pairs, self.core, self.factored, rank, bound)


def _lift(records: Records, basis: Basis | None, pairs: Pairs) -> Lifting:
    parts = flat_parts(records)
    dtype = np.result_type(*(part.dtype for part in parts), float)
    if basis is None:
        groups, count = None, len(records.names)
    else:
        groups, count = basis.groups, len(basis.terms)
        if any(f.kind == "custom" for term in basis.factors for f in term):
            state = jax.ShapeDtypeStruct((len(records.names),), dtype)
            dtype = jax.eval_shape(lambda x: basis(x), state).dtype
    return Lifting(parts, groups, np.ones(count), pairs.present, 0, dtype.kind == "c")  # pyright: ignore[reportArgumentType]
