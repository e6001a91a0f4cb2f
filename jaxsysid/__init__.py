"""Sparse equations and Koopman spectra from time series, in JAX."""

import jax

# Ranks are cut near 1e-8 and coefficients span many decades: float32 cannot do either.
jax.config.update("jax_enable_x64", True)

from . import (  # noqa: E402
    analysis,
    features,
    networks,
    plot,
    reservoir,
    sparse,
    systems,
)
from .core import Flow, Map, Trajectory  # noqa: E402
from .equations import (  # noqa: E402
    Model,
    Prior,
    identify,
    identify_map,
    identify_pde,
    refine,
)
from .io import load, read, save  # noqa: E402
from .koopman import Relaxation, Spectrum, edmd, relaxation, spectral_measure  # noqa: E402
from .systems import simulate  # noqa: E402

__all__ = [
    "Flow",
    "Map",
    "Model",
    "Prior",
    "Relaxation",
    "Spectrum",
    "Trajectory",
    "analysis",
    "edmd",
    "features",
    "identify",
    "identify_map",
    "identify_pde",
    "load",
    "networks",
    "plot",
    "read",
    "refine",
    "relaxation",
    "reservoir",
    "save",
    "simulate",
    "sparse",
    "spectral_measure",
    "systems",
]
