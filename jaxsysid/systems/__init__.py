"""`simulate`, and a catalogue of flows, maps and PDEs."""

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
from ._field_catalogue import (
    Burgers,
    KdV,
    KuramotoSivashinsky,
    NavierStokes,
    ReactionDiffusion,
)
from ._fields import FieldFlow, Jet, PeriodicPde
from ._generator import LieGenerator, lie_generator
from ._mean_field import MeanField
from ._oscillators import Daido, Kuramoto, order_parameter
from ._simulate import simulate

__all__ = [
    "Burgers",
    "Daido",
    "Duffing",
    "FieldFlow",
    "FoodChain",
    "Henon",
    "Ikeda",
    "Jet",
    "KdV",
    "Kuramoto",
    "KuramotoSivashinsky",
    "LieGenerator",
    "Logistic",
    "Lorenz",
    "LotkaVolterra",
    "MeanField",
    "NavierStokes",
    "PeriodicPde",
    "ReactionDiffusion",
    "Rossler",
    "SinePower",
    "StandardMap",
    "VanDerPol",
    "lie_generator",
    "order_parameter",
    "simulate",
]
