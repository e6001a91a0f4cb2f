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
from ._sliding import SlidingFit, sliding_fit

__all__ = [
    "Collapse",
    "Diagram",
    "FixedPoints",
    "Ranking",
    "SlidingFit",
    "bifurcation",
    "collapse",
    "collapse_time",
    "fixed_points",
    "freeze",
    "future_attractor",
    "lyapunov",
    "rank_coefficients",
    "sliding_fit",
]
