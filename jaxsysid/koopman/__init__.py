"""Koopman spectra from data."""

from ._edmd import edmd
from ._measure import SpectralMeasure, spectral_measure
from ._relaxation import Relaxation, relaxation
from ._spectrum import Spectrum

__all__ = [
    "Relaxation",
    "SpectralMeasure",
    "Spectrum",
    "edmd",
    "relaxation",
    "spectral_measure",
]
