"""Attractors, bifurcations and collapse; invariants of one measured series."""

from ._bifurcation import Diagram, bifurcation
from ._collapse import (
    Collapse,
    Ranking,
    collapse,
    collapse_time,
    future_attractor,
    rank_coefficients,
)
from ._fixed_points import FixedPoints, fixed_points
from ._freeze import freeze
from ._lyapunov import lyapunov
from ._series import (
    Embedding,
    Scaling,
    choose_embedding,
    correlation_dimension,
    correlation_sum,
    divergence,
    embed,
    largest_lyapunov,
)
from ._sliding import SlidingFit, sliding_fit

__all__ = [
    "Collapse",
    "Diagram",
    "Embedding",
    "FixedPoints",
    "Ranking",
    "Scaling",
    "SlidingFit",
    "bifurcation",
    "choose_embedding",
    "collapse",
    "collapse_time",
    "correlation_dimension",
    "correlation_sum",
    "divergence",
    "embed",
    "fixed_points",
    "freeze",
    "future_attractor",
    "largest_lyapunov",
    "lyapunov",
    "rank_coefficients",
    "sliding_fit",
]
