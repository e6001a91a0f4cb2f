"""Each kind of result as JSON values and as a figure."""

import math
from typing import Any

import numpy as np

from .. import plot
from ..core import Trajectory
from ..equations import Model
from ..koopman import Relaxation, Spectrum

Result = Model | Spectrum | Relaxation


def summarise(result: Result) -> dict[str, Any]:
    """A complex number becomes `[real, imaginary]`; ∞ and NaN become null."""
    if isinstance(result, Model):
        equations = result.as_dict()
        rows = zip(equations.items(), np.asarray(result.standard_errors), strict=True)
        errors = {
            state: {term: row[result.terms.index(term)] for term in terms}
            for (state, terms), row in rows
        }
        summary = {"equations": equations, "standard_errors": errors}
        fields = "adequate doubts"
    elif isinstance(result, Spectrum):
        summary = {}
        fields = "rank delays exponents standard_errors residuals trusted amplitudes"
    else:
        summary = {}
        fields = "verdict reason gap gap_error power power_error glass_order"
    return _plain(summary | {field: getattr(result, field) for field in fields.split()})


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    return None if isinstance(value, float) and not math.isfinite(value) else value


def draw(result: Result, runs: list[Trajectory], path: str) -> None:
    """Save two panels, in the format that the end of `path` names."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 8), layout="constrained")
    above, below = figure.subplots(2)
    if isinstance(result, Model):
        plot.trajectory(runs, above, model=result)
        plot.coefficients(result, below)
    elif isinstance(result, Spectrum):
        plot.spectrum(result, above)
        plot.amplitudes(result, below)
    else:
        plot.trajectory(runs, above)
        plot.relaxation(result, below)
    figure.savefig(path, dpi=150)
