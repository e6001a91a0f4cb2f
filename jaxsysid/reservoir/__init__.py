"""Echo-state networks, for systems that have no sparse equations."""

from ._network import Settings
from ._reservoir import Reservoir, fit

__all__ = ["Reservoir", "Settings", "fit"]
