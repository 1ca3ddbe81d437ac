"""The split x̂ = μ + e, after Hewing, Wabersich and Zeilinger's indirect feedback.

    next e = (A + B K) e + correction,    next Σ = (A + B K) Σ (A + B K)' + its covariance.

e follows its gain whatever the command, so its spread Σ is known. All else, saturation included,
lands in μ, which the plan steers.
"""

import numpy as np

from guardband.control.estimate.estimator import Sensed
from guardband.control.state import Tube, put, take
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.model import Array, Flags
from guardband.model.linear import times


def first(design: Design, runs: int) -> Tube:
    closed = np.array([design.model.closed_loop(gain) for gain in design.feedback])
    closed, ahead = np.tile(closed, (runs, 1, 1, 1)), np.zeros((runs, design.model.n))
    return Tube(np.zeros(closed.shape[:3]), np.zeros(closed.shape), closed, ahead)


def closed_loops(linearisation: Linearisation, transition: Array, gain: Array) -> Array:
    """For each run and copy of e. Only the first acts on the plant. The rest stay as stated."""
    n, size = transition.shape[1], gain.shape[2]
    closed = np.empty((len(gain), len(linearisation.gains), size, size))
    closed[:, 1:] = linearisation.model.closed_loop(linearisation.gains[1:])
    closed[:, 0, :n] = transition[:, :, :size] + transition[:, :, size : 2 * size - n] @ gain
    closed[:, 0, n:] = gain
    return closed


def advanced(design: Design, tube: Tube, ahead: Array, sensed: Sensed) -> Tube:
    """A tick later, when x̂ has become `ahead`.

    A correction that is much wider than noise comes from finding the state. It is news that the
    plan can use, so e takes only a share of it and the rest goes to μ.
    """
    n, closed = design.model.n, tube.closed
    carry = design.noise.carry[:n]
    correction, root = sensed.correction @ carry.T, carry @ sensed.root
    added, value = root @ root.mT, design.lqr.P[:n, :n]
    usual = design.tuning.noise_like_correction * design.noise_cost * sensed.waited
    share = np.sqrt(usual / np.maximum((added * value).sum((-2, -1)), usual))
    e, covariance = times(closed, tube.e), closed @ tube.covariance @ closed.mT
    e[:, :, :n] += (share[:, None] * correction)[:, None]
    covariance[:, :, :n, :n] += (share[:, None, None] ** 2 * added)[:, None]
    return Tube(e, covariance, closed, ahead)


def shrunk(tube: Tube, factor: Array) -> Tube:
    """With each run's e scaled by this factor, and the rest of it handed to μ."""
    scale = factor[:, None, None]
    return Tube(
        tube.e * scale, tube.covariance * (scale * scale)[..., None], tube.closed, tube.ahead
    )


def emptied(design: Design, tube: Tube, runs: Flags) -> Tube:
    """With no e in these runs, whatever it had become."""
    new = first(design, len(runs))
    put(new, np.flatnonzero(~runs), take(tube, np.flatnonzero(~runs)))
    new.ahead = np.nan_to_num(tube.ahead)
    return new
