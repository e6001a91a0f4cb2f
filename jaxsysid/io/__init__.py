"""Reading users' files."""

from ._read import read

__all__ = ["read"]
