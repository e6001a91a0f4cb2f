"""Sparse equations from time series."""

from ._model import FlowModel, MapModel, Model

__all__ = ["FlowModel", "MapModel", "Model"]
