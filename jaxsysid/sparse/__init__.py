"""Sparse regression on plain matrices. A solver is a callable `(G, y) -> Solution`."""

from ._basis_pursuit import basis_pursuit
from ._lasso import lasso, lasso_cv
from ._solution import Solution
from ._stlsq import stlsq

__all__ = ["Solution", "basis_pursuit", "lasso", "lasso_cv", "stlsq"]
