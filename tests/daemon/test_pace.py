import time

import pytest

from guardband import Controller
from guardband.daemon.pace import too_slow
from guardband.errors import InputError
from tests.daemon.running import daemon
from tests.link.rig import Recorder, served, tank


def slowed(monkeypatch, costs_s):
    """Each step takes the next of these times, and then the last, on a processor of our own."""
    step, costs, clock = Controller.step, list(costs_s), [0.0]

    def slow_step(*arguments, **options):
        clock[0] += costs.pop(0) if len(costs) > 1 else costs[0]
        return step(*arguments, **options)

    monkeypatch.setattr(Controller, "step", slow_step)
    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    return clock


def test_a_step_that_cannot_keep_the_rate_is_refused_before_arming(tmp_path, monkeypatch):
    clock, plant = slowed(monkeypatch, [1.9]), Recorder(hardware=True)
    with (
        served(plant) as endpoint,
        pytest.raises(InputError, match=r"10 Hz\. A step takes 1900 ms .* below 0\.526"),
        daemon(tmp_path, endpoint, arm=True) as running,
    ):
        running.run.result(30)
    assert not any(u[0] for u in plant.writes)
    assert clock[0] < 6


def test_lock_step_has_no_rate_to_keep(tmp_path, monkeypatch):
    slowed(monkeypatch, [1.9])
    with (
        served(Recorder(ticks=5), lockstep=True) as endpoint,
        daemon(tmp_path, endpoint) as running,
    ):
        assert running.run.result(30).steps == 5
    assert any("cannot keep the rate" in line for line in running.said)


def test_a_slow_start_is_not_held_against_a_controller(monkeypatch):
    slowed(monkeypatch, [0.002] * 60 + [1e-4])
    assert too_slow(Controller(tank(rate_hz=1000))) is None


def test_a_really_large_plant_cannot_run_at_10_khz():
    states = [f"x{n}" for n in range(30)]
    model = {"time": "discrete", "states": states, "inputs": ["u"], "A": 0.9, "B": [[0.1]] * 30}
    limits = [{"terms": {name: 1}, "max": 4, "risk": 0.05} for name in states]
    model |= {"noise_covariance": 1e-4, "delay_s": 0.1}
    scenario = tank(model=model, setpoint={"x0": 5}, constraint=limits, rate_hz=10_000)
    assert "cannot keep the rate" in too_slow(Controller(scenario))
