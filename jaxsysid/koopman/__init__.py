"""Koopman spectra from data."""

from ._edmd import edmd
from ._measure import SpectralMeasure, spectral_measure
from ._spectrum import Spectrum

__all__ = ["SpectralMeasure", "Spectrum", "edmd", "spectral_measure"]
