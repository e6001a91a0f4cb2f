"""Sparse equations from time series."""

from ._identify import identify, identify_map
from ._model import FlowModel, MapModel, Model
from ._pde import PdeModel, identify_pde
from ._refine import Report, refine
from ._unknowns import Prior

__all__ = [
    "FlowModel",
    "MapModel",
    "Model",
    "PdeModel",
    "Prior",
    "Report",
    "identify",
    "identify_map",
    "identify_pde",
    "refine",
]
