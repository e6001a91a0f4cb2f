"""Partial differential equations from fields on a grid."""

from ._identify import identify_pde
from ._model import PdeModel

__all__ = ["PdeModel", "identify_pde"]
