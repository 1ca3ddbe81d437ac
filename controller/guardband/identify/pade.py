"""Padé approximations of the dead times that a scenario's one `delay_s` leaves."""

from math import factorial

import numpy as np

from guardband.identify.grid import Grid
from guardband.identify.lags import derivatives
from guardband.identify.response import Response
from guardband.model import Array

MAX_DELAY_STATES = 8

# By drive, the seconds and the states of a path's further dead time.
ExtraDelays = dict[int, tuple[float, int]]


def pade(delay: float, order: int) -> Array:
    """P(s), from the constant up and monic, such that P(-s) / P(s) stands in for the delay."""
    terms = [
        factorial(2 * order - k) / (factorial(k) * factorial(order - k)) * delay**k
        for k in range(order + 1)
    ]
    return np.array([term / terms[-1] for term in terms])


def delay_stand_ins(
    response: Response, shared_s: Array, grid: Grid, tolerance: float
) -> tuple[ExtraDelays, Array]:
    """Each path's dead time beyond `shared_s`, with the fewest states that can stand in for it.

    Also gives the error that they add to the free run on the recorded input.
    """
    extra_delays, total = {}, np.zeros(grid.rows)
    for index in response.acting.tolist():
        if (extra_s := response.delays_s[index] - shared_s[index]) > 0:
            each = tolerance / np.sqrt(len(response.acting))
            count, error = _stand_in(response, index, shared_s[index], grid, each)
            total += error
            if count:
                extra_delays[index] = (extra_s, count)
    return extra_delays, total


def _stand_in(
    response: Response, index: int, shared_s: float, grid: Grid, tolerance: float
) -> tuple[int, Array]:
    period_s = grid.period_s
    numerator = response.numerators_per(period_s)[index]
    poles, signal = response.poles * period_s, grid.u[None, index] - response.rest[index]
    own, shared = response.delays_s[index] / period_s, shared_s / period_s
    exact = numerator @ derivatives(poles, signal, np.array([own]))[:-1, 0]
    tolerance = max(tolerance, 0.002 * exact.std())
    for order in range(MAX_DELAY_STATES + 1):
        P = pade(own - shared, order)
        top = np.convolve(numerator, P * (-1) ** np.arange(order + 1))
        joined = np.r_[poles, np.roots(P[::-1])]
        error = top @ derivatives(joined, signal, np.array([shared]))[:-1, 0] - exact
        if np.sqrt(np.mean(error**2)) <= tolerance:
            break
    return order, error
