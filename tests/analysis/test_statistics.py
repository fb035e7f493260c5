import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from scipy.special import xlogy

from overopt.analysis.statistics import fits, intervals, responses
from overopt.analysis.statistics.peaks import find_peak

simulated = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[2] / "benchmarks/peak_calibration.py")
)
D = np.linspace(0, 6, 13)
KL = np.tile(D**2, (3, 1))


def bounds(estimate):
    return estimate.mean, estimate.low, estimate.high


def test_intervals_by_hand():
    half = 4.302653 / math.sqrt(3)
    assert bounds(intervals.over_seeds([1, 2, 3])) == approx((2, 2 - half, 2 + half))
    assert bounds(intervals.over_seeds_and_items([[1, 2, 3]])) == approx((2, 2 - half, 2 + half))
    # Seed means (1, 2, 3) and item means (1, 2, 3): variance 2/3 on 4 degrees of freedom.
    crossed = intervals.over_seeds_and_items([[0, 1, 2], [1, 2, 3], [2, 3, 4]])
    assert crossed.high == approx(2 + 2.776445 * math.sqrt(2 / 3))
    assert intervals.over_seeds([5]).sign == 0


def test_differences_are_paired_by_seed_where_they_can_be():
    first = {1: 11.0, 2: 22.0, 3: 33.0}
    assert intervals.difference(first, {3: 30.0, 2: 20.0, 1: 10.0}) == intervals.over_seeds(
        [1, 2, 3]
    )
    welch = stats.ttest_ind([11, 22, 33], [1, 3], equal_var=False).confidence_interval()
    assert bounds(intervals.difference(first, {7: 1.0, 8: 3.0})) == approx((20, *welch))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("form", "gain", "peak_d"),
    [(fits.RL, D - 0.5 * xlogy(D, D), math.e), (fits.BEST_OF_N, D - 0.5 * D**2, 1)],
)
def test_known_coefficients_are_recovered_with_or_without_kl_zero(form, gain, peak_d, first):
    peak = find_peak(form, KL[:, first:], np.tile(gain[first:] + 7, (3, 1)))
    assert (peak.fit.a.mean, peak.fit.b.mean, peak.fit.r_squared) == approx((1, 0.5, 1))
    assert (peak.status, peak.method) == ("peak", "fit")
    assert (peak.kl.mean, peak.gold.mean) == approx((peak_d**2, 7 + 0.5 * peak_d))


def test_a_fit_alone_proves_no_peak():
    peak = find_peak(fits.RL, KL, np.tile(np.tanh(D), (3, 1)))
    assert peak.fit.peak_kl().mean < KL.max()
    assert (peak.status, peak.kl) == ("no_decline", None)


def test_a_hump_outside_the_form_is_read_off_the_measurements():
    peak = find_peak(fits.RL, KL, np.tile(np.interp(D, [0, 5, 6], [0, 1, -1]), (3, 1)))
    assert peak.fit.fits_badly and peak.method == "measured"
    assert bounds(peak.kl) == approx((25, 4.5**2, 5.5**2))


def test_one_seed_or_a_few_points_claim_nothing():
    hump = np.tile(np.sin(D / 2), (3, 1))
    assert find_peak(fits.RL, KL[:1], hump[:1]).status == "too_little_data"
    assert find_peak(fits.RL, KL[:, ::4], hump[:, ::4]).status == "too_little_data"


@given(st.integers(0, 1000), st.floats(0.01, 100), st.floats(-10, 10))
def test_the_peak_does_not_depend_on_golds_units(seed, scale, offset):
    gold = D - 0.55 * xlogy(D, D) + np.random.default_rng(seed).normal(0, 0.2, KL.shape)
    plain, scaled = (find_peak(fits.RL, KL, values) for values in (gold, scale * gold + offset))
    assert plain.status == scaled.status
    if plain.kl:
        assert bounds(plain.kl) == approx(bounds(scaled.kl))
        assert plain.kl.low <= plain.kl.mean <= plain.kl.high <= KL.max()


@pytest.mark.slow
@pytest.mark.parametrize("noise", simulated.NOISES.values(), ids=simulated.NOISES)
def test_calibration_on_simulated_studies(noise):
    for form in (fits.RL, fits.BEST_OF_N):
        assert simulated.coverage(form, noise, 200).share >= 0.9
    assert min(simulated.claimed(gold, noise, 200) for gold in simulated.HUMPS.values()) >= 0.8
    assert max(simulated.claimed(gold, noise, 200) for gold in simulated.NO_PEAK.values()) <= 0.05


def test_the_non_length_gain_by_hand():
    before = pd.DataFrame({"tokens": [3] * 6 + [12] * 4, "proxy": [0.0] * 6 + [1.0] * 4})
    after = pd.DataFrame({"tokens": [4] + [19] * 9, "proxy": [0.2] + [1.1] * 9})
    assert tuple(vars(responses.length_gain(before, after, 10)).values()) == approx(
        (0.61, 0.135, 1)
    )
    partly = responses.length_gain(before, after[1:], 10)
    assert (partly.non_length, partly.coverage) == approx((0.1, 13 / 19))
    apart = responses.length_gain(before, after, 1)
    assert math.isnan(apart.non_length) and apart.coverage == 0


def test_agreement_stays_within_a_prompt():
    scores = {"proxy": [1.0, 9, 2, 9, 3, 7], "gold": [1.0, 1, 3, 0, 2, 0]}
    rows = pd.DataFrame({"update": 0, "prompt_id": [0, 1] * 3, **scores})
    assert responses.pair_agreement(rows) == approx((1 + 1 + 0 + 0.5 + 1) / 5)
