"""What every other package shares: data, systems, statuses and linear algebra."""

from ._checks import as_count, as_inexact, require_memory, require_x64
from ._control import (
    Array,
    by_column,
    each,
    either,
    frozen,
    in_turn,
    iterate,
    masked_median,
    materialised,
    nearest,
    one_by_one,
    padded_size,
    ratio,
    settle,
    staged,
)
from ._linalg import safe_norm, triangularise
from ._progress import progress
from ._records import Records, read_records
from ._status import Status
from ._system import Flow, Map
from ._tracing import is_traced, namespace, round_up, under_jit
from ._trajectory import Trajectory, default_names
from ._trigonometry import cos_sin

__all__ = [
    "Array",
    "Flow",
    "Map",
    "Records",
    "Status",
    "Trajectory",
    "as_count",
    "as_inexact",
    "by_column",
    "cos_sin",
    "default_names",
    "each",
    "either",
    "frozen",
    "in_turn",
    "is_traced",
    "iterate",
    "masked_median",
    "materialised",
    "namespace",
    "nearest",
    "one_by_one",
    "padded_size",
    "progress",
    "ratio",
    "read_records",
    "require_memory",
    "require_x64",
    "round_up",
    "safe_norm",
    "settle",
    "staged",
    "triangularise",
    "under_jit",
]
