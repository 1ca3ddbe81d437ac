"""Where a plant that is given by equations is first linearised."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import least_squares

from guardband.model import Array

if TYPE_CHECKING:
    from guardband.model.symbolic import Curves

# The pull toward the guess, which settles only what the equations and the set points leave open.
_PULL = 1e-4


def operating_point(
    rates: "Curves", continuous: bool, guess: Array, pins: Array, values: Array
) -> Array:
    """A steady state with pins @ x = values near `guess`, which is (states, inputs, signals).

    It need not be exact: the law linearises again wherever the plant goes.
    """
    n, size = pins.shape[1], pins.shape[1] + len(rates.equations.inputs)
    own, guess = np.eye(n, size) * (not continuous), guess.copy()
    guess[:n] += np.linalg.pinv(pins) @ (values - pins @ guess[:n])
    pins = np.pad(pins, ((0, 0), (0, size - n)))

    def balance(move: Array) -> tuple[Array, Array]:
        point = guess + np.pad(move, (0, len(guess) - size))
        rate, slopes = rates(point)
        errors = np.append(rate - own @ point[:size], pins @ point[:size] - values)
        return errors, np.vstack([slopes[:, :size] - own, pins])

    errors, slopes = balance(np.zeros(size))
    if not (np.isfinite(errors).all() and np.isfinite(slopes).all()):
        return guess
    unit = np.where(guess[:size] == 0, 1, np.abs(guess[:size]))
    weight = 1 / (np.linalg.norm(slopes * unit, axis=1) + 1e-100)
    found = least_squares(
        lambda move: np.append(weight * balance(move * unit)[0], _PULL * move),
        np.zeros(size),
        lambda move: np.vstack(
            [weight[:, None] * np.nan_to_num(balance(move * unit)[1]) * unit, _PULL * np.eye(size)]
        ),
        max_nfev=100,
    )
    return np.asarray(guess + np.pad(found.x * unit, (0, len(guess) - size)))
