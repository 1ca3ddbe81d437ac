"""How what is unknown now spreads to each row of the plan, under the feedback on e.

With x̃ the filter's error and f a push that the model does not know of,

    next x̃ = (I - L C)(A x̃ + f),    next e = F e + carry L C (A x̃ + f),

and the plant is at μ + e + carry x̃, plus what the noise and f add during the dead time. The rows
are the limits at each checkpoint, then the inputs at the knots and in the tail.
"""

from dataclasses import dataclass

import numpy as np

from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.spread import Spread
from guardband.model import Array
from guardband.model.linear import power_and_series, variances


@dataclass(frozen=True)
class Propagation:
    """The last axis is the row. Each limit goes by its own copy of e, and inputs by the first."""

    from_e: Array  # [copy, held state, row]
    own_copy: Array  # [copy and held state, limits' row]: its own μ, less the first copy's
    from_error: Array  # [state, row]
    from_push: Array  # [state, row], for one that lasts
    from_regressors: Array  # [regressor, interval, row], for a unit of θ
    from_disturbances: Array  # [disturbance, interval, row]
    future: Array  # the variance from the noise that is yet to come
    steady: Array  # the variance at rest under the stated model
    inputs_from_e: Array  # [held state, checkpoint and input]
    input_step: Array  # each input's steady σ of change over a step


def propagate(design: Design, linearisation: Linearisation, h: Array) -> Propagation:
    stated, noise, kalman = linearisation.filtered, linearisation.noise, linearisation.filter.steady
    grid = design.grid
    n, m, (points, limits, _) = stated.n, stated.m, h.shape
    size, spans, ahead = n + m, np.diff(grid.times), noise.carry[:n]
    corrected = kalman.gain @ stated.C
    forcing = np.vstack([noise.carry @ corrected, np.eye(n) - corrected])
    count, at_inputs = points * limits + len(grid.input_points) * m, np.array(grid.input_points) - 1

    def rows(on_limits: Array, on_inputs: Array) -> Array:
        """From [checkpoint, signal, ...] for each, to [..., row]."""
        both = [each.reshape(-1, *each.shape[2:]) for each in (on_limits, on_inputs[at_inputs])]
        return np.moveaxis(np.concatenate(both), 0, -1)

    watched = np.concatenate([h, h[:, :, :n] @ ahead], axis=2)
    from_e, from_error = np.zeros((len(linearisation.gains), size, count)), np.zeros((n, count))
    from_push, steady, future = np.zeros((points, n, count)), np.zeros(count), np.zeros(count)
    for copy, gain in enumerate(linearisation.gains):
        spread = Spread.of(linearisation.model, noise, gain)
        joint = np.hstack([np.pad(spread.closed, ((0, n), (0, 0))), forcing @ stated.A])
        # Columns: (e, x̃) now, then a push in each interval.
        response, steps = np.eye(size + n, size + n + points * n), {}
        on_limits = np.zeros((points, limits, response.shape[1]))
        on_inputs = np.zeros((points, m, response.shape[1]))
        for interval, span in enumerate(spans):
            if span not in steps:
                steps[span] = power_and_series(joint, forcing, int(span))
            begun = size + n + interval * n
            response[:, :begun] = steps[span][0] @ response[:, :begun]
            response[:, begun : begun + n] = steps[span][1]
            on_limits[interval], on_inputs[interval] = (
                watched[interval] @ response,
                response[n:size],
            )
        mine = rows(np.tile(design.owners == copy, (points, 1)), np.full((points, m), copy == 0))
        owned = np.flatnonzero(mine)
        each = rows(on_limits, on_inputs)
        if copy == 0:
            from_first_e, input_step = each[:size].copy(), spread.input_step
            inputs_from_e = np.vstack([np.eye(size)[n:], *on_inputs[:, :, :size]]).T
        from_e[copy][:, owned], from_error[:, owned] = np.split(each[: size + n, owned], [size])
        from_push[:, :, owned] = each[size + n :, owned].reshape(points, n, -1)
        variance = rows(spread.sigma(h) ** 2, np.tile(spread.input**2, (points, 1)))
        known = variances(each[:size].T, spread.covariance)
        known += variances(each[size : size + n].T, kalman.P)
        steady[owned], future[owned] = variance[owned], np.maximum(variance - known, 0)[owned]

    own_copy = -from_e
    own_copy[0] += from_first_e
    directions = np.hstack([design.parameters.directions, linearisation.model.E])
    from_regressors = (directions.T @ from_push).swapaxes(0, 1)
    lasting = from_push.sum(0)
    if stated.delay:
        in_transit = h[:, :, :n] @ power_and_series(stated.A, np.eye(n), stated.delay)[1]
        lasting[:, : points * limits] += in_transit.reshape(-1, n).T
        # The filter meets a push a dead time after the plan does. Until then it acts unopposed.
        times = np.array(grid.times)
        edges = np.append(-stated.delay, times)
        from_regressors = (
            _overlap(times[:-1] - stated.delay, times[1:] - stated.delay, edges).T @ from_regressors
        )
        recent = _overlap(times[1:] - stated.delay, times[1:], edges)
        unopposed = np.einsum("klj,ki->jikl", in_transit @ directions, recent)
        from_regressors[:, :, : points * limits] += unopposed.reshape(*unopposed.shape[:2], -1)
    # The tail shares the regressors of the last interval before it.
    last = grid.knots[-1] - 1 + bool(stated.delay)
    from_regressors[:, last] = from_regressors[:, last:].sum(1)
    regressors, disturbances = np.split(
        np.ascontiguousarray(from_regressors[:, : last + 1]), [len(design.parameters.owners)]
    )
    return Propagation(
        from_e,
        own_copy.reshape(-1, count)[:, : points * limits].copy(),
        from_error,
        lasting,
        regressors,
        disturbances,
        future,
        steady,
        inputs_from_e,
        input_step,
    )


def _overlap(starts: Array, ends: Array, edges: Array) -> Array:
    """The share of each window that lies in each interval."""
    inside = np.minimum(ends[:, None], edges[1:]) - np.maximum(starts[:, None], edges[:-1])
    return np.asarray(np.maximum(inside, 0) / (ends - starts)[:, None])
