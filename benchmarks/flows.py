"""How many chaotic flows come out with exactly their terms, here and with PySINDy.

The flows are the polynomial ones in three or four dimensions of the `dysts` collection
(William Gilpin, 2021). Each record is 30 periods at 100 samples a period, with Gaussian
noise of a share of each variable's standard deviation. The library is every monomial up
to degree 3, or up to the flow's own degree. Run `python -m benchmarks.flows --help`.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import jaxsysid as jsi

Terms = set[tuple[int, tuple[int, ...]]]  # an equation and a monomial's exponents

# Each is a level of noise, and its correlation from one sample to the next.
NOISES = {
    "clean": (0, 0),
    "1%": (0.01, 0),
    "5%": (0.05, 0),
    "10%": (0.1, 0),
    "30%": (0.3, 0),
    "1%-AR": (0.01, 0.5),
}
THRESHOLDS = np.logspace(-3, 1, 9)


@dataclasses.dataclass(frozen=True)
class Record:
    """A flow's clean trajectory and its true terms."""

    name: str
    ts: np.ndarray
    xs: np.ndarray
    terms: Terms

    @property
    def degree(self) -> int:
        """The degree of the library."""
        return max(3, *(sum(powers) for _, powers in self.terms))

    def measured(self, level: float, correlation: float, seed: int) -> np.ndarray:
        """The trajectory with first-order autoregressive noise."""
        rng = np.random.default_rng([seed, *self.name.encode()])
        gain, white = np.sqrt(1 - correlation**2), rng.standard_normal(self.xs.shape)
        noise = lfilter([gain], [1, -correlation], white, axis=0)
        return self.xs + level * self.xs.std(axis=0) * noise


def records(every: int) -> Iterator[Record]:
    """The records of every `every`-th polynomial flow, in alphabetical order."""
    from dysts import flows, systems

    found = 0
    for name in sorted(systems.get_attractor_list("continuous_no_delay")):
        flow = getattr(flows, name)()
        if len(flow.ic) not in (3, 4):
            continue
        symbols = sympy.symbols(f"x:{len(flow.ic)}")
        rates = getattr(flow._rhs, "py_func", flow._rhs)
        try:
            sides = rates(*symbols, sympy.Symbol("t"), *flow.param_list)
            sides = [sympy.Poly(side, *symbols, domain="RR") for side in sides]
        except Exception:  # whatever SymPy cannot expand is no polynomial
            continue
        found += 1
        if (found - 1) % every:
            continue
        ts = flow.period * np.arange(3000) / 100
        field = sympy.lambdify(
            ["t", symbols], [side.as_expr() for side in sides], "math"
        )
        run = solve_ivp(
            field, (0, ts[-1]), flow.ic, "DOP853", ts, rtol=1e-11, atol=1e-11
        )
        terms = {
            (i, powers) for i, side in enumerate(sides) for powers in side.monoms()
        }
        yield Record(name, ts, run.y.T, terms)


def _terms(coefficients: np.ndarray, powers: np.ndarray) -> Terms:
    return {
        (i, tuple(powers[j].tolist())) for i, j in np.argwhere(coefficients).tolist()
    }


def ours(record: Record, xs: np.ndarray) -> bool:
    """Whether `identify` with its defaults finds exactly the true terms."""
    model = jsi.identify(xs, record.ts, library=jsi.features.Polynomial(record.degree))
    powers = np.zeros((len(model.terms), xs.shape[1]), int)
    for row, term in zip(powers, model.basis.factors, strict=True):
        for factor in term:
            row[factor.variables[0]] = factor.power
    return _terms(model.coefficients, powers) == record.terms


def _pysindy(record: Record, xs: np.ndarray, threshold: float) -> bool:
    import pysindy

    library = pysindy.PolynomialLibrary(record.degree)
    model = pysindy.SINDy(feature_library=library, optimizer=pysindy.STLSQ(threshold))
    found = model.fit(xs, t=record.ts[1]).coefficients()
    return _terms(found, model.feature_library.powers_) == record.terms


METHODS: dict[str, Callable[[Record, np.ndarray], bool]] = {
    "jaxsysid, defaults": ours,
    "PySINDy, defaults": lambda record, xs: _pysindy(record, xs, 0.1),
    "PySINDy, best threshold for each record": lambda record, xs: any(
        _pysindy(record, xs, threshold) for threshold in THRESHOLDS
    ),
}


def main() -> None:
    """Print the mean counts over seeds, and the flows that `identify` missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--every", type=int, default=1, help="take every nth flow")
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=list(NOISES))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="pysindy|sklearn|dysts|numba")
    flows = list(records(options.every))
    print(
        f"| Noise ({len(flows)} flows) | {' | '.join(METHODS)} | Missed by jaxsysid |"
    )
    print("|---" * (len(METHODS) + 2) + "|")
    for label in options.noises:
        seeds = range(options.seeds if NOISES[label][0] else 1)
        trials = [
            (flow, flow.measured(*NOISES[label], s)) for flow in flows for s in seeds
        ]
        hits = np.array([[fit(*trial) for trial in trials] for fit in METHODS.values()])
        counts = " | ".join(f"{count / len(seeds):.3g}" for count in hits.sum(axis=1))
        missed = sorted({trials[index][0].name for index in np.flatnonzero(~hits[0])})
        print(f"| {label} | {counts} | {', '.join(missed)} |", flush=True)


if __name__ == "__main__":
    main()
