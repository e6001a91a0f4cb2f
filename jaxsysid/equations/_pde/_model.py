"""A partial differential equation that was found, as a model and a flow."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...core import is_traced, namespace
from ...systems import FieldFlow, PeriodicPde
from .._assessment import Assessment
from .._model import DIGITS, Model
from .._printing import latex_name, sum_as_latex, sum_as_sympy, sum_as_text
from .._selection import Subset
from ._basis import FieldBasis
from ._candidates import AXES
from ._fitting import (
    candidate_places,
    explained,
    express,
    make_patches,
    usable_boxes,
    weak_rows,
)
from ._reading import read_grid, read_trials

# Prices above this were raised to the precision of the data, which ties must allow for.
_FINE_PRICE = 500


@final
class PdeModel(Model, FieldFlow):
    """A `Model` of fields. On a periodic grid it is a flow that `simulate` can run.

    Its state is the field `(*space)`, or all of `names` as `(field, *space)`.

    Attributes:
        grid: The coordinates along each axis of space.
        periodic: Whether each axis wraps around.
        seams: The periodic axes at whose ends the data jump.
    """

    basis: FieldBasis  # pyright: ignore[reportIncompatibleVariableOverride]
    grid: tuple[Float[Array, "*batch _"], ...] = ()
    periodic: tuple[bool, ...] = eqx.field(static=True, default=())
    seams: tuple[str, ...] = eqx.field(static=True, default=())

    @property
    def velocity(self) -> tuple[str, ...]:
        """The fields or inputs, one for each axis, that are free of divergence."""
        setting = self.basis.setting
        return tuple((setting.fields + setting.inputs)[i] for i in setting.velocity)

    def on(self, grid: Any, periodic: Any = True) -> Self:
        """The same equations on another grid, such as a finer or a periodic one."""
        coordinates, flags = read_grid(grid, periodic)
        if len(coordinates) != len(self.grid):
            raise ValueError(f"`grid` must have the model's {len(self.grid)} axes.")
        return dataclasses.replace(self, grid=coordinates, periodic=flags, seams=())

    def equations(self) -> PeriodicPde:
        self._require_single()
        if not all(self.periodic):
            raise ValueError(
                "Only a model on a periodic grid can be run, since others need "
                "boundary conditions. Pass `periodic=True` to `identify_pde`, or move "
                "the model to a periodic grid with `model.on(grid)`."
            )
        xp, setting = namespace(self.grid), self.basis.setting
        lengths = [(x[-1] - x[0]) * len(x) / (len(x) - 1) for x in self.grid]
        shift = len(self.names) - len(setting.fields)
        return PeriodicPde(
            self.coefficients,
            xp.stack(lengths),
            xp.stack([x[0] for x in self.grid]),
            self.basis.products,
            self.names,
            self.input_names,
            tuple(shift + i for i in setting.velocity) * setting.has_pressure,
            tuple(map(len, self.grid)),
        ).pruned()

    def score(
        self, data: Any, t: Any = None, *, inputs: Any = None
    ) -> Float[ArrayLike, ""]:
        """The share R² of the rates that is explained, averaged over equations.

        The rates are those under the test functions. `data` lies on the model's grid.
        """
        self._require_single()
        setting = self.basis.setting
        trials = read_trials(data, t, inputs, self.grid, self.periodic, setting)
        patches, axes = make_patches(usable_boxes(trials), setting)
        rows = weak_rows(patches, axes=axes, setting=setting)
        return explained(rows, self._candidates())

    def _candidates(self) -> Float[Array, " candidate"]:
        """The candidates' coefficients that multiply out to the model's."""
        xp, expansion = namespace(self.coefficients), self.basis.expansion
        flat = expansion.reshape(-1, expansion.shape[-1])
        wanted = (self.coefficients - self.basis.offset).ravel()
        adjoint: Any = flat.conj().T
        values = np.linalg.pinv((adjoint @ flat).real, 1e-10) @ (adjoint @ wanted).real
        if not is_traced(values) and not xp.allclose(
            flat @ values, wanted, 1e-6, 1e-12 * xp.abs(wanted).max()
        ):
            raise ValueError(
                "These equations have no weak form, because terms that arise together "
                "from the product rule were given different coefficients."
            )
        return values

    def _left_side(self, name: str) -> str:
        rate = name not in self.basis.setting.fields
        return name + ("t" if rate else "_t")

    def _equations(self, latex: bool) -> Iterator[tuple[str, str]]:
        setting = self.basis.setting
        terms = self.basis.as_latex() if latex else self.terms
        write = sum_as_latex if latex else sum_as_text

        def derivative(name: str, axes: str) -> str:
            return f"{{{latex_name(name)}}}_{{{axes}}}" if latex else f"{name}_{axes}"

        slopes = dict(zip(self.velocity, AXES, strict=False))
        pressure = "p" if "p" not in setting.fields + setting.inputs else "pressure"
        rows = self._rows(fitted_only=True).values()
        for name, row in zip(setting.fields, rows, strict=True):
            pushed = setting.has_pressure and name in slopes
            gradient = [derivative(pressure, slopes[name])] if pushed else []
            right = write(row + [-1] * pushed, [*terms, *gradient], DIGITS)
            yield derivative(name, "t" * setting.order), right
        if slopes:
            yield " + ".join(derivative(*pair) for pair in slopes.items()), "0"

    def _expression(self, row: list[Any]) -> Any:
        return sum_as_sympy(row, self.basis.as_sympy())

    def _refitted(self, subset: Subset) -> tuple[Array, Assessment]:
        return express(self.basis, self._fitted.of(subset), subset)

    def _caveats(self) -> Iterator[str]:
        if not self.adequate:
            yield (
                "Unless the noise is correlated between samples, a term is missing: "
                "try a higher `degree`, `max_order` or `order`, or pass `inputs`."
            )
        for axis in self.seams:
            yield (
                f"The data jump where the ends of {axis} meet, so were not fitted "
                "across them. A periodic axis must not repeat its first point."
            )
        barred = np.isinf(self._fitted.menu.prices)[candidate_places(self.basis)]
        if barred.any():
            terms = self._list((self.basis.expansion != 0) @ barred)
            yield (
                f"The data also show {terms}, but no more than finite differences on "
                "this grid would cause."
            )

    def _rivals(self) -> Iterator[tuple[Bool[np.ndarray, "state term"], ...]]:
        places, uses = candidate_places(self.basis), self.basis.expansion != 0
        chosen = np.asarray(self._fitted.chosen)
        own = uses @ chosen[places]
        problem, menu = self._fitted.problem, self._fitted.menu
        scale = min(_FINE_PRICE / menu.prices.min(), 1)
        coarse = dataclasses.replace(
            self._fitted,
            problem=problem._replace(gram=scale * problem.gram),
            menu=menu.marked_up(scale),
        )
        for lost, gained in coarse.rivals():
            rival = uses @ (chosen & ~lost.ravel() | gained.ravel())[places]
            if (own & ~rival).any() and gained.sum() <= lost.sum() + 1:
                yield own & ~rival, rival & ~own
