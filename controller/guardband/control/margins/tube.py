"""The split x̂ = μ + e, after Hewing, Wabersich and Zeilinger's indirect feedback.

    next e = (A + B K) e + correction,    next Σ = (A + B K) Σ (A + B K)' + its covariance.

e follows its gain whatever the command, so its spread Σ is known. All else, saturation included,
lands in μ, which the plan steers.
"""

import numpy as np

from guardband.control.estimate.estimator import Sensed
from guardband.control.state import Tube
from guardband.design.offline import Design
from guardband.model import Array
from guardband.model.linear import times


def first(design: Design, runs: int) -> Tube:
    gains = np.tile(design.feedback, (runs, 1, 1, 1))
    copies, _, size = design.feedback.shape
    e, covariance = np.zeros((runs, copies, size)), np.zeros((runs, copies, size, size))
    return Tube(e, covariance, gains, np.zeros((runs, design.model.n)))


def advanced(design: Design, tube: Tube, transition: Array, ahead: Array, sensed: Sensed) -> Tube:
    """A tick later, when x̂ has become `ahead`.

    A correction that is much wider than noise comes from finding the state. It is news that the
    plan can use, so e takes only a share of it and the rest goes to μ.
    """
    n, size = design.model.n, tube.e.shape[2]
    driven = transition[:, None, :, :size] + transition[:, None, :, size:-1] @ tube.gains
    closed = np.concatenate([driven, tube.gains], axis=2)
    carry = design.noise.carry[:n]
    correction, root = sensed.correction @ carry.T, carry @ sensed.root
    added, value = root @ root.mT, design.lqr.P[:n, :n]
    usual = design.tuning.noise_like_correction * design.noise_cost * sensed.waited
    share = np.sqrt(usual / np.maximum((added * value).sum((-2, -1)), usual))
    e, covariance = times(closed, tube.e), closed @ tube.covariance @ closed.mT
    e[:, :, :n] += (share[:, None] * correction)[:, None]
    covariance[:, :, :n, :n] += (share[:, None, None] ** 2 * added)[:, None]
    return Tube(e, covariance, tube.gains, ahead)


def shrunk(tube: Tube, factor: Array) -> Tube:
    """With each run's e scaled by this factor, and the rest of it handed to μ."""
    scale = factor[:, None, None]
    return Tube(
        tube.e * scale, tube.covariance * (scale * scale)[..., None], tube.gains, tube.ahead
    )
