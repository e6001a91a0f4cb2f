"""Public measurements with known answers."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import jaxsysid as jsi
from jaxsysid.features import Fourier, Polynomial


def test_lynx_and_hare(public_data, check):
    table = np.loadtxt(
        public_data / "data/hudson-bay-lynx-hare.csv", delimiter=",", skiprows=3
    )
    model = jsi.identify(
        table[:, 1:], table[:, 0], library=Polynomial(2), names=["L", "H"]
    )
    check(
        model, {"L": {"L": -0.8, "L*H": 0.024}, "H": {"H": 0.55, "L*H": -0.028}}, 0.25
    )


def test_the_pendulum(public_data):
    frame = pd.read_csv(public_data / "data/single_pendulum.csv", index_col="t")
    library = Polynomial(1) + Fourier(1)
    both = jsi.identify(frame, library=library)
    assert both.as_dict()["omega"]["sin(theta)"] == pytest.approx(64.1, rel=0.01)
    assert np.count_nonzero(both.coefficients) <= 5
    alone = jsi.identify(frame["theta"], library=library, order=2).as_dict()["theta'"]
    assert alone == {
        "theta'": pytest.approx(-0.06, rel=0.1),
        "sin(theta)": pytest.approx(64.1, rel=0.01),
    }


@pytest.mark.slow
def test_the_silverbox(public_data):
    record = loadmat(public_data / "data/SNLS80mV.mat")
    us, ys = record["V1"][0], record["V2"][0]
    model = jsi.identify_map(ys[40650:105712], inputs=us[40650:105712], lags=3)
    assert np.count_nonzero(model.coefficients[0]) < 30

    def millivolts(model, start, stop):
        run = model.forecast(ys[start : start + 50], stop - start - 50, us[start:stop])
        return 1e3 * np.sqrt(np.mean((run - ys[start + 50 : stop]) ** 2))

    assert millivolts(model, 105712, 127400) <= 0.37
    assert millivolts(model, 100, 40575) <= 0.56
    refined = jsi.refine(model, ys[40650:105712], inputs=us[40650:105712])
    assert millivolts(refined, 105712, 127400) <= 0.30
