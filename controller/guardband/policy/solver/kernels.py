"""The inner loops, compiled on import and cached on disk.

A transition kernel is held as sparse rows, one for each state and action. `F[s, g]` is the
probability of staying within the g-th budget of a grid, from state s. `Steps` says where each
budget goes in one step: to point `index`, or with probability `weight` to the point above it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.problem import Indices, Mask

try:
    import numba
except ImportError:
    raise InputError(
        "learning a policy needs numba; install it with: pip install 'guardband[learn]'"
    ) from None

Choices: TypeAlias = NDArray[np.int8]
# Where each row starts, its next states, and their probabilities.
Rows: TypeAlias = tuple[Indices, Indices, Array]
# The table that each state and action uses, and the tables of index and weight (maybe empty).
Steps: TypeAlias = tuple[Indices, NDArray[np.uint32], Array]
Function = TypeVar("Function", bound=Callable[..., Any])

_ROWS = "Tuple((intp[::1], intp[::1], f8[::1]))"
_STEPS = "Tuple((intp[:, ::1], u4[:, ::1], f8[:, ::1]))"
_MASK, _TABLE = "b1[:, ::1]", "f8[:, ::1]"


def _compiled(signature: str) -> Callable[[Function], Function]:
    options: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}

    def compile_now(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(signature, cache=True, **options)(function))
        except RuntimeError:  # nowhere to write a cache
            return cast(Function, numba.njit(signature, **options)(function))

    return compile_now


@_compiled(f"void({_ROWS}, {_STEPS}, intp, intp, {_TABLE}, f8[::1], f8[::1])")
def _look_ahead(
    rows: Rows, steps: Steps, state: int, action: int, F: Array, mixed: Array, out: Array
) -> None:
    """out[g] = E F[s', where budget g goes]."""
    starts, targets, chances = rows
    tables, indices, weights = steps
    row, size = state * tables.shape[1] + action, F.shape[1]
    entry, end = starts[row], starts[row + 1]
    p, a = chances[entry], F[targets[entry]]
    for g in range(size):
        mixed[g] = p * a[g]
    entry += 1
    while entry + 2 < end:  # three rows at once spare loads and stores
        p, q, r = chances[entry], chances[entry + 1], chances[entry + 2]
        a, b, c = F[targets[entry]], F[targets[entry + 1]], F[targets[entry + 2]]
        for g in range(size):
            mixed[g] += p * a[g] + q * b[g] + r * c[g]
        entry += 3
    for rest in range(entry, end):
        p, a = chances[rest], F[targets[rest]]
        for g in range(size):
            mixed[g] += p * a[g]
    index = indices[tables[state, action]]
    if weights.shape[0]:
        weight, above = weights[tables[state, action]], mixed[1:]
        for g in range(size):
            below = mixed[index[g]]
            out[g] = below + weight[g] * (above[index[g]] - below)
    else:
        for g in range(size):
            out[g] = mixed[index[g]]


@_compiled(f"void({_ROWS}, {_STEPS}, {_MASK}, {_TABLE}, f8[:, :, ::1])")
def look_ahead(rows: Rows, steps: Steps, mask: Mask, F: Array, out: Array) -> None:
    """out[s, a, g], for each action of the mask."""
    mixed = np.empty(F.shape[1])
    for state in range(mask.shape[0]):
        for action in range(mask.shape[1]):
            if mask[state, action]:
                _look_ahead(rows, steps, state, action, F, mixed, out[state, action])


@_compiled(f"f8({_ROWS}, {_STEPS}, {_MASK}, {_TABLE}, intp, intp)")
def sweep(rows: Rows, steps: Steps, mask: Mask, F: Array, side: int, count: int) -> float:
    """Update F in place with the best action of the mask; return the last sweep's change.

    A lower bound (`side` < 0) only rises, and an upper bound (`side` > 0) only falls.
    """
    size = F.shape[1]
    mixed, best, other = np.empty(size), np.empty(size), np.empty(size)
    change = 0.0
    for turn in range(count):
        for state in range(mask.shape[0]):
            seen = False
            for action in range(mask.shape[1]):
                if mask[state, action]:
                    _look_ahead(rows, steps, state, action, F, mixed, other if seen else best)
                    if seen:
                        for g in range(size):
                            best[g] = other[g] if other[g] > best[g] else best[g]
                    seen = True
            if not seen:
                continue
            old = F[state]
            if turn == count - 1:
                for g in range(size):
                    moved = side * (old[g] - best[g]) if side else abs(old[g] - best[g])
                    change = moved if moved > change else change
            for g in range(size):
                old[g] = old[g] if side * (best[g] - old[g]) > 0 else best[g]
    return change


@_compiled(f"void({_ROWS}, {_STEPS}, {_MASK}, {_TABLE}, f8[::1], {_TABLE}, i1[:, :, ::1])")
def plan(
    rows: Rows, steps: Steps, mask: Mask, reward: Array, worth: Array, W: Array, choices: Choices
) -> None:
    """Take W back through the times whose rewards are worth `worth`, keeping any `choices`."""
    size = W.shape[1]
    mixed, other, later = np.empty(size), np.empty(size), np.empty(W.shape)
    spare = np.empty(size, np.int8)
    for time in range(len(worth) - 1, -1, -1):
        for state in range(mask.shape[0]):
            now, then = W[state], later[state]
            for g in range(size):
                then[g] = now[g]
        for state in range(mask.shape[0]):
            best, seen = W[state], False
            choice = choices[time, state] if choices.shape[0] else spare
            for action in range(mask.shape[1]):
                if mask[state, action]:
                    _look_ahead(rows, steps, state, action, later, mixed, other)
                    earned = worth[time] * reward[state, action]
                    for g in range(size):
                        total = other[g] + earned
                        better = (total > best[g]) | (not seen)
                        best[g] = total if better else best[g]
                        choice[g] = action if better else choice[g]
                    seen = True


@_compiled(f"void({_ROWS}, {_STEPS}, i1[:, :, ::1], f8[::1], {_TABLE}, {_TABLE}, {_TABLE})")
def spread(
    rows: Rows,
    steps: Steps,
    choices: Choices,
    worth: Array,
    mass: Array,
    visits: Array,
    usage: Array,
) -> None:
    """Carry `mass[s, g]` forward; add up its `visits[s, g]` and discounted `usage[s, a]`."""
    starts, targets, chances = rows
    tables, indices, weights = steps
    (states, actions), size = tables.shape, mass.shape[1]
    moved, used = np.zeros((states * actions, size)), np.zeros(states * actions)
    for time in range(len(worth)):
        for state in range(states):
            here, choice = mass[state], choices[min(time, len(choices) - 1), state]
            for g in range(size):
                share, here[g] = here[g], 0.0
                if share > 1e-11:
                    row, table = state * actions + choice[g], tables[state, choice[g]]
                    up = share * weights[table, g]
                    moved[row, indices[table, g]] += share - up
                    moved[row, indices[table, g] + 1] += up
                    used[row] += share
                    visits[state, g] += share
        for row in range(states * actions):
            if used[row] > 0:
                usage[row // actions, row % actions] += worth[time] * used[row]
                used[row], source = 0.0, moved[row]
                for entry in range(starts[row], starts[row + 1]):
                    p, there = chances[entry], mass[targets[entry]]
                    for g in range(size):
                        there[g] += p * source[g]
                for g in range(size):
                    source[g] = 0.0


@_compiled(f"f8[::1]({_ROWS}, {_MASK}, {_TABLE}, f8)")
def cheapest_paths(rows: Rows, mask: Mask, cost: Array, discount: float) -> Array:
    """The least discounted cost along any path that can happen, from each state.

    Policy iteration on the graph. Paths are summed by doubling, which keeps a zero exact.
    """
    starts, targets, _ = rows
    states, actions = mask.shape
    step, after = np.zeros(states), np.zeros(states, np.intp)
    total, jump = np.zeros((2, states)), np.zeros((2, states), np.intp)
    now, improved, first = 0, True, True
    while improved:
        improved = False
        for state in range(states):
            best = np.inf if first else step[state] + discount * total[now, after[state]]
            for action in range(actions):
                row = state * actions + action
                for entry in range(starts[row], starts[row + 1] if mask[state, action] else 0):
                    later = discount * total[now, targets[entry]]
                    rounding = 1e-14 * (abs(cost[state, action]) + abs(later))
                    if cost[state, action] + later + rounding < best:
                        best, improved = cost[state, action] + later, True
                        step[state], after[state] = cost[state, action], targets[entry]
        for state in range(states):
            total[now, state], jump[now, state] = step[state], after[state]
        first, length = False, 1.0
        while discount**length > 0:
            for state in range(states):
                middle = jump[now, state]
                total[1 - now, state] = total[now, state] + discount**length * total[now, middle]
                jump[1 - now, state] = jump[now, middle]
            now, length = 1 - now, 2 * length
    return total[now, :]


@_compiled(f"f8[::1]({_ROWS}, intp[::1], {_TABLE}, f8, intp, intp, intp, intp)")
def simulate(
    rows: Rows,
    policy: Indices,
    cost: Array,
    discount: float,
    start: int,
    length: int,
    runs: int,
    seed: int,
) -> Array:
    """The discounted cost of the first `length` steps of each run."""
    starts, targets, chances = rows
    np.random.seed(seed)
    totals = np.zeros(runs)
    for run in range(runs):
        state, worth = start, 1.0
        for _ in range(length):
            totals[run] += worth * cost[state, policy[state]]
            row = state * cost.shape[1] + policy[state]
            entry = starts[row]
            draw = np.random.random() - chances[entry]
            while draw > 0 and entry + 1 < starts[row + 1]:
                entry += 1
                draw -= chances[entry]
            state, worth = targets[entry], worth * discount
    return totals
