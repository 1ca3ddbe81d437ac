"""What may be wrong in a linear model: its terms, each input's delay, and a load on each state.

With z = (x, older input, newer input, 1), the plant is taken to be

    next x = transition z + directions (θ ∘ regressors z).

For a term, θ is the share by which it is stronger than stated. For a delay, it is the steps by which
the input acts later than stated. For a load, it is the load itself, in its state's units a second.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm

from guardband.model import Array, Flags
from guardband.model.plant import Model
from guardband.model.stated import StatedModel


@dataclass(frozen=True)
class Parameters:
    """The terms come first, the delays last among them, and then the loads."""

    names: list[str]
    subjects: list[str]  # the same, as the subject of a sentence
    terms: int
    kinematic: Flags  # for each term: it alone makes one state the integral of another
    delays: Flags  # for each parameter
    directions: Array  # [state, parameter]
    regressors: Array  # [parameter, z]
    loaded: list[int]  # the state of each load
    as_loads: Array  # [load, term]: the loads that do what a term does, for a regressor of 1

    def __len__(self) -> int:
        return len(self.names)

    @property
    def factors(self) -> Flags:
        """The parameters that scale a stated coefficient."""
        return (np.arange(len(self)) < self.terms) & ~self.delays

    def transition(self, model: Model, theta: Array) -> Array:
        """The model's transition matrix for each θ in [..., parameter]."""
        return model.transition + (self.directions * theta[..., None, :]) @ self.regressors

    def model_at(self, model: Model, theta: Array) -> Model:
        n, m = model.n, model.m
        A, late, B, offset = np.split(self.transition(model, theta), [n, n + m, n + 2 * m], axis=1)
        return replace(model, A=A, B_late=late, B=B, offset=offset[:, 0])


@dataclass(frozen=True)
class _Term:
    """It adds `rates` times `weights` @ (x - origin, u, 1) to the states' rates of change."""

    name: str
    subject: str
    rates: Array
    weights: Array
    kinematic: bool = False


def no_parameters(model: Model) -> Parameters:
    none, directions = np.zeros(0, bool), np.zeros((model.n, 0))
    regressors = np.zeros((0, model.transition.shape[1]))
    return Parameters([], [], 0, none, none, directions, regressors, [], np.zeros((0, 0)))


def parameters(
    model: Model, reference: Array, scale: Array, limited: Flags, most_terms: int
) -> Parameters:
    """For each state: a value at which the plant runs, a natural unit, and if a limit names it."""
    stated, n, m = model.stated, model.n, model.m
    A = stated.A if stated.continuous else stated.A - np.eye(n)
    origin, constant = _origin(A, stated.offset, reference, scale)
    rows = np.column_stack([A, stated.B, constant])
    defining = _definitions(stated.C, rows, limited)
    if not stated.uncertainty:
        terms = []
    elif np.count_nonzero(rows) <= most_terms:
        terms = _each_term(stated, rows, defining)
    else:
        terms = _by_row_and_input(stated, rows)
    # A hidden state that no input reaches is itself a disturbance. A load on it would be a ramp.
    loaded = [
        state
        for state in np.flatnonzero(model.reached | stated.C.any(0)).tolist()
        if np.count_nonzero(rows[state]) != len(defining.get(state, [])) or not rows[state].any()
    ]
    a_second = 1.0 if stated.continuous else stated.period_s
    loads = [
        _Term(
            f"load on {name}", f"the load on {name}", a_second * np.eye(n)[i], np.eye(n + m + 1)[-1]
        )
        for i, name in enumerate(stated.states)
        if i in loaded
    ]
    effect, mean = _over_a_step(model, origin)
    both, late = terms + loads, _delays(model)
    rates = np.reshape([each.rates for each in both], (-1, n)).T
    regressors = np.reshape([each.weights for each in both], (-1, n + m + 1)) @ mean
    at = np.full(len(late), len(terms))
    names = [f"delay of {name}" for name in late]
    steps = np.eye(m, n + 2 * m + 1, n) - np.eye(m, n + 2 * m + 1, n + m)
    return Parameters(
        [each.name for each in terms] + names + [each.name for each in loads],
        [each.subject for each in terms] + list(late) + [each.subject for each in loads],
        len(terms) + len(late),
        np.array([each.kinematic for each in terms] + [False] * len(late), bool),
        np.insert(np.zeros(len(both), bool), at, True),
        np.insert(effect @ rates, at, np.reshape([*late.values()], (-1, n)).T, axis=1),
        np.insert(regressors, at, steps[: len(late)], axis=0),
        loaded,
        np.pad(rates[loaded, : len(terms)] / a_second, ((0, 0), (0, len(late)))),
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
    sources, terms = [*stated.states, *stated.inputs, "the offset"], []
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
    unforced[:, n:-1] = 0
    terms = [
        _Term(f"dynamics of {name}", f"the own motion of {name}", np.eye(n)[i], unforced[i])
        for i, name in enumerate(stated.states)
    ]
    terms += [_Term(name, name, rows[:, i], columns[i]) for i, name in enumerate(stated.inputs, n)]
    return [term for term in terms if term.rates.any() and term.weights.any()]


def _over_a_step(model: Model, origin: Array) -> tuple[Array, Array]:
    """What a constant rate adds to the state in a step; and that step's mean (x - origin, u, 1)."""
    stated, n, m = model.stated, model.n, model.m
    x, older, newer, one = np.split(np.eye(n + 2 * m + 1), [n, n + m, n + 2 * m])
    u, effect = model.late_share * older + (1 - model.late_share) * newer, np.eye(n)
    if stated.continuous:
        integrators = np.eye(3 * n, k=n)
        integrators[:n, :n] = stated.A * stated.period_s
        _, once, twice = np.split(expm(integrators)[:n], 3, axis=1)
        x = once @ x + stated.period_s * twice @ (stated.B @ u + np.outer(stated.offset, one))
        effect = stated.period_s * once
    return effect, np.vstack([x - np.outer(origin, one), u, one])
