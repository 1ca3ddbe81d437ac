"""An operator's orders. They are checked on a thread of their own, and done between ticks."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import astuple
from functools import partial

from numpy.linalg import LinAlgError

from guardband.controller import Controller
from guardband.daemon.keeper import Keeper
from guardband.daemon.overrides import Key
from guardband.daemon.session import Session
from guardband.errors import InputError
from guardband.link.operator import Declined
from guardband.scenario.changes import limits_in_force
from guardband.wire.orders import (
    Arming,
    Auto,
    Forecast,
    ForecastState,
    Limit,
    Look,
    Manual,
    Order,
    Recipe,
    Setpoint,
    State,
    Stop,
    is_stop,
)

Result = Future[State]


class Orders:
    """Stops and looks go straight to the loop. All others take their turn, one at a time."""

    def __init__(self, session: Session, keeper: Keeper, name: str) -> None:
        self._session, self._keeper, self._name = session, keeper, name
        self._stops: deque[tuple[Order, Result]] = deque()
        self._looks: deque[Result] = deque()
        self._waiting: deque[Callable[[], None]] = deque()
        self._preparer = ThreadPoolExecutor(1, "orders")
        self._stops_taken = 0
        self._closed = False

    def take(self, order: Order) -> Result:
        """On the operator's thread, which this never holds up."""
        result = Result()
        if isinstance(order, Look):
            self._looks.append(result)
        elif is_stop(order):
            self._stops_taken += 1
            self._stops.append((order, result))
        elif not self._closed:
            self._preparer.submit(self._in_turn, order, self._stops_taken, result)
        return result

    def close(self) -> None:
        self._closed = True

    def _in_turn(self, order: Order, stops: int, result: Result) -> None:
        """On the orders' thread: do the slow part, then wait for the loop to do the rest."""
        if self._closed:
            return
        try:
            change = self._prepare(order) if isinstance(order, Setpoint | Limit) else None
            self._waiting.append(partial(self._do_in_turn, order, stops, change, result))
        except Exception as error:
            # Only the loop may write to the log.
            self._waiting.append(partial(self._settle, order, result, error))
        while not (self._closed or wait([result], 0.05).done):
            pass

    def _prepare(self, order: Setpoint | Limit) -> Callable[[], None]:
        self._need_law()
        session, log = self._session, self._session.journal.log
        if isinstance(order, Setpoint):
            overrides = session.overrides.with_setpoint(order.values)
        else:
            overrides = session.overrides.with_limit(order.name, _bounds(order))

        def change() -> None:
            session.controller.update(overrides.in_force)
            session.overrides = overrides
            log.changed(overrides.in_force)

        return change

    def carry_out_stops(self) -> None:
        """On the loop's thread, as is all that follows."""
        for _ in range(len(self._stops)):
            order, result = self._stops.popleft()
            self._do(order, None, result)

    def carry_out(self) -> None:
        self.carry_out_stops()
        if self._waiting and not self._session.ending:
            self._waiting.popleft()()
        if self._looks:
            state = self.state()
            for _ in range(len(self._looks)):
                self._looks.popleft().set_result(state)

    def _do_in_turn(
        self, order: Order, stops: int, change: Callable[[], None] | None, result: Result
    ) -> None:
        drives = isinstance(order, Manual) or order == Arming("arm")
        if drives and stops != self._stops_taken:
            self._settle(order, result, "a later disarm went ahead of this order")
        else:
            self._do(order, change, result)

    def _do(self, order: Order, change: Callable[[], None] | None, result: Result) -> None:
        try:
            if isinstance(order, Arming):
                self._need_control()
                return self._session.ask(order.action, partial(self._settle, order, result))
            if change:
                change()
            elif isinstance(order, Manual | Auto):
                self._need_control()
                self._need_law()
                self._session.switch(order)
            elif isinstance(order, Forecast | Recipe):
                self._need_law()
                self._session.obey(order)
            elif isinstance(order, Stop):
                self._session.finish("operator")
        except (InputError, Declined, ArithmeticError, LinAlgError) as error:
            return self._settle(order, result, error)
        return self._settle(order, result, None)

    def _need_law(self) -> None:
        if self._session.options.purpose != "run":
            raise Declined("a test signal is playing; stop it or disarm instead")

    def _need_control(self) -> None:
        if self._session.options.shadow:
            raise Declined("this daemon is a shadow, and drives nothing")

    def _settle(self, order: Order, result: Result, error: Exception | str | None) -> None:
        # The daemon's part of a disarm is done even if the plant side did not answer.
        stands = isinstance(error, str) and is_stop(order)
        if stands:
            error = f"{error}; the daemon sends only the safe input until it is armed"
        remark = "" if error is None else f" ({error})" if stands else f" (refused: {error})"
        self._session.journal.event("operator", f"operator: {_describe(order)}{remark}")
        if (error is None or stands) and not isinstance(order, Stop):
            self._keeper.save(partial(self._answer, result, error))
        else:
            self._answer(result, error, None)

    def _answer(self, result: Result, error: Exception | str | None, unsaved: str | None) -> None:
        if unsaved:
            error = f"{error or 'the order is in force'}, but a restart may forget it: {unsaved}"
        if error is None:
            result.set_result(self.state())
        else:
            result.set_exception(Declined(error) if isinstance(error, str) else error)

    def state(self) -> State:
        session = self._session
        scenario, client, step = session.controller.scenario, session.client, session.step
        log = session.journal.log

        def named(names: list[str], values: list[float | None] | None) -> dict[str, float | None]:
            return dict(zip(names, values or (), strict=False))

        signals = named(list(scenario.signal), step.signals if step else None)
        known = {name: value for name, value in signals.items() if value is not None}
        setpoints = {
            n: known.get(x) if isinstance(x, str) else x for n, x in scenario.setpoint.items()
        }
        law = session.controller if isinstance(session.controller, Controller) else None
        return State(
            name=self._name,
            pid=os.getpid(),
            endpoint=client.endpoint,
            connected=client.welcome is not None,
            hardware=client.welcome is not None and client.welcome.hardware,
            armed=client.armed,
            fault=client.fault,
            mode=session.mode,
            tick=step.tick if step else None,
            steps=session.tally.steps,
            missed=session.tally.missed,
            late=session.tally.late,
            dropped=log.dropped,
            log=str(log.path),
            log_error=log.error,
            outputs=named(scenario.outputs, step.y if step else None),
            inputs=named(scenario.model.inputs, step.applied if step else None),
            margins=named(log.header.limit_names, step.margins if step else None),
            setpoint={name: value for name, value in setpoints.items() if value is not None},
            limits=limits_in_force(scenario, step.tick if step else 0, known),
            signals=signals,
            forecasts={
                n: ForecastState(*astuple(s)) for n, s in (law.forecasts() if law else {}).items()
            },
            recipe=law.recipe() if law else None,
        )


def _bounds(limit: Limit) -> dict[Key, float]:
    given: dict[Key, float | None] = {"min": limit.min, "max": limit.max, "risk": limit.risk}
    return {key: value for key, value in given.items() if value is not None}


def _describe(order: Order) -> str:
    if isinstance(order, Arming):
        return order.action
    if isinstance(order, Recipe):
        return f"recipe {order.action}"
    if isinstance(order, Forecast):
        return f"forecast of {order.name[:100]}, {len(order.values)} points"
    word, values = type(order).__name__.lower(), list[tuple[str, float]]()
    if isinstance(order, Setpoint | Manual):
        values = list(order.values.items())
    elif isinstance(order, Limit):
        word, values = f"limit {order.name}", list(_bounds(order).items())
    return " ".join([word, *(f"{name}={value:.12g}" for name, value in values)])[:1000]
