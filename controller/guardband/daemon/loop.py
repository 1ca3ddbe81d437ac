"""The daemon: open the sockets and the log, then turn until told to stop."""

import os
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, cast

import msgspec
import zmq

from guardband.controller import Controller
from guardband.daemon.journal import Journal
from guardband.daemon.keeper import Keeper
from guardband.daemon.options import Options, Outcome
from guardband.daemon.orders import Orders
from guardband.daemon.overrides import Overrides, take_up
from guardband.daemon.pace import too_slow
from guardband.daemon.session import Session
from guardband.daemon.state_file import Kept, read_state, state_path
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.link.channel import connect
from guardband.link.client import PlantBusy
from guardband.link.discovery import listen_as
from guardband.link.endpoints import plant_endpoint
from guardband.link.operator import taking_orders
from guardband.link.process import Notifier, Say, background_stderr, frozen_heap, stop_on_signals
from guardband.link.proposals import Proposer
from guardband.link.telemetry import Publisher
from guardband.link.ticker import clock
from guardband.runlog.records import encode
from guardband.runlog.writer import LogWriter
from guardband.scenario import scenario_to_dict
from guardband.scenario.sources import thinned
from guardband.wire.messages import VERSION
from guardband.wire.orders import Pulse

__all__ = ["Options", "Outcome", "run_daemon"]

# A run with a duration gives up on a plant that does not turn up in this time.
NO_PLANT_S = 10.0
_TURN_S = 0.05
_PULSE_S = 0.5
# Python's default lets another thread keep the interpreter for 5 ms.
_SWITCH_S = 2e-4


def run_daemon(
    controller: AnyController,
    options: Options,
    *,
    stop: threading.Event | None = None,
    say: Say | None = None,
) -> Outcome:
    """Run to the end of the duration, or until `stop` is set (by default, by a signal)."""
    scenario = controller.scenario
    # A name that was asked for is never varied: orders meant for it would reach another daemon.
    usual = scenario.name + "-shadow" * options.shadow
    names = [options.name] if options.name else [usual, f"{usual}-{os.getpid()}"]
    # A wrong endpoint or key is refused before a log is made.
    with connect(zmq.DEALER, plant_endpoint(scenario, options.endpoint), options.keys):
        pass
    path = options.state and state_path(options.state, scenario, options.endpoint, options.shadow)
    kept, overrides, news = _recall(controller, path, options.fresh)
    slow = too_slow(controller) if options.purpose == "run" else None
    with ExitStack() as stack:
        stop = stop or stack.enter_context(stop_on_signals())
        say = say or stack.enter_context(background_stderr())
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_S)
        given = {"ctl": options.ctl, "telemetry": options.telemetry}
        if scenario.control.law == "filter" and options.purpose == "run":
            given["propose"] = options.propose
        name, (ctl, telemetry, *proposals) = listen_as(stack, names, given, options.keys)
        log = LogWriter(
            options.log,
            controller.scenario,
            controller,
            rotation=options.rotation,
            purpose=options.purpose,
        )
        journal = Journal(stack.enter_context(log), Publisher(telemetry), say)
        say(f"{name}: logging to {log.path}")
        if slow:
            journal.event("controller", f"warning: {slow}. Only lock-step can run this")
        for text in news:
            journal.event("state", text)
        session = Session(controller, options, journal, overrides, slow)
        for channel in proposals:
            session.proposer = Proposer(channel, len(scenario.model.inputs), scenario.period_s)
        session.take_up(kept)
        keeper = Keeper(path, session)
        orders = Orders(session, keeper, name)
        stack.enter_context(taking_orders(ctl, orders.take))
        stack.callback(orders.close)
        say(f"waiting for the plant side at {session.client.endpoint}")
        # Leaving this block frees the lease, and so applies the safe input, before the log closes.
        with closing(keeper), session.client, frozen_heap():
            _Loop(session, orders, keeper).run(stop)
        log.close(session.ending or "stopped")
    tally = session.tally
    return Outcome(tally.steps, tally.missed, tally.late, log.dropped, log.path, session.failure)


def _recall(
    controller: AnyController, path: Path | None, fresh: bool
) -> tuple[Kept, Overrides, list[str]]:
    """Give the controller an earlier run's set points and limits. The list is what to say."""
    kept, news = read_state(path, fresh=fresh) if path else (Kept(), [])
    overrides, taken = take_up(controller.scenario, kept.orders.overrides)
    if overrides.entries:
        try:
            controller.update(overrides.in_force)
        except InputError as error:
            raise InputError(f"{path}: its orders do not fit ({error}); pass --fresh") from None
    return kept, overrides, news + taken


class _Loop:
    def __init__(self, session: Session, orders: Orders, keeper: Keeper) -> None:
        self._session, self._orders, self._keeper = session, orders, keeper
        self._notifier = Notifier()
        self._connected_at = self._pulse_at = clock()
        self._published: tuple[object, msgspec.Raw] | None = None

    def run(self, stop: threading.Event) -> None:
        self._notifier.ready()
        try:
            self._turn_until(stop)
        except PlantBusy as error:
            self._session.finish("busy", str(error))
        self._pulse()
        self._notifier.stopping()

    def _turn_until(self, stop: threading.Event) -> None:
        session = self._session
        client, tally, chores_at = session.client, session.tally, 0.0
        while not (session.ending or stop.is_set()):
            sample = client.poll(min(_TURN_S, tally.next_silence - clock()))
            self._orders.carry_out_stops()
            session.keep_disarmed()
            if sample and not session.ending:
                session.handle(sample)
            now = clock()
            if not sample:
                session.notice_silence(now)
            self._orders.carry_out()
            if self._published and self._published[0] is not session.controller.scenario:
                # Viewers must have a new limit before the first step under it.
                self._pulse()
            self._keeper.tend()
            if now >= chores_at:
                chores_at = now + _TURN_S
                self._chores(now)
            if tally.done or client.finished:
                session.finish("duration" if tally.done else "the plant side finished")

    def _chores(self, now: float) -> None:
        journal = self._session.journal
        self._notifier.feed(now)
        newcomers = journal.telemetry.tend(now)
        if newcomers or now >= self._pulse_at:
            self._pulse_at = now + _PULSE_S
            self._pulse()
        if newcomers:
            journal.recap(newcomers)
        journal.watch_disk()
        self._give_up_on_absent_plant(now)

    def _pulse(self) -> None:
        journal, scenario = self._session.journal, self._session.controller.scenario
        if self._published is None or self._published[0] is not scenario:
            self._published = (scenario, msgspec.Raw(encode(scenario_to_dict(thinned(scenario)))))
        header = journal.log.header
        # Encoded once, as a large scenario would take milliseconds each time.
        state, stated = self._orders.state(), cast("dict[str, Any]", self._published[1])
        of_run = (journal.log.now(), header.purpose, header.parameter_names)
        pulse = Pulse(VERSION, header.run, state, header.limit_names, stated, *of_run)
        if journal.telemetry.watched and isinstance(self._session.controller, Controller):
            pulse = msgspec.structs.replace(pulse, ahead=self._session.controller.ahead())
        journal.telemetry.publish(pulse)

    def _give_up_on_absent_plant(self, now: float) -> None:
        session = self._session
        # Once ticks are paced, those that are missed use up the duration.
        counting = session.tally.steps and not session.journal.log.lockstep
        if session.client.welcome or counting or session.options.duration_s is None:
            self._connected_at = now
        elif now - self._connected_at > NO_PLANT_S:
            session.finish("no plant", f"no plant side answered at {session.client.endpoint}")
