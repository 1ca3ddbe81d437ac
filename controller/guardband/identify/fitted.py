"""A fitted constant, and the deviation that a scenario states for it."""

import math
from dataclasses import dataclass

from guardband.scenario.schema import Parameter

# The law keeps a constant's sign only if its deviation is under half of it.
WIDEST = 0.45


@dataclass(frozen=True)
class Fitted:
    """`error` is one standard error. The plant's later changes are shares of `size`."""

    value: float
    error: float
    size: float
    signed: bool = False

    def stated(self, uncertainty: float) -> Parameter:
        """No test shows how the plant will change, so `uncertainty` adds to the fit's error."""
        std = math.hypot(self.error, uncertainty * self.size)
        std = std if self.signed else min(std, WIDEST * abs(self.value))
        return Parameter(self.value, float(f"{std:.2g}"))
