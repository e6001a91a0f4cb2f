"""Results on disk: a NumPy archive with a JSON header."""

import json
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..core import require_memory, require_x64
from ._encoding import Decoder, Encoder, FunctionMismatch, Functions

FORMAT = 1
_DAMAGE = (
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    NotImplementedError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def save(path: str | os.PathLike[str], result: Any) -> None:
    """Store a result, a batch of them, or lists, tuples and dicts of these.

    The file is an `.npz` archive, at exactly `path`. If the write fails, a file that
    was there stays whole. Of a custom term, only its name and its arrays are stored.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError("`save` takes the path first, and then the result.")
    encoder = Encoder()
    header = {"jaxsysid": FORMAT, "result": encoder(result)}
    header |= {"arrays": len(encoder.arrays), "functions": sorted({*encoder.functions})}
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            np.savez(file, *encoder.arrays, header=text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], functions: Functions | None = None) -> Any:
    """The result that `save` stored. No code is read from the file.

    Args:
        path: The file.
        functions: For a `Custom` library, its functions by name. The arrays inside them
            take their saved values.
    """
    require_x64()
    functions = functions or {}
    damaged = f"Cannot load {path}: it is damaged, or `jaxsysid.save` did not write it."
    with Path(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive["header"].tobytes())
            newer = header["jaxsysid"] > FORMAT
            missing = [] if newer else sorted({*header["functions"]} - {*functions})
        except _DAMAGE as error:
            raise ValueError(damaged) from error
        _require_readable(path, header["jaxsysid"], missing)
        size = sum(member.file_size for member in archive.zip.infolist())  # pyright: ignore[reportOptionalMemberAccess]
        require_memory(size, f"Loading {path}", "Load it on a larger machine.")
        try:
            arrays = [archive[f"arr_{index}"] for index in range(header["arrays"])]
            return Decoder(arrays, functions)(header["result"])
        except FunctionMismatch as name:
            raise ValueError(
                f"The function given for '{name}' holds arrays of other shapes than "
                f"the one that was saved in {path}."
            ) from None
        except _DAMAGE as error:
            raise ValueError(damaged) from error


def _require_readable(path: Any, version: int, missing: list[str]) -> None:
    if version > FORMAT:
        raise ValueError(
            f"Cannot load {path}: it has format {version}, and this jaxsysid reads "
            f"formats up to {FORMAT}. Upgrade jaxsysid."
        )
    if missing:
        example = ", ".join(f"{name!r}: ..." for name in missing)
        raise ValueError(
            f"{path} has custom terms, whose code is not stored. Pass their functions: "
            f"`load(path, functions={{{example}}})`."
        )
