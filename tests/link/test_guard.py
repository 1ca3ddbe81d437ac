import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardband.link.guard import Guard
from guardband.link.ticker import Ticker
from guardband.wire.messages import Command, Request
from tests.link.rig import Recorder, tank


def held(hardware=False, period_s=0.1, **changes):
    plant = Recorder(hardware)
    guard = Guard(plant, tank(**changes), period_s, lambda _: None)
    guard.disarm()
    guard.grant(b"a", 0.0)
    return guard, plant


def answer(guard, tick, u, now, peer=b"a"):
    guard.expire(now)
    lease = guard.lease.id if guard.lease else 0
    return guard.heard(peer, guard.boot, lease, now) and guard.command(
        Command(guard.boot, lease, tick, u), now
    )


def ask(guard, action):
    return guard.request(Request(guard.boot, guard.lease.id, guard.lease.sequence + 1, action))


def test_an_overrun_skips_ticks_and_never_bursts():
    ticker = Ticker(0.1)
    ticker.start(0.0)
    assert [ticker.due(k / 10 + 1e-4) for k in range(11)] == list(range(11))
    assert ticker.due(1.35) is None
    assert ticker.deadline == pytest.approx(1.4)
    assert [ticker.due(1.4001), ticker.due(1.4002)] == [14, None]


def test_deadlines_do_not_drift():
    ticker = Ticker(0.001)
    ticker.start(5.0)
    for _ in range(100_000):
        ticker.due(ticker.deadline + 3e-4)
    assert ticker.deadline == pytest.approx(105.0, abs=1e-9)


@pytest.mark.parametrize(
    ("tick", "u", "now"), [(4, [1.0], 0.01), (6, [1.0], 0.01), (5, [1.0], 0.1), (5, [1, 2], 0.01)]
)
def test_a_command_for_another_tick_or_too_late_or_misshapen_is_not_applied(tick, u, now):
    guard, plant = held()
    guard.sampled(5, 0.0)
    assert not answer(guard, tick, u, now)
    assert plant.u == [0]


def test_only_the_first_answer_counts():
    guard, plant = held()
    guard.sampled(5, 0.0)
    assert [answer(guard, 5, [u], 0.01) for u in (1.0, 2.0)] == [True, False]
    assert plant.u == [1]


def test_peer_boot_and_lease_must_all_match():
    guard, _ = held()
    boot, lease = guard.boot, guard.lease.id
    tries = [(b"b", boot, lease), (b"a", boot + 1, lease), (b"a", boot, 0), (b"a", boot, lease)]
    assert [guard.heard(*each, 0.0) for each in tries] == [False, False, False, True]


@pytest.mark.parametrize("period_s", [0.001, 0.1, 60.0])
def test_silence_brings_the_safe_input_after_the_hold_at_any_rate(period_s):
    guard, plant = held(period_s=period_s)
    guard.sampled(0, 0.0)
    answer(guard, 0, [3.0], 0.0)
    guard.expire(0.29)
    assert plant.u == [3]
    guard.expire(0.3)
    assert plant.u == [0]


@pytest.mark.parametrize(
    ("rate_hz", "link", "hold_s"),
    [(200, {}, 0.015), (5000, {}, 0.01), (1, {}, 0.3), (200, {"hold_s": 0.006}, 0.006)],
)
def test_the_hold_follows_the_rate_and_a_short_one_does_not_cost_the_lease(rate_hz, link, hold_s):
    guard, plant = held(period_s=1 / rate_hz, rate_hz=rate_hz, link=link)
    guard.sampled(0, 0.0)
    answer(guard, 0, [3.0], 0.0)
    guard.sampled(1, 0.0)
    guard.expire(0.99 * hold_s)
    assert plant.u == [3]
    assert guard.grant(b"b", 0.19) is None
    guard.expire(1.01 * hold_s)
    assert plant.u == [0]


def test_heartbeats_do_not_keep_a_command_alive_past_unanswered_samples():
    guard, plant = held()
    guard.sampled(0, 0.0)
    answer(guard, 0, [3.0], 0.0)
    for tick in (1, 2, 3, 4):
        guard.sampled(tick, tick / 10)
        guard.heard(b"a", guard.boot, guard.lease.id, tick / 10)
    guard.expire(0.401)
    assert plant.u == [0]


def test_the_lease_passes_only_from_a_silent_holder():
    guard, plant = held()
    guard.sampled(0, 0.0)
    answer(guard, 0, [3.0], 0.0)
    assert guard.grant(b"b", 0.29) is None
    assert guard.grant(b"b", 0.31).holder == b"b"
    assert plant.u == [0]
    guard.sampled(4, 0.4)
    assert not answer(guard, 4, [3.0], 0.41)


@given(st.lists(st.floats(-1e100, 1e100), max_size=30))
def test_inputs_stay_within_their_bounds_and_rate(commands):
    guard, plant = held(input={"u": {"min": -2, "max": 10, "max_rate": 5, "safe": 1}})
    for tick, u in enumerate(commands):
        before = plant.u[0]
        guard.sampled(tick, tick / 10)
        assert answer(guard, tick, [u], tick / 10)
        assert -2 <= plant.u[0] <= 10
        assert abs(plant.u[0] - before) <= 0.5 + 1e-12 or plant.u[0] == u == 1


def test_hardware_arms_only_on_request_and_when_ready():
    guard, plant = held(hardware=True)
    guard.sampled(0, 0.0)
    answer(guard, 0, [3.0], 0.0)
    assert plant.u == [0]
    plant.unready = "no reading yet"
    assert ask(guard, "arm") == "no reading yet"
    plant.unready = None
    assert ask(guard, "arm") is None
    guard.sampled(1, 0.1)
    answer(guard, 1, [3.0], 0.1)
    assert plant.u == [3]


def test_a_fault_latches_until_it_is_gone_and_cleared_and_the_plant_is_armed_again():
    guard, plant = held(hardware=True)
    ask(guard, "arm")
    plant.fault = "too hot"
    guard.check_plant()
    assert "still there" in ask(guard, "clear")
    plant.fault = None
    assert "too hot" in ask(guard, "arm")
    assert ask(guard, "clear") is None
    assert not guard.armed
    assert ask(guard, "arm") is None
    assert guard.armed


def test_a_replayed_request_does_not_arm():
    guard, _ = held(hardware=True)
    ask(guard, "arm")
    ask(guard, "disarm")
    assert guard.request(Request(guard.boot, guard.lease.id, 1, "arm"))
    assert not guard.armed


def test_hardware_is_disarmed_for_the_next_lease():
    guard, _ = held(hardware=True)
    ask(guard, "arm")
    guard.expire(2.4)
    assert guard.lease is None
    guard.grant(b"a", 2.5)
    assert not guard.armed
