"""A spectrum as a short table."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ._spectrum import Spectrum

_ROWS = 12


def tabulate(spectrum: "Spectrum") -> str:
    """The largest modes, trusted ones first; a conjugate pair takes one row."""
    if not spectrum.ok:
        return f"Spectrum that failed: {spectrum.status.message}"
    rank = int(spectrum.rank)
    exponents, errors, residuals, trusted = (
        np.asarray(column)[:rank]
        for column in (
            spectrum.exponents,
            spectrum.standard_errors,
            spectrum.residuals,
            spectrum.trusted,
        )
    )
    amplitudes = abs(np.asarray(spectrum.amplitudes)[:, :rank]).max(axis=0)
    turn = np.imag(exponents) * float(spectrum.step)
    listed = np.flatnonzero(
        spectrum.is_complex | (turn > -1e-9) | (turn < 1e-9 - np.pi)
    )
    largest = listed[np.lexsort((-amplitudes[listed], ~trusted[listed]))][:_ROWS]
    title = f"Koopman spectrum of rank {rank}, with {trusted.sum()} trusted"
    if spectrum.delays:
        title += f", from {spectrum.delays} delay{'s' * (int(spectrum.delays) > 1)}"
    columns = "frequency", "decay rate", "error", "amplitude", "residual"
    lines = [title, "".join(f"{column:>12}" for column in columns)]
    for mode in sorted(largest, key=lambda m: (~trusted[m], -amplitudes[m])):
        frequency = np.imag(exponents[mode])
        paired = not spectrum.is_complex and 1e-9 < abs(turn[mode]) < np.pi - 1e-9
        text = (
            f"±{frequency:.5g}"
            if paired
            else f"{frequency * (abs(turn[mode]) > 1e-9) + 0:.5g}"
        )
        lines.append(
            f"{text:>12}{0 - np.real(exponents[mode]):>12.5g}{errors[mode]:>12.1e}"
            f"{amplitudes[mode]:>12.3g}{residuals[mode]:>12.1e}"
            + "  not trusted"
            * (not trusted[mode])
        )
    if len(listed) > _ROWS:
        lines.append(f"... and {len(listed) - _ROWS} more")
    lines.append("Frequencies are in radians per unit of time.")
    return "\n".join(lines)
