"""Fitted responses as one continuous model with one dead time: its equations, and its matrices."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag

from guardband.expression import evaluate
from guardband.identify.cascade import Cascade, cascade_errors
from guardband.identify.fitted import Fitted
from guardband.identify.noise import Noise
from guardband.identify.pade import ExtraDelays, pade
from guardband.identify.response import Response
from guardband.model import Array
from guardband.model.arithmetic import NUMPY
from guardband.scenario.parsing import parse, quoted

_LONGEST_STEM = 40


@dataclass(frozen=True)
class StateSpace:
    """x' = A x + B u + offset + w and y = C x + v, with w's intensity per second.

    u is the inputs, `delay_s` late, and then the disturbances. `initial_variance` is how far each
    state may be from rest when a run starts. A joint model has no `equations`.
    """

    states: list[str]
    A: Array
    B: Array
    offset: Array
    C: Array
    intensity: Array
    sensor_variance: Array
    initial_variance: Array
    delay_s: float = 0.0
    equations: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, Fitted] = field(default_factory=dict)


class Names:
    """It hands out names that no column, state or parameter has yet."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {"t", *taken}

    def new(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def identifier(self, *words: str) -> str:
        stems = (re.sub(r"[^A-Za-z0-9]+", "_", word)[:_LONGEST_STEM].strip("_") for word in words)
        return self.new(re.sub(r"^(?=\d)", "y", "_".join(filter(None, stems))))


class Block:
    """One output's equations. Its first state is the output, and the others are zero at rest."""

    def __init__(self, name: str, response: Response, drives: list[str], names: Names) -> None:
        self._name, self._response, self._drives, self._names = name, response, drives, names
        self._parameters: dict[str, Fitted] = {}

    def model(
        self, noise: Noise, extra_delays: ExtraDelays, swings: Array, prediction_rms: float
    ) -> StateSpace:
        """`swings` are half of each drive's recorded range."""
        name, response, order = self._name, self._response, self._response.order
        parts = (*range(2, order + 1), *noise.drifts)
        states = [name, *(self._names.new(f"{name}_{part}") for part in parts)]
        x, late = [*map(quoted, states)], dict[str, str]()
        u = [_less(quoted(d), rest) for d, rest in zip(self._drives, response.rest, strict=True)]
        for index, (delay_s, count) in extra_delays.items():
            own = [self._names.new(f"{name}_delay{len(late) + k + 1}") for k in range(count)]
            u[index], rates = _all_pass(u[index], [*map(quoted, own)], pade(delay_s, count))
            late |= zip(own, rates, strict=True)
        # The first state takes the drift in, so that it is the very signal that limits are set on.
        drifts = [_sum([(noise.A[k, k], x[k])]) for k in range(order, len(x))]
        x[0] = _less(" - ".join([x[0], *x[order:]]), response.level)
        rates = self._stages(x[:order], u, swings) + drifts
        rates[0] = _sum((1, each) for each in (rates[0], *drifts))
        equations = dict(zip(states, rates, strict=True)) | late
        into = np.eye(len(equations), len(noise.A))
        into[0] = noise.C
        drifted = noise.intensity[order:] / (-2 * np.diag(noise.A)[order:])
        return StateSpace(
            list(equations),
            *_matrices(equations, self._parameters, self._drives),
            C=np.eye(1, len(equations)),
            intensity=into * noise.intensity @ into.T,
            sensor_variance=np.array([noise.sensor_variance]),
            initial_variance=np.r_[[prediction_rms**2] * order, drifted, [0] * len(late)],
            equations=equations,
            parameters=self._parameters,
        )

    def _named(self, fitted: Fitted, *words: str) -> str:
        name = self._names.identifier(self._name, *words)
        self._parameters[name] = fitted
        return name

    def _constant(self, value: float, error: float, *words: str, signed: bool = False) -> str:
        return self._named(Fitted(float(f"{value:.7g}"), error, abs(value), signed), *words)

    def _stages(self, x: list[str], u: list[str], swings: Array) -> list[str]:
        """The rates of `Cascade`, with its constants named."""
        response = self._response
        stages, errors = Cascade.of(response.poles, response.numerators), cascade_errors(response)
        pushes, gain, error = [[each] for each in x[1:]] + [[]], response.gain, response.gain_error
        for index in response.acting:
            drive, word = self._drives[index], "slope" if response.integrators else "gain"
            rest = [self._constant(gain[index], error[index], word, drive, signed=True)]
            for count, k in enumerate(np.flatnonzero(stages.parts[index, :-1])):
                word = f"fast{count + 1 if count else ''}"
                part = self._constant(stages.parts[index, k], errors.parts[index, k], word, drive)
                pushes[k].append(f"{part} * {u[index]}")
                rest += [part] * (not (response.integrators or stages.damping[k]))
            pushes[-1].append(f"{_bracketed(' - '.join(rest))} * {u[index]}")
        if len(response.acting):
            # The level is as unsure as what the recorded drives did to it.
            load = Fitted(0.0, math.hypot(*error * swings), math.hypot(*gain * swings), True)
            pushes[-1].append(self._named(load, "load"))
        rates, count = [" + ".join(each) or "0" for each in pushes], 0
        for k in np.flatnonzero(stages.lags_s)[::-1]:
            if k and stages.damping[k - 1]:
                continue
            count += 1
            number = str(count) * (count > 1)
            lag = self._constant(stages.lags_s[k], errors.lags_s[k], f"lag{number}")
            back = x[k]
            if stages.damping[k]:
                damping = self._constant(stages.damping[k], errors.damping[k], f"damping{number}")
                rates[k + 1], back = f"({rates[k + 1]} - {back}) / {lag}", f"2 * {damping} * {back}"
            rates[k] = f"({rates[k]} - {back}) / {lag}"
        return rates


def _bracketed(text: str) -> str:
    return f"({text})" if " - " in text or " + " in text else text


def _sum(terms: Iterable[tuple[float, str]]) -> str:
    parts = [text if by == 1 else f"{by:.9g} * {text}" for by, text in terms if by]
    return "".join([parts[0], *(f" - {p[1:]}" if p[0] == "-" else f" + {p}" for p in parts[1:])])


def _less(text: str, value: float) -> str:
    return _bracketed(f"{text} {'-' if value > 0 else '+'} {abs(value):.9g}" if value else text)


def _all_pass(u: str, x: list[str], P: Array) -> tuple[str, list[str]]:
    """P(-s) / P(s) of u, and the rates of its states, which are in u's unit."""
    count, signs = len(x), (-1.0) ** np.arange(len(P))
    speed = P[0] ** (1 / count)
    scaled = (P / speed ** (count - np.arange(count + 1.0)))[:-1]
    late = _sum([(signs[-1], u), *zip(scaled * (signs[:-1] - signs[-1]), x, strict=True)])
    last = _sum([(speed, u), *zip(-speed * scaled, x, strict=True)])
    return f"({late})", [*(_sum([(speed, each)]) for each in x[1:]), last]


def _matrices(
    equations: dict[str, str], parameters: dict[str, Fitted], drives: list[str]
) -> tuple[Array, Array, Array]:
    """A, B and the offset. The equations are linear, so an imaginary step gives each slope."""
    variables = [*equations, *drives]
    values: dict[str, object] = {name: each.value for name, each in parameters.items()}
    values |= zip(variables, 1j * np.eye(len(variables)), strict=True)
    trees = (parse(state, text, values) for state, text in equations.items())
    rows = np.array([evaluate(tree, values, NUMPY) + np.zeros(len(variables)) for tree in trees])
    return rows.imag[:, : len(rows)], rows.imag[:, len(rows) :], rows.real[:, 0]


def joined(blocks: list[StateSpace], delay_s: float) -> StateSpace:
    return StateSpace(
        states=[name for block in blocks for name in block.states],
        A=block_diag(*(block.A for block in blocks)),
        B=np.concatenate([block.B for block in blocks]),
        offset=np.concatenate([block.offset for block in blocks]),
        C=block_diag(*(block.C for block in blocks)),
        intensity=block_diag(*(block.intensity for block in blocks)),
        sensor_variance=np.concatenate([block.sensor_variance for block in blocks]),
        initial_variance=np.concatenate([block.initial_variance for block in blocks]),
        delay_s=delay_s,
        equations={name: text for block in blocks for name, text in block.equations.items()},
        parameters={name: each for block in blocks for name, each in block.parameters.items()},
    )
