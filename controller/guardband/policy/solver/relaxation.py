"""Bounding a node of the search through one constraint.

The coarse guide says what a bound would come to, and the grid fine enough to prove it is used
only where that closes the node or takes a good share off the gap.
"""

import math
from dataclasses import dataclass, replace

from guardband.model import Array
from guardband.policy.problem import Indices, Mask
from guardband.policy.solver.ceilings import Ceilings
from guardband.policy.solver.guide import Guide, Plan

PLANS_AT_THE_ROOT, PLANS_AT_A_NODE = 10, 3
# Finer levels than this cost more than a split, until splits have failed to help.
FREE_LEVELS = 3


@dataclass(frozen=True, eq=False)
class Node:
    mask: Mask
    bound: float  # no feasible policy of the mask earns more
    prices: tuple[float, ...]  # the Lagrange multipliers to try first
    policy: Indices  # the policy of most reward; until the node is examined, its parent's
    slack: Array | None = None  # that policy's estimated probabilities, less their targets
    wishes: int = 0  # how often its line wanted a finer level than it was allowed
    split: tuple[int, int] | None = None  # a state, and the first action of the second child


class Relaxation:
    def __init__(self, guide: Guide, index: int, span: float) -> None:
        self._guide, self._index, self._span = guide, index, span
        self._ceilings = Ceilings(guide.layout)
        self._plans = PLANS_AT_THE_ROOT

    def apply(self, node: Node, values: Array, cutoff: float | None) -> tuple[Node, Plan | None]:
        """`values` are the node's best without constraints; `cutoff` is the reward to beat."""
        guide, plan = self._guide, None
        if cutoff is not None and guide.can_plan:
            plan, following = self._cheapest_plan(node, values, cutoff)
            prices = list(node.prices)
            prices[self._index] = following
            node = replace(node, prices=tuple(prices))
        if plan is None or plan.probability < guide.target:
            estimate = guide.best_probability(node.mask)
            if estimate < guide.target:
                return self._rule_out(node, estimate), plan
        if plan is None or cutoff is None:
            return node, None
        return self._lower_bound(node, values, plan, cutoff), plan

    def _hope(self, plan: Plan) -> float:
        """The Lagrangian bound, as the guide estimates it."""
        return plan.reward + plan.price * (plan.probability - self._guide.target)

    def _cheapest_plan(self, node: Node, values: Array, cutoff: float) -> tuple[Plan, float]:
        """The plan with the lowest bound among a few prices, and the price to try next."""
        guide, price, plans = self._guide, node.prices[self._index], []
        assert node.slack is not None
        greedy = float(values[guide.constraint.start_state]), guide.target + node.slack[self._index]
        for _ in range(self._plans):
            plans.append(plan := guide.plan(node.mask, values, price))
            price = _next_price(plans, guide.target, greedy)
            price = min(max(price, 1e-6 * self._span), 1e6 * self._span)
            over = self._hope(plan) - cutoff
            to_gain = abs((plan.probability - guide.target) * (price - plan.price))
            if to_gain < 0.1 * abs(over) or over < -self._ceilings.excess(2) * plan.price:
                break
        self._plans = PLANS_AT_A_NODE
        return min(plans, key=self._hope), price

    def _level(self, node: Node, room: float) -> int | None:
        level = self._ceilings.level_for(0.8 * room)
        return level if level <= min(FREE_LEVELS + node.wishes, self._ceilings.top) else None

    def _rule_out(self, node: Node, estimate: float) -> Node:
        guide, ceilings = self._guide, self._ceilings
        level, target = self._level(node, guide.target - estimate), guide.constraint.target
        if level is None:
            return replace(node, wishes=node.wishes + 1)
        upper = ceilings.probability(node.mask, level, target)
        if upper >= target:
            ceilings.observe(level, upper - estimate - guide.bias)
            return node
        ceilings.observe(level, 0.9 * ceilings.excess(level))
        return replace(node, bound=-math.inf)

    def _lower_bound(self, node: Node, values: Array, plan: Plan, cutoff: float) -> Node:
        over = self._hope(plan) - cutoff
        room = max(-over, over / 2)
        if over + room > 0.8 * (node.bound - cutoff):
            return node
        level = self._level(node, room / plan.price)
        if level is None:
            return replace(node, wishes=node.wishes + 1)
        bound = self._ceilings.reward(node.mask, values, plan.price, level)
        self._ceilings.observe(level, (bound - self._hope(plan)) / plan.price)
        return replace(node, bound=min(node.bound, bound))


def _next_price(plans: list[Plan], target: float, greedy: tuple[float, float]) -> float:
    """Kelley's cutting plane: where the plans on each side of the target are worth the same.

    `greedy` is the reward and probability of the plan at a price of zero.
    """
    short = [plan for plan in plans if plan.probability < target]
    if len(short) == len(plans):
        return float(plans[-1].price * 0.6 * 2 ** len(plans))
    safe = min((plan for plan in plans if plan not in short), key=lambda plan: plan.price)
    bold = max(short, key=lambda plan: plan.price, default=None)
    reward, probability = (bold.reward, bold.probability) if bold else greedy
    crossing = (reward - safe.reward) / max(safe.probability - probability, 1e-12)
    return min(max(crossing, safe.price / 10), safe.price)
