"""The daemon's side of signals: it reads the clock for the law, and logs what the law is told."""

import time

from guardband.controller import Controller
from guardband.daemon.journal import Journal
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.runlog.records import Told
from guardband.wire.orders import Forecast, Recipe

# The law counts ticks. It is told the time again once that count is this far from the wall clock.
_DRIFT_S = 2.0


class Teller:
    def __init__(self, controller: AnyController, journal: Journal) -> None:
        self._controller, self._log = controller, journal.log
        self._zoned = any(each.zone for each in controller.scenario.signal.values())

    def keep_time(self, missed: int) -> None:
        """Before a step. Lock-step has no wall clock, so its week begins with its first tick."""
        if not self._zoned:
            return
        law = self._law()
        now_s = time.time() - missed * law.scenario.period_s
        if self._log.lockstep:
            if law.unix_s is None:
                self._tell(Told(0.0, "clock"))
        elif law.unix_s is None or abs(law.unix_s - now_s) > _DRIFT_S:
            self._tell(Told(0.0, "clock", values=[now_s]))

    def obey(self, order: Forecast | Recipe, past_next_s: float) -> None:
        """A forecast's times count from now, which is so long after the next step is due."""
        if isinstance(order, Recipe):
            return self._tell(Told(0.0, "recipe", order.action))
        law = self._law()
        now_s = law.time_s + past_next_s * (not self._log.lockstep)
        seconds = [now_s + each for each in order.seconds]
        return self._tell(Told(0.0, "forecast", order.name, seconds, order.values))

    def _tell(self, told: Told) -> None:
        self._law().tell(told)
        self._log.told(told)

    def _law(self) -> Controller:
        if not isinstance(self._controller, Controller):
            raise InputError('law = "policy" has no signals')
        return self._controller
