"""Equations in CasADi, which differentiates them. Only a scenario with equations loads it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import casadi as ca
import numpy as np

from guardband.expression import ONE_ARGUMENT, Functions
from guardband.model import Array
from guardband.model.equations import Equations

_LEAST, _NEARLY_ONE = 1e-12, 1 - 1e-12


def _power(base: Any, exponent: Any) -> Any:
    whole = exponent.is_constant() and float(exponent).is_integer()
    return (base if whole else ca.fmax(base, _LEAST)) ** exponent


# Noise can take an estimate where the plant never goes, such as a level below 0. A function then
# holds its value at the edge of its domain, so that an empty tank can still be filled.
CASADI: Functions = {name: getattr(ca, name, None) for name in (*ONE_ARGUMENT, "atan2")} | {
    "number": ca.SX,
    "pow": _power,
    "where": ca.if_else,
    "min": ca.fmin,
    "max": ca.fmax,
    "abs": ca.fabs,
    "hypot": lambda a, b: ca.sqrt(ca.fmax(a * a + b * b, _LEAST**2)),
    "sqrt": lambda a: ca.sqrt(ca.fmax(a, _LEAST)),
    "log": lambda a: ca.log(ca.fmax(a, _LEAST)),
    "log10": lambda a: ca.log10(ca.fmax(a, _LEAST)),
    "asin": lambda a: ca.asin(ca.fmax(ca.fmin(a, _NEARLY_ONE), -_NEARLY_ONE)),
    "acos": lambda a: ca.acos(ca.fmax(ca.fmin(a, _NEARLY_ONE), -_NEARLY_ONE)),
}  # type: ignore[assignment]


def symbolic(equations: Equations, point: Any, constants: Any = None) -> Any:
    """The equations at `point`, which is (states, inputs, signals), with these constants."""
    names = [*equations.states, *equations.inputs, *equations.signals]
    given = {name: point[index] for index, name in enumerate(names)}
    if constants is not None:
        given |= {each.name: constants[index] for index, each in enumerate(equations.uncertain)}
    return ca.vertcat(*equations.evaluate(given, CASADI))


class Compiled:
    """A function from one vector to another, for all the rows of an array at once."""

    def __init__(self, argument: Any, *results: Any) -> None:
        """The results are laid end to end, each by rows."""
        flat = ca.densify(ca.vertcat(*(ca.vec(each.T) for each in results)))
        self.function = ca.Function("f", [argument], [flat], {"cse": True})
        self._size, self._mapped = flat.numel(), lru_cache(64)(self._map)

    def _map(self, count: int) -> tuple[Any, Callable[[], None], Any]:
        # The buffer only points to its function, which must be kept alive.
        function = self.function.map(count)
        return (*function.buffer(), function)

    def __call__(self, rows: Array) -> Array:
        rows, found = np.ascontiguousarray(rows, float), np.empty((*rows.shape[:-1], self._size))
        buffer, run, _ = self._mapped(found.size // self._size)
        buffer.set_arg(0, rows.data)
        buffer.set_res(0, found.data)
        run()
        return found


class Curves:
    """Functions of (states, inputs, signals), at the stated constants."""

    def __init__(self, equations: Equations) -> None:
        size = len(equations.states) + len(equations.inputs) + len(equations.signals)
        point = ca.SX.sym("point", size)
        values = symbolic(equations, point)
        slopes = ca.jacobian(values, point)
        self.equations, self.affine = equations, not ca.depends_on(slopes, point)
        # A jump, as in sign(x), has no slope that could give it away.
        self.affine &= ca.SX.is_smooth(values)
        self._compiled = Compiled(point, ca.horzcat(values, slopes))

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The values [..., function], and their slopes [..., function, variable]."""
        found = self._compiled(points).reshape(*points.shape[:-1], -1, points.shape[-1] + 1)
        return found[..., 0], found[..., 1:]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.equations,)
