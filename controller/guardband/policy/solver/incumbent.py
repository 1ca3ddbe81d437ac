"""The best certified policy so far, and the local search that finds better ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from guardband.model import Array
from guardband.policy.problem import Indices, Mask
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.guide import CERTAIN, make_guide
from guardband.policy.solver.moments import NormalGuide
from guardband.policy.solver.monotone import Order

# Multiplications to spend on certifying a policy that only looks promising.
MODEST_WORK = 1e9
# How far above its target a climb keeps each estimated probability, stage by stage.
MARGINS = (4e-3, 1e-3, 2e-4)
PRICES_TRIED = 12
TRIES_A_MOVE = 12
PAIRED_FLIPS = 400


@dataclass(frozen=True, eq=False)
class Certified:
    policy: Indices
    value: float
    refinements: list[Refinement]


@dataclass(frozen=True, eq=False)
class _Trial:
    policy: Indices
    value: float
    slack: Array  # each constraint's score, less the score wanted

    @property
    def shortfall(self) -> float:
        return float(np.maximum(-self.slack, 0).sum())


class Incumbent:
    def __init__(self, chain: Chain, mask: Mask, order: Order) -> None:
        self.chain, self._mask, self._order = chain, mask, order
        self._problem = problem = chain.problem
        self.best: Certified | None = None
        self._verdicts: dict[bytes, tuple[bool | None, float]] = {}  # with the work allowed
        self._cheapest = [chain.best(mask, -each.cost)[0] for each in problem.constraints]
        self.guides = self._guides(self._cheapest)

    def _guides(self, typical: list[Indices]) -> list[NormalGuide]:
        pairs = zip(self._problem.constraints, typical, strict=True)
        return [make_guide(self.chain, each, self._mask, policy) for each, policy in pairs]

    @property
    def value(self) -> float:
        return self.best.value if self.best else -math.inf

    def certify(self, policy: Indices, work: float = MODEST_WORK) -> bool | None:
        """Whether the policy meets every constraint, if the bounds can tell. The best is kept."""
        key = policy.astype(np.int8).tobytes()
        verdict, tried = self._verdicts.get(key, (None, 0.0))
        if verdict is not None or work <= tried:
            return verdict
        verdict, refinements = True, []
        for constraint in self._problem.constraints:
            refinements.append(Refinement(self.chain, constraint, policy))
            bracket = refinements[-1].narrow(work=work, decide=True)
            if bracket.upper < constraint.target:
                verdict = False
                break
            if bracket.lower < constraint.target:
                verdict = None
        value = self.chain.value(policy)
        if verdict and value > self.value and not self._order.breaks(policy).any():
            self.best = Certified(policy, value, refinements)
        self._verdicts[key] = verdict, work
        return verdict

    def in_order(self, policy: Indices) -> Indices:
        if not self._order.breaks(policy).any():
            return policy
        weights = self.chain.occupancy(policy, self._problem.initial_state)
        return self._order.nearest(policy, self._mask, weights + 1e-12)

    def start(self, greedy: Indices) -> None:
        """Try the optima of reward - μ cost, and climb from the most promising of them."""
        hopeful = self._trial(greedy).slack.min(initial=1) > -0.3
        if hopeful and not self._order.breaks(greedy).any() and self.certify(greedy):
            return
        trials = self._priced_optima()
        trials.sort(key=lambda trial: (trial.shortfall, -trial.value))
        for trial in trials:  # so that a stop soon after has something to keep
            if not trial.shortfall and self.certify(trial.policy):
                break
        first = self._climb(trials[0].policy, MARGINS[0])
        self.guides = self._guides([first.policy] * len(self.guides))
        self.improve(first.policy)
        if not self.best and not trials[0].shortfall:
            safest = max(trials, key=lambda trial: trial.slack.min(initial=1))
            self.certify(safest.policy, 50 * MODEST_WORK)
        for trial in [trial for trial in trials[1:] if trial.shortfall][:1]:
            self.improve(trial.policy)

    def _priced_optima(self) -> list[_Trial]:
        problem, mask = self._problem, self._mask

        def scaled(table: Array) -> Array:
            return np.asarray(table / (np.ptp(table[mask]) or 1))

        reward = scaled(problem.reward)
        cost = sum((scaled(each.cost) for each in problem.constraints), 0 * reward)
        trials: dict[bytes, _Trial] = {}

        def tried(policy: Indices) -> _Trial:
            policy = self.in_order(policy)
            if (key := policy.tobytes()) not in trials:
                trials[key] = self._trial(policy, MARGINS[0])
            return trials[key]

        for policy in self._cheapest:
            tried(policy)
        low, high = 1e-3, 1e3
        for _ in range(PRICES_TRIED):
            self.chain.pause()
            price = math.sqrt(low * high)
            policy, _ = self.chain.best(mask, reward - price * cost, policy)
            low, high = (price, high) if tried(policy).shortfall else (low, price)
        return list(trials.values())

    def _calibrate(self, certified: Certified) -> None:
        for guide, refinement in zip(self.guides, certified.refinements, strict=True):
            bracket = refinement.narrow(2e-3, MODEST_WORK / 4, decide=False)
            if bracket.width <= 2e-3 and bracket.lower < guide.constraint.target + 0.02:
                bias = bracket.middle - guide.probability(certified.policy)
                guide.bias = min(max(bias, -0.02), 0.02)

    def _trial(self, policy: Indices, margin: float = 0.0) -> _Trial:
        # A margin must not ask for more than certainty.
        goals = [min(g.target + margin, 1 - g.constraint.risk / 2) for g in self.guides]
        wanted = ndtri(np.clip(goals, 0, 1)).clip(-CERTAIN, CERTAIN)
        slack = np.array([guide.score(policy) for guide in self.guides]) - wanted
        return _Trial(policy, self.chain.value(policy), slack)

    def improve(self, policy: Indices) -> None:
        """Climb by changing one or two states, ever closer to the constraints."""
        for stage, margin in enumerate(MARGINS):
            trial = self._climb(policy, margin)
            policy, before = trial.policy, self.best
            if not trial.shortfall and trial.value > self.value:
                self.certify(policy, MODEST_WORK * 4**stage)
            if self.best and self.best is not before:
                self._calibrate(self.best)

    def _climb(self, policy: Indices, margin: float) -> _Trial:
        trial = self._trial(policy, margin)
        while better := self._move(trial, margin):
            trial = better
        return trial

    def _move(self, trial: _Trial, margin: float) -> _Trial | None:
        for policy in self._neighbours(trial):
            if not trial.shortfall and self.chain.value(policy) <= trial.value:
                continue
            tried = self._trial(policy, margin)
            if tried.shortfall <= max(0, 0.99 * trial.shortfall - 1e-6):
                return tried
        return None

    def _gains(self, policy: Indices) -> Array:
        return self.chain.gains(policy, self._problem.reward, self._problem.initial_state)

    def _neighbours(self, trial: _Trial) -> Iterator[Indices]:
        """The changes that promise most, best first."""
        policy = trial.policy
        states, actions = np.nonzero(self._mask & ~self.chain.mask_of(policy))
        gains = self._gains(policy)[states, actions]
        effects = np.array([guide.effects(policy)[states, actions] for guide in self.guides])
        effects = effects.reshape(len(self.guides), len(states))
        if trial.shortfall:
            mended = trial.shortfall - np.maximum(-trial.slack[:, None] - effects, 0).sum(axis=0)
            useful = np.flatnonzero(mended > 0.02 * trial.shortfall)
            moves = useful[np.argsort(-gains[useful] / mended[useful])][:, None]
        else:
            moves = _best_pairs(states, gains, effects, trial.slack, 1e-9 * abs(trial.value))
        tries = 0
        for move in moves[: 20 * TRIES_A_MOVE]:
            changed = policy.copy()
            changed[states[move]] = actions[move]
            if not self._order.breaks(changed).any():
                yield changed
                if (tries := tries + 1) == TRIES_A_MOVE:
                    return

    def polish(self) -> None:
        """Take the gains too small for the search to care about, in rarely visited states."""
        while self.best:
            before, policy = self.best, self.best.policy
            gains = np.where(self._mask, self._gains(policy), 0)
            small = (gains > 0) & (gains <= 1e-5 * abs(before.value))
            changed = np.where(small.any(axis=1), (gains * small).argmax(axis=1), policy)
            if small.any() and not self._order.breaks(changed).any():
                self.certify(changed)
            if self.best is before:
                return


def _best_pairs(
    states: Indices, gains: Array, effects: Array, slack: Array, least_gain: float
) -> Indices:
    """Pairs of flips that should gain and still fit. A flip paired with itself stands alone."""
    useful = np.flatnonzero((gains > 0) | (effects > 0).any(axis=0))
    useful = useful[np.argsort(-abs(gains[useful]))[:PAIRED_FLIPS]]
    first, second = (useful[side] for side in np.triu_indices(len(useful)))
    both = first != second
    gain = gains[first] + both * gains[second]
    fit = (slack[:, None] + effects[:, first] + both * effects[:, second] >= 0).all(axis=0)
    good = np.flatnonzero(fit & (gain > least_gain) & (~both | (states[first] != states[second])))
    return np.column_stack([first, second])[good[np.argsort(-gain[good])]]
