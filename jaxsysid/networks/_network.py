"""What every reconstruction returns."""

import abc
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ..core import Array, Status, default_names, is_traced, namespace, require_memory
from ._reciprocity import probability

_MOST_LISTED = 12


class Network(eqx.Module):
    """Who drives whom. Entry `[i, j]` of each matrix is about the influence of j on i.

    Under `vmap` every array gains the batch's axes, and a member that could not be
    fitted has NaN weights and a `status` that says why.

    Attributes:
        weights: The strength of each link, and exactly 0 off the `adjacency`.
        adjacency: The links that the data show.
        evidence: The log odds of each link. It ranks those whose `confidence` is 1.
        undetermined: The pairs that the data leave open. They are not in `adjacency`.
        names: The nodes' names.
    """

    weights: Float[Array, "*batch node node"]
    adjacency: Bool[Array, "*batch node node"]
    evidence: Float[Array, "*batch node node"]
    undetermined: Bool[Array, "*batch node node"]
    status: Status
    names: tuple[str, ...] = eqx.field(static=True)

    @abc.abstractmethod
    def _facts(self) -> dict[str, str]:
        """The rows that this kind of network adds to the table."""

    @abc.abstractmethod
    def _doubts(self) -> Iterator[str]:
        """What the data of a successful fit leave open."""

    @property
    @abc.abstractmethod
    def directed(self) -> bool:
        """Whether a link and its reverse may differ."""

    @property
    def confidence(self) -> Float[Array, "*batch node node"]:
        """The probability of each link."""
        return probability(self.evidence)

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the fit succeeded. A plain call raises instead."""
        return self.status.ok

    @property
    def doubts(self) -> tuple[str, ...]:
        """What the data leave open, in sentences. `print` shows them."""
        self._require_single()
        if not self.ok:
            return (self.status.message,)
        confidence = np.asarray(self.confidence)[~np.asarray(self.undetermined)]
        wrong = np.minimum(confidence, 1 - confidence).sum()
        weak = f"The evidence is weak: expect {wrong:.0f} or more links to be wrong."
        return (*self._doubts(), *[weak] * bool(wrong > 0.1 * self.adjacency.sum() + 2))

    def to_networkx(self) -> Any:
        """A graph whose edges, from j to i, have a `weight` and a `confidence`.

        It is a `DiGraph` if the network is `directed`. Unnamed nodes are numbered.
        """
        import networkx

        self._require_single()
        graph = networkx.DiGraph() if self.directed else networkx.Graph()
        labels = self._labels
        weights, confidence = np.asarray(self.weights), np.asarray(self.confidence)
        graph.add_nodes_from(labels)
        for i, j in np.argwhere(self.adjacency):
            graph.add_edge(
                labels[j],
                labels[i],
                weight=float(weights[i, j]),
                confidence=float(confidence[i, j]),
            )
        return graph

    def __str__(self) -> str:
        if is_traced(self) or self.weights.ndim > 2:
            return eqx.tree_pformat(self)
        adjacency = np.asarray(self.adjacency)
        found = np.asarray(self.weights)[adjacency]
        both = (adjacency & adjacency.T).sum()
        rows = {
            "nodes": f"{len(adjacency)}",
            "links": f"{found.size} directed, of which {both} are returned"
            if self.directed
            else f"{both // 2} undirected",
        }
        if found.size:
            rows["weights"] = f"{found.min():.4g} to {found.max():.4g}"
        lines = [f"{key:<10}{value}" for key, value in (rows | self._facts()).items()]
        return "\n".join([*lines, *(f"Note: {doubt}" for doubt in self.doubts)])

    def __repr__(self) -> str:
        return str(self)

    @property
    def _labels(self) -> list[Any]:
        unnamed = self.names == default_names(len(self.names))
        return list(range(len(self.names)) if unnamed else self.names)

    def _list(self, nodes: Bool[Array, " node"]) -> str:
        """Some nodes in words, such as `nodes 1, 4`."""
        labels = [str(self._labels[node]) for node in np.flatnonzero(nodes)]
        if len(labels) == len(self.names):
            return "all nodes"
        rest = len(labels) - _MOST_LISTED
        text = ", ".join(labels[:_MOST_LISTED]) + f" and {rest} more" * (rest > 0)
        return f"node{'s' * (len(labels) > 1)} {text}"

    def _require_single(self) -> None:
        if self.weights.ndim > 2:
            raise ValueError(
                "This is a batch of networks. Take one with "
                "`jax.tree.map(lambda leaf: leaf[index], network)`."
            )


def links(
    estimates: Float[Array, "node node"],
    evidence: Float[Array, "node node"],
    undetermined: Bool[Array, "node node"],
    status: Status,
) -> tuple[Array, Array, Array, Array, Status]:
    """The fields of a `Network`, cut at even odds. A concrete failure is raised."""
    status.throw()
    xp = namespace(estimates, evidence, undetermined, status)
    itself = np.eye(len(evidence), dtype=bool)
    evidence = xp.where(itself, -np.inf, evidence)
    undetermined = (undetermined | ~status.ok) & ~itself
    adjacency = (evidence > 0) & ~undetermined
    weights = xp.where(status.ok, xp.where(adjacency, estimates, 0), np.nan)
    return weights, adjacency, evidence, undetermined, status


def require_nodes(count: int, argument: str, bytes_a_pair: float) -> None:
    """Refuse data with a single node, or with more pairs than memory holds."""
    if count < 2:
        raise ValueError(
            f"`{argument}` has one node, and a network needs two. Time runs down the "
            "first axis, and nodes along the second."
        )
    require_memory(
        bytes_a_pair * count**2,
        f"A network of {count:,} nodes",
        f"Check that time is the first axis of `{argument}`.",
    )
