"""Two ways to step the parameters, once the states have been eliminated."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
from jaxtyping import Array, Bool, Float

from ...core import namespace, ratio
from ._elimination import Reduced
from ._parameters import Family

# Added to a Gram matrix of unit diagonal, this outweighs its rounding.
LEAST_DAMPING = 1e-13
_FIRST_DAMPING = 1e-6
_SEARCH = optx.ClassicalTrustRegion(
    high_cutoff=0.6, high_constant=6.0, low_constant=0.15
)


class Step(NamedTuple):
    """The share of the states' slack to remove, and the step in the parameters."""

    share: Float[Array, ""]
    changes: Float[Array, " parameter"]


class Method(eqx.Module):
    """A rule for proposing steps and for judging them.

    Attributes:
        patience: The steps over which a lack of progress counts as convergence.
        budget: The default number of steps at one horizon.
    """

    patience: ClassVar[int]
    budget: ClassVar[int]

    @abc.abstractmethod
    def init(self, family: Family) -> Any:
        """The method's own state."""

    @abc.abstractmethod
    def judge(
        self, state: Any, reduced: Reduced, step: Step, cost: Array, best: Array
    ) -> tuple[Bool[Array, ""], Any]:
        """Whether to take a step that leads to `cost`; `best` is the least so far."""

    @abc.abstractmethod
    def propose(
        self, state: Any, reduced: Reduced, family: Family, changes: Array, share: Array
    ) -> tuple[Float[Array, " parameter"], Float[Array, ""], Any]:
        """The next step, and what the parameters could still gain (∞ if unknown)."""


@final
class Marquardt(Method):
    """Levenberg-Marquardt: a damped Gauss-Newton step in Optimistix's trust region."""

    patience: ClassVar[int] = 15
    budget: ClassVar[int] = 200

    def init(self, family: Family) -> Any:
        return _SEARCH.init(None, None)  # pyright: ignore[reportArgumentType]

    def judge(
        self, state: Any, reduced: Reduced, step: Step, cost: Array, best: Array
    ) -> tuple[Bool[Array, ""], Any]:
        def effect(step: Step) -> tuple[Array, Array]:
            return -step.share * reduced.slack, reduced.jacobian @ step.changes

        jacobian = lx.FunctionLinearOperator(effect, jax.eval_shape(lambda: step))
        _, accept, _, state = _SEARCH.step(
            jnp.isinf(best),
            jax.tree.map(jnp.zeros_like, step),
            step,
            optx.FunctionInfo.ResidualJac((reduced.slack, reduced.residuals), jacobian),
            optx.FunctionInfo.Eval(cost / 2),
            state,
        )
        widest = _FIRST_DAMPING / LEAST_DAMPING
        return accept, jax.tree.map(lambda radius: jnp.minimum(radius, widest), state)

    def propose(
        self, state: Any, reduced: Reduced, family: Family, changes: Array, share: Array
    ) -> tuple[Float[Array, " parameter"], Float[Array, ""], Any]:
        gram, units = normal_matrix(reduced.jacobian, family)
        slope = reduced.residuals @ reduced.jacobian / units

        def solve(damping: Array) -> Array:
            factor = jnp.linalg.cholesky(
                gram + damping * np.eye(len(gram)), symmetrize_input=False
            )
            undo = functools.partial(
                jax.lax.linalg.triangular_solve, factor, left_side=True, lower=True
            )
            return undo(undo(slope), transpose_a=True)

        dampings = jnp.array([_FIRST_DAMPING / state.step_size, LEAST_DAMPING])
        damped, whole = jax.vmap(solve)(dampings)
        return -damped / units, slope @ whole, state


@final
class Gradient(Method):
    """An Optax optimiser, on the parameters in units of their sizes."""

    optimiser: Any = eqx.field(static=True)
    patience: ClassVar[int] = 100
    budget: ClassVar[int] = 2000

    def init(self, family: Family) -> Any:
        return self.optimiser.init(jnp.zeros(len(family.slots))), jnp.array(np.inf)

    def judge(
        self, state: Any, reduced: Reduced, step: Step, cost: Array, best: Array
    ) -> tuple[Bool[Array, ""], Any]:
        # Momentum must be able to climb, but not out of the reach of the linearisation.
        return cost <= 100 * best, state

    def propose(
        self, state: Any, reduced: Reduced, family: Family, changes: Array, share: Array
    ) -> tuple[Float[Array, " parameter"], Float[Array, ""], Any]:
        import optax

        inner, unit = state
        sizes = jnp.where(family.free, family.sizes, 1)
        unit = jnp.where(jnp.isinf(unit), reduced.residuals @ reduced.residuals, unit)
        here = changes / sizes

        def loss(point: Array) -> Array:
            residuals = reduced.residuals + reduced.jacobian @ ((point - here) * sizes)
            return ratio(residuals @ residuals, unit)

        value, grad = jax.value_and_grad(loss)(here)
        update, inner = optax.with_extra_args_support(self.optimiser).update(
            grad, inner, here, value=value, grad=grad, value_fn=loss
        )
        return share * update * sizes, jnp.array(np.inf), (inner, unit)  # pyright: ignore[reportOperatorIssue]


def normal_matrix(
    jacobian: Float[Array, "row parameter"], family: Family
) -> tuple[Float[Array, "parameter parameter"], Float[Array, " parameter"]]:
    """JᵀJ in units that make its diagonal 1, or 1 on average over a pool; and those."""
    xp, gram = namespace(jacobian, family), jacobian.T @ jacobian
    pooled = family.pools[:, None] == family.pools[None]
    means = (pooled * gram.diagonal()[None]).sum(axis=1) / pooled.sum(axis=1)
    units = xp.sqrt(xp.where(means > 0, means, 1))
    return gram / xp.outer(units, units), units
