"""The restriction to policies whose action only rises, or only falls, with the state."""

import numpy as np

from guardband.model import Array
from guardband.policy.problem import Indices, Mask, Monotone


class Order:
    """With `direction` None, every policy is in order."""

    def __init__(self, direction: Monotone | None) -> None:
        self._any = direction is None
        self._rising = slice(None, None, -1 if direction == "decreasing" else 1)

    def breaks(self, policy: Indices) -> Mask:
        """The states that are out of order with some other state."""
        rising = policy[self._rising]
        too_low = rising < np.maximum.accumulate(rising)
        too_high = rising > np.minimum.accumulate(rising[::-1])[::-1]
        broken: Mask = (too_low | too_high)[self._rising] & (not self._any)
        return broken

    def narrow(self, mask: Mask) -> Mask | None:
        """The actions that some policy in order takes, or None if there is no such policy."""
        if self._any:
            return mask
        narrowed = mask.copy()
        for view in (narrowed[self._rising], narrowed[self._rising][::-1, ::-1]):
            floor = 0
            for row in view:
                row[:floor] = False
                floor = int(row.argmax())
        return narrowed if narrowed.any(axis=1).all() else None

    def nearest(self, policy: Indices, mask: Mask, weights: Array) -> Indices:
        """The policy in order that agrees with this one on the most weight. `mask` is narrowed."""
        if not self.breaks(policy).any():
            return policy
        agreement = (policy[:, None] == np.arange(mask.shape[1])) * weights[:, None]
        scores = np.where(mask, agreement, -np.inf)[self._rising].copy()
        for state in range(1, len(scores)):
            scores[state] += np.maximum.accumulate(scores[state - 1])
        ordered, most = np.empty_like(policy), mask.shape[1] - 1
        for state in reversed(range(len(scores))):
            ordered[state] = most = int(scores[state, : most + 1].argmax())
        return ordered[self._rising].copy()
