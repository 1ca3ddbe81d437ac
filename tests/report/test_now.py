"""What the top of the live page and the metrics say, state by state."""

import math
import re

import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest

from guardband.replay.live import Live
from guardband.replay.parameters import parameters_at
from guardband.report.ahead import plan_ahead
from guardband.report.alarms import alarms
from guardband.report.live_page import live_parts
from guardband.report.metrics import LiveMetrics
from guardband.report.now import AMBER, GREEN, RED, conditions, is_current
from guardband.report.readings import Readings
from guardband.report.run import plots
from guardband.report.run_words import key_figures
from guardband.runlog.records import Event, Step, encode
from guardband.scenario import load_scenario
from tests.report.scenes import EXAMPLES, Clock, Scene, heater, house, samples


class Watched(Scene):
    def __init__(self, folder, scenario, **options):
        self.live = Live(60, clock := Clock())
        super().__init__(folder / "a.mcap", scenario, self.live.hear, clock, **options)

    def top(self):
        return [each[:2] for each in conditions(self.live, self.live.summary())]

    def detail(self):
        return conditions(self.live, self.live.summary())[0].detail

    def cards(self):
        summary = self.live.summary()
        cards = Readings(summary, self.told, is_current(self.live, summary)).cards()
        return {card.name: card for card in cards}

    def metrics(self):
        return samples(generate_latest(LiveMetrics(self.live)).decode())

    def pretend(self, **fields):
        """One more step, with these fields as the viewer hears them."""
        self.hear, hear = lambda _: None, self.hear
        self.steps(1)
        for name, value in fields.items():
            setattr(self.step, name, value)
        self.hear = hear
        hear(encode(self.step))
        self.pulse()


@pytest.fixture
def scene(tmp_path):
    with Watched(tmp_path, heater(40)) as one:
        assert one.top() == [(AMBER, "Waiting for the plant")]
        one.steps(10)
        assert one.top() == [(GREEN, "All is well")]
        yield one


def test_a_crossing_is_amber_while_noise_explains_it_and_is_dated_from_its_start(scene):
    noise = scene.metrics()["guardband_noise_deviation", "too_hot"]
    assert 0.03 < noise < 0.1
    for deviations, tone in ((2.9, AMBER), (3.1, RED)):
        scene.pretend(margins=[-deviations * noise])
        assert scene.top() == [(tone, f"Outside too_hot by {deviations * noise:.3g} °C")]
        assert scene.cards()["temperature"].tone == tone
    assert scene.detail() == "For 2 s, since 10.0 s."
    scene.pretend(margins=[-noise], mode="manual")
    scene.state["mode"] = "manual"
    scene.pulse()
    assert [tone for tone, _ in scene.top()] == [RED, AMBER]


def test_giving_way_each_mode_and_a_trip_are_named(scene):
    scene.pretend(branch=2)
    assert scene.top() == [(AMBER, "Giving way")]
    for mode in ("manual", "disarmed", "shadow"):
        scene.steps(1, mode=mode)
        assert scene.top() == [(AMBER, mode.capitalize())]
    scene.trip("the lid is open")
    assert scene.top() == [(RED, "Tripped")]
    assert all(words in scene.detail() for words in ("the lid is open", "guardband ctl clear"))
    assert alarms(scene.live.summary()) == ["At 13.0 s the plant side tripped: the lid is open"]


def test_a_failing_log_and_missed_ticks_are_not_all_well(scene):
    scene.state |= {"missed": 1}
    scene.pulse()
    assert scene.top() == [(GREEN, "All is well")]
    scene.state |= {"missed": 2, "log_error": "No space left on device"}
    scene.pulse()
    assert scene.top() == [
        (AMBER, "Ticks are being missed"),
        (AMBER, "The log is not being written"),
    ]
    scene.state["log_error"] = None
    for _ in range(10):
        scene.pulse()
    assert scene.top() == [(GREEN, "All is well")]
    scene.live.summary().header.purpose = "record"
    assert scene.top() == [(AMBER, "Recording")]


def test_with_a_dead_sensor_the_laws_guesses_are_neither_shown_nor_judged(scene):
    scene.steps(10, reading=[math.nan])
    scene.pretend(margins=[-9.0], branch=3, y=[None])
    summary, card = scene.live.summary(), scene.cards()["temperature"]
    assert scene.top() == [(RED, "A sensor is dead")]
    assert (card.value, card.notes[0].endswith("°C, at 9.0 s")) == ("not known", True)
    [result], metrics = summary.limits.results(), scene.metrics()
    assert (result.judged, result.outside, result.least_margin > 1) == (12, 0, True)
    assert math.isnan(summary.signal("guard")[0][-2, 0])
    assert ("guardband_margin", "too_hot") not in metrics
    assert metrics["guardband_excursion", "too_hot"] == 0
    assert alarms(summary) == ["A sensor was dead, and the safe input was sent for 9 s"]


def test_a_plant_that_keeps_its_link_but_sends_nothing_is_lost_and_then_the_daemon_silent(scene):
    for after_s, headline in ((2.5, "All is well"), (10, "The plant is lost")):
        scene.clock.now = 10 + after_s
        scene.pulse(after_s)
        assert scene.top()[0][1] == headline
    assert scene.live.summary().missed == 9
    scene.clock.now += 5
    assert scene.top() == [(RED, "The daemon is silent")]
    assert scene.detail().startswith("Nothing has been heard for 5 s, since 19.0 s.")
    assert {card.value for card in scene.cards().values()} == {"not known"}


def test_a_few_missed_ticks_are_no_outage(scene):
    scene.steps(1, missed=2)
    assert (scene.live.summary().missed, alarms(scene.live.summary())) == (2, [])
    scene.steps(2, missed=3)
    assert alarms(scene.live.summary()) == ["The plant was lost for 6 s, in 2 outages, from 12.0 s"]


def test_a_viewer_that_connects_again_counts_nothing_twice(scene):
    for _ in range(2):
        for time_s, text in ((1, "one"), (2, "two"), (2, "three")):
            scene.hear(encode(Event(time_s, "link", text)))
        scene.hear(encode(scene.step))
    summary = scene.live.summary()
    assert ([event.text for event in summary.events], summary.steps) == (
        ["one", "two", "three"],
        10,
    )


def test_an_excursion_stays_in_the_metrics_for_a_minute(scene):
    scene.pretend(margins=[-4.0])
    for steps, depth in ((59, 4), (3, 0)):
        for _ in range(steps):
            scene.pretend(margins=[1.0])
        assert scene.metrics()["guardband_excursion", "too_hot"] == depth


def test_only_a_factor_that_is_off_beyond_doubt_has_drifted(scene):
    scene.pretend(parameters=[1.1, 0.5, 1.0, 3.0, 2.0], deviations=[0.1] * 5)
    metrics = scene.metrics()
    drifts = {key[1]: x for key, x in metrics.items() if key[0] == "guardband_parameter_drift"}
    assert drifts == {
        "element on element": 0,
        "power on element": pytest.approx(0.2),
        "element on sensor": 0,
    }
    assert metrics["guardband_parameter", "delay of power"] == 3


def test_a_forecast_that_has_run_out_is_flagged_and_measured(tmp_path):
    with Watched(tmp_path, house()) as scene:
        for ends_s, headline in ((1e6, "All is well"), (1000, "A signal is out of date")):
            scene.tell("forecast", "outdoor", [0, ends_s], [0, 0])
            scene.steps(1)
            assert scene.top()[0][1] == headline
            assert scene.metrics()["guardband_forecast_stale", "outdoor"] == (ends_s == 1000)
    assert scene.detail() == "outdoor: its forecast has run out."
    found = [scene.metrics()[f"guardband_forecast_{x}_seconds", "outdoor"] for x in ("age", "left")]
    assert found == pytest.approx([900, -800])


def test_a_moving_set_point_and_a_cap_are_shown_at_their_present_values(tmp_path):
    cap = {"name": "fuse", "terms": {"power": 1}, "max": "most"}
    signals = {"ramp": {"formula": "21 + t / 10"}, "most": {"formula": "90 - t"}}
    scenario = heater(
        setpoint={"sensor": "ramp"}, signal=signals, constraint=[cap], recipe={"signals": ["ramp"]}
    )
    with Watched(tmp_path, scenario) as scene:
        scene.tell("recipe", "start")
        scene.steps(11)
    cards, summary = scene.cards(), scene.live.summary()
    assert cards["temperature"].notes == ["set point 22 °C"]
    assert cards["recipe"][1:3] == ("running", ["its clock reads 11.0 s"])
    assert key_figures(summary)[4][0] == "RMS error of sensor"
    assert cards["power (input)"].notes[1] == "fuse: at most 80 %"
    assert summary.signal("setpoint")[0][[0, -1], 2] == pytest.approx([21, 22])
    assert "set point" in plan_ahead(summary, scene.live.pulse.ahead)


def test_a_plan_is_drawn_from_the_step_that_made_it(scene):
    scene.step.tick, scene.step.time_s = 15, scene.step.time_s + 6
    scene.hear(encode(scene.step))
    assert '"meta":{"x":[-0.1,' in live_parts(scene.live)[1]


def test_a_filter_holds_its_limits_in_manual_and_with_no_cost_its_noise_is_still_known(tmp_path):
    with Watched(tmp_path, house(control={"law": "filter"}, cost=None)) as scene:
        scene.steps(2, mode="manual")
        assert scene.detail().startswith("The filter checks the operator's input")
        for depth, tone in ((0.05, AMBER), (0.2, RED)):
            scene.pretend(margins=[-depth, 1.0], branch=1)
            scene.state["mode"] = "manual"
            scene.pulse()
            assert scene.top()[0][0] == tone
        assert scene.detail() == "For 30 min, since 0.50 h."


def test_a_named_constant_is_set_against_its_own_stated_value():
    scenario = replace(heater(), parameter={"mass": 2.0}, units={"mass": "kg"})
    [mass] = parameters_at(Step(0, 0, [], parameters=[3.0], deviations=[0.1]), ["mass"], scenario)
    assert (mass.stated, mass.unit, mass.drift) == (2, "kg", pytest.approx(0.7))


def test_a_cause_too_small_to_matter_is_written_as_zero(scene):
    scene.pretend(backoff_noise=[1.0], backoff_parameters=[9e-4], backoff_adaptive=[2e-3])
    assert re.findall(r">([\d.]+) °C<", plots(scene.live.summary())) == ["1", "0", "0.002", "1"]


def test_a_limit_with_no_sensor_of_its_own_gets_an_estimated_reading(tmp_path):
    band = {"name": "core", "terms": {"element": 1}, "min": 0, "max": 80, "risk": 0.05}
    with Watched(tmp_path, heater(constraint=[band])) as scene:
        scene.steps(1)
        assert scene.cards()["element (estimated)"].notes == ["core: 0 to 80 °C"]


def test_a_thermostat_shows_its_band_and_its_budget(tmp_path):
    with Watched(tmp_path, load_scenario(EXAMPLES / "thermostat.toml")) as scene:
        scene.steps(1, reading=[23.5])
        assert scene.top() == [(AMBER, "Outside the comfort band")]
        assert scene.cards()["discomfort budget left"].notes == ["of 0.5 °C·h"]
        scene.steps(60, reading=[26.0])
        assert scene.top()[0][1].startswith("Over the budget for discomfort by")


def test_a_viewer_that_comes_late_claims_neither_a_start_nor_a_fresh_reading(scene):
    scene.live = Live(60, scene.clock)
    scene.hear = scene.live.hear
    scene.pulse()
    scene.pretend(margins=[-4.0])
    assert scene.detail().startswith("For at least 1 s: it was so when watching began")
    scene.live = Live(60, scene.clock)
    scene.hear = scene.live.hear
    scene.pulse(after_s=100)
    scene.hear(encode(scene.step))
    assert scene.top() == [(RED, "The plant is lost")]


def test_a_lost_link_is_told_at_once_and_the_last_excursion_stands(scene):
    scene.pretend(margins=[-4.0])
    scene.state["connected"] = False
    scene.pulse()
    assert scene.top() == [(RED, "The plant is lost")]
    scene.clock.now += 100
    scene.pulse(after_s=100)
    assert scene.metrics()["guardband_excursion", "too_hot"] == 4


@pytest.mark.parametrize(("tick", "seen_away"), [(0, False), (5000, True)])
def test_the_clock_counts_an_outage_that_the_ticks_cannot(scene, tick, seen_away):
    if seen_away:
        scene.clock.now += 20
        scene.pulse(after_s=20)
    scene.pretend(tick=tick, time_s=30.0)
    assert scene.live.summary().missed == 20


def test_an_unknown_margin_a_bad_message_and_too_many_crossings_are_not_all_well(scene):
    scene.pretend(margins=[None])
    scene.hear(b"{}")
    assert scene.top() == [(RED, "A margin is not known"), (AMBER, "A message could not be read")]
    scene.pretend(margins=[-1e-3], branch=2)
    assert scene.top()[0] == (RED, "Outside too_hot by 0.001 °C")
    scene.step.margins, scene.step.branch = [-1.0], 1
    for _ in range(3000):
        scene.step.tick, scene.step.time_s = scene.step.tick + 1, scene.step.time_s + 1
        scene.hear(encode(scene.step))
    assert (AMBER, "The risk has been exceeded") in scene.top()


def test_a_term_that_is_named_like_a_load_is_still_a_factor():
    step = Step(0, 0, [], parameters=[1.0, 0.0], deviations=[0.1, 0.1])
    found = parameters_at(step, ["load on element"] * 2, heater())
    assert [each.kind for each in found] == ["factor", "load"]
