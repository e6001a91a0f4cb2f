"""From boxes of samples to rows, and from rows to coefficients."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ...core import Array, Status, frozen, is_traced, namespace, staged
from .._assessment import Assessment, weigh
from .._selection import Subset
from ._axes import FEWEST_SAMPLES, Axis
from ._basis import FieldBasis
from ._candidates import Setting
from ._design import channels_of, find_design
from ._estimate import estimate, find_unknowns
from ._gaps import complete_boxes, unbroken
from ._reading import Box, Trials
from ._rows import Patch, Rows, make_rows, rows_wanted
from ._structure import cut_at_seams
from ._survey import choose_counts, survey

_LARGEST_MATRIX = 2**19


def usable_boxes(trials: Trials) -> list[Box]:
    """The complete boxes of all the trials, largest first."""
    count = len(trials.fields)
    boxes = [
        cut_at_seams(box, count)
        for trial in trials.boxes
        for stretch in unbroken(trial)
        for box in complete_boxes(stretch, count)
        if all(axis.resolution >= FEWEST_SAMPLES for axis in box.axes)
    ]
    if not boxes:
        raise ValueError(
            f"`u` has too many missing values, or `t` or `grid` is too uneven: no box "
            f"is left that is complete and spans {FEWEST_SAMPLES} of its longest steps."
        )
    return sorted(boxes, key=lambda box: -box.variables[0].size)


def make_patches(
    boxes: Sequence[Box], setting: Setting
) -> tuple[list[Patch], tuple[tuple[Axis, ...], ...]]:
    """The boxes as patches, and their axes.

    An axis with many waves is cut up, or its cost would grow as its length squared.
    """
    patches, axes, pending = [], [], list(boxes)
    while pending:
        box = pending.pop(0)
        patch = _make_patch(box, setting)
        bounds = choose_counts(patch.surveys, box.axes, rows_wanted(box.axes))[1]
        sizes = np.multiply(bounds, list(map(len, box.axes)))
        if sizes.max() <= _LARGEST_MATRIX:
            patches.append(patch)
            axes.append(box.axes)
            continue
        longest, count = (
            sizes.argmax(),
            1 + math.isqrt(2 * sizes.max() // _LARGEST_MATRIX),
        )
        ends = np.linspace(0, len(box.axes[longest]), count + 1).astype(int)
        before = [slice(None)] * longest
        pending += [
            box.part(*before, slice(*pair)) for pair in itertools.pairwise(ends)
        ]
    return patches, tuple(axes)


def _make_patch(box: Box, setting: Setting) -> Patch:
    """The real and imaginary parts of the box's variables, with the fields surveyed."""
    channels = [
        part if is_traced(part) else np.ascontiguousarray(part)
        for variable, flag in zip(box.variables, setting.is_complex, strict=True)
        for part in ([variable.real, variable.imag] if flag else [variable.real])
    ]
    measured = channels[: channels_of(setting)[len(setting.fields) - 1].stop]
    return Patch(tuple(channels), tuple(survey(c, axes=box.axes) for c in measured))


@staged("axes", "setting")
def weak_rows(
    patches: Sequence[Patch], *, axes: tuple[tuple[Axis, ...], ...], setting: Setting
) -> list[Rows]:
    """The rows of every patch, each under its own noise."""
    design = find_design(setting)
    return [make_rows(*pair, design) for pair in zip(patches, axes, strict=True)]


@staged("setting")
def fit(boxes: Sequence[Rows], *, setting: Setting) -> tuple[Array, Assessment]:
    """The coefficients that the rows choose, and how sure they are."""
    design = find_design(setting)
    xp, unknowns = namespace(boxes), find_unknowns(design)
    (problem, menu, _, verdicts), subset, _ = estimate(boxes, design, unknowns)
    finite = xp.isfinite(subset.values).all() & xp.isfinite(problem.gram).all()
    status = Status.of({"The terms overflow. Rescale `u`, or lower `degree`.": ~finite})
    assessment = Assessment(
        *weigh(unknowns, menu, frozen(subset), False),
        subset.misfit,
        verdicts.adequate.all(),
        xp.asarray(True),
        status,
        unknowns,
        problem,
        menu,
        subset.chosen,
        is_complex=False,
        searched=True,
    )
    return express(FieldBasis(setting), assessment, subset)


def express(
    basis: FieldBasis, assessment: Assessment, subset: Subset
) -> tuple[Array, Assessment]:
    """A subset's coefficients and statistics, by written term and not by candidate."""
    xp, expansion, offered = namespace(subset), basis.expansion, candidate_places(basis)
    covariance = frozen(subset.covariance)[np.ix_(offered, offered)]
    flat = expansion.reshape(-1, len(offered))
    variances = ((flat @ covariance) * flat.conj()).real.sum(axis=1)
    odds = assessment.evidence.ravel()[offered]
    evidence = xp.where(flat != 0, odds[None], -np.inf).max(axis=1)
    shape = expansion.shape[:2]
    coefficients = basis.offset + (flat @ subset.values[offered]).reshape(shape)
    return coefficients, dataclasses.replace(
        assessment,
        standard_errors=xp.sqrt(xp.maximum(variances, 0)).reshape(shape),
        evidence=xp.where(flat.any(axis=1), evidence, 0).reshape(shape),
    )


def candidate_places(basis: FieldBasis) -> np.ndarray:
    """Where the candidates lie among the unknowns, which are padded."""
    return np.flatnonzero(find_design(basis.setting).complexities >= 0)


def explained(boxes: Sequence[Rows], values: Float[Array, " candidate"]) -> Array:
    """The mean R² of the rates, under the test functions that see a signal."""
    xp, scores, start = namespace(boxes, values), [], 0
    for index, first in enumerate(boxes[0].columns):
        count = first.shape[2] - 1
        mix, start = xp.append(-values[start : start + count], 1), start + count
        left = whole = 0
        for box in boxes:
            columns = box.columns[index][:, 0]
            left += ((mix[None, None] @ columns)[:, 0] ** 2 @ box.shares(1)).sum()
            whole += (columns[:, -1] ** 2 @ box.shares(1)).sum()
        scores.append(1 - left / whole)
    return xp.stack(scores).mean()
