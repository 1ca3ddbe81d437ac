"""Plants that are given by equations, or by Python code."""

import json
import math
import re

import casadi as ca
import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from guardband import Branch, Controller, EventKind, InputError
from guardband.scenario import scenario_from_dict, scenario_to_dict
from guardband_sim import build_plant
from tests.control.missions import drive, run, said, scenario
from tests.control.plants import stock

OFF = {"uncertainty": 0.15}


def plant(equations, inputs, start, noise=1e-6, **tables):
    model = {"states": list(equations), "inputs": list(inputs), "equations": equations}
    model |= {"noise_covariance": noise} | tables.pop("model", {})
    ranges = {name: {"min": low, "max": high} for name, (low, high) in inputs.items()}
    return scenario(
        model=model, input=ranges, initial={"mean": start, "covariance": 1e-8}, **tables
    )


def limit(state, **sides):
    return {"terms": {state: 1}, "risk": 0.05, **sides}


def test_linear_equations_are_just_another_way_to_write_the_matrices():
    equations = {"angle": "speed", "speed": "0.4 * voltage - speed / 2"}
    written = stock("motor", model={"A": None, "B": None, "equations": equations})
    laws = [Controller(each) for each in (stock("motor"), written)]
    one, other = ([each.u for each in drive(law, 40, build_plant(stock("motor")))] for law in laws)
    assert laws[0].parameter_names == laws[1].parameter_names
    assert np.array(one) == pytest.approx(np.array(other), abs=1e-3)


def test_the_oven_follows_its_profile_up_to_its_limit():
    found = run(scenario(base="oven", simulation={"uncertainty": 0.1}), 345, 8)
    assert found.holds()
    assert found.rms() < 1
    assert found.x[310:, :, 1].mean() > 234.3


def test_the_quadrotor_flies_its_eight_inside_its_limits_and_learns_its_payload():
    law = Controller(scenario(base="eight"))
    decisions = drive(law, 170)
    mass = np.array([each.parameters[0] for each in decisions])
    assert (mass[100], mass[-1]) == pytest.approx((1.2, 1.5), rel=0.03)
    assert re.fullmatch(r"mass is 1\.(1[7-9]|2[0-3]?), where 1 is stated", said(decisions)[0])
    assert (np.array([each.margins for each in decisions]) < 0).mean() < 0.02
    errors = [each.estimate[[0, 2]] - each.signals for each in decisions[20:]]
    assert np.square(errors).sum(1).mean() < 0.025


TANK = {"level": "(pump - outflow * sqrt(level)) / area"}


def test_a_tank_is_filled_from_empty_although_the_root_of_its_level_is_not_a_number():
    tables = {"parameter": {"outflow": 0.5, "area": 2}, "cost": {"Q": 1, "R": 0.05}}
    tank = plant(
        TANK,
        {"pump": (0, 2)},
        [-0.01],
        1e-4,
        setpoint={"level": 4},
        **tables,
        constraint=[limit("level", max=4)],
        simulation=OFF,
        rate_hz=2,
    )
    found = run(tank, 60, 100)
    assert found.holds()
    assert found.x[-10:].mean() == pytest.approx(3.98, abs=0.02)


def test_a_result_that_is_not_finite_gives_the_safe_input_and_control_then_resumes():
    law = Controller(
        plant({"x": "u - 1 / x"}, {"u": (-5, 5)}, [1], setpoint={"x": 1}, cost={"Q": 1, "R": 1})
    )
    law.step([1])
    lost = [law.step([0]) for _ in range(2)]
    assert (lost[0].branch, lost[0].u) == (Branch.SAFE, 0)
    assert [each.kind for each in said(lost)].count(EventKind.FAILED) == 1
    json.dumps(law.snapshot(), allow_nan=False)
    assert drive(law, 80)[-1].estimate == pytest.approx(1, abs=0.03)


def test_a_stiff_model_is_integrated_as_an_implicit_solver_would():
    equations = {
        "speed": "current - 0.2 * speed * abs(speed)",
        "current": "(volts - current - speed) * k",
    }
    motor = plant(
        equations,
        {"volts": (-12, 12)},
        [0, 0],
        parameter={"k": 1e5},
        setpoint={"speed": 3},
        cost={"Q": [1, 0], "R": 0.01},
        constraint=[limit("speed", max=3)],
        simulation=OFF,
    )
    found = Controller(motor).design.parameters
    ours = found.expand(np.array([1, -4, 9, 9, 1.0]), np.zeros(len(found)))[0]

    def rates(t, x):
        return [x[1] - 0.2 * x[0] * abs(x[0]), (9 - x[1] - x[0]) * 1e5]

    assert ours == pytest.approx(
        solve_ivp(rates, [0, 0.1], [1, -4], "Radau", rtol=1e-9).y[:, -1], rel=1e-3
    )
    flown = run(motor, 30, 30)
    assert flown.holds()
    assert flown.x[-1, :, 0] == pytest.approx(3, abs=0.02)


def test_with_no_named_parameter_each_term_is_uncertain():
    equations = {"angle": "rate", "rate": "(torque - 0.2 * rate - 4 * sin(angle)) / 2"}
    tables = {"setpoint": {"angle": 2.5}, "cost": {"Q": [5, 0.5], "R": 0.05}, "simulation": OFF}
    pendulum = plant(
        equations,
        {"torque": (-9, 9)},
        [0, 0],
        [1e-6, 1e-4],
        **tables,
        constraint=[limit("angle", max=2.5)],
    )
    names = Controller(pendulum).parameter_names
    assert names[:3] == ["torque on rate", "-(0.2 * rate) on rate", "-(4 * sin(angle)) on rate"]
    found = run(pendulum, 50, 20)
    assert found.holds()
    assert found.x[-1, :, 0] == pytest.approx(2.49, abs=0.03)


def test_an_unstable_reactor_is_held_under_its_limit():
    equations = {
        "feed": "1 - feed - rate",
        "heat": "350 - heat + 209 * rate + transfer * (jacket - heat)",
    }
    model = {"define": {"rate": "7.2e10 * exp(-8750 / heat) * feed"}}
    reactor = plant(
        equations,
        {"jacket": (250, 340)},
        [0.877, 324.5],
        [1e-7, 1e-2],
        model=model,
        parameter={"transfer": 2.09},
        setpoint={"heat": 350},
        cost={"Q": [0, 1], "R": 0.01},
        constraint=[limit("heat", max=350)],
        simulation=OFF,
        rate_hz=20,
    )
    found = run(reactor, 80, 12)
    assert found.holds()
    assert found.x[-20:, :, 1].mean() == pytest.approx(349.8, abs=0.2)


def test_a_reading_may_be_an_equation():
    sensor = {
        "outputs": ["ohms"],
        "equations": {"ohms": "1e4 * exp(3950 / (T + 273) - 3950 / 298)"},
    }
    heater = plant(
        {"T": "(60 * u - (T - 20)) / 10"},
        {"u": (0, 1)},
        [20],
        1e-3,
        setpoint={"T": 60},
        measurement=sensor | {"noise_covariance": 100},
        cost={"Q": 1, "R": 30},
        constraint=[limit("T", max=60)],
        simulation={"gain": [0.9, 1.3]},
        rate_hz=1,
    )
    found = run(heater, 60, 100)
    assert found.holds()
    assert found.x[-10:].mean() == pytest.approx(59.85, abs=0.15)
    assert Controller(heater).step([2486]).estimate == pytest.approx(60, abs=0.5)


def test_a_plan_goes_round_an_obstacle():
    equations = {"x": "vx", "vx": "ax - vx", "y": "vy", "vy": "ay - vy"}
    pillar = [{"expression": "hypot(x - 2, y - 0.1)", "min": 0.8, "risk": 0.05}]
    puck = plant(
        equations,
        {"ax": (-3, 3), "ay": (-3, 3)},
        [0, 0, 0, 0],
        [1e-6, 1e-3] * 2,
        setpoint={"x": 4, "y": 0},
        cost={"Q": [1, 0, 1, 0], "R": 0.1},
        constraint=pillar,
        simulation=OFF,
    )
    found = run(puck, 60, 6)
    assert found.holds()
    assert found.margins.min(0).max() < 0.1
    assert found.errors[-1] == pytest.approx(np.zeros((6, 2)), abs=0.15)


def test_a_run_of_a_curved_model_in_a_batch_decides_what_it_decides_alone():
    eight = scenario(base="eight", simulation={"parameters": {"mass": [0.8, 1.3]}})
    batch, plants, alone = Controller(eight).batch(2), build_plant(eight, 2), Controller(eight)
    for _ in range(25):
        y = plants.measure()
        plants.step(u := batch.step(y))
        assert alone.step(y[1]).u == pytest.approx(u[1], abs=2e-3)


def swing(x, u, p):
    return np.array([x[1], (u[0] - p["weight"] * np.sin(x[0]) - np.fmax(x[1], 0) ** 2) / 2])


def in_casadi():
    x, u, p = ca.MX.sym("x", 2), ca.MX.sym("u"), ca.MX.sym("p")
    slowing = ca.if_else(x[1] > 0, x[1] ** 2, 0)
    return ca.Function("f", [x, u, p], [ca.vertcat(x[1], (u - p * ca.sin(x[0]) - slowing) / 2)])


NAMES = {"states": ["angle", "rate"], "inputs": ["torque"]}
TABLES = {"noise_covariance": 1e-6, "Q": 1, "R": 0.1, "setpoint": {"angle": 1}}


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (swing, NAMES | {"parameters": {"weight": 4}}),
        (in_casadi(), NAMES | {"parameters": {"weight": 4}}),
        (
            control.nlsys(
                lambda t, x, u, p: swing(x, u, p), None, **NAMES, params={"weight": 4, "note": "x"}
            ),
            {},
        ),
    ],
    ids=["python", "casadi", "nlsys"],
)
def test_a_model_from_code_becomes_equations_that_need_no_code(function, options):
    traced = Controller.from_function(function, **options, **TABLES).scenario
    stored = scenario_from_dict(json.loads(json.dumps(scenario_to_dict(traced))))
    equations = {"angle": "rate", "rate": "(torque - weight * sin(angle) - max(rate, 0)**2) / 2"}
    typed = scenario(
        model=NAMES | {"equations": equations, "noise_covariance": 1e-6},
        parameter={"weight": 4},
        cost={"Q": 1, "R": 0.1},
        setpoint={"angle": 1},
    )
    assert run(stored, 15, 1).u == pytest.approx(run(typed, 15, 1).u, abs=1e-4)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, u, p: [x[1], u[0] - math.sin(x[0])], "numpy's functions"),
        (lambda x, u, p: [x[1], u[0] if x[0] > 0 else 0], "cannot be traced"),
        (lambda x, u, p: [x[1]], "expected 2 values"),
        (lambda x, u, p: [x[1], u[0] - ca.erf(x[0])], "erf"),
    ],
)
def test_code_that_cannot_be_traced_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        Controller.from_function(function, **NAMES, **TABLES)
