"""What every figure shares: its axes, its colours, and names that stay text."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")


def axes(ax: "Axes | None") -> "Axes":
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def colour(index: int) -> str:
    """The colours in turn."""
    return COLOURS[index % len(COLOURS)]


def literal(text: Any) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def legend_above(ax: "Axes", entries: list[tuple[Any, str]]) -> None:
    """A legend that covers no data, and keeps names that start with an underscore."""
    handles, labels = zip(*entries, strict=True)
    legend = ax.legend(
        handles,
        ["?"] * len(labels),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(literal(label))
