"""From a commanded input to the number that a device is sent."""

import math

from guardband.errors import InputError
from guardband.scenario.schema import Input
from guardband_bridge.settings import ON_OFF, Output, Range

DEFAULT_CYCLE_S = 10.0


class Proportioner:
    """Switches on and off so that the share of time on follows a duty.

    It keeps account of the time on that it owes, so a minimum time delays heat and loses none.
    """

    def __init__(self, cycle_s: float, min_on_s: float, min_off_s: float) -> None:
        self._cycle_s, self._least_s = cycle_s, {True: min_on_s, False: min_off_s}
        self.on = False
        self.duty = 0.0
        self._owed_s = 0.0
        # Unknown until `rest`: a compressor may have stopped just before we started.
        self._switched_at = math.inf
        self._updated_at = 0.0

    def update(self, duty: float, now: float) -> bool:
        self._owed_s += (self.duty - self.on) * (now - self._updated_at)
        self.duty, self._updated_at = duty, now
        if duty in (0, 1):
            self._owed_s, wanted = 0.0, duty == 1
        else:
            band_s = self._cycle_s * duty * (1 - duty) / 2
            wanted = self._owed_s > -band_s if self.on else self._owed_s >= band_s
        if wanted != self.on and now - self._switched_at >= self._least_s[self.on]:
            self.on, self._switched_at = wanted, now
        return self.on

    def rest(self, on: bool, now: float) -> None:
        """The safe input waits for no minimum time, but starts one."""
        self._switched_at = now if on != self.on else min(self._switched_at, now)
        self.on, self.duty, self._owed_s, self._updated_at = on, float(on), 0.0, now


class Actuator:
    """One input: its limits, the device's resolution, and a record of what was applied."""

    def __init__(self, name: str, output: Output, limits: Input, numbers: Range) -> None:
        assert limits.safe is not None
        self.output, self._step = output, numbers.step
        self._low, self._high = _raw_limits(name, output, limits, numbers)
        self.safe = self._nearest(output.raw(limits.safe))
        self._switch: Proportioner | None = None
        times = (output.min_on_s, output.min_off_s)
        if numbers == ON_OFF or output.cycle_s is not None or any(times):
            if (
                limits.min is None
                or limits.max is None
                or limits.safe not in (limits.min, limits.max)
            ):
                raise InputError(
                    f"write.{name}: an on/off output needs input.{name} to have a min and a max, "
                    "and one of them as safe"
                )
            cycle_s = DEFAULT_CYCLE_S if output.cycle_s is None else output.cycle_s
            self._switch = Proportioner(cycle_s, *times)
        # One tuple, as another thread reads it: the value in force, since when, its integral.
        self._applied = (limits.safe, 0.0, 0.0)
        self._reported = (0.0, 0.0)

    def level(self, value: float, now: float) -> float:
        raw = min(max(self.output.raw(value), self._low), self._high)
        if self._switch is None:
            return self._nearest(raw)
        duty = round((raw - self._low) / (self._high - self._low), 4)
        on = self._switch.update(duty if self.output.scale > 0 else 1 - duty, now)
        return self._high if on == (self.output.scale > 0) else self._low

    @property
    def limits(self) -> tuple[float, float]:
        return self._low, self._high

    def _nearest(self, raw: float) -> float:
        rounded = round(raw / self._step) * self._step if self._step else raw
        return min(max(rounded, self._low), self._high)

    def rest(self, now: float) -> None:
        if self._switch:
            self._switch.rest((self.safe == self._high) == (self.output.scale > 0), now)
        self.record(self.safe, now)

    def record(self, raw: float, now: float) -> None:
        value, since, integral = self._applied
        self._applied = (self.output.value(raw), now, integral + value * (now - since))

    def report(self, now: float) -> float:
        """The input applied since the last report: while time-proportioning, its mean."""
        value, since, integral = self._applied
        integral += value * (now - since)
        (before_at, before), self._reported = self._reported, (now, integral)
        if self._switch is None or self._switch.duty in (0, 1) or now <= before_at:
            return value
        low, high = sorted(map(self.output.value, (self._low, self._high)))
        return min(max((integral - before) / (now - before_at), low), high)


def _raw_limits(name: str, output: Output, limits: Input, numbers: Range) -> tuple[float, float]:
    """The least and the most that may be sent: rounding must not pass the input's limits."""
    least, most = sorted(map(output.value, (numbers.low, numbers.high)))
    for key in ("min", "max", "safe"):
        stated = getattr(limits, key)
        if stated is not None and not least - 1e-9 <= stated <= most + 1e-9:
            raise InputError(
                f"write.{name}: the device takes {least:g} to {most:g}, "
                f"but input.{name}.{key} is {stated:g}"
            )
    low, high = sorted(
        output.raw(reach if stated is None else stated)
        for stated, reach in ((limits.min, least), (limits.max, most))
    )
    if step := numbers.step:
        low, high = math.ceil(low / step - 1e-6) * step, math.floor(high / step + 1e-6) * step
    if low >= high:
        raise InputError(f"write.{name}: the device has no two levels within the input's limits")
    return max(low, numbers.low), min(high, numbers.high)
