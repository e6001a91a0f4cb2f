"""Sparse regression on plain matrices. A solver is a callable `(G, y) -> Solution`."""

from ._solution import Solution
from ._stlsq import stlsq

__all__ = ["Solution", "stlsq"]
