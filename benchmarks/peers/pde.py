"""`identify_pde` beside PySINDy's weak form, at 1% noise."""

import importlib.util
import warnings

import numpy as np

from ..pde import TRUTHS, Case, lines, spiral
from ..timing import measure, report

_NOISE = 0.01


def _peer(case: Case, fields: dict, windows: int, degree: int, order: int) -> dict:
    """PySINDy's terms, with a good window and a threshold taken from the truth."""
    import pysindy

    axes = (*case.grid, case.ts)
    np.random.seed(0)  # it places its windows by the global seed
    library = pysindy.WeakPDELibrary(
        function_library=pysindy.PolynomialLibrary(degree, include_bias=False),
        derivative_order=order,
        spatiotemporal_grid=np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1),
        include_bias=True,
        K=windows,
        H_xt=np.array([np.ptp(axis) / 10 for axis in axes]),
    )
    least = min(abs(c) for terms in TRUTHS[case.name].values() for c in terms.values())
    model = pysindy.SINDy(
        feature_library=library, optimizer=pysindy.STLSQ(least / 2, alpha=1e-12)
    )
    data = np.moveaxis(np.stack(list(fields.values()), axis=-1), 0, -2)
    model.fit(data, t=case.ts, feature_names=list(fields))
    terms = list(map(_respell, model.get_feature_names()))
    return {
        name: {term: c for term, c in zip(terms, row, strict=True) if c}
        for name, row in zip(fields, model.coefficients(), strict=True)
    }


def _respell(term: str) -> str:
    """`uu_1` as `u*u_x`, and `u v^2` as `u*v^2`."""
    product, _, axes = term.replace(" ", "*").partition("_")
    if not axes:
        return product
    factors = [
        product[:-1],
        product[-1] + "_" + axes.translate(str.maketrans("12", "xy")),
    ]
    return "*".join(filter(None, factors))


def _compare(case: Case, windows: tuple[int, ...], degree: int, order: int) -> None:
    fields = case.noisy(_NOISE)
    ours = measure(lambda: case.identify(fields, max_order=order))
    shape = " × ".join(map(str, fields["u"].shape))
    for count in windows:
        theirs = measure(
            lambda n=count: _peer(case, fields, n, degree, order), int(count == 100)
        )
        report(
            f"`identify_pde`, {case.name}, {shape}",
            ours,
            f"PySINDy weak form, {count:,} windows",
            theirs,
            f"{case.error(ours.result):.0e} against {case.error(theirs.result):.0e}",
        )


def main() -> None:
    """Print two rows for each field: the peer's default windows, and enough of them."""
    if importlib.util.find_spec("pysindy") is None:
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pysindy")
        for case in lines():
            _compare(case, (100, 1000), degree=2, order=4)
        _compare(spiral(), (100, 1000), degree=3, order=2)


if __name__ == "__main__":
    main()
