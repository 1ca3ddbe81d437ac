"""Another scenario's controller, taken through a log beside the one that wrote it."""

from collections.abc import Iterator

from msgspec.structs import replace

from guardband.build import build_controller
from guardband.controller import Controller
from guardband.errors import InputError
from guardband.runlog.arrays import Block, blocks
from guardband.runlog.reader import Log
from guardband.runlog.records import Checkpoint, Record, Reset, Told
from guardband.runlog.writer import LogWriter
from guardband.scenario import Scenario, with_limit, with_setpoint


class Rival:
    """It is given the logged resets, the operator's changes, and what the law was told."""

    def __init__(self, log: Log, other: Scenario) -> None:
        _check_signals(log.scenario, other)
        self.controller = build_controller(other)
        self.notes: list[str] = []
        self.writer: LogWriter | None = None
        # Whether the controller began anew just before the current block.
        self.restarted = False
        self._log, self._logged = log, log.scenario

    def blocks(self) -> Iterator[Block]:
        """Those with steps, each once the controller stands ready for it."""
        next_tick, before = None, list[Record]()
        for block in blocks(self._log):
            if block.scenario != self._logged:
                self._follow_operator(block.scenario)
            before += block.before
            if not block.records:
                continue
            first, kinds = block.records[0], set(map(type, before))
            tick = first.tick - first.missed
            broken = Reset in kinds or (Checkpoint in kinds and tick != next_tick)
            self.restarted = next_tick is None or broken
            if self.restarted:
                self.controller.reset(max(tick, 0))
                if self.writer:
                    self.writer.reset(max(tick, 0))
            if isinstance(law := self.controller, Controller) and law.scenario.signal:
                self._follow_signals(law, before)
                self._keep_time(law, first.time_s)
            next_tick, before = block.records[-1].tick + 1, []
            yield block

    def _follow_signals(self, law: Controller, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, Told):
                self._tell(law, record)
            elif isinstance(record, Checkpoint) and record.snapshot and self.restarted:
                # With no fingerprint, all that is taken up is the signals' clocks and forecasts.
                law.resume(record.snapshot | {"fingerprint": ""}, law.scenario.period_s)
                if self.writer:
                    self.writer.resumed()

    def _keep_time(self, law: Controller, time_s: float) -> None:
        """A logged law with no daily signal was never told the time."""
        if law.unix_s is None and any(each.zone for each in law.scenario.signal.values()):
            self._tell(law, Told(0.0, "clock", values=[self._log.header.started_ns / 1e9 + time_s]))

    def _tell(self, law: Controller, told: Told) -> None:
        try:
            law.tell(told)
        except InputError as error:
            if (
                note := f"The other scenario refuses a logged {told.kind}: {error}"
            ) not in self.notes:
                self.notes.append(note)
        else:
            if self.writer:
                self.writer.told(replace(told))

    def _follow_operator(self, after: Scenario) -> None:
        before, self._logged = self._logged, after
        try:
            changed = _with_changes(self.controller.scenario, before, after)
            self.controller.update(changed)
        except InputError as error:
            self.notes.append(f"An operator's change does not fit the other scenario: {error}")
        else:
            if self.writer:
                self.writer.changed(changed)


def _check_signals(logged: Scenario, other: Scenario) -> None:
    for key, ours, theirs in (
        ("inputs", logged.model.inputs, other.model.inputs),
        ("outputs", logged.outputs, other.outputs),
        ("rate_hz", f"{logged.rate_hz:.9g}", f"{other.rate_hz:.9g}"),
    ):
        if ours != theirs:
            raise InputError(f"--scenario: expected the log's {key}, {ours}, got {theirs}")


def _with_changes(other: Scenario, before: Scenario, after: Scenario) -> Scenario:
    moved = {name: x for name, x in after.setpoint.items() if before.setpoint.get(name) != x}
    other = with_setpoint(other, {name: x for name, x in moved.items() if not isinstance(x, str)})
    tables = zip(
        [*before.constraint, *before.joint], [*after.constraint, *after.joint], strict=False
    )
    for old, new in tables:
        keys = [k for k in ("min", "max", "risk") if getattr(old, k, None) != getattr(new, k, None)]
        values = {key: getattr(new, key) for key in keys}
        # Where a signal sets a bound, the operator's number follows it in a list.
        values = {key: x[-1] if isinstance(x, list) else x for key, x in values.items()}
        if values:
            other = with_limit(other, getattr(new, "name", ""), **values)
    return other
