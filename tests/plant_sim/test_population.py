import numpy as np
import pytest

from guardband.errors import InputError
from guardband.scenario.simulation import plant_parameters
from guardband_sim import build_plant
from tests.plant_sim.scenarios import drive, example, scalar

QUIET = {"simulation__noise_scale": 0, "initial__covariance": 0}


def test_a_plant_is_as_stated_unless_told_otherwise():
    assert build_plant(example("motor"), 5).drawn == {}


def test_an_uncertain_constant_has_the_stated_mean_and_spread_and_keeps_its_sign():
    gains = drive(build_plant(scalar(simulation={"uncertainty": 0.5}), 40_000), [[1]])
    assert (gains.mean(), gains.std()) == pytest.approx((1, 0.5), rel=0.02)
    assert gains.min() > 0


@pytest.mark.parametrize(
    ("name", "u", "ranged"),
    [
        ("motor", [5], {"max_voltage": [3, 6]}),
        ("heater", [80], {"ambient": [10, 30], "heat_capacity": [1, 2]}),
        ("quadrotor", [12, 0.01], {"arm": [0.1, 0.2], "wind_y": [-1, 1]}),
        ("air-conditioner", [2], {"capacitance": [0.1, 0.2]}),
    ],
)
def test_each_run_moves_as_a_plant_with_its_own_constants_would(name, u, ranged):
    varied = {"simulation__uncertainty": 0.2, "simulation__gain": [0.8, 1.2]}
    plant = build_plant(example(name, simulation__parameters=ranged, **QUIET | varied), 3)
    states, stated = (
        drive(plant, [u] * 20),
        plant_parameters(example(name, simulation__parameters={}).simulation),
    )
    for run in range(3):
        values = {
            key: float(each.values[run] * (getattr(stated, key) if each.relative else 1))
            for key, each in plant.drawn.items()
        }
        gain = values.pop("gain")
        alone = example(name, simulation__parameters=values, simulation__gain=gain, **QUIET)
        assert states[:, run] == pytest.approx(drive(build_plant(alone), [u] * 20)[:, 0], rel=1e-6)
    assert len(plant.drawn) > len(ranged) + 2


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("tclab", ["power on element", "element on element", "element on sensor"]),
        ("odrive", ["torque on speed", "speed on speed"]),
    ],
)
def test_a_lag_is_one_term_and_an_integral_is_exact(name, terms):
    assert list(build_plant(example(name, simulation__uncertainty=0.2), 2).drawn) == terms


def test_every_heater_cools_to_the_same_room():
    plant = build_plant(example("tclab", simulation__uncertainty=0.2, **QUIET), 9, period_s=1e4)
    assert drive(plant, [[50], [0]])[-1] == pytest.approx(21, rel=1e-3)


def test_a_range_is_even_and_changes_no_other_constant():
    one, other = (
        build_plant(example("odrive", simulation={"uncertainty": 0.2, "terms": terms}), 2000).drawn
        for terms in ({}, {"torque on speed": [2, 4]})
    )
    assert np.quantile(other["torque on speed"].values, [0, 0.5, 1]) == pytest.approx(
        [2, 3, 4], 0.03
    )
    assert (one["speed on speed"].values == other["speed on speed"].values).all()


def test_each_run_has_its_own_dead_time():
    plant = build_plant(scalar(1.0, simulation={"delay_s": [0, 0.5]}), 50)
    late = plant.drawn["delay_s"].values * 10
    assert drive(plant, [[1]] * 8)[:, :, 0] == pytest.approx(
        (np.arange(1, 9)[:, None] - late).clip(0)
    )


@pytest.mark.parametrize(("force", "expected"), [(0.9, 0), (3, 2), (-3, -2)])
def test_friction_holds_a_mass_or_takes_its_share(force, expected):
    free = {"model__A": [[0, 1], [0, 0]], "model__B": [[0], [1]], "initial__mean": [0, 0]}
    plant = build_plant(example("odrive", simulation__friction={"speed": 1}, **QUIET | free))
    assert drive(plant, [[force]] * 10)[-1, 0] == pytest.approx([expected / 2, expected], abs=1e-9)


def readings(simulation, inputs, runs=1):
    plant, seen = build_plant(scalar(simulation=simulation), runs), []
    for u in inputs:
        plant.step([u])
        seen.append(plant.measure()[:, 0])
    return np.squeeze(seen), plant


@pytest.mark.parametrize(("where", "truth"), [("u", 1), ("x", 0.5)])
def test_backlash_acts_before_the_plant_or_before_the_sensor(where, truth):
    seen, plant = readings({"backlash": {where: 1}}, [0.4, 2, 1.2, 0.5])
    assert (seen.tolist(), plant.state.item()) == ([0, 1.5, 1.5, 1], truth)


def test_a_lagging_sensor_follows_a_ramp_by_its_time_constant():
    times = np.arange(1, 9) / 10
    seen, _ = readings({"sensor_lag_s": {"x": 0.3}}, times)
    assert seen == pytest.approx(times + 0.3 * np.expm1(-times / 0.3))


@pytest.mark.parametrize(("seconds", "again"), [(0, 0.2), (0.5, 0.8)])
def test_readings_drop_out_as_often_and_for_as_long_as_stated(seconds, again):
    lost = np.isnan(readings({"dropout": {"x": 0.2}, "dropout_s": seconds}, [0] * 50, 2000)[0])
    assert (lost.mean(), lost[1:][lost[:-1]].mean()) == pytest.approx((0.2, again), abs=0.015)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("gain", [2, 1], r"simulation.gain: expected a number or \[low, high\]"),
        ("gain", [], r"simulation.gain: expected a number or \[low, high\]"),
        ("parameters", {"inertia": [-1, 3]}, "parameters.inertia: expected a number >="),
        ("parameters", {"quantum": [0, 1]}, "quantum: expected one number"),
        ("friction", {"sped": 1}, 'did you mean "speed"'),
        ("dropout", {"speed": 1}, "dropout.speed: expected a number < 1"),
        ("terms", {"voltage on speed": 2}, 'only with the "linear" plant'),
    ],
)
def test_mistakes_are_named(key, value, message):
    with pytest.raises(InputError, match=message):
        build_plant(example("motor", **{f"simulation__{key}": value}))
    with pytest.raises(InputError, match='did you mean "u on x"'):
        build_plant(scalar(simulation={"terms": {"u in x": 2}}))
