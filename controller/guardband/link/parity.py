"""A model's parity relation for one reading (Chow and Willsky, 1984).

Over a window, the readings are  y = O x + H u + c + noise,  for some unknown first state x. Weights
w with  wᵀO = 0  remove that state, and leave  wᵀ(y - c) = wᵀH u:  on the left the drive that the
reading shows, and on the right the drive that was given. Their difference is the load.

Matrices are lists of rows, since a plant side loads no numpy.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import mul

from guardband.link.tangent import as_matrices
from guardband.scenario import Scenario
from guardband.scenario.hardware import Response
from guardband.scenario.schema import Input, Rows, Square

_MAX_STATES_AND_INPUTS = 40
_BLOCKS = 12
_MAX_BLOCK_TICKS = 10_000
# The window is the shortest in which noise passes for no more than this share of the drive's span.
_MAX_NOISE = 0.0125
# A real plant has lags that its model leaves out. So a window covers this many dead times and
# seconds, and either the time for a tenth of the step response or _AMPLE_S.
_MIN_DEAD_TIMES, _MIN_WINDOW_S, _MIN_RISE, _AMPLE_S = 4, 1.0, 0.1, 15.0
_HALVINGS = 20


@dataclass(frozen=True)
class LinearModel:
    """One period takes (x, u, 1) to `F` (x, u, 1), where u counts from the safe input."""

    F: Rows
    process_noise: Rows
    C: dict[str, list[float]]
    sensor_std: dict[str, float]
    delay_s: float


@dataclass(frozen=True)
class Relation:
    """Weights on a window's blocks, oldest first, which give shares of the drive's span."""

    main_input: str
    block_ticks: int
    delay_ticks: int
    on_readings: list[float]
    on_inputs: Rows
    offset: float
    # What the inputs' limits allow, with the safe input at 0.
    least: float
    most: float
    sensor_std: float
    noise: float

    @property
    def rise(self) -> float:
        """About the share of a step response that one window sees; 0 if the plant integrates."""
        return 3 * abs(sum(self.on_readings)) / sum(map(abs, self.on_readings))

    @property
    def integrates(self) -> bool:
        return self.rise < 1e-6


def linear_model(scenario: Scenario) -> LinearModel | None:
    """All that the response trip needs of a scenario's model."""
    n, m = len(scenario.model.states), len(scenario.model.inputs)
    tangent = as_matrices(scenario) if n + m <= _MAX_STATES_AND_INPUTS else None
    if tangent is None:
        return None
    model, sensor = tangent.model, scenario.measurement
    if model.A is None or model.B is None:
        return None
    rows = zip(_matrix(model.A, n), model.B, model.offset or [0.0] * n, strict=True)
    F = [[*a, *b, offset + dot(b, scenario.safe_input)] for a, b, offset in rows]
    identity = _matrix(1.0, n + m + 1)
    if model.time == "continuous":
        step_s = scenario.period_s / 2**_HALVINGS
        F = [_add(one, step_s, row) for one, row in zip(identity, F, strict=False)]
    F = _squares(F + identity[n:], _HALVINGS if model.time == "continuous" else 0)[-1]
    C = dict(
        zip(scenario.sensed, sensor.C if sensor and sensor.C else _matrix(1.0, n), strict=True)
    )
    V = _matrix(sensor.noise_covariance if sensor else 0.0, len(C))
    std = {name: math.sqrt(abs(V[row][row])) for row, name in enumerate(C)}
    return LinearModel(F, _matrix(model.noise_covariance or 0.0, n), C, std, model.delay_s)


def stated_model(scenario: Scenario, name: str, response: Response, rest: float) -> LinearModel:
    """For a reading with no model: a lag from `rest` that does the least that `response` asks."""
    inputs, lag_s = scenario.model.inputs, 4 * response.within_s
    full = max(map(abs, _ends(scenario.input[response.input], _safe(scenario, response.input))))
    gain = response.change / (full or math.inf) / -math.expm1(-response.within_s / lag_s)
    share = -math.expm1(-scenario.period_s / lag_s)
    pushes = [share * gain if each == response.input else 0.0 for each in inputs]
    F = [[1 - share, *pushes, share * rest], *_matrix(1.0, len(inputs) + 2)[1:]]
    return LinearModel(F, [[0.0]], {name: [1.0]}, {name: abs(response.change) / 10}, 0.0)


def relations(
    scenario: Scenario, model: LinearModel, least_s: dict[str, float], *, exact: bool = False
) -> dict[str, Relation]:
    """For each reading of `least_s` that the drive moves clear of its noise.

    The window is at least that long. If `exact`, it is not lengthened for the sake of noise.
    """
    found: dict[str, Relation] = {}
    squares = _squares(model.F, _MAX_BLOCK_TICKS.bit_length())
    for blocks, ticks in _windows():
        window_s = blocks * ticks * scenario.period_s
        if window_s < max(_MIN_WINDOW_S, _MIN_DEAD_TIMES * model.delay_s):
            continue
        names = [name for name in least_s if name not in found and window_s >= least_s[name]]
        if not names:
            continue
        # A block's mean reading is taken for that of its middle tick.
        middles = [reduce(_product, _factors(squares, ticks // 2 + 1), [model.C[n] for n in names])]
        stride = reduce(_product, _factors(squares, ticks))
        while len(middles) < blocks:
            middles.append(_product(middles[-1], stride))
        for name, *rows in zip(names, *middles, strict=True):
            relation = _relation(scenario, model, name, rows, ticks)
            if relation and (exact or _is_long_enough(relation, window_s)):
                found[name] = relation
    return found


def _windows() -> Iterator[tuple[int, int]]:
    """Blocks and the odd number of ticks in each, the shortest window first."""
    yield from ((blocks, 1) for blocks in range(4, _BLOCKS, 2))
    ticks = 1
    while ticks < _MAX_BLOCK_TICKS:
        yield _BLOCKS, ticks
        ticks += 2 * (1 + ticks // 10)


def _is_long_enough(relation: Relation, window_s: float) -> bool:
    covers_lags = relation.integrates or relation.rise >= _MIN_RISE or window_s >= _AMPLE_S
    return relation.noise <= _MAX_NOISE and covers_lags


def _relation(
    scenario: Scenario, model: LinearModel, name: str, rows: Rows, ticks: int
) -> Relation | None:
    """`rows` give each block's reading from the window's first (x, u, 1)."""
    n, columns = len(model.process_noise), [list(column) for column in zip(*rows, strict=True)]
    if not all(abs(value) < 1e100 for row in rows for value in row):
        return None
    free, steps, drift = columns[:n], columns[n:-1], columns[-1]
    ends = list(map(_ends, scenario.input_limits, scenario.safe_input))
    basis: Rows = []
    for column in free:
        if any(rest := _remainder(column, basis)):
            basis.append([value / math.hypot(*rest) for value in rest])
    # The least-squares estimate of a constant load on the input that does the most.
    swings = [
        [value * (high - low) for value in _remainder(step, basis)]
        for step, (low, high) in zip(steps, ends, strict=True)
    ]
    main_input, w = max(
        zip(scenario.model.inputs, swings, strict=True), key=lambda each: math.hypot(*each[1])
    )
    if not (span := sum(abs(dot(w, swing)) for swing in swings)):
        return None
    w = [value / span for value in w]
    reach = [
        sorted(dot(w, step) * end for end in pair) for step, pair in zip(steps, ends, strict=True)
    ]
    # Through the weights, the answer to a step or a kick in each block.
    stepped = [[dot(w[block:], step) for block in range(len(w) + 1)] for step in steps]
    kicked = [[dot(w[block:], column) for column in free] for block in range(1, len(w))]
    variance = ticks * sum(map(dot, _product(kicked, model.process_noise), kicked))
    variance += dot(w, w) * model.sensor_std[name] ** 2 / ticks
    return Relation(
        main_input=main_input,
        block_ticks=ticks,
        delay_ticks=round(model.delay_s * scenario.rate_hz),
        on_readings=w,
        on_inputs=[_add(each[:-1], -1, each[1:]) for each in stepped],
        offset=dot(w, drift),
        least=sum(low for low, _ in reach),
        most=sum(high for _, high in reach),
        sensor_std=model.sensor_std[name],
        noise=math.sqrt(abs(variance)),
    )


def _safe(scenario: Scenario, name: str) -> float:
    return scenario.safe_input[scenario.model.inputs.index(name)]


def _ends(limits: Input, safe: float) -> tuple[float, float]:
    """An input's limits, counted from its safe value. One that is missing counts as 0."""
    low, high = (0.0 if end is None else end - safe for end in (limits.min, limits.max))
    return low, high


def _remainder(vector: list[float], basis: Rows) -> list[float]:
    """The part at right angles to an orthonormal basis, or zeros if that is only rounding."""
    rest = vector
    for unit in basis * 2:  # Gram-Schmidt needs a second pass to be accurate
        rest = _add(rest, -dot(rest, unit), unit)
    return rest if math.hypot(*rest) > 1e-7 * math.hypot(*vector) else [0.0] * len(vector)


def dot(left: Iterable[float], right: Iterable[float]) -> float:
    return float(sum(map(mul, left, right)))


def _add(left: list[float], factor: float, right: list[float]) -> list[float]:
    return [a + factor * b for a, b in zip(left, right, strict=True)]


def _product(left: Rows, right: Rows) -> Rows:
    """A short row of `left` ends in zeros."""
    columns = list(zip(*right, strict=True))
    return [[dot(row, column) for column in columns] for row in left]


def _squares(matrix: Rows, count: int) -> list[Rows]:
    """The matrix to the powers 1, 2, 4, ... 2**count."""
    return list(accumulate(range(count), lambda each, _: _product(each, each), initial=matrix))


def _factors(squares: list[Rows], exponent: int) -> list[Rows]:
    return [square for bit, square in enumerate(squares) if exponent >> bit & 1]


def _matrix(square: Square, size: int) -> Rows:
    rows = square if isinstance(square, list) else [square] * size
    return [
        row if isinstance(row, list) else [row if i == j else 0.0 for j in range(size)]
        for i, row in enumerate(rows)
    ]
