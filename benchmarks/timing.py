"""Timing two implementations of one job in the same run."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds for the first call and for the best later one, and the job's result."""

    first: float
    warm: float
    result: Any


def measure(job: Callable[[], Any], repeats: int = 3) -> Timing:
    """Run `job` once, then `repeats` more times. With none, `warm` is `first`."""
    seconds, result = [], None
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = jax.block_until_ready(job())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:] or seconds), result)


def report(job: str, ours: Timing, peer: str, theirs: Timing, accuracy: str) -> None:
    """Print one row of the table in docs/benchmarks.md."""
    print(
        f"| {job} | {ours.first:.3g} | {ours.warm:.3g} | {peer} | {theirs.warm:.3g} "
        f"| {theirs.warm / ours.warm:.1f}x | {accuracy} |",
        flush=True,
    )
