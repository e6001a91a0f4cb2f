"""`simulate`, and a catalogue of flows and maps."""

from ._catalogue import (
    Duffing,
    FoodChain,
    Henon,
    Ikeda,
    Logistic,
    Lorenz,
    LotkaVolterra,
    Rossler,
    SinePower,
    StandardMap,
    VanDerPol,
)
from ._generator import LieGenerator, lie_generator
from ._mean_field import MeanField
from ._oscillators import Daido, Kuramoto, order_parameter
from ._simulate import simulate

__all__ = [
    "Daido",
    "Duffing",
    "FoodChain",
    "Henon",
    "Ikeda",
    "Kuramoto",
    "LieGenerator",
    "Logistic",
    "Lorenz",
    "LotkaVolterra",
    "MeanField",
    "Rossler",
    "SinePower",
    "StandardMap",
    "VanDerPol",
    "lie_generator",
    "order_parameter",
    "simulate",
]
