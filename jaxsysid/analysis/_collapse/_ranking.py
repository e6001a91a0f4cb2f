"""Ranking a found model's coefficients by how little change would collapse it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...core import is_traced, progress, settle, under_jit
from ...equations import FlowModel, MapModel, Model
from .._arguments import read_number, require_no_inputs
from .._freeze import freeze
from ._collapse import KINDS, NO_ATTRACTOR, UNDECIDED, read_subject
from ._search import NONE, Finding, Line, begin, follow, probe
from ._visit import LANES

_MOST_PROBES = 4


class Ranking(eqx.Module):
    """A model's coefficients, from the nearest to a collapse to the furthest.

    Attributes:
        states, terms: The equation and the term of each coefficient.
        critical: The value of each at which the attractor is lost, if the others stay
            as they are; NaN if it is not lost within `reach`.
        distances: |critical − coefficient| / |coefficient|, or ∞.
        intervals: For each distance, its bracket widened by 1.96 standard deviations
            of the effect of all the coefficients' errors.
        kinds: Where orbits go, as for `Collapse.kind`.
    """

    coefficients: Float[np.ndarray, " coefficient"]
    critical: Float[np.ndarray, " coefficient"]
    distances: Float[np.ndarray, " coefficient"]
    intervals: Float[np.ndarray, "coefficient 2"]
    reach: Float[ArrayLike, ""]
    states: tuple[str, ...] = eqx.field(static=True)
    terms: tuple[str, ...] = eqx.field(static=True)
    kinds: tuple[str, ...] = eqx.field(static=True)

    @property
    def found(self) -> Bool[np.ndarray, " coefficient"]:
        """Whether each coefficient can bring a collapse within `reach`."""
        return self.distances < np.inf

    def __str__(self) -> str:
        rows = [["equation", "term", "value", "critical", "distance", "interval", "to"]]
        for i, (low, high) in enumerate(self.intervals):
            outcome = (
                f"{self.critical[i]:.5g}",
                f"{self.distances[i]:.2%}",
                f"{low:.2%} to {high:.2%}",
                self.kinds[i],
            )
            if not self.found[i]:
                outcome = "", f"> {self.reach:.0%}", "", ""
            value = f"{self.coefficients[i]:.5g}"
            rows.append([self.states[i], self.terms[i], value, *outcome])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, r, widths)).rstrip() for r in rows)


class _Coefficients(eqx.Module):
    """The family of models over all the coefficients, so that one program serves."""

    model: Model
    u: Any

    def __call__(self, coefficients: ArrayLike) -> Any:
        model = dataclasses.replace(self.model, coefficients=coefficients)
        return model if self.u is None else freeze(model, u=self.u)


def rank_coefficients(
    model: Model,
    x0: Any,
    ts: Any,
    *,
    reach: float = 0.5,
    u: Any = None,
    observe: Callable[[Array], Any] | None = None,
    rtol: float = 1e-7,
) -> Ranking:
    """Every coefficient of `model`, in order of the relative change that collapses it.

    Each non-zero coefficient is moved alone, up and down, as by `collapse`. For the
    intervals, the runs about each collapse are repeated with coefficients drawn from
    the fit's covariance, and the blur of the threshold is measured.

    Args:
        model: A fitted `Model`. Its values must be concrete.
        x0, ts, observe, rtol: As for `collapse`.
        reach: The largest relative change to try.
        u: The values at which the model's inputs are held, if it has any.
    """
    _require_rankable(model, x0, ts, u)
    reach = read_number(reach, "reach")
    if reach <= 0:
        raise ValueError(f"`reach` must be positive, not {reach}.")
    model = settle(model)
    used = np.flatnonzero(np.any(model.coefficients, axis=0))
    values, draws = (
        np.asarray(model.coefficients)[:, used],
        _draw_errors(model)[:, used],
    )
    bare = dataclasses.replace(
        model,
        coefficients=values,
        basis=model.basis.select(used.tolist()),
        assessment=None,
    )
    family = _Coefficients(bare, None if u is None else freeze(model, u=u).u)
    require_no_inputs(family(values))
    subject = read_subject(family, family(values), x0, ts, observe, rtol)
    foothold, stride, sound = begin(subject, values)
    if not sound:
        raise ValueError(NO_ATTRACTOR)

    def nearest(entry: tuple[int, int]) -> tuple[float, Line, Finding]:
        """The line to the nearer collapse: its relative length, it, and its search."""
        searches, limit = [], float(reach)
        for sign in 1, -1:
            stop = values.copy()
            stop[entry] *= 1 + sign * limit
            line = Line(subject, values, stop, stride)
            finding = follow(line, foothold, sound, thorough=False)
            if not finding.done:
                raise ValueError(UNDECIDED)
            searches.append((sign * limit, line, finding))
            if finding.loss.kind != NONE:
                limit *= min(1.1 * finding.loss.edge + 1e-6, 1)
        return min(searches, key=lambda search: _distance(search[0], search[2]))

    fitted = model.form.fitted(len(values))
    entries = [(i, j) for i, j in np.argwhere(values).tolist() if i in fitted]
    searches = [nearest(entry) for entry in progress(entries, "ranking")]
    distances = np.array([_distance(change, found) for change, _, found in searches])
    where = tuple(np.array(entries).T)
    # If the collapses lay on one plane, this would be the relative error of each.
    shares = draws[where].std(axis=1) / abs(values[where]) / distances.clip(1e-6, reach)
    intervals = np.array(
        [
            abs(change) * _interval(line, finding, draws, float(np.linalg.norm(shares)))
            for change, line, finding in progress(searches, "intervals")
        ]
    )
    signs = np.sign([change for change, _, _ in searches])
    critical = values[where] * (
        1 + signs * np.where(distances < np.inf, distances, np.nan)
    )
    order = np.argsort(distances, kind="stable")
    return Ranking(
        values[where][order],
        critical[order],
        distances[order],
        intervals[order],
        reach,
        tuple(model.names[entries[i][0]] for i in order),
        tuple(bare.terms[entries[i][1]] for i in order),
        tuple(KINDS[searches[i][2].loss.kind] for i in order),
    )


def _require_rankable(model: Any, *arguments: Any) -> None:
    if not isinstance(model, FlowModel | MapModel):
        raise TypeError(
            "`model` must come from `identify` or `identify_map`, but is a "
            f"{type(model).__name__}. For one parameter of any system, use `collapse`."
        )
    if is_traced(model, arguments) or under_jit() or model.coefficients.ndim > 2:
        raise TypeError(
            "The coefficients that are ranked depend on the model's values, so it must "
            "be a single, concrete one. Under a transform, use `collapse`."
        )
    if model.basis.uses_time and any(
        factor.variables == (model.basis.variables.size,)
        for index in np.flatnonzero(np.any(model.coefficients, axis=0))
        for factor in model.basis.factors[index]
    ):
        raise ValueError("`model` drifts with time. Use `collapse_time` on it.")
    values = np.asarray(model.coefficients)
    if values.dtype.kind == "c" or not np.isfinite(values).all() or not values.any():
        raise ValueError("`model` must have real, finite coefficients, not all zero.")


def _distance(change: float, finding: Finding) -> float:
    return np.inf if finding.loss.kind == NONE else abs(change) * finding.loss.place


def _draw_errors(model: Model) -> Float[np.ndarray, "state term lane"]:
    """Errors of the coefficients, with the fit's correlations and standard errors."""
    fitted = model.assessment
    if fitted is None or not fitted.chosen.any():
        return np.zeros((*model.coefficients.shape, LANES))
    chosen = np.flatnonzero(fitted.chosen)
    gram = fitted.problem.gram[np.ix_(chosen, chosen)]
    norms = np.sqrt(np.diag(gram))
    weights, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    parameters = np.zeros((len(chosen), len(fitted.chosen)))
    parameters[:, chosen] = (axes / np.sqrt(weights.clip(1e-14))).T / norms
    origin = fitted.coefficients(0 * parameters[0])
    # A step of unit size in each parameter keeps the subtraction exact.
    sizes = abs(parameters).max(axis=1)
    effects = np.stack(
        [
            size * (fitted.coefficients(step / size) - origin)
            for step, size in zip(parameters, sizes, strict=True)
        ],
        axis=-1,
    )
    spread = np.linalg.norm(effects, axis=-1)
    effects *= (model.standard_errors / np.where(spread > 0, spread, np.inf))[..., None]
    # A fixed design, not a random one: neighbouring lanes get opposite errors.
    normal = np.random.default_rng(0).normal(size=(len(chosen), LANES // 2, 1))
    return effects @ (normal * [1, -1]).reshape(len(chosen), LANES)


def _interval(line: Line, finding: Finding, draws: np.ndarray, share: float) -> Any:
    """The places between which the collapse lies, given a guess at its error."""
    loss = finding.loss
    if loss.kind == NONE:
        return np.full(2, np.nan)
    blur, centre = share * loss.edge, loss.edge
    least = (loss.edge - loss.safe) / 4
    for _ in range(_MOST_PROBES):
        if blur <= least:
            break
        half = 5 * blur + abs(loss.places.max() - loss.edge)
        near, far = centre - half, centre + half
        places, fates, _ = probe(line, finding.sweep, near, far, aside=draws)
        centre, blur = _threshold(places, np.asarray(fates.lost))
        if half / 12 < blur < half / 2.5:
            break
    return np.array([max(loss.safe - 1.96 * blur, 0), loss.edge + 1.96 * blur])


def _threshold(places: np.ndarray, lost: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation of a threshold, from runs on either side."""
    span = places[-1] - places[0]
    centres = places[0] + span * np.linspace(-0.5, 1.5, 129)
    blurs = span * np.geomspace(1 / LANES, 1, 48)
    # The logistic function of 1.7 z is within 0.01 of the normal distribution's.
    scores = 1.7 * (places - centres[:, None, None]) / blurs[:, None]
    costs = np.logaddexp(0, np.where(lost, -scores, scores)).sum(axis=-1)
    weights = np.exp(costs.min() - costs) / np.exp(costs.min() - costs).sum()
    return weights.sum(axis=1) @ centres, weights.sum(axis=0) @ blurs
