"""One controller joined to one plant side: what happens to each sample."""

import math
import time
from functools import partial

from msgspec.structs import replace
from numpy.linalg import LinAlgError

from guardband.control.decision import Branch, Decision
from guardband.controller import Controller
from guardband.daemon.journal import Journal
from guardband.daemon.modes import Modes
from guardband.daemon.options import Options
from guardband.daemon.overrides import Overrides
from guardband.daemon.resume import resume_law, resume_manual, ticks_since
from guardband.daemon.signals import Teller
from guardband.daemon.state_file import Kept, LawState, Standing
from guardband.daemon.tally import Tally
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.link.client import Done, PlantClient
from guardband.link.endpoints import plant_endpoint
from guardband.link.guard import InputLimits
from guardband.link.proposals import Proposer
from guardband.link.ticker import clock
from guardband.runlog.records import Step
from guardband.wire.messages import Action, Sample, Welcome
from guardband.wire.orders import Auto, Forecast, Manual, Recipe

# After a longer gap, the old estimate is worth less than the time it takes to carry it across.
MOST_MISSED = 1000
_SILENCES_LOGGED_SINGLY = 16
# A run that can do nothing unarmed gives up after this much plant time.
_ARMING_S = 15.0
_EVENT_KINDS = dict.fromkeys(("connected", "disconnected", "malformed"), "link")
_EVENT_KINDS |= {"fault": "fault", "cleared": "fault"}


class Session:
    """`too_slow` is why the controller cannot follow a plant side that keeps real time."""

    def __init__(
        self,
        controller: AnyController,
        options: Options,
        journal: Journal,
        overrides: Overrides,
        too_slow: str | None,
    ) -> None:
        self.controller, self.options, self.journal = controller, options, journal
        self.overrides, self._too_slow = overrides, too_slow
        self.ending: str | None = None
        self.failure: str | None = None
        scenario = self.controller.scenario
        endpoint = plant_endpoint(scenario, options.endpoint)
        self.client = PlantClient(
            scenario, endpoint, self._report, observer=options.shadow, keys=options.keys
        )
        self.modes, self._teller = Modes(scenario), Teller(controller, journal)
        self.proposer: Proposer | None = None
        self._unproposed, self._early = False, list[tuple[Forecast | Recipe, float]]()
        self.tally = Tally(scenario.period_s, options.duration_s)
        self.step: Step | None = None
        self._safe = self._applied = scenario.safe_input
        self._limits, self._rate_hz = InputLimits(scenario), scenario.rate_hz
        # --arm is spent once used: nothing but an operator arms again after a fault or a restart.
        self._arm_pending = options.arm
        self._arm_refusal: str | None = None
        self._arm_tries = 0
        # Hardware is driven only under a lease in which this daemon asked to arm it.
        self._armed_under: Welcome | None = None
        self._may_drive = self._drove = False
        self._next_silence_logged = 1
        # An operator's disarm stands until an operator arms, whatever a new lease or --arm says.
        self._disarmed = False
        self._awaited: Done | None = None
        # From an earlier run, until the first sample shows whether they still fit the plant.
        self._kept_law: LawState | None = None
        self._kept_manual: dict[str, float] | None = None
        self._hardware, self._stepped_at = False, 0.0

    def take_up(self, kept: Kept) -> None:
        self._kept_law, self._kept_manual = kept.law, kept.orders.manual
        if self._kept_manual is not None:
            self.modes.to_manual({})
            self.journal.event("state", "took up the operator's manual mode")
        if kept.orders.disarmed and not self.options.shadow:
            self._disarmed, self._arm_pending = True, False
            despite = ", despite --arm," if self.options.arm else ""
            self.journal.event("state", f"staying disarmed{despite} until `guardband ctl arm`")

    def standing(self) -> Standing:
        manual = self._kept_manual or self.modes.manual
        return Standing(self.overrides.entries, self._disarmed, manual)

    def law_state(self) -> LawState | None:
        last = self.tally.last
        if last is None:
            return self._kept_law
        stepped_at = time.time() - (clock() - self._stepped_at)
        snapshot = self.controller.snapshot()
        return LawState(snapshot, self._hardware, last.boot, last.tick, stepped_at)

    @property
    def mode(self) -> str:
        if self.options.shadow:
            return "shadow"
        if self.client.fault is not None:
            return "fault"
        driving = self.client.armed and self._may_drive and not self._disarmed
        return self.modes.name if driving else "disarmed"

    def finish(self, reason: str, failure: str | None = None) -> None:
        if self.ending is None:
            self.ending, self.failure = reason, failure

    def handle(self, sample: Sample) -> None:
        came_at, tally = clock(), self.tally
        if self._arm_pending:
            self.ask("arm", self._armed_or_not)
        if self.options.until_armed and not (tally.steps or (sample.armed and self._may_drive)):
            self.client.answer(sample, self._safe)
            return
        gap, silent = tally.gap(sample), tally.silent
        missed = gap if gap is not None and gap <= MOST_MISSED else 0
        before = None if gap == missed else self.law_state()
        if not tally.arrive(sample, came_at, paced=not self.journal.log.lockstep):
            return
        if gap != missed:
            self._rejoin(sample, before)
        self._stepped_at = came_at
        self._take_step(sample, missed, came_at)
        self._note_losses(sample, gap, silent)
        self.controller.get_ready()

    def _rejoin(self, sample: Sample, before: LawState | None) -> None:
        """The first sample after a restart of either side, or after a long absence."""
        assert self.client.welcome
        self._hardware = self.client.welcome.hardware
        self._reset(sample.tick)
        news = []
        if before:
            news += resume_law(self.controller, before, sample, self._hardware)
            self.journal.log.resumed()
        if self._kept_manual:
            away_s = (ticks_since(before, sample) - 1) / self._rate_hz
            # Disarming resets a manual input, and so does a restart that leaves it disarmed.
            disarming = sample.fault is not None or not (self._may_drive or self._disarmed)
            news.append(resume_manual(self.modes, self._kept_manual, away_s, disarming))
        self._kept_law = self._kept_manual = None
        for text in news:
            self.journal.event("state", text)
        recipe = isinstance(self.controller, Controller) and self.controller.recipe()
        if self.options.start_recipe and recipe and recipe[0] == "ready" and not before:
            self._teller.obey(Recipe("start"), 0.0)
        for order, at in self._early:
            self._teller.obey(order, at - clock())
        self._early.clear()

    def obey(self, order: Forecast | Recipe) -> None:
        """The first sample resets the law, so an order that comes before it is given again then."""
        period_s, first = 1 / self._rate_hz, self.tally.last is None
        self._teller.obey(order, (period_s if first else clock() - self._stepped_at) - period_s)
        if first:
            self._early.append((order, clock()))

    def switch(self, order: Manual | Auto) -> None:
        if isinstance(order, Auto):
            self.modes.to_auto(order.over_s)
        else:
            self.modes.to_manual(order.values)
        self._kept_manual = None

    def _take_step(self, sample: Sample, missed: int, came_at: float) -> None:
        """Decide and answer first; everything else waits until the command has left."""
        y = [each if each is not None and math.isfinite(each) else math.nan for each in sample.y]
        age = None
        # Under half a tick, a reading belongs to this one.
        if sample.age_s and max(sample.age_s) * self._rate_hz >= 0.5:
            age = [age_s * self._rate_hz for age_s in sample.age_s]
        if not self._limits.plausible(sample.applied):
            self.journal.warn("link", f"tick {sample.tick}: ignored an absurd applied input")
            sample = replace(sample, applied=self._applied)
        self._applied = sample.applied
        proposed = self._proposal(sample, y)
        decision, missed = self._decide(sample, y, missed, age, proposed)
        sent = None if self.options.shadow else self._send(sample, decision)
        self.step = self.journal.log.step(
            sample.tick,
            y,
            sample.applied,
            decision,
            sent=sent,
            mode=self.mode,
            missed=missed,
            age=age,
            proposed=proposed,
            late_s=sample.late_s or 0.0,
            compute_s=clock() - came_at,
            latency_s=sample.latency_s,
        )
        self.journal.stepped(self.step, decision.events)

    def _proposal(self, sample: Sample, y: list[float]) -> list[float] | None:
        """What a filter is to check: the operator's input in manual, or else the proposer's."""
        if self.proposer is None:
            return None
        if manual := self.modes.manual:
            return list(manual.values())
        u = self.proposer.ask(sample.tick, y, sample.applied, self.journal.log.lockstep)
        if u is None and not self._unproposed:
            self.journal.warn("link", "no command was proposed in time; filtering the safe input")
        self._unproposed = u is None
        return u

    def _decide(
        self,
        sample: Sample,
        y: list[float],
        missed: int,
        age: list[float] | None,
        proposed: list[float] | None,
    ) -> tuple[Decision, int]:
        """Absurd readings can break the law's arithmetic; it then starts afresh, once."""
        step = partial(self.controller.step, y, sample.applied, age=age, proposed=proposed)
        try:
            self._teller.keep_time(missed)
            return step(missed=missed), missed
        except (ArithmeticError, LinAlgError) as error:
            self.journal.event("controller", f"the law failed ({error}), and starts afresh")
        # With no fingerprint, all that is taken up is the signals' clock and forecasts.
        kept = (
            self.controller.snapshot() | {"fingerprint": ""}
            if self.controller.scenario.signal
            else None
        )
        self._reset(sample.tick)
        if kept:
            self.controller.resume(kept, 1 / self._rate_hz)
            self.journal.log.resumed()
        self._teller.keep_time(0)
        return step(), 0

    def _reset(self, tick: int) -> None:
        self.controller.reset(tick)
        self.journal.log.reset(tick)

    def _send(self, sample: Sample, decision: Decision) -> list[float]:
        u = self._safe
        if self._may_drive and not self._disarmed and (self.client.armed or self._arm_pending):
            # A filter has checked the manual input already, and nothing may go round it.
            binding = decision.branch == Branch.SAFE or self.proposer is not None
            u = self.modes.command(decision.u.tolist(), sample.applied, binding)
            if self.modes.name != "auto" and isinstance(self.controller, Controller):
                u = self.controller.capped(u, decision.signals)
        self.client.answer(sample, u)
        return u

    def notice_silence(self, now: float) -> None:
        if self.tally.notice_silence(now) and self.tally.silent >= self._next_silence_logged:
            silent = self.tally.silent
            self._next_silence_logged = silent + (1 if silent < _SILENCES_LOGGED_SINGLY else silent)
            self.journal.warn("missed", f"no sample for {_ticks(silent)}")

    def ask(self, action: Action, done: Done) -> None:
        if action == "disarm":
            self._disarmed, self._arm_pending, self._kept_manual = True, False, None
            self.modes.disarmed()
        elif action == "arm":
            self._may_drive, self._armed_under = True, self.client.welcome
        self._request(action, done)

    def _request(self, action: Action, done: Done) -> None:
        def answered(error: str | None) -> None:
            # An arm that a later disarm has followed lifts nothing.
            if self._awaited is answered:
                self._awaited = None
                if action == "arm" and error is None:
                    self._disarmed = False
            done(error)

        self._awaited = answered
        self.client.request(action, answered)

    def keep_disarmed(self) -> None:
        """A simulator arms itself for each new lease, and a request can be lost."""
        if self._disarmed and self.client.armed and self._awaited is None:
            self._request("disarm", lambda _: None)

    def _note_losses(self, sample: Sample, gap: int | None, silent: int) -> None:
        lost = silent if gap is None else gap
        if lost:
            self.journal.warn("missed", f"{_ticks(lost)} missed before tick {sample.tick}")
        elif gap == 0 and self._drove and sample.armed and sample.source != "command":
            self.tally.late += 1
            self.journal.warn(
                "missed", f"the command for tick {sample.tick - 1} came too late to apply"
            )
        self._drove = sample.armed and not self.options.shadow
        self._next_silence_logged = 1

    def _armed_or_not(self, error: str | None) -> None:
        if error is None:
            self._arm_pending = False
        elif error != self._arm_refusal:
            self.journal.event("mode", f"not armed: {error}")
        self._arm_refusal, self._arm_tries = error, self._arm_tries + 1
        patience = max(3.0, _ARMING_S * self._rate_hz)
        if error and self.options.until_armed and self._arm_tries >= patience:
            self.finish("not armed", f"the plant side cannot be armed: {error}")

    def _report(self, kind: str, text: str) -> None:
        welcome = self.client.welcome
        self.journal.event(_EVENT_KINDS.get(kind, "mode"), text)
        if kind == "connected" and welcome:
            if self._too_slow and not (welcome.lockstep or self.options.shadow):
                raise InputError(self._too_slow)
            self.journal.log.lockstep = welcome.lockstep
            self._may_drive = not welcome.hardware or welcome == self._armed_under
            self._drove = False
            if not (self._may_drive or self._arm_pending or self.options.shadow):
                self.journal.say("hardware starts disarmed; arm it with `guardband ctl arm`")
        elif kind in ("armed", "fault"):
            self._arm_pending &= kind == "armed" and not self._may_drive
        if kind in ("disarmed", "disconnected", "fault"):
            # An operator's disarm did this when it was given.
            if not (kind == "disarmed" and self._disarmed):
                self.modes.disarmed()
            if self.options.until_armed and (self.tally.steps or kind == "fault"):
                self.finish(kind, text)


def _ticks(count: int) -> str:
    return f"{count} tick{'s' * (count != 1)}"
