"""What the filter gives up believing when the readings disagree with it."""

from dataclasses import replace

import numpy as np

from guardband.control.estimate.change_detector import Alarm
from guardband.control.estimate.start import Guess, expected, restarted
from guardband.control.state import Estimate, Learned
from guardband.design.kalman import correction
from guardband.design.offline import Design
from guardband.model import Array, Flags
from guardband.model.linear import times


def likeliest_loads(design: Design, M: Array, innovation: Array) -> Array:
    """Those that explain this mean innovation, if loads are shaped like the noise."""
    found = design.parameters
    unit = np.sqrt(np.diag(design.filter.W))[found.loaded]
    return _likeliest(M[:, :, found.terms :], unit, innovation)


def _likeliest(M: Array, sigma: Array, innovation: Array) -> Array:
    inverse = np.asarray(np.linalg.pinv(M * sigma, 1e-3), float)
    return np.asarray(sigma * times(inverse, innovation))


def after_change(
    design: Design, prior: Estimate, learned: Learned, M: Array, alarm: Alarm
) -> tuple[Estimate, Learned]:
    """The plant is drawn from the prior again, as from the start of the alarm's window.

    All that is kept is what θ adds to each state's rate just now, give or take the change that the
    alarm shows. Keeping θ itself would let it walk further off with each alarm. A load has no
    stated size, so its prior is that change.
    """
    runs, found, tuning = np.flatnonzero(alarm.change), design.parameters, design.tuning
    window, theta = alarm.window[runs] + 1, learned.theta[runs]
    M, innovation = M[runs, :, window], alarm.innovation[runs]
    loads = likeliest_loads(design, M, innovation)
    change = np.pad(tuning.change_size * loads, ((0, 0), (found.terms, 0)))
    # A term may have changed by far more than its prior allows, if that is within its range.
    terms = _likeliest(M, np.sqrt(design.prior), innovation)
    least, most = design.theta_range
    terms = np.where((terms > np.minimum(least, -1)) & (terms < most), terms, 0)
    sigma = np.sqrt(design.prior + change**2 + terms**2 + (tuning.recurrence * theta) ** 2)
    in_noise = found.effects(prior.regressors[runs]) / np.sqrt(np.diag(design.filter.W))[:, None]
    rates = in_noise[:, found.loaded]
    # The likeliest θ for given rates, and a root of the covariance that is left.
    blame = sigma[:, :, None] * np.linalg.pinv(rates * sigma[:, None], 1e-12)
    unexplained = (np.eye(len(found)) - blame @ rates) * sigma[:, None]
    root = np.concatenate([unexplained, blame @ (rates * change[:, None])], axis=2)
    reopened = Learned(learned.theta.copy(), learned.covariance.copy(), learned.noise_level)
    reopened.theta[runs], reopened.covariance[runs] = times(blame @ rates, theta), root @ root.mT

    # The old θ's error stays in the state. And just when the change began is not known, so neither
    # is how far it has moved the state.
    V, P = prior.sensitivity.copy(), prior.P * np.ones((len(prior.x), 1, 1))
    before, since = V[runs, :, 0], V[runs, :, window]
    P[runs] += before @ learned.covariance[runs] @ before.mT
    P[runs] += tuning.onset_doubt * since @ reopened.covariance[runs] @ since.mT
    V[runs, :, 0] = since
    changed = alarm.change[:, None]
    recent, followed = (
        np.where(changed, 0, prior.recent),
        np.where(changed, prior.regressors, prior.followed),
    )
    return replace(prior, P=P, sensitivity=V, recent=recent, followed=followed), reopened


def after_jump(
    design: Design,
    prior: Estimate,
    runs: Flags,
    y: Array,
    whiten: Array,
    innovation: Array,
    afresh: Guess,
) -> Estimate:
    """Any state may have jumped, so each variance grows until the innovation is typical."""
    C, spread = design.model.C, np.diag(np.diag(design.filter.prior))
    typical = (whiten @ C @ spread @ C.T @ whiten.mT).diagonal(0, -2, -1)
    growth = np.where(runs, (innovation**2 / (typical + 1e-300)).max(1), 0)
    prior = replace(prior, P=prior.P + growth[:, None, None] * spread)
    if not (hopeless := growth > design.tuning.vaguest).any():
        return prior
    gain = correction(afresh.P, C, design.filter.V).gain
    return restarted(
        prior, hopeless, Guess(afresh.x + (y - expected(design, afresh.x)[0]) @ gain.T, afresh.P)
    )
