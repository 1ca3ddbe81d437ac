"""What the response trip lets pass and what it catches, on plants written out here."""

import csv
import os
import random
from pathlib import Path

import control
import numpy as np
import pytest

from guardband.link.parity import linear_model, relations
from guardband.link.plant import Reading
from guardband.link.trips import Trips
from guardband.scenario import scenario_from_dict
from tests.bridge.helpers import example
from tests.link.rig import tank

HEATER = example("omron-e5c")
STATED = {"response": {"input": "power", "change": 2, "within_s": 45}}


def first_trip(data, samples):
    """The time and the fault, for samples of (reading, input)."""
    scenario = scenario_from_dict(data)
    trips = Trips(scenario, hardware=True)
    for tick, (y, u) in enumerate(samples):
        trips.note(tick, Reading([y]), [u])
        if fault := trips.fault():
            return tick * scenario.period_s, fault
    return None


def heater(seconds, power=None, loss=lambda t: 1, start=21.0, quantum=0.1, gain=1, delay_s=0):
    """Under this power, or else held at 50 °C by a PI loop. At 2 Hz."""
    rng, element, sensor, integral = random.Random(0), start, start, (start - 21) / 0.77
    on_the_way = [0.0] * (2 * delay_s)
    for t in np.arange(0, seconds, 0.5):
        error = 50 - sensor
        u = power(t) if power else min(max(integral + 15 * error, 0), 100)
        integral += 0.2 * error * (0 < u < 100)
        on_the_way.append(u)
        element += (gain * 0.77 * on_the_way.pop(0) - loss(t) * (element - 21)) / 300
        sensor += (element - sensor) / 30
        yield round((sensor + rng.gauss(0, 0.05)) / quantum) * quantum, u


def frozen(samples, from_s):
    for tick, (y, u) in enumerate(samples):
        if tick <= 2 * from_s:
            held = y
        yield held, u


@pytest.mark.parametrize("seed", range(10))
def test_the_relation_gives_the_load_whatever_the_state_even_of_an_unstable_plant(seed):
    rng = np.random.default_rng(seed)
    A, B, C = rng.normal(size=(3, 3)), rng.normal(size=(3, 1)), rng.normal(size=(1, 3))
    model = {"time": "continuous", "states": list("abc"), "inputs": ["u"], "noise_covariance": 0}
    scenario = tank(
        model=model | {"A": A.tolist(), "B": B.tolist()},
        measurement={"outputs": ["y"], "C": C.tolist(), "noise_covariance": 1e-16},
        setpoint={},
        constraint=[],
    )
    relation = relations(scenario, linear_model(scenario), {"y": 0}, exact=True)["y"]
    u = rng.uniform(0, 10, len(relation.on_readings))
    system = control.c2d(control.ss(A, B, C, 0), 0.1)
    y = control.forced_response(system, U=[*(u - 3), 0], X0=rng.normal(size=3)).outputs[1:]
    shown = np.dot(relation.on_readings, y) - relation.offset
    assert np.dot(relation.on_inputs[0], u) - shown == pytest.approx(0.3, abs=1e-3)


SOUND = {
    "a fan": heater(1500, loss=lambda t: 1.4 if 500 < t < 700 else 1),
    "a door": heater(1500, loss=lambda t: 2 if 500 < t < 680 else 1),
    "a door that full power cannot beat": heater(1500, loss=lambda t: 3 if t > 500 else 1),
    "a door under a fixed power": heater(2000, lambda t: 40, lambda t: 3 if t > 900 else 1),
    "weather": heater(8000, loss=lambda t: 1 + t / 6000),
    "whole degrees": heater(3000, lambda t: [0, 12, 0, 30][int(t // 750)], quantum=1),
    "a restart while hot": heater(600, start=50, quantum=1),
    "a ceiling at half the model's": heater(2000, lambda t: 100, gain=0.5),
    "a loss of three times the model's": heater(2000, lambda t: t / 8, lambda t: 3),
    "warmed by hand, and let go": [(21 + min(tick, 200) / 10, 0) for tick in range(600)],
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_heater_does_not_trip(name):
    assert first_trip(HEATER | {"trip": {"temperature": {"max": 200}}}, SOUND[name]) is None


def test_a_dead_time_is_waited_for():
    data = HEATER | {"model": HEATER["model"] | {"delay_s": 80}}
    assert first_trip(data, heater(1000, lambda t: 100 * (t < 150), delay_s=100)) is None
    assert first_trip(HEATER, heater(1000, lambda t: 100 * (t < 150), delay_s=100))


@pytest.mark.parametrize("power", [20, 50, 100])
def test_a_frozen_reading_trips_at_any_power(power):
    at_s, fault = first_trip(HEATER, frozen(heater(400, lambda t: power * (t > 100)), 100))
    assert "does not answer power" in fault
    assert at_s < 180


def test_a_frozen_reading_trips_however_slowly_the_drive_winds_up():
    at_s, _ = first_trip(HEATER, frozen(heater(4000, lambda t: 38 + max(0, t - 900) / 100), 900))
    assert at_s < 2100


def test_a_jump_of_the_drive_as_the_reading_freezes_does_not_hide_it():
    def power(t):
        return 100 if 890 < t < 905 else 38 + max(0, t - 1000) / 100

    at_s, _ = first_trip(HEATER, frozen(heater(4000, power), 900))
    assert at_s < 2300


def test_a_controller_may_keep_a_reading_within_its_noise_under_a_load():
    samples = [(50 + tick % 2 / 10, 38 if tick < 600 else 60) for tick in range(1200)]
    assert first_trip(HEATER, samples) is None


def test_a_coarse_sensor_may_hide_a_little_more_drive():
    samples = [(21 + 2 * (tick == 0), 0 if tick < 600 else 15) for tick in range(800)]
    assert first_trip(HEATER, samples) is None
    assert first_trip(HEATER, [(21, u) for _, u in samples])


def test_a_reading_that_sticks_and_keeps_its_noise_trips_under_full_drive():
    rng = random.Random(0)
    samples = frozen(heater(200, lambda t: 100), 70)
    at_s, fault = first_trip(HEATER, ((y + rng.gauss(0, 0.1), u) for y, u in samples))
    assert (at_s < 130, "stood still" in fault) == (True, True)


def test_a_sensor_that_falls_off_trips_at_a_low_fixed_power():
    samples = enumerate(heater(800, lambda t: 20))
    fallen = ((21 + (y - 21) * min(1, np.exp((1200 - k) / 20)), u) for k, (y, u) in samples)
    at_s, fault = first_trip(HEATER, fallen)
    assert (600 < at_s < 660, "against the drive" in fault) == (True, True)


def test_friction_passes_within_the_tolerance():
    def held_by_friction(volts):
        return [(-4.0, volts * min(tick / 50, 1)) for tick in range(100)]

    motor = example("board-motor")
    assert first_trip(motor, held_by_friction(2)) is None
    assert first_trip(motor, held_by_friction(4))
    assert not first_trip(motor | {"trip": {"position": {"tolerance": 0.2}}}, held_by_friction(4))


def test_a_servo_that_stays_put_when_it_is_stopped_does_not_trip():
    trips = Trips(tank(), hardware=True)
    for tick, commanded in enumerate([True] * 50 + [False] * 50 + [True] * 50):
        trips.note(tick, Reading([5.0]), [5.0 if commanded else 0.0], commanded)
        assert trips.fault() is None


def test_skipped_ticks_count_as_time():
    trips = Trips(scenario_from_dict(HEATER), hardware=True)
    for tick in range(0, 130, 2):
        trips.note(tick, Reading([21.0]), [100.0])
    assert "does not answer" in trips.fault()


def test_a_creeping_load_trips_only_where_it_could_hide_a_limit():
    def creeping():
        return heater(900, loss=lambda t: 1 + max(0, t - 500) / 200)

    assert "ever more of the drive" in first_trip(HEATER, creeping())[1]
    assert first_trip(HEATER | {"trip": {"temperature": {"min": 0}}}, creeping()) is None


def test_a_lag_that_the_model_leaves_out_does_not_trip():
    model = {"time": "continuous", "states": ["temperature"], "inputs": ["power"]}
    model |= {"A": -1 / 165, "B": [[0.77 / 165]], "offset": [21 / 165], "noise_covariance": 1e-9}
    data = {key: HEATER[key] for key in ("rate_hz", "input")} | {"model": model}
    assert first_trip(data, heater(600, lambda t: 100 * (t > 60), quantum=1e-9)) is None


@pytest.mark.parametrize("file", ["nd_step50_run1.csv", "nd_sine_5min.csv"])
@pytest.mark.parametrize("name", ["tclab", "tclab-rig"])
def test_a_real_tclab_does_not_trip(name, file):
    if not (folder := os.environ.get("GUARDBAND_REFERENCE_DATA")):
        pytest.skip("GUARDBAND_REFERENCE_DATA is not set")
    rows = csv.DictReader((Path(folder) / "tclab" / file).read_text(encoding="utf-8").split())
    samples = [(float(row["T1"]), float(row["Q1"])) for row in rows]
    assert len(samples) > 800
    assert (
        first_trip(example(name, rate_hz=1, trip={"temperature": {"max": 99} | STATED}), samples)
        is None
    )
