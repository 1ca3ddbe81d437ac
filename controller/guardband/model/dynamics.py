"""One step of a plant that is given by equations, with its derivatives.

θ holds the uncertain constants, each input's delay and the loads, as in `parameters`. Each entry of
∂(next x)/∂θ that is not always zero is a regressor, whose direction is its own state.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import casadi as ca
import numpy as np

from guardband.model import Array, Flags
from guardband.model.equations import Constant
from guardband.model.integration import METHODS, Method
from guardband.model.linear import spectral_radius
from guardband.model.parameters import Kind, Parameters, loaded_states
from guardband.model.plant import Model
from guardband.model.symbolic import Compiled, symbolic

# An integrator will do if twice its steps change the result by under this share.
_ACCURACY = 1e-3
# The prior σ of θ for a constant that may change sign, which puts it on the scale of the others.
_SIGNED_STD = 0.2


@dataclass(frozen=True)
class EquationParameters(Parameters):
    """`regressors` holds only their slopes at the operating point."""

    step: Compiled
    slopes: Compiled

    def expand(self, z: Array, theta: Array) -> tuple[Array, Array]:
        found, n = self.step(_joined(z, theta)), len(self.directions)
        return found[..., :n], found[..., n:]

    def transition(self, z: Array, theta: Array) -> Array:
        return self.slopes(_joined(z, theta)).reshape(*z.shape[:-1], *self.stated.shape)


def _joined(z: Array, theta: Array) -> Array:
    both = np.empty((*z.shape[:-1], z.shape[-1] + theta.shape[-1]))
    both[..., : z.shape[-1]], both[..., z.shape[-1] :] = z, theta
    return both


def _kind(constant: Constant) -> Kind:
    """A constant that is surely of one sign is learned by its logarithm."""
    if constant.factor:
        return Kind.FACTOR
    return Kind.POSITIVE if constant.std <= abs(constant.value) / 2 else Kind.SIGNED


class _Step:
    """The next state, in the symbols z and θ."""

    def __init__(self, model: Model, loaded: list[int]) -> None:
        stated, n, m = model.stated, model.n, model.m
        assert stated.equations
        self._model, constants = model, stated.equations.uncertain
        self.delayed = stated.inputs if stated.uncertainty else []
        self.z = ca.SX.sym("z", model.transition.shape[1])
        self.theta = ca.SX.sym("theta", len(constants) + len(self.delayed) + len(loaded))
        self.both, first_load = ca.vertcat(self.z, self.theta), len(constants) + len(self.delayed)
        values = [
            {
                Kind.FACTOR: 1 + self.theta[index],
                Kind.POSITIVE: each.value * ca.exp(self.theta[index]),
                Kind.SIGNED: each.value + each.std / _SIGNED_STD * self.theta[index],
            }[_kind(each)]
            for index, each in enumerate(constants)
        ]
        self._delays = self.theta[len(constants) : first_load, 0] if self.delayed else 0
        loads = ca.SX.zeros(n)
        for index, state in enumerate(loaded, first_load):
            loads[state] = self.theta[index] * (1 if stated.continuous else stated.period_s)
        point = ca.SX.sym("point", n + m + len(stated.disturbances))
        rates = symbolic(stated.equations, point, values) + loads
        self._rates = ca.Function("rates", [point, self.theta], [rates])

    def __call__(self, method: Method, count: int) -> Any:
        model, n, m = self._model, self._model.n, self._model.m
        stated, share = model.stated, model.late_share
        x, older, newer = self.z[:n], self.z[n : n + m], self.z[n + m : n + 2 * m]
        signals = self.z[n + 2 * m : -1, 0] + ca.DM(stated.typical)
        if not stated.continuous:
            u = newer + (older - newer) * (share + self._delays)
            return self._rates(ca.vertcat(x, u, signals), self.theta)
        # A further delay acts in the first half of what the stated one leaves of the step.
        half = (1 - share) / 2
        parts = [
            (share, older),
            (half, newer + (older - newer) * self._delays / half),
            (half, newer),
        ]
        # Signals are held for a step, as inputs are. Time itself runs on.
        clock = ca.DM([float(name == "t") for name in stated.disturbances])
        timed = "t" in stated.disturbances
        x = ca.vertcat(x, 0) if timed else x
        for span, u in parts[not share :]:

            def rates(x: Any, u: Any = u) -> Any:
                now = signals + clock * x[n] if timed else signals
                return ca.vertcat(self._rates(ca.vertcat(x[:n], u, now), self.theta), *[1] * timed)

            for _ in range(count):
                x = method(rates, x, span * stated.period_s / count)
        return x[:n]

    def accurate(self, probes: Array) -> Any:
        """By the cheapest method that agrees with itself at half the step, at each of these z."""
        n, probes = self._model.n, _joined(probes, np.zeros(self.theta.numel()))

        def tried(method: Method, count: int) -> tuple[Any, Array]:
            after = self(method, count)
            compiled = Compiled(self.both, ca.horzcat(after, ca.jacobian(after, self.z[:n])))
            return after, compiled(probes).reshape(-1, n, n + 1)

        for method, count in METHODS:
            (after, coarse), fine = tried(method, count), tried(method, 2 * count)[1]
            # The far end of a chain of lags barely moves in the first step, but does later.
            moves = accumulate(
                [self._model.A.T] * n, np.matmul, initial=fine[:, :, 0] - probes[:, :n]
            )
            allowed = _ACCURACY * np.abs([*moves]).max((0, 1))
            allowed += np.sqrt(np.diag(self._model.W)) / 10
            error = coarse - fine
            close = (np.abs(error[:, :, 0]) <= allowed).all() and np.isfinite(error).all()
            if close and max(map(spectral_radius, error[:, :, 1:])) <= _ACCURACY:
                break
        return after


def equation_parameters(model: Model, limited: Flags, low: Array, high: Array) -> Parameters:
    """`limited` marks the states that a limit names, and the last two bound the inputs."""
    stated, n, m = model.stated, model.n, model.m
    assert stated.equations
    loaded, constants = loaded_states(model, limited), stated.equations.uncertain
    step, at = _Step(model, loaded), model.operating_point
    states = [at[:n]] if stated.initial_mean is None else [at[:n], stated.initial_mean]
    inputs = [np.where(np.isfinite(each), each, at[n : n + m]) for each in (low, high)]
    probes = [np.concatenate([x, u, u, at[n + 2 * m :]]) for x in states for u in inputs]
    after = step.accurate(np.array([at, *probes]))

    effects, slopes = ca.jacobian(after, step.theta), ca.jacobian(after, step.z[:-1])
    rows, columns = (np.array(each, int) for each in effects.sparsity().get_triplet())
    regressors = ca.vec(effects.nz[:])
    q, terms = step.theta.numel(), len(constants) + len(step.delayed)
    linear = Compiled(step.both, after[0], regressors, ca.jacobian(regressors, step.z))
    values, linear_part = np.split(linear(_joined(at, np.zeros(q)))[1:], [len(rows)])
    directions, owners = np.eye(n)[:, rows], np.eye(q)[columns]
    on_loaded = ((directions * values) @ owners)[loaded, terms:]
    kinds = [*map(_kind, constants), *[Kind.DELAY] * len(step.delayed), *[Kind.LOAD] * len(loaded)]
    names = [each.name for each in constants]
    units = [
        each.std / _SIGNED_STD if _kind(each) is Kind.SIGNED else each.value for each in constants
    ]
    loads = [f"load on {stated.states[state]}" for state in loaded]
    return EquationParameters(
        names=names + [f"delay of {name}" for name in step.delayed] + loads,
        subjects=names + step.delayed + [f"the {name}" for name in loads],
        kinds=np.array(kinds, int),
        nominal=np.pad([each.value for each in constants], (0, q - len(constants))),
        units=np.array(units + [stated.period_s] * len(step.delayed) + [1] * len(loaded), float),
        std=np.array(
            [each.std / abs(unit) for each, unit in zip(constants, units, strict=True)]
            + [stated.uncertainty] * len(step.delayed)
            + [0.0] * len(loaded)
        ),
        loaded=loaded,
        stated=model.transition,
        directions=directions,
        regressors=linear_part.reshape(len(rows), len(at)),
        owners=owners,
        as_loads=np.linalg.pinv(on_loaded) @ directions[loaded] * (columns < terms),
        curved=bool(ca.depends_on(slopes, step.z)),
        step=Compiled(step.both, after, regressors),
        slopes=Compiled(step.both, ca.horzcat(slopes, after - slopes @ step.z[:-1])),
    )
