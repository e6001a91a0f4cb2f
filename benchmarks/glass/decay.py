"""Fig. S3: mean r(t) at low and full rank, beside the authors' at N = 5000."""

import matplotlib.pyplot as plt
import numpy as np

from .ensembles import TIMES, ensemble, even, floor
from .resume import options

STRENGTH = {"lorentzian": 3.0, "normal": 1.75}
CHECKED = np.array([0.5, 1, 2, 3, 5, 8, 12, 20])
# Means of 500 to 750 runs by Nicolaou et al. Up to t = 3 they hardly depend on N.
PUBLISHED = {
    ("normal", "2"): [0.8825, 0.6066, 0.1357, 0.0163, 0.0128, 0.0125, 0.0133, 0.0131],
    ("normal", "N"): [0.8138, 0.4321, 0.1271, 0.0632, 0.0351, 0.0223, 0.0163, 0.0128],
    ("lorentzian", "N"): [
        0.4611,
        0.1785,
        0.0618,
        0.0373,
        0.0225,
        0.0158,
        0.0133,
        0.0125,
    ],
}
_PUBLISHED_RUNS = 500


def compare(r: np.ndarray, published: list[float]) -> None:
    """Print the mean, and its distance from the authors' in standard errors of both."""
    r = r[:, np.searchsorted(TIMES, CHECKED)]
    error = r.std(axis=0, ddof=1) * np.sqrt(1 / len(r) + 1 / _PUBLISHED_RUNS)
    rows = {"t": CHECKED, "mean r": r.mean(axis=0), "published": published}
    for name, values in (rows | {"z": (r.mean(axis=0) - published) / error}).items():
        print(f"  {name:10}", *(f"{value:8.4f}" for value in values))


def main() -> None:
    args = options(__doc__, size=5000, runs=752, lorentzian=752)
    runs = {"normal": args.runs, "lorentzian": args.lorentzian}
    figure, axes = plt.subplots(
        1, 2, figsize=(8, 3.2), sharey=True, layout="constrained"
    )
    for (frequencies, strength), ax in zip(STRENGTH.items(), axes, strict=True):
        for name, rank in ("2", 2), ("N", even(args.size)):
            r = ensemble(
                args.folder, runs[frequencies], args.size, rank, strength, frequencies
            )
            mean, tail = r.mean(axis=0), (TIMES >= 3) & (TIMES <= 12)
            slope = np.polyfit(np.log(TIMES[tail]), np.log(mean[tail]), 1)[0]
            print(
                f"{frequencies}, K = {name}, J = {strength:g}, {len(r)} runs: slope "
                f"{slope:.2f} over t = 3 to 12; r / floor "
                f"{mean[TIMES >= 15].mean() / floor(args.size):.3f} from t = 15"
            )
            (line,) = ax.loglog(TIMES[1:], mean[1:], label=f"K = {name}")
            if published := PUBLISHED.get((frequencies, name)):
                compare(r, published)
                ax.plot(CHECKED, published, "o", mfc="none", color=line.get_color())
        ax.axhline(floor(args.size), color="k", ls="--", lw=1, label="√(π/4N)")
        ax.set(xlabel="time t", title=f"{frequencies.capitalize()}, J = {strength:g}")
    axes[0].set_ylabel("mean order parameter r")
    axes[1].plot([], "ko", mfc="none", label="published")
    axes[1].legend()
    figure.savefig(args.folder / "glass_decay.png", dpi=90)


if __name__ == "__main__":
    main()
