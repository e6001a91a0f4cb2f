"""Arguments, and one function a command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core import Trajectory
from ..equations import identify, identify_map
from ..features import Fourier, Library, Polynomial
from ..io import read, save
from ..koopman import edmd, relaxation
from ._reports import Result, draw, summarise

_READING = "time step columns trial decimal date_format encoding sheet axis"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input gets one line on standard error, and status 1."""
    arguments = _parser().parse_args(argv)
    try:
        _check_outputs(arguments)
        runs = _load(arguments)
        result = arguments.run(runs, arguments)
        print(json.dumps(summarise(result)) if arguments.json else result, flush=True)
        if arguments.save:
            save(arguments.save, result)
        if arguments.plot:
            draw(result, runs, arguments.plot)
    except (OSError, LookupError, TypeError, ValueError) as error:
        print("jaxsysid:", *str(error).split(), file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("file", help="a text table, or an xlsx, npy, npz or mat file")
    add("--time", metavar="COLUMN", help="the times, by name or by position from 0")
    add("--step", type=float, help="the time between rows, if no column holds times")
    add("--columns", nargs="+", metavar="COLUMN", help="the variables (default: all)")
    add("--decimal", choices=".,", help="the decimal mark, if it is in doubt")
    add("--trial", metavar="COLUMN", help="the column that labels trials")
    add("--date-format", help="such as %%d/%%m/%%Y, if it is in doubt")
    add("--encoding", default="utf-8-sig", help="of a text file (default: UTF-8)")
    add("--sheet", help="of a workbook, by name or by position from 0")
    add("--axis", type=int, help="the axis of time in an array, if it is in doubt")
    add("--json", action="store_true", help="print the result as JSON")
    add("--plot", metavar="FILE", help="save a figure, as png, pdf or svg")
    add("--save", metavar="FILE", help="store the result, for jaxsysid.load")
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
    command.set_defaults(run=_spectrum)
    command = commands.add_parser(
        "relaxation", parents=[shared], help="tell exponential from algebraic decay"
    )
    command.set_defaults(run=_relaxation)
    return parser


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse, before the work, a file that cannot be written or is already in use."""
    taken = {Path(arguments.file).resolve()}
    for name in filter(None, (arguments.save, arguments.plot)):
        path = Path(name).resolve()
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {name}: its folder does not exist.")
        if path in taken:
            raise ValueError(
                f"Cannot write {name}: this command already uses that file."
            )
        taken.add(path)


def _load(arguments: argparse.Namespace) -> list[Trajectory]:
    found = read(arguments.file, **{k: getattr(arguments, k) for k in _READING.split()})
    runs, parts = found if isinstance(found, list) else [found], []
    for run in runs:
        kept = (run.ts >= arguments.start) & (run.ts <= arguments.stop)
        if kept.any():
            parts.append(Trajectory(run.ts[kept], run.xs[kept], run.names))
    if not parts:
        raise ValueError(
            f"--start and --stop leave no row: the times run from {runs[0].ts[0]:g} to "
            f"{runs[0].ts[-1]:g}."
        )
    return parts


def _library(arguments: argparse.Namespace, degree: int) -> Library:
    library = Polynomial(degree if arguments.degree is None else arguments.degree)
    return library + Fourier(arguments.harmonics) if arguments.harmonics else library


def _library_or_state(arguments: argparse.Namespace) -> Library | None:
    lifted = arguments.degree is not None or arguments.harmonics
    return _library(arguments, degree=0) if lifted else None


def _identify(runs: list[Trajectory], arguments: argparse.Namespace) -> Result:
    find = identify_map if arguments.map else identify
    return find(runs, library=_library(arguments, degree=3))


def _relaxation(runs: list[Trajectory], arguments: argparse.Namespace) -> Result:
    return relaxation(runs, library=_library_or_state(arguments))


def _spectrum(runs: list[Trajectory], arguments: argparse.Namespace) -> Result:
    library = _library_or_state(arguments)
    return edmd(runs, library=library, delays=arguments.delays, tol=arguments.tol)
