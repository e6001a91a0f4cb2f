"""Fitting read-outs, and searching for the settings whose forecasts are best."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import either, triangularise
from ._lessons import FOLDS, Exam, Lessons
from ._network import Network, Settings, build, confine, draw, features

# Each is the size of a noise on the features that would regularise as much.
RIDGES = 10.0 ** np.array([-11, -8.5, -6.5, -5, -4, -3, -2, -1])
GENERATION = 8
# Errors of a forecast that is lost, and of one that is no longer on the attractor.
_LOST, _ASTRAY = 0.7, 1.45
# Noise on what a network hears in training, as multiples of its one-step error.
_NOISES = np.array([0.2, 1, 20])
FINALISTS = 2
CANDIDATES = FINALISTS + len(_NOISES)
# The range of each of the settings. A leak over 1 counts as 1, as maps often want.
_LOWEST = np.log([0.01, 0.08, 0.05, 2e-4, 0.1])
_HIGHEST = np.log([1.2, 1.3, 5.0, 1.0, 4.0])


class Candidate(NamedTuple):
    """A trained network, with its errors on the exam and their `score`."""

    network: Network
    readout: Float[Array, "feature state"]
    settings: Settings
    ridge: Float[Array, ""]
    noise: Float[Array, ""]
    errors: Float[Array, " step"]
    score: Float[Array, ""]


def factorise(network: Network, lessons: Lessons) -> Float[Array, "fold column column"]:
    """Each fold's QR factor of [features, targets], found a block at a time.

    Normal equations would lose the small singular values that long forecasts rest on.
    """

    def absorb(carry: tuple, block: Lessons) -> tuple[tuple, None]:
        r, factors = carry
        states = network.listen(r, block.signals, block.fresh)
        rows = jnp.hstack([features(block.signals, states), block.targets])
        rows = jnp.vstack([factors[block.folds], rows * block.usable[:, None]])
        return (states[-1], factors.at[block.folds].set(triangularise(rows))), None

    width = sum(network.weights.shape) + lessons.targets.shape[-1]
    first = jnp.zeros(network.weights.shape[1]), jnp.zeros((FOLDS, width, width))
    (_, factors), _ = jax.lax.scan(absorb, first, lessons)
    return factors / jnp.sqrt(jnp.maximum(lessons.usable.sum(), 1))


def solve(factors: Array, states: int) -> Float[Array, "ridge feature state"]:
    """The read-outs W that minimise mean |features · W − targets|² + ridge² |W|²."""
    factor = triangularise(jnp.concatenate(factors))
    left, values, right = jnp.linalg.svd(factor[:-states, :-states])
    filters = values[None] / (values[None] ** 2 + RIDGES[:, None] ** 2)
    projected = left.T @ factor[:-states, -states:]
    return jnp.einsum("kf,rk,ks->rfs", right, filters, projected)


def examine(network: Network, factors: Array, exam: Exam) -> Float[Array, "ridge step"]:
    """The mean error of held-out free runs, at each step ahead."""
    states, size = exam.limits.shape[1], network.weights.shape[1]

    def hold_out(fold: Array) -> Float[Array, "ridge step forecast"]:
        past, fresh, future = (part[:, fold] for part in exam[:3])
        start = (
            future[0],
            network.listen(jnp.zeros((past.shape[1], size)), past, fresh)[-1],
        )

        def run(readout: Array) -> Array:
            def step(carry: tuple, truth: Array) -> tuple[tuple, Array]:
                signals, r = carry
                r = network(r, signals)
                values = confine(features(signals, r) @ readout, exam.limits)
                signals = truth.at[:, 1 : 1 + states].set(values)
                return (signals, r), ((signals - truth) ** 2).sum(axis=1) / states

            return jax.lax.scan(step, start, future[1:])[1]

        others = factors[(fold + jnp.arange(1, FOLDS)) % FOLDS]
        return jax.vmap(run)(solve(others, states))

    squares = jax.lax.map(hold_out, np.arange(FOLDS)).transpose(1, 2, 0, 3)
    return jnp.sqrt(squares).mean(axis=(2, 3), where=exam.known[None, 1:])


def score(errors: Float[Array, "ridge step"]) -> Float[Array, " ridge"]:
    """A weighted mean of the log error, which falls as forecasts stay valid for longer.

    Past the first step, lost forecasts count alike unless they leave the attractor.
    Otherwise a network that only gives the mean would beat one that follows chaos for
    a while. A near tie goes to the larger ridge.
    """
    steps = 1 + np.arange(errors.shape[1])[None]
    weights = (0.1 + 1 / steps) * ~jnp.isnan(errors)
    capped = jnp.fmin(errors, np.where(steps > 1, _LOST, _ASTRAY))
    logs = jnp.log(capped * jnp.fmax(errors / _ASTRAY, 1) + 1e-15)
    return (weights * logs).sum(axis=1) / weights.sum(axis=1) - 0.005 * np.log(RIDGES)


def _settings(point: Float[Array, "5"]) -> Settings:
    settings = Settings(*jnp.exp(_LOWEST + (_HIGHEST - _LOWEST) * point))
    return settings._replace(leak=jnp.minimum(settings.leak, 1))


def _attempt(
    draws: Array, settings: Settings, lessons: Lessons, exam: Exam
) -> Candidate:
    """The network with these settings, and its read-out from all the folds."""
    network = build(draws, settings, lessons.targets.shape[-1])
    factors = factorise(network, lessons)
    errors = examine(network, factors, exam)
    scores = jnp.nan_to_num(score(errors), nan=np.inf)
    best = scores.argmin()
    readout = solve(factors, exam.limits.shape[1])[best]
    ridge, noise = jnp.asarray(RIDGES)[best], jnp.zeros(())
    return Candidate(
        network, readout, settings, ridge, noise, errors[best], scores[best]
    )


@functools.partial(jax.jit, static_argnames=("size", "generations"))
def search(
    key: PRNGKeyArray, lessons: Lessons, exam: Exam, size: int, generations: int
) -> tuple[Settings, Float[Array, " trial"]]:
    """Settings and their scores: a Latin hypercube, then ever closer to the best."""
    weights_key, *keys = jax.random.split(key, 3)
    draws = draw(weights_key, lessons.signals.shape[-1], size)
    explored, shape = GENERATION * -(-generations // 3), (GENERATION * generations, 5)
    noise = jax.random.normal(keys[0], shape, float)
    strata = jax.random.uniform(keys[1], (explored, 5), float).argsort(axis=0)
    points = jnp.zeros(shape).at[:explored].set((strata + 0.5) / explored)

    @jax.vmap
    def mark(point: Array) -> Array:
        return _attempt(draws, _settings(point), lessons, exam).score

    def generation(index: Array, record: tuple) -> tuple:
        points, scores = record
        rows = GENERATION * index + jnp.arange(GENERATION)
        parents = points[scores.argsort()[np.array([0, 0, 0, 0, 0, 1, 1, 2])]]
        reach = 0.2 * 0.4 ** ((rows[0] - explored) / max(len(points) - explored, 1))
        children = jnp.clip(parents + reach * noise[rows], 0, 1)
        tried = jnp.where(rows[0] < explored, points[rows], children)
        return points.at[rows].set(tried), scores.at[rows].set(mark(tried))

    first = points, jnp.full(len(points), np.inf)
    points, scores = jax.lax.fori_loop(0, generations, generation, first)
    return jax.vmap(_settings)(points), scores


@functools.partial(jax.jit, static_argnames=("size", "members"))
def train(
    key: PRNGKeyArray,
    finalists: Settings,
    lessons: Lessons,
    exam: Exam,
    size: int,
    members: int,
) -> Candidate:
    """The best networks of the full size, from the best down.

    After the `finalists`, the best is tried with noise on the variables that it hears,
    which teaches a free run to return to the attractor.
    """
    signals, states = lessons.signals.shape[-1], lessons.targets.shape[-1]
    multiples = np.append(np.zeros(FINALISTS), _NOISES)

    def attempt(leader: tuple, trial: tuple) -> tuple[tuple, Candidate]:
        (settings, error, least), (index, multiple, key) = leader, trial
        weights_key, noise_key = jax.random.split(key)
        settings = either(index < FINALISTS, _pick(finalists, index), settings)
        noise = error * multiple
        jitter = noise * jax.random.normal(noise_key, lessons.targets.shape, float)
        heard = lessons._replace(
            signals=lessons.signals.at[..., 1 : 1 + states].add(jitter)
        )
        new = _attempt(draw(weights_key, signals, size), settings, heard, exam)
        leads = (index < FINALISTS) & (new.score < least)
        leader = either(leads, (settings, new.errors[0], new.score), leader)
        return leader, new._replace(noise=noise)

    trials = np.arange(CANDIDATES), multiples, jax.random.split(key, CANDIDATES)
    _, candidates = jax.lax.scan(attempt, (_pick(finalists, 0), 0.0, np.inf), trials)
    return _pick(candidates, candidates.score.argsort()[:members])


def _pick(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
