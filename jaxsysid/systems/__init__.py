"""`simulate`, and a catalogue of flows and maps."""

from ._catalogue import (
    Duffing,
    Henon,
    Ikeda,
    Lorenz,
    LotkaVolterra,
    Rossler,
    SinePower,
    StandardMap,
    VanDerPol,
)
from ._simulate import simulate

__all__ = [
    "Duffing",
    "Henon",
    "Ikeda",
    "Lorenz",
    "LotkaVolterra",
    "Rossler",
    "SinePower",
    "StandardMap",
    "VanDerPol",
    "simulate",
]
