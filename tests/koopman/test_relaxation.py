import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import jaxsysid as jsi
from jaxsysid.koopman._relaxation._finding import Reason
from jaxsysid.koopman._relaxation._glass import Modes
from jaxsysid.koopman._relaxation._population import Order, judge_population

SUITE = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "relaxation.py"))
RELAXING, NEITHER = SUITE["RELAXING"], SUITE["NEITHER"]
TS = np.linspace(0, 50, 600)
FAST, SLOW = np.exp(-0.3 * TS), (1 + TS) ** -0.5


@pytest.mark.parametrize("name", RELAXING)
def test_clean_records_get_the_right_verdict(name):
    case = RELAXING[name]
    found = case.judge(0)
    assert found.verdict == case.verdict
    if case.verdict == "algebraic":
        assert found.power == pytest.approx(case.value, rel=0.1)
    else:
        assert found.gap == pytest.approx(case.value, rel=0.01)


@pytest.mark.parametrize(("noise", "share"), [(0.001, 0.9), (0.01, 0.6)])
def test_noisy_records_are_mostly_right_and_never_wrong(noise, share):
    right = 0
    for name, case in RELAXING.items():
        verdict = case.judge(noise).verdict
        assert verdict in (case.verdict, "inconclusive"), name
        right += verdict == case.verdict
    assert right >= share * len(RELAXING)


@pytest.mark.parametrize("name", NEITHER)
def test_other_behaviour_is_inconclusive(name):
    for noise in 0, 0.01:
        assert NEITHER[name].judge(noise).verdict == "inconclusive"


def test_a_power_law_that_is_being_cut_off_is_not_algebraic():
    ts = np.linspace(0, 100, 3001)
    found = jsi.relaxation((51 * np.exp(0.04 * ts) - 50) ** -0.5, ts)
    assert found.verdict != "algebraic"
    assert 0.0199 < found.gap < 0.04


@pytest.mark.parametrize(
    ("size", "pace", "power", "rate", "noise"),
    [
        (0.163, 182, 1.91, 9.62, 0),
        (0.0326, 58.4, 1.3, 8.92, 0.001),
        (0.117, 112, 0.655, 6.07, 0.001),
        (0.236, 225, 1.06, 8.19, 0.01),
    ],
)
def test_an_exponential_does_not_hide_a_power_under_it(size, pace, power, rate, noise):
    ts = np.linspace(0, 1, 1500)
    xs = size * (1 + pace * ts) ** -power + np.exp(-rate * ts)
    xs += noise * xs.std() * np.random.default_rng(0).normal(size=len(ts))
    assert jsi.relaxation(xs, ts).verdict != "exponential"


def test_a_few_periods_show_an_envelope_that_falls_as_a_power():
    ts = np.linspace(0, 1, 890)
    found = jsi.relaxation((1 + 86 * ts) ** -0.5 * np.cos(50 * ts + 1), ts)
    assert found.verdict == "algebraic"
    assert found.power == pytest.approx(0.5, rel=0.1)


def test_correlated_noise_is_not_a_limit_cycle():
    ts = np.linspace(0, 1, 2090)
    for seed in range(4):
        noise = lfilter(
            [0.44], [1, -0.9], np.random.default_rng(seed).normal(size=2090)
        )
        found = jsi.relaxation(np.exp(-10 * ts) * np.cos(187 * ts) + 0.008 * noise, ts)
        assert found.gap == pytest.approx(10, rel=0.15)


def test_a_cycle_that_is_reached_within_two_periods():
    xs, ts = SUITE["van_der_pol"](1.29, 53)()
    found = jsi.relaxation(xs, ts)
    assert found.verdict == "exponential"
    # The Floquet exponent, which is the mean divergence over the cycle.
    assert found.gap == pytest.approx(1.412, rel=0.03)


@pytest.mark.parametrize(
    ("xs", "words"),
    [
        (np.exp(0.1 * TS), "no limit"),
        (np.ones(600), "Nothing relaxes"),
        (np.exp(-TS / 500), "several times as long"),
        (np.exp(-np.sqrt(TS)), "stretched"),
        (FAST[:5], "too few samples"),
    ],
)
def test_the_reason_says_what_is_missing(xs, words):
    found = jsi.relaxation(xs, TS[: len(xs)])
    assert found.verdict == "inconclusive"
    assert words in str(found)


@settings(max_examples=3)
@given(st.integers(-9, 9), st.integers(-6, 6), st.floats(-1e3, 1e3))
def test_units_offsets_and_order_change_nothing(size, pace, offset):
    xs = np.stack([FAST, SLOW], axis=1)
    xs += 1e-3 * np.random.default_rng(0).normal(size=xs.shape)
    plain = jsi.relaxation(xs, TS)
    moved = (xs[:, ::-1] + offset) * np.array([[-(10.0**size), 3]])
    found = jsi.relaxation(moved, (TS + offset) * 10.0**pace)
    assert found.verdict == plain.verdict == "algebraic"
    assert found.power == pytest.approx(float(plain.power), rel=1e-3)
    assert found.gap * 10.0**pace == pytest.approx(float(plain.gap), rel=1e-2)


def test_uneven_times_gaps_and_trials_of_different_lengths():
    rng = np.random.default_rng(0)
    ts = np.sort(rng.uniform(0, 50, 900))
    spiral = np.exp((-0.1 + 2j) * ts)
    spiral[rng.random(900) < 0.1] = np.nan
    assert jsi.relaxation(spiral, ts).gap == pytest.approx(0.1, rel=0.01)
    ts = np.geomspace(0.01, 1e4, 80)
    found = jsi.relaxation([FAST[:200], 1 / (1 + ts)], [TS[:200], ts])
    assert found.power == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("rounded", [np.float32, lambda xs: xs.round(3)])
def test_rounding_is_not_a_tail(rounded):
    found = jsi.relaxation(rounded(5 + np.exp(-TS)), TS)
    assert found.verdict == "exponential"
    assert found.gap == pytest.approx(1, rel=0.01)


def test_the_evidence_shows_a_gap_that_settles_or_closes():
    settled, closing = (jsi.relaxation(xs, TS).evidence for xs in (FAST, SLOW))
    np.testing.assert_allclose(settled.lengths, [6.25, 12.5, 25, 50])
    np.testing.assert_allclose(settled.gaps, 0.3, rtol=1e-3)
    np.testing.assert_allclose(settled.rates[0], 0.3, rtol=1e-3)
    assert np.polyfit(np.log(closing.lengths), np.log(closing.gaps), 1)[0] < -0.5


def test_vmap_matches_plain_calls_and_survives_a_bad_member():
    batch = np.stack([FAST, SLOW, TS * np.nan])
    found = jax.jit(jax.vmap(jsi.relaxation, (0, None)))(batch, TS)
    assert list(found.verdict) == ["exponential", "algebraic", "inconclusive"]
    assert found.code.tolist() == [0, 1, 2]
    assert found.ok.tolist() == [True, True, False]
    assert found.gap[0] == pytest.approx(float(jsi.relaxation(FAST, TS).gap))
    assert found.power[1] == pytest.approx(0.5, rel=1e-3)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="missing"):
        jsi.relaxation(TS * np.nan, TS)
    with pytest.raises(TypeError, match="library"):
        jsi.relaxation(FAST, TS, library="Fourier")


@pytest.mark.parametrize(
    ("rank", "strength", "verdict"), [(2, 1.0, "exponential"), (200, 1.75, "algebraic")]
)
@pytest.mark.slow
def test_a_small_glass_from_wrapped_phases_in_a_turning_frame(rank, strength, verdict):
    ts = 0.01 * np.arange(3001)
    glass = jsi.systems.Daido.random(
        jax.random.key(7), size=200, rank=rank, strength=strength
    )
    runs = np.stack([jsi.simulate(glass, x0, ts).xs for x0 in glass.ordered_states()])
    phases = (runs + 3 * ts[None, :, None]) % (2 * np.pi)
    library = jsi.features.Fourier(5) + jsi.features.PhasePairs(1000, jax.random.key(1))
    found = jsi.relaxation(phases, ts, library=library)
    assert found.verdict == verdict
    assert (found.glass_order > 0.05) == (verdict == "algebraic")
    phases += 0.01 * np.random.default_rng(0).normal(size=phases.shape)
    assert "Too few modes" in jsi.relaxation(phases, ts, library=library).reason


def test_decaying_modes_are_a_glass_only_if_they_crowd_the_axis():
    def reason(rates, order):
        modes = Modes(rates, rates, rates.mean(), rates.std() / 10, 0.1)
        return judge_population(Order(TS, order, 0.02, True), modes).reason

    draws = np.random.default_rng(0)
    crowded, band = draws.exponential(0.1, 200), draws.normal(0.1, 0.03, 200)
    falling = 0.02 + 1 / (1 + TS**2)
    assert reason(crowded, falling) == Reason.ALGEBRAIC
    assert reason(band, falling) == Reason.BORDERLINE
    assert reason(band - 0.1, np.full(600, 0.02)) == Reason.STEADY
