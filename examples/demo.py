"""Find the Lorenz equations, then tell exponential from algebraic relaxation.

The figure is Fig. 2 of Nicolaou et al., "Signature of Glassy Dynamics in Dynamic Modes
Decompositions": θ' = −sin θ has a gap in its spectrum, and θ' = −sin³θ has none.
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxsysid as jsi

FIGURE = Path("build/sine_power.png")


def sine_power_spectrum(eta: int) -> jsi.Spectrum:
    """The paper's five trajectories, lifted to 250 harmonics."""
    system, ts = jsi.systems.SinePower(eta), np.linspace(0, 30, 15_001)
    starts = np.pi * np.array([0.5, 0.4, 0.3, 0.2, 0.1])
    runs = jax.vmap(lambda theta: jsi.simulate(system, theta, ts))(starts)
    return jsi.edmd(runs, library=jsi.features.Constant() + jsi.features.Fourier(250))


def main() -> None:
    run = jsi.simulate(jsi.systems.Lorenz(), [-8, 7, 27], np.arange(0, 20, 0.01))
    print("The equations behind 2,000 samples of the Lorenz system:")
    print(jsi.identify(run), end="\n\n", flush=True)

    figure = Figure(figsize=(10, 7), layout="constrained")
    for eta, (above, below) in zip((1, 3), figure.subplots(2, 2).T, strict=True):
        spectrum = sine_power_spectrum(eta)
        rates = -np.asarray(spectrum.exponents).real[np.asarray(spectrum.trusted)]
        # The slowest mode is the constant function.
        print(
            f"θ' = −sin^{eta} θ: rank {spectrum.rank}, slowest decay rate "
            f"{rates[1]:.3f}, {np.sum(rates[1:] < 0.5)} decaying modes slower than 0.5",
            flush=True,
        )
        jsi.plot.spectrum(spectrum, above, real=(-4, 0.5), imag=(-8, 8))
        above.set_title(f"η = {eta}: " + ("exponential", "algebraic")[eta > 1])
        jsi.plot.amplitudes(spectrum, below).set_xlim(-4, 0.5)
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=110)
    print(f"Saved {FIGURE}")


if __name__ == "__main__":
    main()
