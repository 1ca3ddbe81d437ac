"""Whose input is sent, the law's or the operator's, and the transfer between them."""

from collections.abc import Sequence

from guardband.errors import InputError
from guardband.link.guard import InputLimits
from guardband.scenario import Scenario
from guardband.scenario.table import unknown

_TRANSFER_S = 2.0
_TRANSFER_TICKS = 10


class Modes:
    """Reads no clock. The law runs in every mode, so that its estimate is ready for a transfer."""

    def __init__(self, scenario: Scenario) -> None:
        self.name = "auto"
        self._scenario, self._limits = scenario, InputLimits(scenario)
        self._manual = self._last = scenario.safe_input
        self._gap: list[float] | None = None
        self._ticks = self._ticks_left = 0

    @property
    def manual(self) -> dict[str, float] | None:
        """The inputs set by hand, while in manual."""
        if self.name != "manual":
            return None
        return dict(zip(self._scenario.model.inputs, self._manual, strict=True))

    def to_manual(self, values: dict[str, float]) -> None:
        """Inputs that are not named stay where they are."""
        names = self._scenario.model.inputs
        for name, value in values.items():
            if name not in names:
                raise unknown("manual", "input", name, names)
            limits = self._scenario.input_limits[names.index(name)]
            if limits.min is not None and value < limits.min:
                raise InputError(f"{name}: expected at least min = {limits.min:g}, got {value:g}")
            if limits.max is not None and value > limits.max:
                raise InputError(f"{name}: expected at most max = {limits.max:g}, got {value:g}")
        now = self._manual if self.name == "manual" else self._last
        self._manual = [values.get(name, value) for name, value in zip(names, now, strict=True)]
        self.name = "manual"

    def to_auto(self, over_s: float | None) -> None:
        if self.name != "manual":
            return
        rate_hz = self._scenario.rate_hz
        ticks = max(_TRANSFER_S * rate_hz, _TRANSFER_TICKS) if over_s is None else over_s * rate_hz
        self._ticks = self._ticks_left = round(ticks)
        self.name, self._gap = "transfer" if self._ticks else "auto", None

    def disarmed(self) -> None:
        """Arming again must not bring back an input that was set by hand long ago."""
        self._manual = self._last = self._scenario.safe_input
        if self.name == "transfer":
            self.name = "auto"

    def command(self, law: list[float], applied: Sequence[float], binding: bool) -> list[float]:
        """What to send. The law's command is `binding` with no usable reading, or as a filter."""
        self._last = self._choose(law, applied, binding)
        return self._last

    def _choose(self, law: list[float], applied: Sequence[float], binding: bool) -> list[float]:
        if self.name == "transfer" and (binding or not self._ticks_left):
            self.name = "auto"
        if self.name == "auto" or binding:
            return law
        if self.name == "manual":
            return self._limits.clamp(self._manual, applied)
        # The gap fades while the law's feedback acts in full, which an unstable plant needs.
        if self._gap is None:
            self._gap = [was - wanted for was, wanted in zip(applied, law, strict=True)]
        share = self._ticks_left / self._ticks
        self._ticks_left -= 1
        faded = [wanted + share * gap for wanted, gap in zip(law, self._gap, strict=True)]
        return self._limits.clamp(faded, applied)
