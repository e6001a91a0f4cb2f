"""Figures. Each function takes a result and `ax=None`, and returns the axes."""

from ._decay import order_parameter, relaxation, volcano
from ._models import bifurcation, coefficients
from ._series import phase_portrait, trajectory
from ._space import field, network
from ._spectra import amplitudes, spectrum

__all__ = [
    "amplitudes",
    "bifurcation",
    "coefficients",
    "field",
    "network",
    "order_parameter",
    "phase_portrait",
    "relaxation",
    "spectrum",
    "trajectory",
    "volcano",
]
