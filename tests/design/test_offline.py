import json

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardband import Controller, InputError
from guardband.design.qp import LeastDistance
from guardband.model.linear import power_and_sum
from guardband.scenario.compile import compile_model
from guardband.scenario.from_arrays import scenario_from_arrays
from tests.control.plants import stock


def designed(A, B, Q=1, R=1, **options):
    options.setdefault("noise_covariance", 1e-4)
    result = Controller(scenario_from_arrays(A, B, Q=Q, R=R, **options)).design
    n = result.model.n
    return result.lqr.P[:n, :n], result.lqr.K[:, :n], result


def test_the_riccati_benchmarks(reference_data):
    cases = json.loads((reference_data / "darex.json").read_text())["cases"]
    assert len(cases) == 14
    for case in cases:
        P, _, _ = designed(*(case[key] for key in "ABQR"))
        error = np.linalg.norm(P - case["X"]) / np.linalg.norm(case["X"])
        assert error <= max(1e-10, 2 * case["scipy_rel_error"]), case["name"]


@pytest.mark.parametrize(("coupling", "second"), [(1, 2), (1e6, 1e12 + 1)])
def test_a_singular_plant_however_scaled(coupling, second):
    P, K, _ = designed([[0, coupling], [0, 0]], [[0], [1]])
    assert pytest.approx(np.diag([1, second]), rel=1e-14) == P
    assert not K.any()


def test_a_plant_that_is_only_stabilisable():
    _, K, _ = designed(np.diag([0.5, 1.1]), [[0], [1]])
    assert K[0] == pytest.approx([0, -0.7034279], abs=1e-7)


def test_an_unstable_plant_with_no_state_cost():
    P, K, _ = designed(2, 1, Q=0)
    assert (P.item(), K.item()) == pytest.approx((3, -1.5))


@pytest.mark.parametrize(
    ("A", "B", "options", "words"),
    [
        (np.diag([1.1, 0.5]), [[0], [1]], {}, r'cannot be stabilised.*"x1".*1\.1'),
        (np.diag([1.1, 1.1]), [[1], [1]], {}, r"cannot be stabilised.*1\.1"),
        (np.diag([1.01, 0.5]), [[0], [1]], {"discount": 0.9}, "cannot be stabilised"),
        (1, 1, {"Q": 0}, r'cost\.Q.*"x1"'),
        ([[1, 0.1], [0, 1]], [[0], [1]], {"Q": [0, 1]}, r'cost\.Q.*"x1"'),
        (1.02, 0.1, {"Q": 0.01, "discount": 0.95}, r"cost\.discount.*0\.95.*1\.014"),
        ([[1, 0.1], [0, 1]], [[0], [1]], {"C": [[0, 1]]}, r'cannot be estimated.*"x1"'),
        (1.5, 1, {"delay_s": 10}, r"model\.delay_s"),
    ],
)
def test_a_refusal_names_its_cause(A, B, options, words):
    with pytest.raises(InputError, match=words):
        designed(A, B, **options)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([1, 0.999]))
def test_random_plants_in_any_units_agree_with_python_control(seed, discount):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 7), rng.integers(1, 4)
    A, B = rng.normal(size=(n, n)) * 1.2 / np.sqrt(n), rng.normal(size=(n, m))
    root = np.sqrt(discount)
    K, P, _ = control.dlqr(root * A, root * B, np.eye(n), np.eye(m))
    units = 10.0 ** rng.integers(-4, 5, n)
    ours, gain, _ = designed(
        A * units[:, None] / units, B * units[:, None], np.diag(units**-2), discount=discount
    )
    assert ours * units[:, None] * units == pytest.approx(P, rel=1e-6, abs=1e-8)
    assert gain * units == pytest.approx(-K, rel=1e-6, abs=1e-8)


def test_the_filter_gain_is_not_the_predictors():
    *_, result = designed(0.5, 1, noise_covariance=1, C=1, sensor_covariance=1)
    assert result.filter.steady.gain.item() == pytest.approx(0.5311289, abs=1e-7)


def test_fractional_dead_time():
    lag = scenario_from_arrays(
        -0.1, 0.2, Q=1, R=1, noise_covariance=0, time="continuous", delay_s=0.25
    )
    model = compile_model(lag)
    assert model.delay == 2
    found = [model.A.item(), model.B.item(), model.B_late.item()]
    assert found == pytest.approx([0.9900498, 0.0099750, 0.0099253], abs=1e-7)


def test_doubling_matches_the_plain_sum():
    A, S = np.random.default_rng(0).normal(size=(2, 3, 3)) / 2
    terms = [np.linalg.matrix_power(A, i) for i in range(14)]
    power, total = power_and_sum(A, S, 13)
    assert power == pytest.approx(terms[13])
    assert total == pytest.approx(sum(term @ S @ term.T for term in terms[:13]))


def test_the_solver_is_not_believed_on_nan_or_on_a_contradiction():
    qp = LeastDistance(np.array([[1.0], [-1.0]]), np.zeros(2))
    assert qp.solve(np.array([np.nan, 1.0])) is None
    assert qp.solve(np.array([-1.0, -1.0])) is None
    assert qp.solve(np.array([-1.0, 2.0])) == pytest.approx([1, 0])


def test_a_soft_row_gives_way_by_its_softness_times_its_multiplier():
    qp = LeastDistance(np.array([[1.0], [-1.0]]), np.array([0.25, 0]))
    assert qp.solve(np.array([-1.0, 2.0])) == pytest.approx([0.8, 0])
    assert qp.solve(np.array([-1.0, 0.5])) == pytest.approx([2, 1.5])


def test_the_resting_gain_is_lqrs_unless_a_limit_binds_at_rest():
    assert Controller(stock("converter")).design.resting_weights is None
    assert Controller(stock("motor")).design.resting_weights is not None


def test_logged_gains_that_do_not_fit_are_refused():
    gains = Controller(stock("motor")).gains()
    with pytest.raises(InputError, match=r"gains\.P"):
        Controller(stock("air-conditioner"), gains)
    with pytest.raises(InputError, match=r"gains\.K"):
        Controller(stock("motor"), gains | {"K": [[5.0, 5.0, 0.0]]})
