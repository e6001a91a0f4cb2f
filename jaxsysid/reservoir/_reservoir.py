"""`fit`, and the echo-state network that it gives."""

from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real

from ..core import (
    Map,
    Records,
    Status,
    as_count,
    as_inexact,
    default_names,
    is_traced,
    namespace,
    read_records,
    require_memory,
)
from ._lessons import BLOCK, MEMORY, Units, bridge, columns_of, find_units, plan
from ._network import Network, Settings, confine, features
from ._training import CANDIDATES, FINALISTS, GENERATION, search, train

_SEARCH_SIZE, _SEARCH_SAMPLES, _SIZE = 128, 10 * BLOCK, 500
_FEWEST_SAMPLES, _SHORTEST_TRIAL = 50, 10
# A forecast is valid until its error passes this share of the spread.
_VALID = 0.4


@final
class Reservoir(Map):
    """An echo-state network that steps a record on by one sample.

    As a `Map`, its state is the variables followed by the neurons; `state` gives the
    one that a history leads to.

    Attributes:
        shares: The weight of each member's prediction, from the best down.
        settings, ridge, noise: What the search chose for each. The noise was added to
            the variables in training.
        errors: The mean error of the best member's held-out forecasts at each step
            ahead, as a share of the data's spread.
        trials, scores: The settings that were tried, and their scores; low is good.
    """

    network: Network
    readout: Float[Array, "member feature state"]
    shares: Float[Array, " member"]
    units: Units
    limits: Float[Array, "2 state"]
    settings: Settings
    ridge: Float[Array, " member"]
    noise: Float[Array, " member"]
    errors: Float[Array, " step"]
    trials: Settings
    scores: Float[Array, " trial"]
    status: Status
    variables: tuple[str, ...] = eqx.field(static=True)
    input_names: tuple[str, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        """The number of neurons in all the members."""
        members, _, size = self.network.weights.shape[-3:]
        return members * size

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the whole state."""
        return self.variables + default_names(self.size, "neuron")

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the fit succeeded. A plain call raises instead."""
        return self.status.ok

    @property
    def horizon(self) -> Array:
        """The steps, of those tried, for which `errors` stays under 0.4."""
        return (self.errors < _VALID).cumprod(axis=-1).sum(axis=-1)

    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Float[Array, " state"],
        u: Float[Array, " input"] | None = None,
    ) -> Float[Array, " state"]:
        u, count = jnp.zeros(0) if u is None else jnp.ravel(u), len(self.variables)
        self._require_inputs(len(u))
        if x.shape != (count + self.size,):
            raise ValueError("A reservoir's state must come from `state(history)`.")
        signals = self.units.signals(jnp.append(x[:count], u)[None])[0]

        def step(network: Network, r: Array, readout: Array) -> tuple[Array, Array]:
            r = network(r, signals)
            return r, features(signals, r) @ readout

        neurons = x[count:].reshape(len(self.shares), -1)
        r, values = jax.vmap(step)(self.network, neurons, self.readout)
        scaled = confine(self.shares @ values, self.limits)
        return jnp.append(
            self.units.mean[:count] + self.units.spread[:count] * scaled, r
        )

    def observe(self, x: Float[Array, " state"]) -> Float[Array, " variable"]:
        """The variables within a state."""
        return x[: len(self.variables)]

    def state(self, history: Any, inputs: Any = None) -> Float[Array, " state"]:
        """The state at the last sample of `history`, from which to `simulate`.

        Args:
            history: One record. Its last 200 samples are heard, and 80 are enough.
            inputs: One row for each of its samples, or one row for them all.
        """
        xs = self._read_history(history)
        return self._state(xs, self._read_inputs(inputs, len(xs), "`history`"))

    def forecast(
        self, history: Any, steps: int, inputs: Any = None
    ) -> Float[Array, "step *variable"]:
        """The `steps` samples that follow `history`, from a free run.

        Args:
            history: As for `state`.
            inputs: One row for each sample of `history` and for each of the steps, or
                one row for them all.

        Returns:
            `(step, variable)`, or `(step,)` if `history` has one axis.
        """
        xs, steps = self._read_history(history), as_count(steps, "steps", 1)
        require_memory(8 * steps * xs.shape[1], "The forecast", "Pass fewer `steps`.")
        us = self._read_inputs(inputs, len(xs) + steps, "`history` and the steps")
        future = _run(self, self._state(xs, us[: len(xs)]), us[len(xs) - 1 : -1])
        future = future if is_traced(future) else np.asarray(future)
        return future[:, 0] if getattr(history, "ndim", 0) == 1 else future  # pyright: ignore[reportReturnType]

    def __str__(self) -> str:
        if is_traced(self) or self.errors.ndim > 1:
            return repr(self)
        chosen = self.settings._asdict() | {"ridge": self.ridge, "noise": self.noise}
        if not self.input_names:
            del chosen["input_gain"]
        bound = "at least " * (int(self.horizon) == len(self.errors))
        names = ", ".join(self.variables)
        return self.status.message or (
            f"Echo-state network of {self.size} neurons for {names}\n"
            f"{', '.join(f'{name} {value[0]:.2g}' for name, value in chosen.items())}\n"
            f"Held out: an error of {self.errors[0]:.2g} of the spread at the first "
            f"step, and under {_VALID} for {bound}{self.horizon} steps"
        )

    def _state(self, xs: Array, us: Array) -> Array:
        xp, length = namespace(self.units, xs, us), len(xs)
        signals = self.units.signals(xp.hstack([xs, us])[-MEMORY - 1 :])
        # Every history is heard at one length, so none compiles anew.
        rows = np.arange(-MEMORY - 1, -1).clip(-len(signals))
        heard = bridge(signals, np.arange(len(signals)))[rows]
        return _hear(self.network, xs[-1], heard, rows == -min(length, MEMORY + 1))

    def _read_history(self, history: Any) -> Array:
        records = read_records(history, timed=False)
        _require_real(records)
        xs, count = records.xs, len(self.variables)
        if len(records.lengths) > 1 or xs.shape[1] != count or len(xs) < 2:
            raise ValueError(
                f"`history` must be one record of {count} variables and at least 2 "
                f"samples, but has {xs.shape[1]} variables and lengths "
                f"{records.lengths[:8]}."
            )
        if set(records.names) == set(self.variables):
            xs = xs[:, np.array([records.names.index(n) for n in self.variables])]
        why = "`history` has NaN in its last sample. End it at a complete one."
        Status.of({why: (xs[-1] != xs[-1]).any()}).throw()
        return xs

    def _read_inputs(self, inputs: Any, length: int, what: str) -> Array:
        values = np.zeros((1, 0)) if inputs is None else as_inexact(inputs, "inputs")
        if values.ndim < 2:
            values = values.reshape((-1, 1) if len(self.input_names) == 1 else (1, -1))
        self._require_inputs(values.shape[1])
        if len(values) not in (1, length) or values.ndim > 2:
            raise ValueError(
                f"`inputs` has shape {values.shape}, but must have one row, or the "
                f"{length} that cover {what}."
            )
        Status.of({"`inputs` must be finite.": ~(abs(values) < np.inf).all()}).throw()
        return namespace(values).broadcast_to(values, (length, values.shape[1]))

    def _require_inputs(self, count: int) -> None:
        if count != len(self.input_names):
            raise ValueError(
                f"The reservoir has {len(self.input_names)} `inputs`, but got {count}."
            )


@jax.jit
def _hear(network: Network, x: Array, signals: Array, fresh: Array) -> Array:
    r = jnp.zeros(network.weights.shape[-1])
    return jnp.append(
        x, jax.vmap(lambda one: one.listen(r, signals, fresh)[-1])(network)
    )


@jax.jit
def _run(reservoir: Reservoir, state: Array, inputs: Array) -> Array:
    def step(state: Array, u: Array) -> tuple[Array, Array]:
        state = reservoir(0, state, u)
        return state, reservoir.observe(state)

    return jax.lax.scan(step, state, inputs)[1]


def fit(
    data: Any,
    *,
    key: PRNGKeyArray,
    inputs: Any = None,
    names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    size: int = _SIZE,
    members: int = 3,
    trials: int = 32,
) -> Reservoir:
    """An echo-state network that forecasts `data`, with settings that it finds itself.

    Small networks of many settings are ranked by their free runs on held-out data, in
    five-fold cross-validation. Five networks of the full `size` then try the best
    settings, with and without noise in training, and the best `members` of them are
    fitted to all the data. Their predictions are averaged.

    Args:
        data: Evenly sampled records, in any form that `identify` takes. NaN marks a
            missing value.
        key: A JAX random key, for the weights and the search.
        inputs: Controls or known parameters, `(time, input)`. A step sees those of the
            sample that it starts from.
        names, input_names: As for `identify`.
        size: The neurons in each network.
        members: The networks whose predictions are averaged, at most 5.
        trials: How many settings to try, in batches of 8.
    """
    records = read_records(
        data, names=names, inputs=inputs, input_names=input_names, timed=False
    )
    size, trials = as_count(size, "size", 1), as_count(trials, "trials", 1)
    members = as_count(members, "members", 1)
    if members > CANDIDATES:
        raise ValueError(f"`members` must be at most {CANDIDATES}, not {members}.")
    _require_feasible(records, key, size)
    units = find_units(columns_of(records))
    course = plan(records, units)
    exam = course.exam()
    failures = records.failures() | {
        "`data` must be evenly sampled. Resample it, with NaN for what is missing.": (
            _uneven(records)
        ),
        "`data` has too few complete samples in a row to learn from. Add samples, or "
        "fill the gaps.": (course.usable.sum() < _FEWEST_SAMPLES // 2)
        | ~exam.known[1].any(),
    }
    status = Status.of(failures)
    status.throw()
    generations, small = -(-trials // GENERATION), min(size, _SEARCH_SIZE)
    tried, scores = _plain(
        search(key, course.lessons(_SEARCH_SAMPLES), exam, small, generations)
    )
    finalists = Settings(*(values[scores.argsort()[:FINALISTS]] for values in tried))
    best = _plain(train(key, finalists, course.lessons(), exam, size, members))
    xp = namespace(best, status)
    shares = xp.exp(2 * (best.score[0] - best.score))
    return Reservoir(
        network=best.network,
        readout=xp.where(status.ok, best.readout, np.nan),
        shares=shares / shares.sum(),
        units=units,
        limits=exam.limits,
        settings=best.settings,
        ridge=best.ridge,
        noise=best.noise,
        errors=best.errors[0],
        trials=tried,
        scores=scores,
        status=status,
        variables=records.names,
        input_names=records.input_names,
    )


def _plain(tree: Any) -> Any:
    return tree if is_traced(tree) else jax.device_get(tree)


def _uneven(records: Records) -> Any:
    if records.ts is None:
        return False
    return records.steps.max() > 1.05 * records.steps.min()


def _require_real(records: Records) -> None:
    if "c" in (records.xs.dtype.kind, records.inputs.dtype.kind):
        raise TypeError(
            "A reservoir takes real values. Pass real and imaginary parts as columns."
        )


def _require_feasible(records: Records, key: Any, size: int) -> None:
    _require_real(records)
    kind, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    typed = kind is not None and jnp.issubdtype(kind, jax.dtypes.prng_key)
    if not (typed and shape == ()) and not (kind == np.uint32 and shape == (2,)):
        raise TypeError(f"`key` must be one key, as `jax.random.key(0)`, not {key!r}.")
    if len(records.xs) < _FEWEST_SAMPLES or max(records.lengths) < _SHORTEST_TRIAL:
        raise ValueError(
            f"`data` needs at least {_FEWEST_SAMPLES} samples, and {_SHORTEST_TRIAL} "
            f"in one trial, but has lengths {records.lengths[:8]}. Check that time "
            "runs down the rows."
        )
    signals = 2 * records.xs.shape[1] + records.inputs.shape[1]
    require_memory(
        max(
            256 * count * (width + signals) * (width + signals + BLOCK // 4)
            for count, width in ((1, size), (GENERATION, _SEARCH_SIZE))
        ),
        f"A network of {size:,} neurons for {records.xs.shape[1]:,} variables",
        "Lower `size`, or reduce the data to fewer variables.",
    )
