"""Figures. Each function takes a result and `ax=None`, and returns the axes."""

from ._spectra import amplitudes, spectrum

__all__ = ["amplitudes", "spectrum"]
