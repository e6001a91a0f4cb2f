"""Command-line options, and results that outlive an interrupted script."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def options(description: str | None, **defaults: Any) -> argparse.Namespace:
    """Parse `--folder`, and one option for each of `defaults`, of its type."""
    parser = argparse.ArgumentParser(description=description)
    for name, value in {"folder": Path("build/glass"), **defaults}.items():
        parser.add_argument(
            f"--{name}", type=type(value), default=value, help=f"default: {value}"
        )
    parsed = parser.parse_args()
    parsed.folder.mkdir(parents=True, exist_ok=True)
    return parsed


def label(kind: str, **settings: Any) -> str:
    """A file name that holds every setting, so that no other run is mistaken for it."""
    return "_".join([kind, *(f"{name}-{value}" for name, value in settings.items())])


def kept(
    folder: Path, name: str, compute: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """The arrays that `compute` returns, read from `folder` if it has run before."""
    path = folder / f"{name}.npz"
    if not path.exists():
        partial = folder / f"{name}.partial.npz"
        np.savez(partial, **compute())
        partial.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)
