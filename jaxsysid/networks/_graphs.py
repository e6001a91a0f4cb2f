"""Reading a network from a matrix or a graph."""

import sys
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from ..core import as_inexact, is_traced, require_memory, require_x64


def as_matrix(graph: Any, argument: str = "graph") -> Float[Array, "node node"]:
    """The weights of a network, where `[i, j]` is the influence of j on i.

    A networkx edge from j to i becomes `[i, j]`, with its `"weight"` if it has one.
    Nodes that are numbered 0 to n − 1 keep their numbers, and others their order.

    Args:
        graph: A square matrix, dense or sparse, a networkx graph or a `Network`.
        argument: What to call `graph` in an error.

    >>> import networkx
    >>> as_matrix(networkx.DiGraph([(0, 1)])).tolist()
    [[0.0, 0.0], [1.0, 0.0]]
    """
    require_x64()
    networkx = sys.modules.get("networkx")
    if networkx is not None and isinstance(graph, networkx.Graph):
        graph = _from_networkx(graph, argument)
    elif hasattr(graph, "toarray"):
        _require_dense(graph.shape[0], argument)
        graph = graph.toarray()
    matrix = as_inexact(getattr(graph, "weights", graph), argument)
    square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 0
    if not square or matrix.dtype.kind == "c":
        raise ValueError(
            f"`{argument}` must be a real square matrix or a networkx graph, not "
            f"{matrix.dtype} values of shape {matrix.shape}. For a list of edges, pass "
            "`networkx.Graph(edges)`."
        )
    if not is_traced(matrix) and not np.isfinite(matrix).all():
        raise ValueError(f"`{argument}` must be finite. Use 0 where there is no link.")
    return matrix


def off_diagonal(size: int) -> np.ndarray:
    """The mask of the pairs of distinct nodes."""
    return ~np.eye(size, dtype=bool)


def _from_networkx(graph: Any, argument: str) -> np.ndarray:
    import networkx

    _require_dense(len(graph), argument)
    numbered = set(graph) == set(range(len(graph)))
    return networkx.to_numpy_array(graph, sorted(graph) if numbered else None).T


def _require_dense(size: int, argument: str) -> None:
    require_memory(
        24 * size**2,
        f"The matrix of a `{argument}` with {size:,} nodes",
        "Use a smaller network.",
    )
