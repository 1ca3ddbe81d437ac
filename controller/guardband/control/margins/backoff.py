"""Each limit's back-off along the plan, from the noise and from what is not known of θ.

    variance at checkpoint k = h Σ_k h' + h S_k P_θ S_k' h'

Σ_k holds e, the filter's error, and the noise and forecast errors to come. S_k is the closed
loop's sensitivity to θ. The same formula for the feedback on e gives each input's reserve.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.signals.outlook import Asked
from guardband.control.state import Runs, State, Tube
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.propagation import Propagation
from guardband.model import Array, Flags


@dataclass(slots=True)
class Uncertainty:
    """What each run does not know, as far as that does not depend on its plan.

    Rows are those of `Propagation`: the limits at each checkpoint, then the inputs.
    """

    from_e: Array  # each row's variance from e
    from_noise: (
        Array  # each row's, from the filter's error, the stated noise to come and the forecasts
    )
    widening: Array  # [checkpoint, limit]: the feedback on the margin, in σ of those two
    noise_scale: Array  # the noise's width, over the stated one
    sensitivity: Array  # [parameter, row]: S for the error that θ has already made in the estimate
    unlearned: Array  # the regressors' difference from the instruments
    covariance: Array  # P_θ


@dataclass(frozen=True, slots=True)
class Backoff:
    """[run, checkpoint, limit]. The first three are its causes."""

    noise: Array
    parameters: Array
    adaptive: Array
    firm: Array  # the part of `parameters` that no reading can close in time: the next step's own
    sigma: Array  # the spread that they allow for
    input_sigma: Array  # [run, point, input]: that of the feedback on e


class Margins:
    """The tables of one set of matrices, applied to any runs."""

    def __init__(
        self, design: Design, linearisation: Linearisation, tables: Propagation, unavoidable: Array
    ) -> None:
        self._design, self._tables, self._unavoidable = design, tables, unavoidable
        self._shape, self._count = unavoidable.shape, unavoidable.size
        self._excursions = tables.from_e.reshape(-1, len(tables.steady))
        self._A, settled = linearisation.filtered.A, linearisation.filter.steady.P
        self._once_settled = tables.future + _variance(settled, tables.from_error)

    def uncertainty(
        self,
        state: State,
        runs: Runs,
        tube: Tube,
        transition: Array,
        asked: Asked,
        widening: Array,
        scale: Array,
    ) -> Uncertainty:
        """For these runs of the state. The other arguments are theirs already."""
        tables, estimate, unsettled = self._tables, state.estimate, ~state.estimate.steady[runs]
        from_noise = np.repeat(self._once_settled[None], len(scale), 0)
        if unsettled.any():
            P = estimate.P[runs][unsettled]
            from_noise[unsettled] = tables.future + _variance(P, tables.from_error)
        from_noise[:, : self._count] += (asked.g_variance + np.zeros(self._shape)).reshape(
            len(asked.g_variance), -1
        )
        for index in np.flatnonzero(asked.deviations.any((0, 1))):
            response = asked.deviations[:, :, index, None] * tables.from_disturbances[index]
            from_noise += _variance(self._design.forecast_correlations[index], response)
        V, sensitivity = estimate.sensitivity[runs, :, 0], np.zeros((len(scale), 1, 1))
        if not self._design.filter.exact or V.any():
            # The tables move that error by their own A. What θ adds to A is a push that lasts.
            push = (transition[:, :, : V.shape[1]] - self._A) @ V
            sensitivity = V.mT @ tables.from_error + push.mT @ tables.from_push
        from_e = _variance(tube.covariance, tables.from_e).sum(1)
        unlearned = estimate.regressors[runs] - estimate.instruments[runs]
        covariance = state.learned.covariance[runs]
        return Uncertainty(from_e, from_noise, widening, scale, sensitivity, unlearned, covariance)

    def surprises(self, tube: Tube, unknown: Uncertainty, margins: Array) -> tuple[Flags, Flags]:
        """The runs whose e carries some row further than noise does, and those plainly outside.

        The second goes by the stated noise, which a wrong model cannot inflate.
        """
        tuning, variance = self._design.tuning, unknown.from_noise + unknown.from_e
        sigma = np.sqrt(np.maximum(variance, self._tables.steady))
        excursion = np.abs(tube.e.reshape(len(sigma), -1) @ self._excursions)
        wild = excursion > tuning.noise_like_excursion * unknown.noise_scale[:, None] * sigma
        outside = margins < -tuning.plainly_outside * sigma[:, : self._shape[1]]
        return np.asarray(wild.any(1)), np.asarray(outside.any(1))

    def along(self, unknown: Uncertainty, regressors: Array, z: Array) -> Backoff:
        """For a plan with these regressors in each interval."""
        count, runs = self._count, len(regressors)
        from_theta, passed_on = np.zeros(unknown.from_noise.shape), np.zeros((runs, 1, 1))
        if unknown.covariance.any():
            # P_θ has closed along the instruments, so a plan that stays at rest must lie on them.
            regressors = regressors - unknown.unlearned[:, None]
            S = (regressors.transpose(2, 0, 1) @ self._tables.from_regressors).swapaxes(0, 1)
            S = self._design.parameters.owners.T @ S if self._design.model.stated.equations else S
            S = S + unknown.sensitivity
            from_theta = _variance(unknown.covariance, S)
            # What is yet to be learned will move the plan, and may do so past the limit.
            R = (S[:, :, :count].reshape(*S.shape[:2], *self._shape) * self._unavoidable).sum(2)
            passed_on = (
                self._design.tuning.learned_at_once * _variance(unknown.covariance, R)[:, None]
            )
        variance = (unknown.from_noise + unknown.from_e)[:, :count].reshape(runs, *self._shape)
        own = variance + from_theta[:, :count].reshape(variance.shape)
        noise, sigma, firm = np.sqrt(variance), np.sqrt(own + passed_on), np.zeros(own.shape)
        firm[:, 0] = z[0] * (np.sqrt(own[:, 0]) - noise[:, 0])
        # The plan knows what e will do to the inputs, so they need no reserve for it.
        inputs = unknown.from_noise[:, count:] * unknown.noise_scale[:, None] ** 2
        inputs = np.sqrt(inputs + from_theta[:, count:]).reshape(runs, -1, self._design.model.m)
        return Backoff(
            z * noise,
            z * (sigma - noise),
            unknown.widening * noise,
            firm,
            sigma * unknown.noise_scale[:, None, None],
            inputs,
        )


def _variance(covariance: Array, columns: Array) -> Array:
    """That of each column's product with a vector that has this covariance."""
    return np.asarray(np.maximum(np.einsum("...ij,...ij->...j", covariance @ columns, columns), 0))
