"""The figure scripts' helpers, which must resume exactly where they stopped."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import jaxsysid as jsi


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("benchmarks.glass.runs")


def test_an_interrupted_run_resumes(runs, tmp_path, monkeypatch):
    advance, calls = runs._advance, []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(runs, "_advance", interrupted_once)
    job = tmp_path, runs.Regime(2, 0.0), 10, 15
    with pytest.raises(KeyboardInterrupt):
        runs.phases(*job)
    runs.phases(*job)
    record = runs.phases(*job)
    assert len(calls) == 4
    assert len(list(tmp_path.iterdir())) == 1
    glass = job[1].glass(10)
    turned = np.outer(runs.STEP * np.arange(1501), glass.omega)
    truth = np.asarray(glass.ordered_states())[:, None] + turned[None]
    np.testing.assert_allclose(record, truth, atol=1e-12)
    np.testing.assert_allclose(
        runs.coherence(record), jsi.systems.order_parameter(truth), atol=1e-12
    )
