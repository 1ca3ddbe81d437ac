import numpy as np
import pytest
from scipy import signal, stats

from guardband.confidence import (
    Rate,
    RunningRates,
    binomial_rate,
    mean_lower_bound,
    mean_upper_bound,
    sequential_bounds,
)


def no_more_often_than(wrong, claimed):
    return stats.binomtest(int(np.sum(wrong)), np.size(wrong), claimed, "greater").pvalue > 0.001


@pytest.mark.parametrize(("count", "trials"), [(0, 10), (3, 10), (10, 10), (12, 10**7)])
def test_binomial_bounds_are_scipys_exact_ones(count, trials):
    rate, expected = binomial_rate(count, trials), stats.binomtest(count, trials).proportion_ci()
    assert (rate.lower, rate.upper) == pytest.approx(tuple(expected), rel=1e-5)


@pytest.mark.parametrize("rate", [0.002, 0.2])
def test_sequential_bounds_survive_looking_after_every_batch(rate):
    counts = np.random.default_rng(0).binomial(200, rate, (40, 300)).cumsum(axis=0)
    looks = [
        sequential_bounds(count, count, 200 * n, (0.1, 0.1)) for n, count in enumerate(counts, 1)
    ]
    lower, upper = np.array(looks).transpose(1, 0, 2)
    assert no_more_often_than((lower > rate).any(axis=0), 0.1)
    assert no_more_often_than((upper < rate).any(axis=0), 0.1)
    assert np.median(upper[-1] - lower[-1]) < 7.5 * np.sqrt(rate * (1 - rate) / 8000)


@pytest.mark.parametrize("known", [0.0, 0.7, 0.99])
def test_bounds_from_two_moments_cover_a_conditional_chance_at_every_look(known):
    """`known` is the share of the variance that came before the last step."""
    before = np.random.default_rng(0).standard_normal((12, 300, 100)) * np.sqrt(known)
    chances = stats.norm.sf((stats.norm.isf(0.05) - before) / np.sqrt(1 - known))
    sums, squares = (chances.sum(axis=2).cumsum(axis=0), (chances**2).sum(axis=2).cumsum(axis=0))
    looks = [sequential_bounds(sums[n], squares[n], 100 * n + 100, (0.1, 0.1)) for n in range(12)]
    lower, upper = np.array(looks).transpose(1, 0, 2)
    assert no_more_often_than((lower > 0.05 + 1e-9).any(axis=0), 0.1)
    assert no_more_often_than((upper < 0.05 - 1e-9).any(axis=0), 0.1)


def test_two_moments_claim_no_more_than_the_samples_themselves():
    samples = np.random.default_rng(0).beta(0.3, 4, 500)
    lower, upper = sequential_bounds(samples.sum(), samples @ samples, 500, (0.025, 0.025))
    assert lower <= mean_lower_bound(samples, np.ones(500), 0.025)
    assert upper >= mean_upper_bound(samples, np.ones(500), 0.025)


def test_bounds_on_a_mean_allow_for_a_rare_run_that_goes_wholly_wrong():
    values, chances = np.array([0, 0.01, 1]), np.array([0.5, 0.495, 0.005])
    counts = np.random.default_rng(0).multinomial(100, chances, 500).astype(float)
    assert no_more_often_than(mean_upper_bound(values, counts, 0.05) < values @ chances, 0.05)
    assert no_more_often_than(mean_lower_bound(values, counts, 0.05) > values @ chances, 0.05)


def test_bounds_on_a_mean_narrow_with_the_spread():
    values, counts = np.array([0.045, 0.055]), np.array([2500.0, 2500.0])
    assert 0.049 < mean_lower_bound(values, counts, 0.025) < 0.05
    assert 0.05 < mean_upper_bound(values, counts, 0.025) < 0.052


def margins(memory, steps, rate, runs=300):
    noise = np.random.default_rng(0).standard_normal((steps, runs))
    noise[1:] *= np.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], noise, axis=0) + stats.norm.isf(rate)


@pytest.mark.parametrize(
    ("memory", "steps", "rate", "widest"),
    [
        (0, 3000, 0.05, 0.025),
        (0.9, 5000, 0.05, 0.05),
        (0.99, 3000, 0.05, 1),
        (0.9, 5000, 1e-3, 0.03),
    ],
)
def test_one_correlated_run_is_covered_as_often_as_claimed(memory, steps, rate, widest):
    running = RunningRates(300)
    running.add(margins(memory, steps, rate))
    found = running.rates()
    assert no_more_often_than([not each.lower <= rate <= each.upper for each in found], 0.05)
    assert np.median([each.upper - each.lower for each in found]) < widest


def test_running_rates_do_not_depend_on_the_pieces_and_skip_unjudged_steps():
    values, whole, pieces = margins(0.5, 1000, 0.1, runs=2), RunningRates(2), RunningRates(2)
    whole.add(values)
    for piece in np.array_split(values, 37):
        pieces.add(piece)
        pieces.add(np.full((3, 2), np.nan))
    assert [each.estimate for each in whole.rates()] == (values < 0).mean(axis=0).tolist()
    for one, other in zip(whole.rates(), pieces.rates(), strict=True):
        assert vars(one) == pytest.approx(vars(other))


def test_no_evidence_bounds_nothing():
    assert RunningRates(1).rates() == [binomial_rate(0, 0)] == [Rate(0, 0, 1)]
