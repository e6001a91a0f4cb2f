"""Failures as data, so that one bad member does not spoil a batch."""

from collections.abc import Mapping
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from ._tracing import is_traced, namespace


class Status(eqx.Module):
    """Why a computation failed: `code` is 0, or one more than an index of `reasons`.

    >>> Status.of({"too short": False, "not finite": True}).message
    'not finite'
    """

    code: Int[Array, "*batch"]
    reasons: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, failures: Mapping[str, Bool[ArrayLike, ""]]) -> Self:
        """The first of the reasons whose flag is set."""
        xp = namespace(list(failures.values()))
        flags = xp.stack([xp.asarray(flag) for flag in (False, *failures.values())])
        return cls(xp.asarray(xp.argmax(flags)), tuple(failures))

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether nothing failed."""
        return self.code == 0

    @property
    def message(self) -> str:
        """The reasons for failure in a concrete status or batch; empty if none."""
        codes = np.unique(np.asarray(self.code))
        return " ".join(self.reasons[code - 1] for code in codes if code)

    def throw(self, error: type[Exception] = ValueError) -> None:
        """Raise a failure. Under a transform it stays in the result instead."""
        if not is_traced(self.code) and self.message:
            raise error(self.message)
