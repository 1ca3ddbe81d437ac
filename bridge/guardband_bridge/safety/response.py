"""The trip for a plant that does not answer its input, as when a sensor has fallen off."""

import math
from operator import mul

from guardband.scenario import Scenario
from guardband.scenario.hardware import Response, Trip
from guardband.scenario.schema import Input, Rows, Square

_FULL_DRIVE = 0.9
_MAX_STATES = 30
_MIN_RISE_S, _MIN_RISE_STEPS = 5.0, 10
_NOISE_MULTIPLE = 10
_DOUBLINGS = 20


class ResponseWatch:
    """Judges each spell of full drive: the reading must move, and must not then fall back."""

    def __init__(self, name: str, response: Response, limits: Input) -> None:
        self.name, self.response, self._limits = name, response, limits
        self._at: float | None = None
        self._recent_drive = 0.0
        self._side = 0
        self._due_at = self._start = self._needed = self._best = 0.0

    def update(self, applied: float, reading: float, now: float) -> str | None:
        response, drive = self.response, self._drive(applied)
        elapsed_s, self._at = now - (now if self._at is None else self._at), now
        self._recent_drive += (drive - self._recent_drive) * min(1, elapsed_s / response.within_s)
        side = 0 if abs(drive) < _FULL_DRIVE else round(math.copysign(1, drive))
        change = abs(response.change)
        if side != self._side:
            self._side, self._start, self._best = side, reading, 0.0
            self._due_at = now + response.within_s
            # A plant that was driven hard already has little left to gain.
            self._needed = change * (1 - 4 * max(0.0, side * self._recent_drive))
        gain = (reading - self._start) * math.copysign(1, side * response.change)
        self._best = max(self._best, gain)
        if side == 0 or now < self._due_at:
            return None
        needed, self._needed = self._needed, -math.inf
        if gain >= needed and self._best - gain <= max(self._best / 2, 5 * change):
            return None
        return (
            f"{self.name} does not answer {response.input}: it went from {self._start:g} to "
            f"{reading:g} under full drive; has the sensor fallen off, or the actuator failed?"
        )

    def _drive(self, applied: float) -> float:
        """From -1 at the input's min, through 0 at its safe value, to 1 at its max."""
        safe = self._limits.safe or 0.0
        end = self._limits.max if applied > safe else self._limits.min
        return 0.0 if end is None or end == safe else (applied - safe) / abs(end - safe)


def responses(scenario: Scenario) -> dict[str, Response]:
    """By reading: those stated, and for each other input one that the model gives."""
    found = {
        name: trip.response
        for name, trip in scenario.trip.items()
        if isinstance(trip.response, Response)
    }
    watched = {response.input for response in found.values()}
    for name, response in _from_model(scenario):
        stated = scenario.trip.get(name, Trip()).response
        if response.input not in watched and (stated == "off" or name not in found):
            watched.add(response.input)
            if stated is None:
                found[name] = response
    return found


def _from_model(scenario: Scenario) -> list[tuple[str, Response]]:
    """Each answer to full drive that stands well clear of the noise, the quickest first."""
    model, sensor = scenario.model, scenario.measurement
    size = len(model.states)
    if model.A is None or model.B is None or size > _MAX_STATES:
        return []
    C = sensor.C if sensor else _matrix(1.0, size)
    sensor_variance = _diagonal(_matrix(sensor.noise_covariance if sensor else 0.0, len(C)))
    CW = _product(C, _matrix(model.noise_covariance or 0.0, size))
    step_variance = [sum(map(mul, left, right)) for left, right in zip(CW, C, strict=True)]
    curves = [_product(C, S) for S in _step_responses(scenario, _matrix(model.A, size), model.B)]
    found = []
    for power in range(_DOUBLINGS - 2):
        steps = 2**power
        if steps < _MIN_RISE_STEPS or (rise_s := steps * scenario.period_s) < _MIN_RISE_S:
            continue
        for column, (name, limits) in enumerate(
            zip(model.inputs, scenario.input_limits, strict=True)
        ):
            for row, output in enumerate(scenario.outputs):
                rise, later = (curves[power + k][row][column] * _reach(limits) for k in (0, 2))
                noise = math.sqrt(abs(sensor_variance[row] + steps * step_variance[row]))
                if _NOISE_MULTIPLE * noise < abs(rise) < 1e30 and later / rise > 0.9:
                    change, within_s = (
                        float(f"{rise / 2:.2g}"),
                        round(3 * rise_s + 2 * model.delay_s),
                    )
                    found.append((output, Response(name, change, within_s)))
    return found


def _reach(limits: Input) -> float:
    """The size of the smaller step from the safe input to full drive."""
    ends = [abs(end - (limits.safe or 0)) for end in (limits.min, limits.max) if end is not None]
    return min(filter(None, ends), default=0.0)


def _step_responses(scenario: Scenario, A: Rows, B: Rows) -> list[Rows]:
    """The state after 1, 2, 4, ... periods of a unit step. In lists: the bridge has no numpy."""
    halvings = _DOUBLINGS if scenario.model.time == "continuous" else 0
    if halvings:
        step_s = scenario.period_s / 2**halvings
        A = [[(i == j) + a * step_s for j, a in enumerate(row)] for i, row in enumerate(A)]
        B = [[b * step_s for b in row] for row in B]
    found = []
    for _ in range(halvings + _DOUBLINGS):
        found.append(B)
        pairs = zip(B, _product(A, B), strict=True)
        A, B = _product(A, A), [list(map(sum, zip(*rows, strict=True))) for rows in pairs]
    return found[halvings:]


def _product(left: Rows, right: Rows) -> Rows:
    columns = list(zip(*right, strict=True))
    return [[sum(map(mul, row, column)) for column in columns] for row in left]


def _diagonal(matrix: Rows) -> list[float]:
    return [row[index] for index, row in enumerate(matrix)]


def _matrix(square: Square, size: int) -> Rows:
    rows = square if isinstance(square, list) else [square] * size
    return [
        row if isinstance(row, list) else [row * (i == j) for j in range(size)]
        for i, row in enumerate(rows)
    ]
