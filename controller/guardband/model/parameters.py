"""What may be wrong in a model: its constants, each input's delay, and a load on each state.

With z = (x, older input, newer input, disturbances, 1), a linear plant is taken to be

    next x = transition z + directions (θ ∘ regressors z).

For a term, θ is the share by which it is stronger than stated. For a delay, it is the steps by
which the input acts later than stated. For a load, it is the load, in its state's units a second.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from guardband.model import Array, Counts, Flags
from guardband.model.plant import Model
from guardband.model.stated import StatedModel


class Kind(IntEnum):
    """What a parameter is, and so how its value follows from θ."""

    FACTOR = 0  # on a stated term: 1 + θ
    POSITIVE = 1  # a named constant of one sign: its stated value times exp(θ)
    SIGNED = 2  # any other named constant
    DELAY = 3
    LOAD = 4


@dataclass(frozen=True)
class Parameters:
    """The constants come first, then the delays, and then the loads."""

    names: list[str]
    subjects: list[str]  # the same, as the subject of a sentence
    kinds: Counts
    nominal: Array  # each value as stated
    units: Array  # what a unit of θ adds to it
    std: Array  # of θ, before any reading. A load has none until the readings call for one
    loaded: list[int]  # the state of each load
    stated: Array  # the model's own transition
    # ∂(next x)/∂θ = directions diag(regressors) owners.
    directions: Array  # [state, regressor]
    regressors: Array  # [regressor, z]
    owners: Array  # [regressor, parameter]
    as_loads: Array  # [load, regressor]: the loads that do what a regressor of 1 does
    curved: bool  # the transition depends on z

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def terms(self) -> int:
        """How many are not loads."""
        return len(self) - len(self.loaded)

    @cached_property
    def factors(self) -> Flags:
        return np.asarray(self.kinds == Kind.FACTOR)

    def expand(self, z: Array, theta: Array) -> tuple[Array, Array]:
        """The next x, and the regressors."""
        regressors = z @ self.regressors.T
        return z @ self.stated.T + (regressors * theta) @ self.directions.T, regressors

    def transition(self, z: Array, theta: Array) -> Array:
        """The matrix that gives the next x near each z."""
        return self.stated + (self.directions * theta[..., None, :]) @ self.regressors

    def effects(self, regressors: Array) -> Array:
        """∂(next x)/∂θ."""
        return (self.directions * regressors[..., None, :]) @ self.owners

    def values(self, theta: Array, variance: Array) -> tuple[Array, Array]:
        """Each parameter in its own units, and its standard deviation."""
        change = np.expm1(theta * (self.kinds == Kind.POSITIVE))
        slope = np.abs(self.units) * (1 + change)
        change = np.where(self.kinds == Kind.POSITIVE, change, theta)
        return self.nominal + self.units * change, slope * np.sqrt(np.abs(variance))


@dataclass(frozen=True)
class _Term:
    """It adds `rates` times `weights` @ (x - origin, u, 1) to the states' rates of change."""

    name: str
    subject: str
    rates: Array
    weights: Array
    kinematic: bool = False


def no_parameters(model: Model) -> Parameters:
    none, empty, directions = np.zeros(0), np.zeros((0, 0)), np.zeros((model.n, 0))
    per_parameter = (none.astype(np.int64), none, none, none)
    matrices = (model.transition, directions, model.transition[:0], empty, empty)
    return Parameters([], [], *per_parameter, [], *matrices, curved=False)


def _rows(stated: StatedModel, constant: Array) -> Array:
    """Each state's rate of change, as weights on (x, u, disturbances, 1)."""
    A = stated.A if stated.continuous else stated.A - np.eye(len(stated.A))
    return np.column_stack([A, stated.B, stated.E, constant])


def loaded_states(model: Model, limited: Flags, constant: Array | None = None) -> list[int]:
    """A hidden state that no input reaches is itself a disturbance. A load on it would ramp."""
    rows = _rows(model.stated, np.zeros(model.n) if constant is None else constant)
    defining = _definitions(model.C, rows, limited)
    return [
        state
        for state in np.flatnonzero(model.reached | model.C.any(0)).tolist()
        if np.count_nonzero(rows[state]) != len(defining.get(state, [])) or not rows[state].any()
    ]


def parameters(
    model: Model,
    reference: Array,
    scale: Array,
    limited: Flags,
    most_terms: int,
    kinematic_share: float,
) -> Parameters:
    """For each state: a value at which the plant runs, a natural unit, and if a limit names it."""
    stated, n, m = model.stated, model.n, model.m
    origin, constant = _origin(_rows(stated, reference)[:, :n], stated.offset, reference, scale)
    rows, loaded = _rows(stated, constant), loaded_states(model, limited, constant)
    if not stated.uncertainty:
        terms = []
    elif np.count_nonzero(rows) <= most_terms:
        terms = _each_term(stated, rows, _definitions(stated.C, rows, limited))
    else:
        terms = _by_row_and_input(stated, rows)
    a_second, one = 1.0 if stated.continuous else stated.period_s, np.eye(rows.shape[1])[-1]
    loads = [
        _Term(f"load on {name}", f"the load on {name}", a_second * np.eye(n)[i], one)
        for i, name in enumerate(stated.states)
        if i in loaded
    ]
    effect, mean = _over_a_step(model, origin)
    both, late = terms + loads, _delays(model)
    rates = np.reshape([each.rates for each in both], (-1, n)).T
    regressors = np.reshape([each.weights for each in both], (-1, len(one))) @ mean
    at, counts = np.full(len(late), len(terms)), [len(terms), len(late), len(loads)]
    names = [f"delay of {name}" for name in late]
    steps = np.eye(m, mean.shape[1], n) - np.eye(m, mean.shape[1], n + m)
    shares = [kinematic_share if each.kinematic else 1 for each in terms]
    return Parameters(
        names=[each.name for each in terms] + names + [each.name for each in loads],
        subjects=[each.subject for each in terms] + list(late) + [each.subject for each in loads],
        kinds=np.repeat([Kind.FACTOR, Kind.DELAY, Kind.LOAD], counts),
        nominal=np.repeat([1.0, 0.0, 0.0], counts),
        units=np.repeat([1.0, stated.period_s, 1.0], counts),
        std=stated.uncertainty * np.array(shares + [1.0] * len(late) + [0.0] * len(loads)),
        loaded=loaded,
        stated=model.transition,
        directions=np.insert(effect @ rates, at, np.reshape([*late.values()], (-1, n)).T, axis=1),
        regressors=np.insert(regressors, at, steps[: len(late)], axis=0),
        owners=np.eye(sum(counts)),
        as_loads=np.pad(rates[loaded, : len(terms)] / a_second, ((0, 0), (0, sum(counts[1:])))),
        curved=False,
    )


def _delays(model: Model) -> dict[str, Array]:
    """For each input, the slope of `B_late` over its delay in steps, a little past the stated one.

    Every real actuator lags a little. A filter that could not say so would take the input for
    weaker than it is, and the stiffer feedback that follows would make the loop swing.
    """
    stated, B = model.stated, model.stated.B
    if stated.continuous:
        acting = 0.75 * (1 - model.late_share) * stated.period_s
        B = expm(stated.A * acting) @ B * stated.period_s
    return dict(zip(stated.inputs, B.T, strict=True)) if stated.uncertainty else {}


def _origin(A: Array, offset: Array, reference: Array, scale: Array) -> tuple[Array, Array]:
    """The state about which terms are scaled, and the rates there with no input.

    It is the unforced rest nearest the reference, so that kelvin and °C give the same law. A plant
    with no such rest, such as a falling one, keeps the reference and a constant term.
    """
    rates, size = A @ reference + offset, np.abs(A) @ (np.abs(reference) + scale) + np.abs(offset)
    move = scale * np.linalg.lstsq(A * scale / scale[:, None], -rates / scale, rcond=1e-11)[0]
    rounding = 1e-9 * (size + np.abs(A) @ np.abs(move) + scale * np.abs(rates / scale).max())
    if (np.abs(rates + A @ move) <= rounding).all():
        return reference + move, np.zeros(len(A))
    return reference, np.where(np.abs(rates) > 1e-9 * size, rates, 0)


def _definitions(C: Array, rows: Array, limited: Flags) -> dict[int, list[int]]:
    """For each row that defines a state that no sensor reads: that state, and its partner there.

    No reading can show such a state's scale or its zero, so one row settles both. "position' =
    speed" is exact, and "sensor' = k (block - sensor)" has one k and no load. If a limit names the
    state, its scale matters, and only a row as plain as those two may settle it.
    """
    n, definitions = len(rows), {}
    settled = np.flatnonzero(C.any(0)).tolist()
    for state in settled:
        row = rows[state]
        for hidden in (each for each in np.flatnonzero(row[:n]).tolist() if each not in settled):
            others = set(np.flatnonzero(row).tolist()) - {hidden}
            partners = [each for each in (state, *settled) if each in others]
            if others <= {state} or (partners and not limited[hidden]):
                definitions[state] = [hidden, *partners[:1]]
                settled.append(hidden)
                break
    return definitions


def _each_term(stated: StatedModel, rows: Array, definitions: dict[int, list[int]]) -> list[_Term]:
    """A term for each coefficient that is not zero."""
    sources, terms = [*stated.states, *stated.inputs, *stated.disturbances, "the offset"], []
    for state, (name, row) in enumerate(zip(stated.states, rows, strict=True)):
        tied = definitions.get(state, [])
        groups = [[column] for column in np.flatnonzero(row).tolist() if column not in tied]
        for group in [tied, *groups] if len(tied) > 1 else groups:
            source, weights = sources[group[0]], np.zeros(len(row))
            weights[group] = row[group]
            sole_effect = source in stated.inputs and np.count_nonzero(rows[:, group[0]]) == 1
            subject = source if sole_effect else f"the effect of {source} on {name}"
            kinematic = np.count_nonzero(row) == 1 and state != group[0] < len(rows)
            terms.append(
                _Term(f"{source} on {name}", subject, np.eye(len(rows))[state], weights, kinematic)
            )
    return terms


def _by_row_and_input(stated: StatedModel, rows: Array) -> list[_Term]:
    """A large model has too many coefficients to learn one by one."""
    n, columns = len(rows), np.eye(rows.shape[1])
    unforced = rows.copy()
    unforced[:, n : n + len(stated.inputs)] = 0
    terms = [
        _Term(f"dynamics of {name}", f"the own motion of {name}", np.eye(n)[i], unforced[i])
        for i, name in enumerate(stated.states)
    ]
    terms += [_Term(name, name, rows[:, i], columns[i]) for i, name in enumerate(stated.inputs, n)]
    return [term for term in terms if term.rates.any() and term.weights.any()]


def _over_a_step(model: Model, origin: Array) -> tuple[Array, Array]:
    """What a constant rate adds to the state in a step, and the step's mean of `_rows`' columns."""
    stated, n, m = model.stated, model.n, model.m
    x, older, newer, d, one = np.split(np.eye(model.transition.shape[1]), [n, n + m, n + 2 * m, -1])
    u, effect = model.late_share * older + (1 - model.late_share) * newer, np.eye(n)
    if stated.continuous:
        integrators = np.eye(3 * n, k=n)
        integrators[:n, :n] = stated.A * stated.period_s
        _, once, twice = np.split(expm(integrators)[:n], 3, axis=1)
        pushes = stated.B @ u + stated.E @ d + np.outer(stated.offset, one)
        x = once @ x + stated.period_s * twice @ pushes
        effect = stated.period_s * once
    return effect, np.vstack([x - np.outer(origin, one), u, d, one])
