"""Reading users' files, and storing results."""

from ._read import read
from ._store import load, save

__all__ = ["load", "read", "save"]
