"""Fig. 3: the phases and the order parameter in the three regimes."""

import matplotlib.pyplot as plt
import numpy as np

from .resume import options
from .runs import REGIMES, STEP, coherence, phases


def main() -> None:
    args = options(__doc__, size=10_000, duration=100.0, seed=0)
    figure, rows = plt.subplots(
        3, 2, figsize=(8, 7), sharex="col", layout="constrained"
    )
    for regime, (left, right) in zip(REGIMES, rows, strict=True):
        record = phases(args.folder, regime, args.size, args.duration, args.seed)
        omega = regime.glass(args.size, args.seed).omega
        for theta, colour in zip(
            [record[0, -1], *record[:, 0]], ["C3", "C0", "C1", "C2"], strict=True
        ):
            left.plot(
                omega, (theta + np.pi) % (2 * np.pi) - np.pi, ".", ms=1, color=colour
            )
        left.set(ylabel="phase θ", title=str(regime))
        right.loglog(
            STEP * np.arange(1, record.shape[1]), coherence(record)[:, 1:].T, lw=1
        )
        right.axhline(np.sqrt(np.pi / (4 * args.size)), color="k", ls="--", lw=1)
        right.set(
            ylabel="order parameter r",
            xlim=(0.1, None),
            ylim=(0.1 / np.sqrt(args.size), 1.3),
        )
    rows[-1, 0].set_xlabel("natural frequency ω")
    rows[-1, 1].set_xlabel("time t")
    rows[0, 1].legend(
        ["in phase", "wound forwards", "wound backwards", "floor"], fontsize=8
    )
    figure.savefig(args.folder / "glass_dynamics.png", dpi=90)


if __name__ == "__main__":
    main()
