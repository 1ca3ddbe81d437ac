"""A policy at work on many runs at once: for the daemon, replay and every simulation."""

import numpy as np

from guardband.model import Array
from guardband.policy.file import TIE, Policy, budget_after
from guardband.policy.problem import Indices, Mask


class Ledger:
    """The discounted cost of each run since its window began."""

    def __init__(self, policy: Policy, runs: int) -> None:
        self._policy = policy
        self._costs = [np.array(account.cost) for account in policy.constraints]
        self.budgets = np.array([account.budget for account in policy.constraints])[:, None]
        self.spent = np.zeros((len(self._costs), runs))

    @property
    def left(self) -> Array:
        """[constraint, run]; negative once the budget is broken."""
        return np.asarray(self.budgets - self.spent)

    @property
    def broken(self) -> Mask:
        return np.asarray(self.left < -TIE * abs(self.budgets))

    def charge(self, step: int, readings: Array, states: Indices, actions: Indices) -> None:
        """Steps are counted from the start of the first window."""
        place = step % self._policy.window_steps
        if not place:
            self.spent[:] = 0
        worth = self._policy.discount**place
        for spent, account, cost in zip(
            self.spent, self._policy.constraints, self._costs, strict=True
        ):
            spent += worth * (
                account.band.cost(readings) if account.band else cost[states, actions]
            )


class Runner:
    def __init__(self, policy: Policy, runs: int) -> None:
        self.policy, self.ledger = policy, Ledger(policy, runs)
        self._commands = np.array(policy.signals.commands)
        self._points, self._actions = np.array([-np.inf]), np.array(policy.policy)[:, None]
        self._first_place = 0
        if policy.budget_table:
            self._points, self._actions = policy.budget_table.unpack()
            self._cost = np.array(policy.constraints[0].cost)
            self._first_place = int(self._place_of(self.ledger.budgets[0])[0])
        # Where each run's budget stands in the table.
        self.places = np.full(runs, self._first_place)

    def _place_of(self, budgets: Array) -> Indices:
        return np.asarray(np.searchsorted(self._points, budgets, side="right") - 1)

    def commands(self, readings: Array) -> Array:
        """What the policy would command now; nothing is charged."""
        actions = self._actions[self.policy.signals.states_of(readings), self.places]
        return np.asarray(self._commands[actions])

    def step(self, step: int, readings: Array) -> Array:
        """Each run's command for this step of the MDP, which is charged to its budgets."""
        if not step % self.policy.window_steps:
            self.places[:] = self._first_place
        states = self.policy.signals.states_of(readings)
        actions = self._actions[states, self.places]
        self.ledger.charge(step, readings, states, actions)
        if self.policy.budget_table:
            left, cost = self._points[self.places], self._cost[states, actions]
            after, slack = budget_after(left, cost, self.policy.discount)
            self.places = self._place_of(after + slack)
        return np.asarray(self._commands[actions])
