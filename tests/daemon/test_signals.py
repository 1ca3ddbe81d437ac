"""Forecasts, recipes, the clock and the safety filter, through the daemon."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from guardband import InputError, propose
from guardband.link.plant import Reading
from guardband.link.trips import Trips
from guardband.replay.recompute import replay
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.wire.orders import Forecast, Look, Manual, Recipe
from guardband_sim import build_plant
from tests.control.missions import scenario
from tests.daemon.running import daemon
from tests.daemon.test_restart import Site
from tests.link.rig import Recorder, served, tank
from tests.support import guardband

FOLLOWING = {"setpoint": {"x": "wanted"}}


@contextmanager
def running_on(tmp_path, stated, plant=None, **options):
    plant = plant or Recorder()
    plant.pause_s = 0.002
    with (
        served(plant, stated, lockstep=True) as endpoint,
        daemon(tmp_path, endpoint, stated, **options) as running,
    ):
        running.until(lambda state: state.steps)
        yield running
    assert not replay(open_log(running.log)).mismatches


def test_ctl_pushes_a_forecast_from_a_file_and_the_log_replays_without_it(tmp_path):
    file, now = tmp_path / "wanted.csv", datetime.now(UTC)
    with running_on(
        tmp_path, tank(signal={"wanted": {"points": [[0, 5]]}}, **FOLLOWING)
    ) as running:

        def push(rows, *options):
            file.write_text("time,wanted\n" + "".join(f"{when},{value}\n" for when, value in rows))
            return guardband("ctl", "forecast", "wanted", file, "--daemon", running.name, *options)

        hours = [now + timedelta(hours=each) for each in (-1, 1, 2)]
        assert (
            push(zip(map(datetime.isoformat, hours), (3, 4, 4), strict=True), "--steps").returncode
            == 0
        )
        state = running.until(lambda state: abs(state.outputs["x"] - 3) < 0.01)
        assert state.setpoint == {"x": 3}
        assert state.forecasts["wanted"].ends_in_s == pytest.approx(7200, abs=600)
        assert "offset such as" in push([("2027-01-04 10:00", 1), ("2027-01-04 11:00", 1)]).stderr
        with pytest.raises(InputError, match="expected values from"):
            running.order(Forecast("wanted", [0], [1e9]))
        file.unlink()
    assert set(load_log(running.log).steps.signals[:, 0]) == {5, 3}


def test_a_daily_schedule_follows_the_clock_through_a_restart_of_the_plant_side(
    tmp_path, monkeypatch
):
    wall = SimpleNamespace(hour=5)
    now = SimpleNamespace(
        time=lambda: datetime(2027, 1, 4, wall.hour - 1, 30, tzinfo=UTC).timestamp()
    )
    monkeypatch.setattr("guardband.daemon.signals.time", now)
    daily = {"daily": {"06:00": 4, "14:00": 2, "22:00": 1}, "zone": "Europe/Berlin"}
    stated, site = tank(signal={"wanted": daily}, **FOLLOWING), Site(tmp_path)
    with site.daemon(stated) as running:
        for wall.hour, wanted in ((5, 1), (14, 2), (7, 4)):
            with served(Recorder(), stated, site.endpoint):
                running.until(lambda state, wanted=wanted: state.setpoint == {"x": wanted})
    assert not replay(open_log(running.log)).mismatches


def test_a_recipe_waits_for_its_order_and_a_profile_goes_on_after_a_restart(tmp_path):
    ramp = {"points": [[0, 1], [1e4, 5]]}
    stated = tank(
        signal={"wanted": ramp, "other": ramp}, recipe={"signals": ["wanted"]}, **FOLLOWING
    )
    site = Site(tmp_path)
    with site.served(Recorder(), stated), site.daemon(stated) as running:
        assert running.until(lambda state: state.steps > 5).recipe == ("ready", 0)
        running.order(Recipe("start"))
        running.until(lambda state: state.recipe[1] > 1)
        held = running.order(Recipe("hold"))
    with site.served(Recorder(), stated), site.daemon(stated) as running:
        after = running.until(lambda state: state.steps > 5)
    assert after.recipe == held.recipe
    assert after.signals["other"] > held.signals["other"]


class Doubling(Recorder):
    gain = 1

    def read(self, tick):
        self.x = 0.9 * self.x + 0.1 * self.gain * self.u[0]
        self.peak = max(getattr(self, "peak", 0), self.x)
        return Reading([self.x])


def test_what_was_learned_outlasts_a_restart(tmp_path):
    stated = tank(
        cost={"Q": 1, "R": 0.001}, setpoint={"x": 6}, input={"u": {"min": 0, "max": 60, "safe": 0}}
    )

    def peak_after_restart(**options):
        site, plant = Site(tmp_path / str(options)), Doubling()
        plant.gain = 2
        with site.served(plant, stated):
            site.run(stated, duration_s=4)
        plant.x = plant.peak = 0
        with site.served(plant, stated):
            steps, _ = site.run(stated, duration_s=2, **options)
        return plant.peak, steps.parameters[0, 1]

    peak, gain = peak_after_restart()
    assert (peak < 6.02, gain) == (True, pytest.approx(2, abs=0.1))
    assert peak_after_restart(fresh=True)[0] > 7


@contextmanager
def proposing(running, controller):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        proposer = pool.submit(propose, controller, running.name, stop=stop)
        try:
            yield
        finally:
            stop.set()
    proposer.result()


FILTERED = tank(control={"law": "filter"}, cost=None, setpoint={})


def test_a_proposers_commands_pass_while_they_are_safe_and_its_silence_is_safe(tmp_path):
    with running_on(tmp_path, FILTERED) as running:
        with proposing(running, lambda turn: [2.5]):
            running.until(lambda state: state.inputs == {"u": 2.5})
            with proposing(running, lambda turn: [1.0]):
                steps = running.order(Look()).steps
                running.until(lambda state: state.steps > steps + 30)
            assert running.order(Look()).inputs == {"u": 2.5}
        running.until(lambda state: state.inputs == {"u": 0})
    assert set(load_log(running.log).steps.u[:, 0]) == {0, 2.5}
    assert any("no command was proposed" in each for each in running.said)


def test_a_late_proposal_is_never_applied(tmp_path):
    with served(Recorder(), FILTERED) as endpoint, daemon(tmp_path, endpoint, FILTERED) as running:
        turns = []
        with proposing(running, lambda turn: (turns.append(turn), time.sleep(0.3), [2.5])[2]):
            running.until(lambda state: len(turns) > 3)
    assert not load_log(running.log).steps.sent.any()


def test_a_manual_input_goes_through_the_filter(tmp_path):
    with running_on(tmp_path, FILTERED) as running:
        running.order(Manual({"u": 10}))
        steps = running.until(lambda state: state.outputs["x"] > 5.9).steps
        running.until(lambda state: state.steps > steps + 20)
    steps = load_log(running.log).steps
    assert (steps.sent.max(), steps.y.max() < 6) == (10, True)


def test_a_manual_input_is_held_to_a_cap(tmp_path):
    stated = tank(constraint=[{"name": "supply", "terms": {"u": 2}, "max": 8}])
    with running_on(tmp_path, stated) as running:
        steps = running.order(Manual({"u": 10})).steps
        running.until(lambda state: state.steps > steps + 3)
    assert load_log(running.log).steps.sent[-1] == pytest.approx(4)


@pytest.mark.parametrize("frozen_at", [None, 60, 250])
def test_the_response_trip_watches_a_plant_of_equations(frozen_at):
    oven = scenario(base="oven", simulation={"parameters": {"watts": 1500, "leak": 2.5}})
    trips, plant, tripped_at = Trips(oven, hardware=True), build_plant(oven), None
    powers = np.interp(np.arange(450), [0, 130, 131, 300, 340, 341], [70, 70, 35, 55, 35, 5])
    for tick, power in enumerate(powers):
        if frozen_at is None or tick <= frozen_at:
            y = plant.measure()[0].tolist()
        trips.note(tick, Reading(y), [powers[tick - 1] if tick else 0])
        plant.step([power])
        if trips.unanswered and tripped_at is None:
            tripped_at = tick
    assert tripped_at is None if frozen_at is None else frozen_at < tripped_at < frozen_at + 130
