"""The one test of whether the readings are surprising, and of what a surprise means.

The whitened innovations are averaged over a few windows, and each average is judged against its
own usual width. That width is also what the law knows of noise that is wider, or more coloured,
than stated.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.state import Estimate, Learned
from guardband.design.offline import Design
from guardband.model import Array, Counts, Flags


@dataclass(frozen=True, slots=True)
class Alarm:
    """For each run, at most one of three causes."""

    outlier: Flags  # a lone wild reading from a noisy sensor, which is ignored
    jump: Flags  # of the state, which teaches nothing about the plant
    change: Flags  # of θ
    window: Counts  # the one that shows it best
    output: Counts
    innovation: Array  # [output]: the mean whitened innovation over that window


class ChangeDetector:
    """It keeps nothing itself: the trends are in the estimate, and their widths are learned."""

    def __init__(self, design: Design) -> None:
        self._tuning, self._exact = design.tuning, design.filter.exact
        windows = np.array(design.tuning.windows, float)[:, None]
        self.fade = 1 - 1 / windows
        self._weight = np.sqrt(1 - self.fade**2)
        self._to_mean = (1 - self.fade) / self._weight
        self._rate = 1 / (design.tuning.noise_memory * windows)
        # Slower noise is a load to the loop, and is learned as one.
        self._felt = int(np.count_nonzero(windows <= 2 * design.response_steps)) or 1

    def noise(self, level: Array) -> Array:
        """The variance of each output's innovation as the loop feels it, over the stated one."""
        chance, real = self._tuning.noise_dead_band
        widest = level[:, : self._felt].max(1)
        share = np.minimum(np.maximum((widest - chance) / (real - chance), 0), 1)
        return np.asarray(1 + (widest - 1) * share)

    def watch(
        self, prior: Estimate, learned: Learned, residual: Array, seen: Flags
    ) -> Alarm | None:
        """Take in a tick's innovation, and write the detector's fields of the two records."""
        tuning, level, read = self._tuning, learned.noise_level, seen[:, None]
        trends = np.where(
            read, self.fade * prior.trends + self._weight * residual[:, None], prior.trends
        )
        usual = np.maximum.accumulate(np.maximum(level, 1), axis=1)
        evidence, heard = np.where(read, trends**2 / usual, 0), seen.any(1)
        alarm = (
            self._classify(prior, usual, trends, evidence)
            if evidence.max() > tuning.gate**2
            else None
        )
        if alarm:
            sudden = alarm.outlier | alarm.jump
            trends[sudden, 1:] = prior.trends[sudden, 1:]
        # A surprise counts only up to the gate, so that one gust is not taken for wider noise.
        square = np.minimum(trends**2, tuning.gate**2 * usual)
        level = np.where(read, level + self._rate * (square - level), level)
        doubted, since_alarm = prior.doubted & ~heard, prior.since_alarm + heard
        if alarm:
            # Alarm after alarm means that no θ explains the readings, so they are wider noise.
            again = alarm.change & (prior.since_alarm < tuning.relapse)
            wild = again[:, None, None] & (evidence > tuning.gate**2)
            level = np.where(wild, tuning.relapse_noise * usual, level)
            trends[alarm.jump | alarm.change] = since_alarm[alarm.jump | alarm.change] = 0
            doubted |= alarm.outlier
        prior.trends, prior.doubted, prior.since_alarm = trends, doubted, since_alarm
        learned.noise_level = level
        return alarm

    def _classify(self, prior: Estimate, usual: Array, trends: Array, evidence: Array) -> Alarm:
        tuning, runs = self._tuning, np.arange(len(trends))
        surprised, window = evidence.max((1, 2)) > tuning.gate**2, evidence.max(2).argmax(1)
        # A wild reading that ends a growing trend shows better in that trend's window.
        sudden = surprised & (window == 0)
        outlier = sudden & ~prior.doubted & (not self._exact)
        jump = sudden & ~outlier & (prior.since_alarm >= tuning.relapse)
        change = surprised & ~outlier & ~jump
        mean = (trends * self._to_mean)[runs, window]
        return Alarm(outlier, jump, change, window, evidence[runs, window].argmax(1), mean)

    def creep(self, prior: Estimate, learned: Learned) -> Array | None:
        """The mean innovation over the longest window, where it shows a load that keeps moving."""
        usual = np.maximum(learned.noise_level.max(1), 1)
        creeping = prior.trends[:, -1] ** 2 > self._tuning.creep**2 * usual
        return (
            np.where(creeping, prior.trends[:, -1] * self._to_mean[-1], 0)
            if creeping.any()
            else None
        )
