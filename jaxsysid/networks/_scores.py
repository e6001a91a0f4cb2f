"""How well a reconstruction matches the true network."""

from typing import Any, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import is_traced, namespace, ratio
from ._graphs import as_matrix, off_diagonal
from ._network import Network


@final
class Scores(eqx.Module):
    """Scores over the ordered pairs of distinct nodes. Each is 1 at best.

    Attributes:
        f1: The harmonic mean of `precision` and `recall`.
        precision: The share of the found links that are true.
        recall: The share of the true links that were found.
        auroc: The chance that a link outranks a pair with none; a tie counts half.
        aupr: The average precision, over the true links in order of rank.
    """

    f1: Float[Array, "*batch"]
    precision: Float[Array, "*batch"]
    recall: Float[Array, "*batch"]
    auroc: Float[Array, "*batch"]
    aupr: Float[Array, "*batch"]

    def __str__(self) -> str:
        if is_traced(self) or np.ndim(self.f1):
            return repr(self)
        return (
            f"F1 {self.f1:.3f}, precision {self.precision:.3f}, recall "
            f"{self.recall:.3f}, AUROC {self.auroc:.3f}, AUPR {self.aupr:.3f}"
        )


def score(found: Any, truth: Any) -> Scores:
    """Compare a reconstruction with the true network. A share of nothing counts as 1.

    Args:
        found: A `Network`, whose pairs are ranked by their evidence; or a matrix or
            graph, whose pairs are ranked by the size of their weights.
        truth: A matrix or graph. Any weight but 0 is a link.

    >>> print(score([[0, 1], [0.5, 0]], [[0, 1], [0, 0]]))
    F1 0.667, precision 0.500, recall 1.000, AUROC 1.000, AUPR 1.000
    """
    weights, true = as_matrix(found, "found"), as_matrix(truth, "truth") != 0
    if weights.shape != true.shape:
        raise ValueError(
            f"`found` has {len(weights)} nodes, but `truth` has {len(true)}."
        )
    ranks = found.evidence if isinstance(found, Network) else abs(weights)
    chosen = found.adjacency if isinstance(found, Network) else weights != 0
    ranks, chosen, true = (a[off_diagonal(len(true))] for a in (ranks, chosen, true))
    hits = (chosen & true).sum()
    return Scores(
        ratio(2 * hits, chosen.sum() + true.sum(), 1),
        ratio(hits, chosen.sum(), 1),
        ratio(hits, true.sum(), 1),
        *_areas(ranks, true),
    )


def _areas(ranks: Float[Array, " pair"], true: Bool[Array, " pair"]) -> tuple:
    """The areas under the ROC curve and under that of precision against recall."""
    xp = namespace(ranks, true)
    order = xp.argsort(ranks)
    ranks, true = xp.asarray(ranks)[order], xp.asarray(true)[order]
    below, within = (xp.searchsorted(ranks, ranks, side) for side in ("left", "right"))
    links_before = xp.concatenate([xp.zeros(1), xp.cumsum(true)])
    links, others = true.sum(), (~true).sum()
    beaten = (below - links_before[below] + within - links_before[within]) / 2
    precision = (links - links_before[below]) / (len(ranks) - below)
    return (
        ratio((beaten * true).sum(), links * others, 1),
        ratio((precision * true).sum(), links, 1),
    )
