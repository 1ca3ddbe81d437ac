"""Sharing out a joint risk: by Boole's inequality, the rows' risks may sum to the group's."""

from collections.abc import Callable

import numpy as np

from guardband.design.spread import quantile
from guardband.model import Array
from guardband.model.problem import Limits

_ROUNDS = 12


def share_risk(
    limits: Limits, sigma: Array, prices: Callable[[Array], Array], kept: float
) -> Array:
    """Each row's ceiling on its risk, chosen so that more risk would save the same in any row.

    `prices` gives the cost of a unit of each row's back-off, at given back-offs. A row that is
    never approached has `kept` of an even share, in case it is one day.
    """
    ceiling = np.ones(len(sigma))
    for group in limits.groups:
        ceiling[group.rows] = group.risk / len(group.rows)
    own = limits.risk.max(0, initial=0)
    for round_ in range(_ROUNDS if limits.groups else 0):
        risk = np.minimum(ceiling, own)
        z = quantile(risk)
        # The saving from scaling a row's risk up: price, times sigma, times Mills' ratio.
        saving = prices(z * sigma) * sigma * risk * np.exp(z**2 / 2)
        for group in limits.groups:
            rows = group.rows
            if saving[rows].any():
                wanted = saving[rows] / saving[rows].sum() * (1 - kept) + kept / len(rows)
                wanted = _fill(wanted, own[rows], group.risk)
                ceiling[rows] += (wanted - ceiling[rows]) / (1 + round_ / 3)
    return ceiling


def _fill(weights: Array, caps: Array, total: float) -> Array:
    """Split the total by weight; what a row's own risk forbids it goes to the others."""
    shares, order = np.zeros(len(weights)), np.argsort(caps / weights)
    for done, row in enumerate(order):
        shares[row] = min(caps[row], total * weights[row] / weights[order[done:]].sum())
        total -= shares[row]
    return shares
