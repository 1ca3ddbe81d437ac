"""Best-first branch and bound over masks of actions."""

import heapq
import itertools
import math
from dataclasses import replace

import numpy as np

from guardband.model import Array
from guardband.policy.problem import Mask
from guardband.policy.solution import Progress, relative_gap
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.guide import Guide, Plan
from guardband.policy.solver.incumbent import Incumbent
from guardband.policy.solver.moments import ceiling
from guardband.policy.solver.monotone import Order
from guardband.policy.solver.relaxation import Node, Relaxation

# A policy within this share of the upper bound is optimal.
OPTIMALITY_GAP = 1e-6
# A policy estimated to miss by less than this may yet be feasible.
NEAR_MISS = 2e-3
# Fewer discounted visits than this are no reason to split a state.
LEAST_MIXING = 1e-3
# Open nodes times the size of a mask, at most.
MAX_OPEN_BYTES = 400_000_000


class Search:
    def __init__(self, chain: Chain, mask: Mask, order: Order) -> None:
        self._chain, self._problem, self._order = chain, chain.problem, order
        self.incumbent = Incumbent(chain, mask, order)
        self.nodes = 0
        start, reward = self._problem.initial_state, self._problem.reward
        policy, values = chain.best(mask, reward)
        most, least = float(values[start]), -float(chain.best(mask, -reward)[1][start])
        self._span = max(most - least, 1e-9 * abs(most)) or 1.0
        self._floor = least - 1e-3 * self._span
        self._relaxations: dict[int, Relaxation] = {}
        self._settled = -math.inf  # the highest bound of a node closed within the gap
        self._unjudged = -math.inf  # and of one that the finest grid could not judge
        self._arrivals = itertools.count()
        self._open: list[tuple[float, int, Node]] = []
        self._most_open = MAX_OPEN_BYTES // (9 * mask.size + 1000)
        self._push(Node(mask, most, (self._span,) * len(self._problem.constraints), policy))

    @property
    def upper_bound(self) -> float:
        return max(self._waiting, self._settled, self._unjudged, self.incumbent.value)

    @property
    def progress(self) -> Progress:
        best = self.incumbent.best
        return Progress(best.value if best else None, self.upper_bound, self.nodes)

    @property
    def proved(self) -> bool:
        """The incumbent is optimal, or if there is none, no policy is feasible."""
        return self.upper_bound <= self._cutoff

    @property
    def stuck(self) -> bool:
        return self._unjudged > self._cutoff

    @property
    def _waiting(self) -> float:
        return -self._open[0][0] if self._open else -math.inf

    @property
    def _cutoff(self) -> float:
        value = self.incumbent.value
        gap = OPTIMALITY_GAP * min(abs(value), self._span) + 1e-13 * self._span
        return max(value + gap, self._floor)

    def run(self, most_nodes: float = math.inf, gap: float = 0.0) -> None:
        """Search until nothing is open. If the chain's pause stops it, the bounds so far hold."""
        self.incumbent.start(self._open[0][2].policy)
        while self._waiting > self._cutoff and self.nodes < most_nodes:
            reached = relative_gap(self.progress.value, self.upper_bound)
            if (reached is not None and reached <= gap) or len(self._open) > self._most_open:
                break
            self._chain.pause()
            # The node stays on the heap, and in the upper bound, until its successors are known.
            node = self._open[0][2]
            successors = self._children(node) if node.split else self._examine(node)
            heapq.heappop(self._open)
            for successor in successors:
                self._push(successor)
        self.incumbent.polish()

    def _push(self, node: Node) -> None:
        if node.bound > self._cutoff:
            # Among equals the newest goes first, which reaches whole policies soonest.
            heapq.heappush(self._open, (-node.bound, -next(self._arrivals), node))
        elif node.bound > self._floor:
            self._settled = max(self._settled, node.bound)

    def _children(self, node: Node) -> list[Node]:
        assert node.split is not None
        state, action = node.split
        children = []
        for banned in (slice(action, None), slice(action)):
            mask = node.mask.copy()
            mask[state, banned] = False
            if (narrowed := self._order.narrow(mask)) is not None:
                children.append(replace(node, mask=narrowed, split=None))
        return children

    def _examine(self, node: Node) -> list[Node]:
        """The node with a lower bound and a place to split, or nothing if it holds no policy."""
        self.nodes += 1
        incumbent = self.incumbent
        policy, values = self._chain.best(node.mask, self._problem.reward, node.policy)
        bound = min(node.bound, float(values[self._problem.initial_state]))
        if bound <= self._cutoff:
            return [replace(node, bound=bound)]
        slack = node.slack
        if slack is None or not np.array_equal(policy, node.policy):
            slack = np.array([each.probability(policy) - each.target for each in incumbent.guides])
        node = replace(node, bound=bound, policy=policy, slack=slack)
        in_order = not self._order.breaks(policy).any()
        if slack.min(initial=1) > -NEAR_MISS and in_order and incumbent.certify(policy):
            incumbent.improve(policy)
            return [node]
        plan = None
        for index in np.argsort(slack)[: np.count_nonzero(slack < 0)]:
            node, planned = self._relax(node, int(index), values)
            plan = plan or planned
            if node.bound <= self._cutoff:
                return [node]
        if plan:
            self._follow(node, plan)
        split = (plan and _mixed_split(plan)) or self._plain_split(node, slack)
        return [replace(node, split=split)] if split else self._judge_alone(node)

    def _relax(self, node: Node, index: int, values: Array) -> tuple[Node, Plan | None]:
        guide = self.incumbent.guides[index]
        if ceiling(self._chain, guide.constraint, node.mask, node.policy) < guide.constraint.target:
            return replace(node, bound=-math.inf), None
        if not isinstance(guide, Guide):
            return node, None
        if index not in self._relaxations:
            self._relaxations[index] = Relaxation(guide, index, self._span)
        cutoff = self._cutoff if self.incumbent.best else None
        return self._relaxations[index].apply(node, values, cutoff)

    def _follow(self, node: Node, plan: Plan) -> None:
        """Now and then, climb from the actions that the plan uses most."""
        if self.nodes % 128 == 0 or self.nodes in (1, 4, 16, 32, 64):
            policy = np.where(plan.usage.any(axis=1), plan.usage.argmax(axis=1), node.policy)
            self.incumbent.improve(self.incumbent.in_order(policy))

    def _plain_split(self, node: Node, slack: Array) -> tuple[int, int] | None:
        """The busiest state that can still change what is wrong with the node's policy."""
        chain, policy, free = self._chain, node.policy, node.mask.sum(axis=1) > 1
        broken = self._order.breaks(policy) & free
        for index in np.argsort(slack):
            if slack[index] > 0 and broken.any():
                break
            constraint = self._problem.constraints[index]
            matters = free & chain.reachable(chain.mask_of(policy), constraint.start_state)
            if matters.any():
                cheapest, _ = chain.best(node.mask, -constraint.cost, policy)
                weights = chain.occupancy(policy, constraint.start_state) + 1e-30
                state = int((matters * weights * np.where(cheapest != policy, 1, 0.02)).argmax())
                return state, _cut(node.mask[state], policy[state], cheapest[state])
            if Refinement(chain, constraint, policy).narrow(decide=True).upper < constraint.target:
                return None
        if not broken.any():
            return None
        weights = chain.occupancy(policy, self._problem.initial_state) + 1e-30
        state = int((weights * broken).argmax())
        return state, _cut(node.mask[state], policy[state], policy[state])

    def _judge_alone(self, node: Node) -> list[Node]:
        """No choice is left that could change the policy's verdict, so that is the node's."""
        verdict = self.incumbent.certify(node.policy, math.inf)
        if verdict is None:
            self._unjudged = max(self._unjudged, node.bound)
        return [node] if verdict else []


def _mixed_split(plan: Plan) -> tuple[int, int] | None:
    """Split where the plan most needs to see the budget: between its actions in one state."""
    below = np.cumsum(plan.usage, axis=1)[:, :-1]
    above = np.cumsum(plan.usage[:, ::-1], axis=1)[:, -2::-1]
    mixing = below * above / (below + above + 1e-300)
    if mixing.max(initial=0) < LEAST_MIXING:
        return None
    state, last = np.unravel_index(mixing.argmax(), mixing.shape)
    return int(state), int(last) + 1


def _cut(allowed: Mask, action: int, other: int) -> int:
    """Where to cut a state's actions in two, with `action` and `other` on different sides."""
    return int(action + 1 if other >= action and allowed[action + 1 :].any() else action)
