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
from ._oscillators import Daido, Kuramoto, order_parameter
from ._simulate import simulate

__all__ = [
    "Daido",
    "Duffing",
    "Henon",
    "Ikeda",
    "Kuramoto",
    "Lorenz",
    "LotkaVolterra",
    "Rossler",
    "SinePower",
    "StandardMap",
    "VanDerPol",
    "order_parameter",
    "simulate",
]
