import numpy as np
import pytest
from scipy.integrate import solve_ivp

from guardband.errors import InputError
from guardband.scenario.simulation import HeaterParameters, QuadrotorParameters
from guardband_sim import build_plant
from tests.plant_sim.scenarios import drive, example, rig


def integrate(rates, x, inputs, period_s):
    """SciPy's adaptive integrator, on equations written out again here."""
    path = []
    for u in inputs:
        x = solve_ivp(rates, (0, period_s), x, args=(u,), rtol=1e-9, atol=1e-11).y[:, -1]
        path.append(x)
    return np.array(path)


def test_quadrotor_follows_its_equations_through_saturation_and_large_tilts():
    p = QuadrotorParameters()

    def rates(_, state, u):
        _, vx, _, vy, tilt, tilt_rate, right, left = state
        wanted = np.clip([u[0] + u[1] / p.arm, u[0] - u[1] / p.arm], 0, 16) / 2
        air = np.array([p.wind_x - vx, -vy])
        drag, thrust = (p.drag + p.quadratic_drag * np.hypot(*air)) * air, right + left
        ax, ay = drag + thrust * np.array([-np.sin(tilt), np.cos(tilt)]) - [0, 9.81]
        spin = (right - left) * p.arm / p.inertia
        return [vx, ax, vy, ay, tilt_rate, spin, *(wanted - [right, left]) / p.motor_lag_s]

    inputs = [[12, 0.1]] * 3 + [[20, 0.1], [-3, 0]] + [[9, -0.1]] * 5
    expected = integrate(rates, [2.5, -2, 2.5, -2, 0, 0, 4.905, 4.905], inputs, 0.1)[:, :6]
    plant = build_plant(
        example(
            "quadrotor",
            simulation__noise_scale=0,
            simulation__parameters__mass=1,
            initial__covariance=0,
        )
    )
    assert expected[:, 4].max() > 1
    assert drive(plant, inputs)[:, 0] == pytest.approx(expected, abs=0.005)


def test_quadrotor_hovers_on_its_safe_input_in_still_air_and_drifts_in_wind():
    def after_ten_seconds(**parameters):
        tables = {"input": {"thrust": {"safe": 9.81}}}
        parameters["torque_noise"] = 0
        scenario = rig(
            "quadrotor", ["vx", "vy"], ["thrust", "torque"], tables, parameters=parameters
        )
        return drive(build_plant(scenario, 500), [scenario.safe_input] * 100)[-1]

    assert after_ten_seconds(wind_x=0, turbulence=0) == pytest.approx(0, abs=1e-9)
    windy = after_ten_seconds()
    assert -1.5 < windy[:, 0].mean() < -0.9
    assert windy[:, 1].std() > 0.1


@pytest.mark.parametrize("period_s", [0.1, 30])
def test_two_heaters_follow_their_equations(period_s):
    p = HeaterParameters()

    def rates(_, state, u):
        element, sensor = state[:2], state[2:]
        radiated = 5.670374e-8 * p.radiating_area * ((element + 273.15) ** 4 - 294.15**4)
        lost = p.convection * (element - 21) + radiated + p.coupling * (element - element[::-1])
        return [*(np.clip(u, 0, 100) / 100 - lost) / p.heat_capacity, *(element - sensor) / 15]

    inputs = [[150, -5]] * 10 + [[20, 60]] * 10
    scenario = rig("heater", ["T1", "T2"], ["Q1", "Q2"], noise_scale=0)
    path = drive(build_plant(scenario, period_s=period_s), inputs)[:, 0]
    assert path == pytest.approx(integrate(rates, [21] * 4, inputs, period_s)[:, 2:], abs=0.02)


def test_heater_rests_under_its_safe_input_and_reads_in_steps():
    scenario = rig("heater", ["temperature"], tables={"input": {"u": {"safe": 37.7}}})
    plant = build_plant(scenario, 1000)
    assert plant.state == pytest.approx(50, abs=0.1)
    counts = plant.measure() / 0.3223
    assert counts == pytest.approx(np.rint(counts))
    assert np.abs(plant.measure() - plant.outputs).max() < 0.4


@pytest.mark.parametrize("period_s", [900, 60])
def test_tcl_is_the_papers_recursion_at_any_step(period_s):
    scenario = rig("tcl", ["temperature"], tables={"initial": {"mean": [24]}})
    after = drive(build_plant(scenario, 20_000, period_s=period_s), [[9]] * (900 // period_s))[-1]
    alpha = np.exp(-0.25 / 4)
    assert after.mean() == pytest.approx(alpha * 24 + (1 - alpha) * (32 - 2 * 14), abs=0.01)
    assert after.std() == pytest.approx(0.3, rel=0.02)


def test_motor_sticks_breaks_away_and_coasts_to_a_stop():
    plant = build_plant(rig("motor", ["angle", "speed"], noise_scale=0))
    assert not drive(plant, [[0.07]] * 10).any()
    angle, speed = drive(plant, [[-20]] * 400)[-1, 0]
    assert speed == pytest.approx(-(0.4 * 12 - 0.02) / 0.5)
    stop_s = 2 * np.log(1 + 0.5 * -speed / 0.02)
    coasted = -speed * 2 - 0.04 * stop_s
    assert drive(plant, [[0]] * 200)[-1, 0] == pytest.approx([angle - coasted, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "parameters", "inputs", "within"),
    [
        ("motor", {"coulomb_friction": 0, "static_friction": 0}, [[6]] * 9 + [[-12]] * 20, 0.002),
        ("air-conditioner", {}, [[3]] * 500, 1e-4),
        ("heater", {}, [[60]] * 1000, 0.5),
        ("quadrotor", {"mass": 1, "drag": 0, "quadratic_drag": 0}, [[10, 0.002]] * 5, 0.005),
    ],
)
def test_each_examples_model_is_near_its_physics(name, parameters, inputs, within):
    quiet = {"simulation__noise_scale": 0, "initial__covariance": 0}
    quiet |= {f"simulation__parameters__{key}": value for key, value in parameters.items()}
    physical = example(name, **quiet)
    linear = example(name, simulation={"noise_scale": 0}, initial__covariance=0)
    paths = [drive(build_plant(each), inputs) for each in (physical, linear)]
    assert paths[0] == pytest.approx(paths[1], abs=within)


@pytest.mark.parametrize("name", ["quadrotor", "heater", "motor", "air-conditioner"])
def test_a_batch_is_its_runs_one_by_one(name):
    scenario = example(name, simulation__noise_scale=0, initial__covariance=0)
    u = np.random.default_rng(0).uniform(-3, 12, (6, 3, len(scenario.model.inputs)))
    alone = [drive(build_plant(scenario), u[:, run])[:, 0] for run in range(3)]
    assert drive(build_plant(scenario, 3), u) == pytest.approx(np.stack(alone, axis=1))


def fitted(**tables):
    sensor = {"outputs": ["oven"], "C": [[2, 1]], "noise_covariance": 0.01}
    tables |= {"measurement": sensor, "initial": {"mean": [10, 15]}}
    return rig("heater", ["z1", "z2"], tables=tables, signals={"oven": "T1"}, noise_scale=0)


def test_a_fitted_model_is_bound_by_its_outputs():
    plant = build_plant(fitted())
    assert plant.outputs.item() == pytest.approx(35)
    state = drive(plant, [[0]] * 10)[-1]
    assert 34.9 < plant.outputs.item() < 35
    assert state @ [2, 1] == pytest.approx(plant.outputs[0])


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (rig("heater", ["oven"]), 'simulation.signals: the heater plant has no "oven"'),
        (rig("heater", ["oven"], signals={"oven": "T2"}), "simulation.signals.oven: unknown"),
        (
            rig("motor", ["speed"], ["a", "b"]),
            "model.inputs: expected 1 for the motor plant, got 2",
        ),
        (fitted(constraint=[{"terms": {"z1": 1}, "max": 1, "risk": 0.1}]), 'has no "z1"'),
    ],
)
def test_a_plant_that_does_not_fit_the_scenario_is_refused(scenario, message):
    with pytest.raises(InputError, match=message):
        build_plant(scenario)
