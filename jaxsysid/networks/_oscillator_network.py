"""A reconstructed network of oscillators, and whether it would synchronise."""

import dataclasses
from collections.abc import Iterator
from typing import Any, final

import jax
import numpy as np
from jaxtyping import Bool, Float

from ..core import Array, Map, as_inexact, namespace
from ..equations import FlowModel, Model
from ._coupled import Coupled, Expansion
from ._network import Network
from ._stability import Stability, master_stability

_ALIKE = 0.03  # how far nodes' rates, relative to their size, may differ
_TURNS = 2000  # the length of a run, in the times that the state takes to change


@final
class OscillatorNetwork(Network):
    """The result of `from_oscillators`.

    A weight is the first entry of the link's coupling matrix among those that links use
    most often, or its largest if it lacks that one. For phases, a harmonic's cosine and
    sine count as one entry: their amplitude, with the sign of the sine.

    Attributes:
        model: The whole network as a flow or map, with states `(node, variable)`.
            `model.node(i)` is one node's own equations, as a `Model`.
        explained: The nodes whose equations leave only noise.
        hidden_neighbours: The nodes that something unobserved seems to drive.
        synchronised: The pairs of nodes that the data cannot tell apart.
        landmarks: Some of the states that a node passed through.
    """

    model: Coupled
    explained: Bool[Array, "*batch node"]
    hidden_neighbours: Bool[Array, "*batch node"]
    synchronised: Bool[Array, "*batch node node"]
    landmarks: Float[Array, "*batch landmark variable"]

    @property
    def directed(self) -> bool:
        return True

    @property
    def couplings(self) -> Float[Array, "*batch node node variable term"]:
        """`[i, j, k, m]` is the coefficient of j's term m in i's equation k."""
        return self._expansion.matrices

    @property
    def coupling_terms(self) -> tuple[str, ...]:
        """The terms g that `couplings` multiplies."""
        return self._expansion.basis.terms

    @property
    def clusters(self) -> list[list[Any]]:
        """The groups of nodes that are `synchronised`."""
        import networkx

        self._require_single()
        pairs = networkx.from_edgelist(
            map(tuple, np.argwhere(self.synchronised).tolist())
        )
        groups = sorted(map(sorted, networkx.connected_components(pairs)))
        return [[self._labels[node] for node in group] for group in groups]

    def stability(self, strength: Any) -> Stability:
        """How fast departures from synchrony would grow at other coupling strengths.

        This is the greatest value of the master stability function of the nodes' mean
        model over the Laplacian's eigenvalues. The nodes must be alike, and the links
        may differ only in weight. It cannot be called under a transform.

        Args:
            strength: One or more values for the mean weight of a link. The weights keep
                their proportions.
        """
        self._require_single()
        strength = as_inexact(strength, "strength")
        if not strength.size or not np.isfinite(strength).all():
            raise ValueError("`strength` must hold one or more finite numbers.")
        if self.undetermined.any() or not self.adjacency.any():
            raise ValueError("Synchrony cannot be predicted while links are unknown.")
        weights, landmarks = np.asarray(self.weights), np.asarray(self.landmarks)
        usual = np.abs(weights[np.asarray(self.adjacency)]).mean()
        system, signal = self._mean_node(usual), self._common_signal()
        laplacian = (np.diag(weights.sum(axis=1)) - weights) / usual
        modes = np.linalg.eigvals(laplacian)
        modes = modes[np.argsort(np.abs(modes))[1:]]
        alphas = np.multiply.outer(
            strength, np.unique(modes.real + 1j * abs(modes.imag))
        )
        ts = [0, _TURNS * _time_scale(system, landmarks)]
        found = master_stability(system, alphas, landmarks[-1], ts, coupling=signal)
        worst = np.argmax(found.exponents + 2 * found.errors, axis=-1)[..., None]
        exponents, errors = (
            np.take_along_axis(part, worst, -1)[..., 0]
            for part in (found.exponents, found.errors)
        )
        # Parts that nothing joins have no reason to keep in step.
        apart = np.abs(modes[0]) < 1e-9
        return Stability(
            strength, np.maximum(exponents, 0 if apart else -np.inf), errors
        )

    def synchronises(self, strength: Any) -> Bool[Array, "*value"]:
        """Whether synchrony would be stable at each `strength`; see `stability`."""
        return self.stability(strength).stable

    @property
    def _expansion(self) -> Expansion:
        assert isinstance(self.model.coupling, Expansion)
        return self.model.coupling

    def _mean_node(self, weight: float) -> Model:
        """The nodes' mean equations, if nodes that start together stay together."""
        together = np.repeat(
            np.asarray(self.landmarks)[:, None], len(self.names), axis=1
        )
        rates = np.asarray(jax.lax.map(lambda xs: self.model(0.0, xs), together))  # pyright: ignore[reportCallIssue]
        size = (
            weight if self._expansion.phases else np.sqrt((rates**2).mean(axis=(0, 1)))
        )
        if (np.sqrt(rates.var(axis=1).mean(axis=0)) > _ALIKE * size).any():
            raise ValueError(
                "The nodes differ, so they have no synchronous state. Simulate "
                "`.model` instead."
            )
        nodes = self.model.nodes
        return dataclasses.replace(
            nodes, coefficients=np.mean(nodes.coefficients, axis=0)
        )

    def _common_signal(self) -> Any:
        """What a link of weight 1 carries, as the `coupling` of `couple`."""
        weights, basis = np.asarray(self.weights), self._expansion.basis
        matrices = np.asarray(self.couplings)[weights != 0]
        weights = weights[weights != 0]
        shape = np.tensordot(weights, matrices, 1) / (weights @ weights)
        if np.linalg.norm(
            matrices - np.multiply.outer(weights, shape)
        ) > 0.2 * np.linalg.norm(matrices):
            raise ValueError(
                "The links act through different terms, so no one stability function "
                "covers them. Simulate `.model` instead."
            )
        if self._expansion.phases:
            return shape @ np.asarray(jax.jacfwd(basis)(np.zeros(len(shape))))
        return FlowModel(shape, basis)  # pyright: ignore[reportArgumentType]

    def _facts(self) -> dict[str, str]:
        used = (np.asarray(self.couplings) != 0).sum(axis=(0, 1))
        arrow = "[+1]" if isinstance(self.model, Map) else "'"
        names = self.model.nodes.names
        channels = [
            f"{self.coupling_terms[m]} in {names[k]}{arrow} ({used[k, m]})"
            for k, m in sorted(np.argwhere(used).tolist(), key=lambda at: -used[*at])
        ]
        shown = ", ".join(channels[:6]) + ", ..." * (len(channels) > 6)
        equations = str(self.model.node(0)).replace("\n", "\n" + " " * 10)
        return ({"coupling": shown} if channels else {}) | {"node 0": equations}

    def _doubts(self) -> Iterator[str]:
        for group in self.clusters:
            members = np.isin(self._labels, group)
            yield f"Synchrony makes {self._list(members)} look alike."
        if self.undetermined.any():
            yield (
                f"The data do not determine the links of "
                f"{self._list(self.undetermined.any(axis=1))}. Add a record that "
                "starts elsewhere."
            )
        if self.hidden_neighbours.any():
            yield (
                f"Something unobserved drives {self._list(self.hidden_neighbours)}, "
                "whose links are therefore less sure."
            )
        lacking = ~self.explained & ~self.hidden_neighbours
        if lacking.any():
            yield (
                f"The residual of {self._list(lacking)} is not noise, so the equations "
                "are an approximation, and links may be false. Try "
                "a richer `library` or `coupling`."
            )


def link_weights(
    matrices: Float[Array, "node node variable term"], phases: bool
) -> Float[Array, "node node"]:
    """One number for each coupling matrix, as `OscillatorNetwork` describes."""
    xp = namespace(matrices)
    if phases:
        cos, sin = matrices[..., 0::2], matrices[..., 1::2]
        matrices = xp.where(sin < 0, -1, 1) * xp.hypot(cos, sin)
    entries = matrices.reshape(*matrices.shape[:2], -1)
    use = (entries != 0).sum(axis=(0, 1))
    leading = entries[..., xp.argmax(use >= 0.9 * use.max())]
    largest = xp.take_along_axis(entries, xp.argmax(abs(entries), axis=2)[..., None], 2)
    return xp.where(leading != 0, leading, largest[..., 0])


def _time_scale(
    system: Model, landmarks: Float[np.ndarray, "landmark variable"]
) -> float:
    """The time in which the fastest variable changes by its spread; 1 for a map."""
    if isinstance(system, Map):
        return 1
    rates = np.asarray(system.basis.lift(landmarks)) @ np.asarray(system.coefficients).T
    spreads = landmarks.std(axis=0)
    pace = (np.sqrt((rates**2).mean(axis=0))[spreads > 0] / spreads[spreads > 0]).max(
        initial=0
    )
    return 1 / pace if pace > 0 else 1
