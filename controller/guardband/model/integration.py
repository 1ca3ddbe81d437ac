"""Fixed-step integrators in CasADi's symbols, so that a whole step can be differentiated."""

from collections.abc import Callable
from typing import Any

import casadi as ca

# From the state to its rate of change.
Rates = Callable[[Any], Any]
Method = Callable[[Rates, Any, float], Any]


def runge_kutta(rates: Rates, x: Any, h: float) -> Any:
    """The classical method of order 4."""
    k1 = rates(x)
    k2 = rates(x + h / 2 * k1)
    k3 = rates(x + h / 2 * k2)
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(x + h * k3))


def rosenbrock(rates: Rates, x: Any, h: float) -> Any:
    """RODAS3, of order 3. It is L-stable, so no fast mode upsets it, and needs no iteration."""
    probe = ca.SX.sym("x", x.numel())
    slope = ca.substitute(ca.jacobian(rates(probe), probe), probe, x)
    inverse, now = ca.inv(ca.SX.eye(x.numel()) * (2 / h) - slope), rates(x)
    k1 = inverse @ now
    k2 = inverse @ (now + 4 / h * k1)
    k3 = inverse @ (rates(x + 2 * k1) + (k1 - k2) / h)
    k4 = inverse @ (rates(x + 2 * k1 + k3) + (k1 - k2 - 8 / 3 * k3) / h)
    return x + 2 * k1 + k3 + k4


# With the steps in each part of a period, cheapest first.
METHODS: list[tuple[Method, int]] = [
    *((runge_kutta, count) for count in (1, 2, 4)),
    *((rosenbrock, count) for count in (1, 2, 4, 8)),
]
