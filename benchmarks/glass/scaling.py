"""Fig. S4: mean r(t) as N and K grow, with J fixed and with J growing as √N."""

import matplotlib.pyplot as plt
import numpy as np

from .ensembles import TIMES, ensemble, even, floor
from .resume import options

SHARES = 0.01, 0.1, 1.0


def main() -> None:
    args = options(__doc__, size=200_000, runs=504, strength=1.75)
    sizes = [max(2, args.size // divisor) for divisor in (20, 10, 2, 1)]
    figure, rows = plt.subplots(
        2, 4, figsize=(9, 4.8), sharex=True, sharey=True, layout="constrained"
    )
    for size, column in zip(sizes, rows.T, strict=True):
        strengths = args.strength, args.strength * np.sqrt(size / sizes[0])
        for strength, ax in zip(strengths, column, strict=True):
            for share in SHARES:
                r = ensemble(
                    args.folder, args.runs, size, even(share * size), float(strength)
                )
                ax.loglog(TIMES[1:], r.mean(axis=0)[1:], label=f"K/N = {share:g}")
            ax.axhline(floor(size), color="k", ls="--", lw=1)
            ax.set_title(f"N = {size:,}, J = {strength:.3g}", fontsize=10)
    rows[0, 0].legend(fontsize=8, loc="lower left")
    figure.supxlabel("time t")
    figure.supylabel("mean order parameter r")
    figure.savefig(args.folder / "glass_scaling.png", dpi=90)


if __name__ == "__main__":
    main()
