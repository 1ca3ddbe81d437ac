"""The cost's P and K, or the reason why there are none."""

import numpy as np
from scipy.linalg import block_diag, matrix_balance

from guardband.design.policy_iteration import Lqr, NoStableGainError, policy_iteration
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.linear import spectral_radius
from guardband.model.plant import Model
from guardband.model.problem import Cost


def regulator(model: Model, cost: Cost) -> Lqr:
    """P and K for the held state (x, last input)."""
    Q, R, discount = cost.Q, cost.R, cost.discount
    _require_definite(R)
    names = model.stated.states
    if mode := hidden_mode(model.A, np.hstack([model.B, model.B_late]), names):
        raise InputError(f"model.B: the plant cannot be stabilised: no input reaches {mode}")
    if mode := hidden_mode(model.A.T, Q, names, up_to=1 + 1e-7):
        raise InputError(
            f"cost.Q: the cost does not see {mode}, so the best gain would leave it to drift; "
            "give it some weight"
        )
    try:
        lqr = held_lqr(model, cost)
    except NoStableGainError:
        raise InputError(
            "model.B: the plant cannot be stabilised in floating point: the inputs barely reach "
            f"its pole at {spectral_radius(model.A):.6g}"
        ) from None
    radius = spectral_radius(model.closed_loop(lqr.K))
    if radius >= 1 - 1e-13:
        key = "cost.discount" if discount < 1 else "cost.Q"
        raise InputError(
            f"{key}: with a discount of {discount:g} the best gain leaves the loop unstable, with "
            f"a pole at {radius:.4g}; raise the discount towards 1, or weigh the state more"
        )
    return lqr


def held_lqr(model: Model, cost: Cost) -> Lqr:
    Q, R, discount = cost.Q, cost.R, cost.discount
    if model.B_late.any() or cost.S.any():
        return lqr_with_change(model, model.held_weight(Q), R, cost.S, discount)
    lqr = policy_iteration(model.A, model.B, Q, R, discount)
    return Lqr(model.held_weight(lqr.P), np.pad(lqr.K, ((0, 0), (0, model.m))), lqr.iterations)


def lqr_with_change(
    model: Model, Q: Array, R: Array, S: Array, discount: float, first_gain: Array | None = None
) -> Lqr:
    """Q is on the held state, and S on u - (last u). A change of input removes its cross term."""
    carried = np.pad(np.linalg.solve(R + S, S), ((0, 0), (model.n, 0)))
    Q = Q + block_diag(np.zeros_like(model.A), S) - carried.T @ (R + S) @ carried
    first = None if first_gain is None else first_gain - carried
    lqr = policy_iteration(model.closed_loop(carried), model.B_held, Q, R + S, discount, first)
    return Lqr(lqr.P, lqr.K + carried, lqr.iterations)


def hidden_mode(A: Array, B: Array, names: list[str], up_to: float = np.inf) -> str | None:
    """In words, a mode that does not decay and that B misses (the Popov-Belevitch-Hautus test)."""
    n = len(A)
    # Balancing A and B together makes the rank test blind to the states' units.
    columns = B / np.maximum(np.abs(B).max(0), 1e-300)
    joint = np.vstack([np.hstack([A, columns]), np.zeros((B.shape[1], n + B.shape[1]))])
    joint = matrix_balance(joint, permute=False)[0][:n]
    poles = np.linalg.eigvals(A)
    for pole in np.unique(poles[(abs(poles) >= 1 - 1e-10) & (abs(poles) <= up_to)]):
        if pole.imag < 0:
            continue
        shifted = joint - pole * np.eye(*joint.shape)
        size = np.abs(shifted).max(1, keepdims=True)
        size[size < 1e-15] = np.inf
        left, singular, _ = np.linalg.svd(shifted / size)
        if singular[-1] < 1e-12:
            where = f"{pole.real:.6g}" + (f" ± {pole.imag:.6g}j" if pole.imag else "")
            return f'the state "{names[np.abs(left[:, -1]).argmax()]}" (pole at {where})'
    return None


def _require_definite(R: Array) -> None:
    scale = np.sqrt(np.diag(R))
    if not scale.all() or np.linalg.eigvalsh(R / scale[:, None] / scale)[0] < 1e-12:
        raise InputError("cost.R: expected a positive definite matrix; every input needs a cost")
