"""The authors' timing job, N = K and atol 1e-6 in float64, on JAX's default device."""

import jax
import numpy as np

import jaxsysid as jsi

from ..timing import measure
from .resume import options
from .runs import REGIMES, STEP


def main() -> None:
    args = options(__doc__, size=10_000, duration=100.0, atol=1e-6)
    glass = REGIMES[-1].glass(args.size)
    starts, ts = (
        glass.ordered_states(),
        STEP * np.arange(round(args.duration / STEP) + 1),
    )

    def run(x0: jax.Array) -> jax.Array:
        return jsi.simulate(glass, x0, ts, atol=args.atol).xs

    jobs = {
        "one state": lambda: run(starts[0]),
        "three states": lambda: jax.vmap(run)(starts),
    }
    for name, job in jobs.items():
        timing = measure(job, 1)
        print(
            f"{jax.devices()[0].device_kind}, {name}: "
            f"first call {timing.first:.2f} s, warm {timing.warm:.2f} s"
        )


if __name__ == "__main__":
    main()
