"""The regressors along which θ is learned.

Under feedback, the input echoes the noise and answers each load. Least squares on the true
regressors would take that for a weaker plant, more so with every hour. So θ is learned only from
moves that noise does not explain, and that are quicker than the answer to a load that creeps.
"""

from dataclasses import replace

import numpy as np

from guardband.control.state import Estimate
from guardband.design.offline import Design
from guardband.design.spread import Spread
from guardband.model import Array
from guardband.model.linear import variances


class Instruments:
    """Each follows its regressor with a backlash, and stands still while the plant does."""

    def __init__(self, design: Design) -> None:
        model, found, gain = design.model, design.parameters, design.feedback[0]
        held, newer = np.split(
            found.regressors[:, : model.n + 2 * model.m], [model.n + model.m], axis=1
        )
        covariance = Spread.of(model, design.noise, gain).covariance
        covariance = covariance + model.held_weight(design.noise.in_transit)
        own, effect = design.tuning.backlash
        self._echo = own * np.sqrt(variances(held + newer @ gain, covariance))
        # An echo whose effect dwarfs the noise cannot be biased by it.
        self._backlash = np.minimum(self._echo, effect / (design.effect_in_noise + 1e-300))
        self._is_load = found.owners[:, found.terms :].any(1)
        self._effect = np.where(self._is_load, 0, design.effect_in_noise)
        self._response_steps, self._least_move = design.response_steps, design.tuning.least_move

    def followed(self, last: Estimate, regressors: Array, noise_scale: Array) -> Estimate:
        """The estimate with this step's regressors taken in."""
        play, departure = self._backlash * noise_scale[:, None], regressors - last.recent
        size, moved = (np.abs(each) * self._effect for each in (last.recent, departure))
        # A manoeuvre begins with a marked move, and lasts while some regressor keeps its heading.
        heading = np.where((np.abs(departure) > play) & ~self._is_load, np.sign(departure), 0)
        marked = (moved > self._least_move * size.max(1, initial=0)[:, None]) & (heading != 0)
        heading = np.where(marked.any(1, keepdims=True) | (heading == last.heading), heading, 0)
        moving = heading.any(1, keepdims=True)
        slack = np.where(moving, play, self._echo * noise_scale[:, None])
        followed = np.minimum(np.maximum(last.followed, regressors - slack), regressors + slack)
        recent = last.recent + departure / self._response_steps
        return replace(
            last,
            regressors=np.where(moving | self._is_load, regressors, recent),
            recent=recent,
            heading=heading,
            followed=followed,
            instruments=np.where(np.abs(followed) > play, followed, 0),
        )
