"""Adding rows to a QR factorisation on the CPU, in wide matrix products.

LAPACK's `geqrf` works 32 columns at a time, which memory cannot feed at this size, and
it would factor the triangle's zeros again. Its `tpqrt` does neither, but JAX lacks it.
"""

import numpy as np
from jaxtyping import Inexact

_WIDTH = 192


def update_triangle(
    triangle: Inexact[np.ndarray, "size size"], panel: Inexact[np.ndarray, "size row"]
) -> None:
    """Overwrite R with the R of `[R; panel.T]`, using up `panel`."""
    scratch = np.empty((min(8 * _WIDTH, len(panel)), panel.shape[1]), panel.dtype)
    for first in range(0, len(triangle), _WIDTH):
        now, later = slice(first, first + _WIDTH), slice(first + _WIDTH, None)
        stacked = np.hstack([triangle[now, now].T, panel[now]])
        packed, scales = np.linalg.qr(stacked.T, mode="raw")
        head, reflectors = np.hsplit(packed, [len(scales)])
        triangle[now, now] = np.triu(head.T)
        # The reflections together are I − VTV*, with V = [I; reflectors.T].
        overlaps = np.triu(reflectors.conj() @ reflectors.T, 1)
        mixing = np.linalg.solve(
            np.eye(len(scales)) + scales[:, None] * overlaps, np.diag(scales)
        )
        weights = (
            triangle[now, later].T + panel[later] @ reflectors.conj().T
        ) @ mixing.conj()
        triangle[now, later] -= weights.T
        for start in range(0, len(weights), len(scratch)):
            part = weights[start : start + len(scratch)]
            product = np.matmul(part, reflectors, out=scratch[: len(part)])
            panel[later][start : start + len(part)] -= product
