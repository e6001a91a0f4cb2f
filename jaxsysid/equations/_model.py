"""Sparse equations as a system that can be simulated, printed, scored and varied."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Real

from ..core import (
    Flow,
    Map,
    Records,
    Status,
    as_count,
    is_traced,
    namespace,
    ratio,
    read_records,
    settle,
)
from ..features import Basis
from ..systems import simulate
from ._angles import TURN
from ._assessment import Assessment
from ._fitting import count_rows, make_rows
from ._form import Form, gather_shifted
from ._printing import as_latex, as_latex_text, as_sympy, as_text, latex_name
from ._reading import read_samples
from ._selection import Subset
from ._track import as_complex

DIGITS = 4
_MOST_RIVALS = 3


class Model(eqx.Module):
    """Equations that are linear in their coefficients: f(x) = coefficients @ terms(x).

    A model is a `Flow` or a `Map`. Under `vmap` every array gains the batch's axes, and
    a member that could not be fitted has NaN coefficients and a `status` that says why.

    Attributes:
        coefficients: One row for each state, and exactly 0 for a term that is absent.
        assessment: What the fit knows beyond them; None if the model was not fitted.
    """

    coefficients: Inexact[Array, "*batch state term"]
    basis: Basis
    form: Form = eqx.field(static=True, default=Form())
    assessment: Assessment | None = eqx.field(default=None, repr=False)

    @abc.abstractmethod
    def _left_side(self, name: str) -> str:
        """What the equation of the state `name` gives."""

    @abc.abstractmethod
    def _equations(self, latex: bool) -> Iterator[tuple[str, str]]:
        """The two sides of each equation that is shown."""

    @abc.abstractmethod
    def _expression(self, row: list[Any]) -> Any:
        """The right-hand side with coefficients `row`, in SymPy."""

    @abc.abstractmethod
    def _refitted(self, subset: Subset) -> tuple[Array, Assessment]:
        """The coefficients and statistics of another choice of terms."""

    @abc.abstractmethod
    def _caveats(self) -> Iterator[str]:
        """The doubts that only this kind of model has."""

    @abc.abstractmethod
    def _rivals(self) -> Iterator[tuple[Bool[np.ndarray, "state term"], ...]]:
        """Terms that the model could lose at no clear cost, and those it would gain."""

    @abc.abstractmethod
    def score(
        self, data: Any, t: Any = None, *, inputs: Any = None
    ) -> Float[ArrayLike, ""]:
        """The share R² of the variance in `data` that the equations explain."""

    @property
    def names(self) -> tuple[str, ...]:
        """The states, one for each equation."""
        return self.basis.variables.states

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that the model is called with."""
        return self.basis.variables.inputs

    @property
    def terms(self) -> tuple[str, ...]:
        """The library's terms, one for each column of `coefficients`."""
        return self.basis.terms

    @property
    def standard_errors(self) -> Float[Array, "*batch state term"]:
        """The coefficients' standard errors, given the choice of terms."""
        return self._fitted.standard_errors

    @property
    def evidence(self) -> Float[Array, "*batch state term"]:
        """The log odds that each term belongs, given the others; 0 if it was fixed."""
        return self._fitted.evidence

    @property
    def misfit(self) -> Float[Array, "*batch"]:
        """χ², by which `alternatives` can be compared."""
        return self._fitted.misfit

    @property
    def adequate(self) -> Bool[Array, "*batch"]:
        """Whether the equations explain the data down to their noise."""
        return self._fitted.adequate

    @property
    def status(self) -> Status:
        """Why a fit under a transform failed; see `status.message`."""
        return self._fitted.status

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the fit succeeded. A plain call raises instead."""
        return self.status.ok

    @property
    def doubts(self) -> tuple[str, ...]:
        """What the data leave open, in sentences. `print` shows them."""
        self._require_single()
        return () if self.assessment is None else tuple(self._doubts(self.assessment))

    def as_dict(self) -> dict[str, dict[str, Any]]:
        """`{state: {term: coefficient}}`, with the non-zero terms only."""
        return {
            name: {term: c for term, c in zip(self.terms, row, strict=True) if c != 0}
            for name, row in self._rows().items()
        }

    def to_sympy(self) -> dict[Any, Any]:
        """`{state's symbol: right-hand side}`. A custom term is a plain symbol."""
        import sympy

        rows = self._rows().items()
        return {sympy.Symbol(name): self._expression(row) for name, row in rows}

    def vary(self, state: str, term: str) -> Callable[[ArrayLike], Self]:
        """The function from a value of one coefficient to the model that has it."""
        for name, known in ((state, self.names), (term, self.terms)):
            if name not in known:
                raise ValueError(f"The model has no {name!r}; choose from {known}.")
        self._require_single()
        chosen = np.outer(np.array(self.names) == state, np.array(self.terms) == term)
        # A pytree, so that every model and coefficient shares one compiled sweep.
        bare = dataclasses.replace(self, assessment=None)
        return jax.tree_util.Partial(_with_coefficient, bare, chosen)

    def alternatives(self, largest: int | None = None) -> dict[int, Self]:
        """The best model found with each number of fitted terms.

        They are fitted to the states as this model denoised them, at its noise levels.

        Args:
            largest: The most terms; by default five more than this model has.
        """
        self._require_single()
        fitted = self._fitted
        largest = int(fitted.chosen.sum()) + 5 if largest is None else largest
        models = dict[int, Self]()
        for size, subset in fitted.by_size(as_count(largest, "largest")).items():
            coefficients, assessment = self._refitted(subset)
            models[size] = dataclasses.replace(
                self, coefficients=coefficients, assessment=assessment
            )
        return models

    def __str__(self) -> str:
        if is_traced(self) or self.coefficients.ndim > 2:
            return repr(self)
        lines = map(" = ".join, self._equations(latex=False))
        return "\n".join([*lines, *(f"Note: {doubt}" for doubt in self.doubts)])

    def _repr_latex_(self) -> str | None:
        if self.coefficients.ndim > 2:
            return None
        lines = list(map(" &= ".join, self._equations(latex=True)))
        lines += [f"&{as_latex_text(doubt)}" for doubt in self.doubts]
        return r"$$\begin{aligned} " + r" \\ ".join(lines) + r" \end{aligned}$$"

    @property
    def _fitted(self) -> Assessment:
        if self.assessment is None:
            raise AttributeError("Only a model as it was fitted has statistics.")
        return self.assessment

    def _doubts(self, fitted: Assessment) -> Iterator[str]:
        if not fitted.status.ok:
            yield fitted.status.message
            return
        if not fitted.decided:
            yield "There are too few samples to check these equations."
            return
        if not fitted.adequate:
            yield "The residual is not noise, so these equations are an approximation."
        if fitted.adequate and not np.any(self.coefficients):
            yield "The data show no dynamics above their noise, as on a record at rest."
        yield from self._caveats()
        # An approximation has rivals without number.
        for lost, gained in itertools.islice(
            self._rivals(), _MOST_RIVALS if fitted.adequate else 0
        ):
            instead = (
                f"from {self._list(gained)}" if gained.any() else "from its absence"
            )
            yield f"The data cannot tell {self._list(lost)} {instead}."

    def _list(self, mask: Bool[np.ndarray, "state term"]) -> str:
        return " and ".join(
            f"{', '.join(np.array(self.terms)[row])} in {self._left_side(name)}"
            for name, row in zip(self.names, mask, strict=True)
            if row.any()
        )

    def _rows(self, fitted_only: bool = False) -> dict[str, list[Any]]:
        self._require_single()
        size, rows = len(self.names), self.coefficients.tolist()
        states = self.form.fitted(size) if fitted_only else range(size)
        return {self.names[state]: rows[state] for state in states}

    def _require_single(self) -> None:
        if self.coefficients.ndim > 2:
            raise ValueError(
                "This is a batch of models. Take one with "
                "`jax.tree.map(lambda leaf: leaf[index], model)`."
            )

    def _require_width(self, width: int, inputs: bool) -> None:
        names, blocks = (
            (self.input_names, len(self.form.input_shifts))
            if inputs
            else (self.names, self.form.depth)
        )
        if width * blocks != len(names):
            kind = "`inputs`" if inputs else "measured variables"
            raise ValueError(
                f"The model has {len(names) // blocks} {kind}, but got {width}."
            )


def _with_coefficient(
    model: Model, chosen: Bool[Array, "state term"], value: ArrayLike
) -> Any:
    xp = namespace(value, chosen, model.coefficients)
    return dataclasses.replace(
        model, coefficients=xp.where(chosen, value, model.coefficients)
    )


class _SeriesModel(Model):
    """A `Model` whose terms come from a library of functions of the state."""

    def score(
        self, data: Any, t: Any = None, *, inputs: Any = None, derivatives: Any = None
    ) -> Float[ArrayLike, ""]:
        """The share R² of the variance that is explained, averaged over equations.

        For a map this is the variance of the next state. For a flow it is that of the
        rates under short windows, or of `derivatives`. The arguments are `identify`'s.
        """
        timed = derivatives is None and not self.form.discrete
        records = read_records(data, t, inputs=inputs, timed=timed, ordered=timed)
        self._require_width(records.inputs.shape[1], inputs=True)
        order = self._order_of(records)
        if count_rows(records.lengths, self.form, derivatives is not None) < 2:
            raise ValueError("`data` has too few samples to give a score.")
        samples = read_samples(records, derivatives, self.form)
        rates = None if derivatives is None else samples.derivatives[:, order]  # pyright: ignore[reportOptionalSubscript]
        samples = samples._replace(xs=samples.xs[:, order], derivatives=rates)
        rows = make_rows(samples, self.basis, lengths=records.lengths, form=self.form)
        xp, sides = namespace(rows, self), [rows.terms, rows.targets]
        if samples.xs.dtype.kind == "c":
            sides = [as_complex(side) for side in sides]
        fitted = np.array(self.form.fitted(len(self.names)))
        terms, targets = sides[0], sides[1][:, fitted]
        mean = ratio(targets.sum(axis=0), rows.valid.sum())[None] * rows.valid[:, None]
        left, whole = (
            (error * error.conj()).real.sum(axis=0)
            for error in (targets - terms @ self.coefficients[fitted].T, targets - mean)
        )
        Status.of({"`data` has too few usable samples.": rows.valid.sum() < 2}).throw()
        return 1 - xp.mean(ratio(left, whole, left > 0))

    def _equations(self, latex: bool) -> Iterator[tuple[str, str]]:
        write = as_latex if latex else as_text
        for name, row in self._rows(fitted_only=True).items():
            left = self._left_side(latex_name(name) if latex else name)
            yield left, write(row, self.basis, DIGITS)

    def _expression(self, row: list[Any]) -> Any:
        return as_sympy(row, self.basis)

    def _refitted(self, subset: Subset) -> tuple[Array, Assessment]:
        return self._fitted.coefficients(subset.values), self._fitted.of(subset)

    def _caveats(self) -> Iterator[str]:
        related = [self.terms[i] for i in np.flatnonzero(self._fitted.relation())]
        if related:
            subject = (
                f"a combination of {', '.join(related)}" if related[1:] else related[0]
            )
            yield f"The data cannot tell models apart: {subject} is zero throughout."

    def _rivals(self) -> Iterator[tuple[Bool[np.ndarray, "state term"], ...]]:
        return self._fitted.rivals()

    def _order_of(self, records: Records) -> np.ndarray:
        """The columns of the variables: by name if they match, else in order."""
        self._require_single()
        self._require_width(len(records.names), inputs=False)
        measured = self.names[: len(records.names)]
        if set(measured) != set(records.names):
            return np.arange(len(measured))
        return np.array([records.names.index(name) for name in measured])

    def _evaluate(self, t: ArrayLike, x: ArrayLike, u: ArrayLike | None) -> Array:
        return jnp.matmul(self.coefficients, self.basis(x, u, t))


@final
class FlowModel(_SeriesModel, Flow):
    """A `Model` of the rates of change."""

    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, " state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, " state"]:
        return self._evaluate(t, x, u).reshape(jnp.shape(x))

    def _left_side(self, name: str) -> str:
        return f"{name}'"


@final
class MapModel(_SeriesModel, Map):
    """A `Model` of the next state.

    Attributes:
        seams: Where the range of each angle starts.
    """

    form: Form = eqx.field(static=True, default=Form(discrete=True))
    seams: Float[Array, "*batch angle"] | None = None

    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, " state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, " state"]:
        following = self._evaluate(t, x, u)
        if self.seams is not None:
            angles = np.array(self.form.angles)
            wrapped = (following[angles] - self.seams) % TURN + self.seams
            following = following.at[angles].set(wrapped)
        return following.reshape(jnp.shape(x))

    def forecast(
        self, history: Any, steps: int, inputs: Any = None
    ) -> Inexact[Array, "step *variable"]:
        """The `steps` samples that follow `history`, from a free run of the model.

        Args:
            history: One record, of which the last `lags` samples set the state.
            inputs: One row for each sample of `history` and for each of the steps.

        Returns:
            `(step, variable)`, or `(step,)` if `history` has one axis.
        """
        steps, lags = as_count(steps, "steps", minimum=1), self.form.depth
        records = read_records(history, timed=False)
        samples = read_samples(records, None, self.form)
        xs, length = samples.xs[:, self._order_of(records)], len(samples.xs)
        if len(records.lengths) > 1 or length < lags:
            raise ValueError(
                f"`history` must be one record of at least {lags} samples."
            )
        state = gather_shifted(xs, np.array([length - 1]), range(0, -lags, -1))[0]
        Status.of(
            {f"`history` has NaN in its last {lags} samples.": (state != state).any()}
        ).throw()
        inputs = (
            np.zeros((length + steps, 0))
            if inputs is None
            else read_records(inputs, timed=False).xs
        )
        self._require_width(inputs.shape[1], inputs=True)
        if len(inputs) != length + steps:
            raise ValueError(
                f"`inputs` has {len(inputs)} rows, but must cover the {length} samples "
                f"of `history` and the {steps} steps."
            )
        counts = np.arange(steps + 1)
        spread = (
            self.form.spread_inputs(inputs, length - 1 + counts)
            if inputs.size
            else None
        )
        run = simulate(self, state, samples.ts[-1].astype(int) + counts, inputs=spread)
        future = settle(run.xs)[1:, : xs.shape[1]]
        return future[:, 0] if getattr(history, "ndim", 0) == 1 else future

    def _left_side(self, name: str) -> str:
        return f"{name}[+1]"
