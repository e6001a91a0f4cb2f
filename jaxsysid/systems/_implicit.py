"""Newton tolerances that suit any units, for Diffrax's implicit solvers."""

import dataclasses
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix as optx
from jaxtyping import Array

from ._control import Tolerance


class Implicit(diffrax.AbstractSolver):
    """`solver`, with each stage's rate solved until its effect on the step is small.

    Diffrax would apply the state's `atol` to the rate, which has other units.
    """

    solver: Any
    tolerance: Tolerance

    def __init__(self, solver: Any, tolerance: Tolerance, reversible: bool) -> None:
        if isinstance(solver, diffrax.AbstractRungeKutta) and not reversible:
            # What Diffrax's forward mode does for a solver that it can see.
            solver = dataclasses.replace(solver, scan_kind="lax")
        self.solver, self.tolerance = solver, tolerance

    @property
    def term_structure(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.solver.term_structure

    @property
    def interpolation_cls(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.solver.interpolation_cls

    def order(self, terms: Any) -> int:
        return self.solver.error_order(terms)

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return self.solver.func(terms, t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> Any:
        return self.solver.init(terms, t0, t1, y0, args)

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Array,
        args: Any,
        solver_state: Any,
        made_jump: Any,
    ) -> Any:
        size = jnp.abs(y0)
        allowed = self.tolerance(size, size.max()) / (t1 - t0)
        solver = eqx.tree_at(
            lambda s: (s.root_finder.rtol, s.root_finder.atol, s.root_finder.norm),
            self.solver,
            (*jax.lax.stop_gradient((self.tolerance.rtol, allowed)), optx.rms_norm),
        )
        return solver.step(terms, t0, t1, y0, args, solver_state, made_jump)
