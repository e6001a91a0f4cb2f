"""Who drives whom: networks from oscillators, games and binary states."""

from ._binary import BinaryNetwork, from_binary_states
from ._coupled import Coupled, CoupledFlow, CoupledMap, couple
from ._game import GameNetwork, from_game
from ._graphs import as_matrix
from ._network import Network
from ._oscillator_network import OscillatorNetwork
from ._oscillators import from_oscillators
from ._playing import Play, prisoners_dilemma, simulate_game, snowdrift
from ._scores import Scores, score
from ._stability import Stability, master_stability
from ._switching import SIS, Glauber, Majority, Threshold, Voter, simulate_binary_states

__all__ = [
    "SIS",
    "BinaryNetwork",
    "Coupled",
    "CoupledFlow",
    "CoupledMap",
    "GameNetwork",
    "Glauber",
    "Majority",
    "Network",
    "OscillatorNetwork",
    "Play",
    "Scores",
    "Stability",
    "Threshold",
    "Voter",
    "as_matrix",
    "couple",
    "from_binary_states",
    "from_game",
    "from_oscillators",
    "master_stability",
    "prisoners_dilemma",
    "score",
    "simulate_binary_states",
    "simulate_game",
    "snowdrift",
]
