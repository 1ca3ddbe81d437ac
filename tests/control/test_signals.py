"""Set points, limits, prices and disturbances that are known ahead."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import control
import numpy as np
import pytest

from guardband import Controller, EventKind, InputError, load_scenario
from guardband.scenario import with_limit
from guardband.scenario.changes import limits_in_force
from guardband_sim import build_plant
from tests.control.missions import ROOM, drive, run, said, scenario

OFF = {"uncertainty": 0.15}


def test_a_ramp_and_soak_is_followed_at_least_as_well_as_by_the_best_pi_loop():
    kiln = scenario(base="kiln", recipe=None, simulation=OFF)
    profile, steps = np.transpose(kiln.signal["firing"].points), 620

    def pi(gain, integral_s):
        integral = np.zeros((8, 1))

        def law(y, x, t):
            error = np.interp(t, *profile) - y
            u = gain * error + integral
            integral[:] += gain * error * 30 / integral_s * ((u > 0) & (u < 100))
            return u.clip(0, 100)

        return run(kiln, steps, 8, law=law).rms()

    ours = run(kiln, steps, 8)
    assert ours.rms() < min(pi(gain, time) for gain, time in [(2, 400), (5, 600), (10, 900)])
    assert ours.holds()


CART = """
[model]
time = "continuous"
states = ["x", "v"]
inputs = ["force"]
A = [[0, 1], [0, -0.5]]
B = [[0], [1]]
noise_covariance = [1e-6, 1e-4]
[initial]
mean = [0, 3]
[signal.target]
formula = "2 * sin(1.5 * t)"
[setpoint]
x = "target"
[cost]
Q = [10, 1]
R = 0.5
"""


@pytest.mark.parametrize(("rate_hz", "Q"), [(10, [10, 1]), (10, [1, 0]), (50, [10, 1])])
def test_with_a_right_model_and_no_noise_a_moving_target_is_followed_within_one_percent(rate_hz, Q):
    right = {"uncertainty": 0, "noise_covariance": [1e-12, 1e-10]}
    cart = scenario(CART, model=right, rate_hz=rate_hz, cost={"Q": Q})
    assert run(cart, 5 * rate_hz, 1).rms() < 0.02


def test_a_moving_target_is_followed_at_least_as_well_as_by_lqr_with_feed_forward():
    cart = scenario(CART, simulation=OFF)
    sampled = control.ss([[0, 1], [0, -0.5]], [[0], [1]], np.eye(2), 0).sample(0.1)
    K = control.dlqr(sampled, np.diag([10, 1]), 0.5)[0]

    def lqr(y, x, t):
        held = 1.5 * (t + 0.05)
        ahead = -4.5 * np.sin(held) + 1.5 * np.cos(held)
        return ahead - (y - [2 * np.sin(1.5 * t), 3 * np.cos(1.5 * t)]) @ K.T

    assert run(cart, 150, 20).rms() < run(cart, 150, 20, law=lqr).rms()
    exact = scenario(CART, model={"uncertainty": 0})
    assert run(exact, 150, 20).rms() < 1.15 * run(exact, 150, 20, law=lqr).rms()


def test_a_moving_target_that_reaches_through_a_limit_is_followed_up_to_it():
    wall = [{"terms": {"x": 1}, "max": 1.7, "risk": 0.05}]
    found = run(scenario(CART, simulation=OFF, constraint=wall), 100, 200)
    assert found.holds()
    assert found.x[40:, :, 0].max(0).mean() > 1.65


def test_a_ramp_that_needs_more_than_the_input_has_is_begun_early_whatever_r_is():
    def error(R):
        lags = {"A": [[-0.2, 0.2], [0, -0.2]], "B": [[0], [0.2]], "uncertainty": 0}
        ramp = {"target": {"points": [[0, 0], [4, 0], [9, 1]]}}
        tables = {"input": {"force": {"min": 0, "max": 3}}, "initial": {"mean": [0, 0]}}
        lags["noise_covariance"] = [1e-10, 1e-10]
        stated = scenario(CART, model=lags, signal=ramp, cost={"Q": [1, 0], "R": R}, **tables)
        return run(stated, 100, 1).rms()

    assert error(1e-2) < 1.2 * error(1e-3)


def test_a_jump_of_the_set_point_is_seen_coming_and_taken_as_q_and_r_say():
    step = {"target": {"points": [[3, 0], [3, 1]]}}
    found = run(scenario(CART, signal=step, initial={"mean": [0, 0]}), 80, 1)
    assert 0.3 < found.x[29, 0, 0] < 0.7
    assert np.abs(found.u).max() < 3


def test_the_house_stores_cheap_heat_and_coasts_through_the_dear_hours():
    house = scenario(base="house", simulation=OFF)
    ours = run(house, 288, 6)
    price, hours = ours.signals[:, :, 2], np.arange(288) / 4 % 24

    def thermostat(y, x, t):
        return (4 * (np.where(3 <= t / 3600 % 24 < 23, 21, 17) - y)).clip(0, 10)

    assert (price * ours.u[..., 0]).sum() < 0.9 * (
        price * run(house, 288, 6, law=thermostat).u[..., 0]
    ).sum()
    assert ours.u[(hours >= 16) & (hours < 21)].mean() < 0.15 * ours.u[hours < 6].mean()
    assert ours.x[hours == 15.75, :, 0].mean() > 22.5
    assert (ours.margins < 0).mean((0, 1)).max() < 0.05


def test_the_currency_of_a_price_changes_no_command():
    def commands(factor):
        tariff = {"points": [[0, factor], [7200, factor], [7200, 3 * factor]], "repeat_s": 14400}
        cost = {"Q": None, "R": None, "price": {"heat": "tariff"}}
        return run(scenario(ROOM, signal={"tariff": tariff}, cost=cost, setpoint=None), 130, 1).u

    cheap = commands(0.01)
    assert commands(300) == pytest.approx(cheap, abs=1e-3)
    assert (cheap[110:118].min(), cheap[121:].max()) == pytest.approx((8, 0), abs=0.01)


def test_a_price_beside_q_and_r_is_weighed_in_the_same_money():
    """At rest 5 heat = room - 5, so an hour costs 60 (e² + 0.1 (e / 5)²) + 120 e / 5 more."""
    found = run(scenario(ROOM, cost={"price": {"heat": 120}}, model={"uncertainty": 0}), 150, 20)
    assert found.errors[100:].mean() == pytest.approx(-0.2, abs=0.02)


def test_a_cost_on_changes_smooths_the_input_and_matches_the_riccati_equation():
    tables = {"signal": None, "setpoint": None, "model": {"uncertainty": 0}}
    law = Controller(scenario(CART, cost={"change": 4}, **tables))
    model = law.design.model
    Q, cross = np.diag([10, 1, 4]), [[0], [0], [-4]]
    assert (
        pytest.approx(-control.dlqr(model.A_held, model.B_held, Q, 4.5, cross)[0])
        == law.design.lqr.K
    )
    rough, smooth = (run(each, 40, 1).u for each in (scenario(CART, **tables), law.scenario))
    assert abs(smooth[0]) < 0.6 * abs(rough[0])


def test_a_cold_snap_that_is_forecast_is_met_before_it_comes():
    snap = {"outdoor": {"points": [[3600, 5], [3600, -25], [4800, -25], [4800, 5]]}}
    limit = [{"terms": {"room": 1}, "min": 19.9, "risk": 0.05}]
    found = run(
        scenario(ROOM, signal=snap, constraint=limit, simulation={"uncertainty": 0.05}), 90, 50
    )
    assert found.holds()
    assert found.x[59].mean() > 20.8


def far_backoff(law):
    law.step([20])
    return law._state.law.solution.backoff_ahead[0, 15, 0]


def test_a_forecasts_error_enters_the_margins_and_more_so_when_it_is_late_short_or_missing():
    def law(seconds, **signal):
        found = Controller(scenario(ROOM, signal={"outdoor": {"points": [[0, 5]], **signal}}))
        if seconds:
            found.set_forecast("outdoor", [0, seconds], [5, 5])
        return found

    error = {"error": {"std": 6, "time_s": 7200}}
    exact, fresh, short, missing = map(
        far_backoff, [law(1e6), *(law(s, **error) for s in (1e6, 300, 0))]
    )
    assert exact < 0.9 * fresh < 0.8 * short < 0.8 * missing
    late = law(1e6, **error)
    events = said(drive(late, 130))
    assert far_backoff(late) > 1.05 * fresh
    assert [each for each in events if each.kind is EventKind.FORECAST] == [
        "outdoor: its forecast is late, so the margins widen"
    ]
    late.set_forecast("outdoor", [0, 1e6], [5, 5])
    assert late.step([20]).events == ("outdoor: it is up to date again",)
    assert said(drive(law(0, **error), 3)) == ["outdoor: it has no forecast, so the margins widen"]
    ended = drive(law(300, **error), 8)
    assert [each.split(",")[0] for each in said(ended)] == [
        "outdoor: its forecast ends well before the plan does",
        "outdoor: its forecast has run out",
    ]
    assert ended[-1].u == pytest.approx(3, abs=1)


@pytest.mark.parametrize(
    ("name", "seconds", "values", "cause"),
    [
        ("outdoor", [0, 60], [5, np.nan], "got nan at 60 s"),
        ("outdoor", [0, 60], [5, -9999], "got -9999 at 60 s"),
        ("outdoor", [60, 0], [5, 5], "times in order"),
        ("outdoor", [0, np.inf], [5, 5], "finite times"),
        ("outdoor", [0, 60], [5], "same length"),
        ("outdoor", [], [], "1 to 2,000,000 points"),
        ("outdoor", ["noon"], [5], "lists of numbers"),
        ("outdoor", [1.8e9], [5], "the controller's clock"),
        ("outdor", [0], [5], 'did you mean "outdoor"'),
    ],
)
def test_an_absurd_forecast_is_refused_and_the_last_one_stands(name, seconds, values, cause):
    law = Controller(scenario(ROOM))
    law.set_forecast("outdoor", [0], [7])
    with pytest.raises(InputError, match=cause):
        law.set_forecast(name, seconds, values)
    assert law.step([20]).signals == [7]


def test_a_measured_disturbance_is_met_at_once_and_a_lost_reading_stops_nothing():
    signal = {"outdoor": {"points": [[0, 5]], "measured": True}}
    law = Controller(scenario(ROOM, signal=signal, model={"uncertainty": 0}))
    assert law.scenario.outputs == ["room", "outdoor"]
    assert law.step([20, -5]).u == pytest.approx(5, abs=0.01)
    lost = [law.step([20, each]) for each in (np.nan, 1e9, np.nan, np.nan, np.nan)]
    assert lost[-1].u == pytest.approx(5, abs=0.01)
    assert said(lost) == ["outdoor: it has no reading, so the margins widen"]


def test_the_risk_holds_under_weather_that_strays_from_its_forecast():
    signal = {
        "outdoor": {"points": [[0, 5]], "measured": True, "error": {"std": 3, "time_s": 1800}}
    }
    found = run(scenario(ROOM, signal=signal, setpoint={"room": 19}, simulation=OFF), 120, 100)
    assert found.holds()
    assert found.signals[..., 0].std() == pytest.approx(3, rel=0.2)


def test_disturbances_are_met_through_a_dead_time():
    swing = {"outdoor": {"formula": "5 + 8 * sin(t / 900)"}}
    found = run(scenario(ROOM, signal=swing, model={"delay_s": 330, "uncertainty": 0}), 150, 10)
    still = run(scenario(ROOM, model={"delay_s": 330, "uncertainty": 0}), 150, 10)
    assert found.rms(50) < 1.1 * still.rms(50)


def clock_at(when):
    return datetime.fromisoformat(when).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


def on_a_timetable(**signal):
    signals = {"wanted": {"zone": "Europe/Berlin", **signal}}
    return Controller(scenario(ROOM, period_s=1800, signal=signals, setpoint={"room": "wanted"}))


@pytest.mark.parametrize(
    ("start", "hours"), [("2027-03-27T22:00", 7), ("2027-10-30T22:00", 9), ("2027-06-01T22:00", 8)]
)
def test_a_daily_schedule_follows_local_time_through_both_changes_of_the_clocks(start, hours):
    law = on_a_timetable(daily={"06:00": 21, "22:00": 19.5})
    with pytest.raises(InputError, match="set_clock"):
        law.step([20])
    law.set_clock(clock_at(start))
    wanted = [each.signals[1] for each in drive(law, 22)]
    assert wanted == [19.5] * 2 * hours + [21] * (22 - 2 * hours)


def test_a_weekly_schedule_knows_the_weekend():
    law = on_a_timetable(
        weekly={"Mon-Fri 06:30": 21, "Sat-Sun 09:00": 22, "mon - sunday 22:00": 20}
    )
    found = []
    for when in ("01-08T07:00", "01-09T07:00", "01-09T09:00", "01-11T06:00", "01-11T06:30"):
        law.set_clock(clock_at(f"2027-{when}"))
        found.append(law.step([20]).signals[1])
    assert found == [21, 20, 22, 20, 21]


def test_a_recipe_starts_holds_resumes_and_outlasts_a_restart():
    law, orders = Controller(scenario(base="kiln")), {5: "start", 15: "hold", 25: "resume"}
    with pytest.raises(InputError, match="not been started"):
        law.set_recipe("resume")
    decisions = drive(law, 30, before=lambda step: step in orders and law.set_recipe(orders[step]))
    expected = 20 + 2.5 * np.array([0] * 5 + [*range(10)] + [10] * 10 + [*range(10, 15)])
    assert [each.signals[0] for each in decisions] == pytest.approx(expected, abs=1e-3)
    assert max(each.u for each in decisions[:5]) < 5
    again = Controller(law.scenario)
    again.resume(json.loads(json.dumps(law.snapshot())), 60)
    assert again.recipe() == law.recipe() == ("running", 450)


def test_a_recipe_waits_for_a_load_that_is_too_heavy_and_the_soak_is_whole():
    points = [[0, 20], [1200, 200], [2400, 200], [2400, 20]]
    kiln = scenario(base="kiln", signal={"firing": {"points": points}}, simulation={"gain": 0.4})
    law, plant = Controller(kiln), build_plant(kiln)
    law.set_recipe("start")
    decisions = drive(law, 130, plant)
    soak = [each.estimate[1] for each in decisions if each.signals[0] == 200]
    assert len(soak) >= 40
    assert min(soak) > 187
    assert any("waits" in each for each in said(decisions))


def test_forecasts_and_the_clock_are_in_a_snapshot_and_outlast_a_change_of_model():
    law = Controller(scenario(ROOM))
    law.set_forecast("outdoor", [0, 6000], [0, 100])
    drive(law, 5)
    saved = json.loads(json.dumps(law.snapshot()))
    same, other = Controller(law.scenario), Controller(scenario(ROOM, model={"A": [[-3e-4]]}))
    same.restore(saved)
    assert same.step([20]).u == pytest.approx(law.step([20]).u)
    assert "dropped" in other.resume(saved, 180)[0]
    assert other.step([20]).signals == pytest.approx([7])


def test_a_profile_of_a_million_points_comes_from_a_file_and_stays_in_the_scenario(tmp_path):
    rows = (f"{each},{20 + each / 1e6}" for each in range(1_000_000))
    (tmp_path / "profile.csv").write_text("time (s),wanted\n" + "\n".join(rows))
    text = ROOM.replace("room = 20", 'room = "wanted"') + '[signal.wanted]\nfile = "profile.csv"'
    (tmp_path / "room.toml").write_text(text)
    law = Controller(load_scenario(tmp_path / "room.toml"))
    (tmp_path / "profile.csv").unlink()
    law.set_limit("cold", min=18)
    assert drive(Controller(law.scenario), 3)[-1].signals[1] == pytest.approx(20.00012)
    with pytest.raises(InputError, match=r"signal\.wanted\.file: .*profile\.csv"):
        Controller.from_file(tmp_path / "room.toml")


def test_an_order_tightens_a_limit_that_follows_a_signal_and_never_loosens_it():
    house = with_limit(with_limit(scenario(base="house"), "comfort", min=19), "comfort", min=18)
    assert [limits_in_force(house, 0, {"coldest": x})["comfort"]["min"] for x in (16, 20)] == [
        18,
        20,
    ]
    assert run(house, 1, 1).margins[0, 0, 0] == pytest.approx(2, abs=1.5)


ROOMS = """
[model]
time = "discrete"
states = ["east", "west"]
inputs = ["cool_east", "cool_west"]
A = 0.98
B = [[-0.1, 0], [0, -0.1]]
offset = [0.64, 0.64]
noise_covariance = 1e-3
[initial]
mean = [26, 26]
[setpoint]
east = 23
west = 23
[cost]
Q = 1
R = 0.01
[input]
cool_east = { min = 0, max = 5.6 }
cool_west = { min = 0, max = 5.6 }
"""


def rooms(cap, east=None, west=None, **tables):
    limits = [
        {"name": "east", "terms": {"east": 1}, "max": 24, "risk": 0.05} | (east or {}),
        {"name": "west", "terms": {"west": 1}, "max": 24, "risk": 0.05} | (west or {}),
        {"name": "supply", "terms": {"cool_east": 1, "cool_west": 1}, "max": cap},
    ]
    return scenario(ROOMS, constraint=limits, **tables)


def test_a_cap_on_the_sum_of_the_inputs_holds_and_comfort_gives_way():
    found = run(rooms(4.5), 100, 10)
    assert found.u.sum(2).max() <= 4.5
    assert found.u[:10].sum(2) == pytest.approx(4.5)
    assert found.flagged[0].all()
    assert found.x[-1].max() < 24


@pytest.mark.parametrize(
    ("east", "west", "saved"),
    [({"risk": 0.01}, {}, 0), ({}, {"risk": 0.01}, 1), ({"risk": 0.01}, {"rank": 1}, 1)],
)
def test_when_limits_conflict_the_smaller_risk_or_the_stated_rank_gives_way_last(east, west, saved):
    found = run(rooms(2.6, east, west), 150, 5)
    assert (found.margins[80:, :, saved] < 0).mean() < 0.07
    assert found.margins[-1, :, 1 - saved].max() < -1
    assert found.u.sum(2).max() <= 2.6


def test_a_cap_that_follows_a_signal_is_seen_coming_and_overrules_a_rate_limit():
    grid = {"grid": {"points": [[6, 8], [6, 1], [7, 1], [7, 8]]}}
    slewed = {name: {"min": 0, "max": 5.6, "max_rate": 10} for name in ("cool_east", "cool_west")}
    found = run(rooms("grid", signal=grid, input=slewed), 80, 5)
    assert (found.u.sum(2) <= found.signals[..., 0]).all()
    assert (found.margins[30:] < 0).mean() < 0.05
    law = Controller(rooms(8, input=slewed))
    drive(law, 5)
    law.set_limit("supply", max=1)
    assert law.step([26, 26]).u.sum() <= 1


def test_a_limit_on_states_and_inputs_together_holds_its_risk():
    current = [{"terms": {"force": 1, "v": -0.5}, "min": -1.5, "max": 1.5, "risk": 0.05}]
    tables = {"signal": None, "setpoint": {"x": 8}, "initial": {"mean": [0, 0]}}
    found = run(scenario(CART, constraint=current, simulation=OFF, **tables), 60, 200)
    assert found.holds()
    assert found.margins[:10, :, 1].mean() < 0.1
