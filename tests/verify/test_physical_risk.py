"""The default law against plants that its model only resembles."""

import pytest

from guardband.verify import VerifyOptions, verify_scenario
from tests.plant_sim.scenarios import example


@pytest.mark.parametrize(("name", "uncertainty"), [("quadrotor", 0), ("motor", 0.2)])
def test_the_example_holds_at_every_step(name, uncertainty):
    assert (
        verify_scenario(
            example(name, simulation__uncertainty=uncertainty), VerifyOptions(time_limit_s=280)
        ).verdict
        == "holds"
    )


def test_the_quadrotor_in_more_wind_than_its_model_states_holds_in_the_long_run():
    noise = [1e-5, 2e-3, 1e-5, 2e-3, 1e-6, 1e-3]
    calm = example(
        "quadrotor",
        model__noise_covariance=noise,
        simulation={"plant": "quadrotor", "uncertainty": 0},
    )
    result = verify_scenario(calm, VerifyOptions(12, 600, judge="long-run"))
    assert max(found.long_run.estimate for found in result.limits) <= 0.05
    # An aircraft that tumbles away from the wall and the floor breaks no limit.
    assert result.settled_cost.mean < 1


@pytest.mark.parametrize("gain", [0.7, 1.3])
def test_the_quantised_heater_with_its_gain_30_percent_off_holds_in_the_long_run(gain):
    # At a tenth of the rate, each step has ten times the noise.
    slower = {"rate_hz": 1, "model__noise_covariance": [1e-3, 1e-5]}
    scenario = example("heater", simulation__gain=gain, simulation__uncertainty=0, **slower)
    result = verify_scenario(scenario, VerifyOptions(16, 1200, judge="long-run"))
    assert result.limits[0].long_run.estimate <= 0.05
    assert result.settled_cost.mean < 1
