"""Koopman spectra from data."""

from ._edmd import edmd
from ._spectrum import Spectrum

__all__ = ["Spectrum", "edmd"]
