"""Sparse equations from time series."""

from ._identify import identify, identify_map
from ._model import FlowModel, MapModel, Model
from ._unknowns import Prior

__all__ = ["FlowModel", "MapModel", "Model", "Prior", "identify", "identify_map"]
