"""Invariants of one measured series."""

from ._dimension import correlation_dimension, correlation_sum
from ._divergence import divergence, largest_lyapunov
from ._embedding import Embedding, choose_embedding, embed
from ._scaling import Scaling

__all__ = [
    "Embedding",
    "Scaling",
    "choose_embedding",
    "correlation_dimension",
    "correlation_sum",
    "divergence",
    "embed",
    "largest_lyapunov",
]
