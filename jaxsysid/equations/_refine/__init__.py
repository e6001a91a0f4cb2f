"""Fitting a system's parameters to trajectories, by multiple shooting."""

from ._refine import Report, refine

__all__ = ["Report", "refine"]
