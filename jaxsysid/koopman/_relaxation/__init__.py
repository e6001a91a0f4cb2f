"""A verdict on relaxation: exponential, algebraic or inconclusive."""

from ._result import Relaxation
from ._verdict import relaxation

__all__ = ["Relaxation", "relaxation"]
