"""Finding where an attractor is lost."""

from ._collapse import Collapse, collapse
from ._future import collapse_time, future_attractor
from ._ranking import Ranking, rank_coefficients

__all__ = [
    "Collapse",
    "Ranking",
    "collapse",
    "collapse_time",
    "future_attractor",
    "rank_coefficients",
]
