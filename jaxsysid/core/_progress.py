"""Progress bars for long plain calls."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """`items`, with a bar on standard error once they have taken five seconds."""
    from tqdm import tqdm

    return tqdm(items, desc=description, delay=5, mininterval=1, leave=False)
