"""Arguments, and one function a command."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

from .. import plot
from ..core import Trajectory
from ..equations import identify, identify_map
from ..features import Fourier, Library, Polynomial
from ..io import read
from ..koopman import edmd, relaxation


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input gets one line on standard error, and status 1."""
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(_load(arguments), arguments)
    except (OSError, TypeError, ValueError) as error:
        print(f"jaxsysid: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("file", help="a text table with one row a time and one column a variable")
    add("--time", metavar="COLUMN", help="the times, by name or by position from 0")
    add("--step", type=float, help="the time between rows, if no column holds times")
    add("--columns", nargs="+", metavar="COLUMN", help="the variables (default: all)")
    add("--decimal", choices=".,", help="the decimal mark, if it is in doubt")
    add("--start", type=float, default=-np.inf, help="leave out earlier times")
    add("--stop", type=float, default=np.inf, help="leave out later times")
    add("--degree", type=int, help="use every monomial up to this degree")
    add("--harmonics", type=int, default=0, help="add cos(kx) and sin(kx) up to this k")

    parser = argparse.ArgumentParser(
        prog="jaxsysid", description="Equations and Koopman spectra from time series."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser(
        "identify", parents=[shared], help="find sparse equations (default degree: 3)"
    )
    command.add_argument("--map", action="store_true", help="find a map, not a flow")
    command.set_defaults(run=_identify)
    command = commands.add_parser(
        "spectrum", parents=[shared], help="find Koopman modes (default: of the state)"
    )
    command.add_argument("--delays", type=int, help="further snapshots to join to each")
    command.add_argument(
        "--tol", type=float, help="the relative cut on singular values"
    )
    command.add_argument("--plot", metavar="FILE", help="save a figure of the spectrum")
    command.set_defaults(run=_spectrum)
    command = commands.add_parser(
        "relaxation", parents=[shared], help="tell exponential from algebraic decay"
    )
    command.set_defaults(run=_relaxation)
    return parser


def _load(arguments: argparse.Namespace) -> Trajectory:
    options = {k: getattr(arguments, k) for k in ("time", "step", "columns", "decimal")}
    run = read(arguments.file, **options)
    kept = (run.ts >= arguments.start) & (run.ts <= arguments.stop)
    if not kept.any():
        raise ValueError(
            f"--start and --stop leave no row: the times run from {run.ts[0]:g} to "
            f"{run.ts[-1]:g}."
        )
    return Trajectory(run.ts[kept], run.xs[kept], run.names)


def _library(arguments: argparse.Namespace, degree: int) -> Library:
    library = Polynomial(degree if arguments.degree is None else arguments.degree)
    return library + Fourier(arguments.harmonics) if arguments.harmonics else library


def _library_or_state(arguments: argparse.Namespace) -> Library | None:
    lifted = arguments.degree is not None or arguments.harmonics
    return _library(arguments, degree=0) if lifted else None


def _identify(run: Trajectory, arguments: argparse.Namespace) -> None:
    find = identify_map if arguments.map else identify
    print(find(run, library=_library(arguments, degree=3)))


def _relaxation(run: Trajectory, arguments: argparse.Namespace) -> None:
    print(relaxation(run, library=_library_or_state(arguments)))


def _spectrum(run: Trajectory, arguments: argparse.Namespace) -> None:
    library = _library_or_state(arguments)
    spectrum = edmd(run, library=library, delays=arguments.delays, tol=arguments.tol)
    print(spectrum)
    if arguments.plot:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(5.5, 8), layout="constrained")
        above, below = figure.subplots(2)
        plot.spectrum(spectrum, above)
        plot.amplitudes(spectrum, below)
        figure.savefig(arguments.plot, dpi=150)
