"""Libraries: the functions of a state that equations and spectra are built from."""

from ._basis import Basis, Group, Points
from ._custom import Custom, NamedFunction
from ._kernels import RadialBasis, RandomFourier
from ._library import Library
from ._powers import Constant, Polynomial, PowerSeries, Time
from ._terms import Factor, Variables
from ._waves import Fourier, PhasePairs

__all__ = [
    "Basis",
    "Constant",
    "Custom",
    "Factor",
    "Fourier",
    "Group",
    "Library",
    "NamedFunction",
    "PhasePairs",
    "Points",
    "Polynomial",
    "PowerSeries",
    "RadialBasis",
    "RandomFourier",
    "Time",
    "Variables",
]
