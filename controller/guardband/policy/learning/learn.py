"""Learning a policy, against the clock: the Python API of `guardband learn`.

The solvers are imported late, since they need numba and compile on first use. That time is not
taken from the time limit.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.problem import Monotone, Problem, numbers
from guardband.policy.solution import Progress, Solution, Stop, Watch
from guardband.scenario.table import unknown

if TYPE_CHECKING:
    from guardband.policy.learning.ladder import Descent

Method = Literal["bounds", "paper"]
Simulator = Callable[[int, int, np.random.Generator], int]
NOT_ENOUGH_DATA = "not enough data"
STOPPED = "stopped before any policy passed the check"
MAX_SAMPLES = 10**9
# Each rung of a ladder of risks may use this share of the time that is left.
RUNG_SHARE = 1 / 3


@dataclass(frozen=True)
class Options:
    """`samples`, `trajectories` and `horizon` are the paper's N, M and T."""

    time_limit: float = 60.0
    method: Method = "bounds"
    monotone: Monotone | None = None
    budget_aware: bool = False
    gap: float = 0.0
    trust_estimate: bool = False
    samples: int = 1000
    trajectories: int = 1000
    horizon: int | None = None
    seed: int = 0
    progress: Callable[[Progress], None] | None = None

    def __post_init__(self) -> None:
        if not self.time_limit > 0:
            raise InputError(f"time limit: expected seconds above 0, got {self.time_limit}")
        if not 0 <= self.gap < 1:
            raise InputError(f"gap: expected a share from 0 to 1, such as 0.01, got {self.gap}")
        for name, least in (("samples", 1), ("trajectories", 1), ("horizon", 1), ("seed", 0)):
            size = getattr(self, name)
            if size is not None and not least <= size <= MAX_SAMPLES:
                raise InputError(f"{name}: expected {least} to {MAX_SAMPLES:,}, got {size}")
        if self.method not in get_args(Method):
            raise unknown("method", "method", str(self.method), get_args(Method))
        if self.monotone not in (None, *get_args(Monotone)):
            raise unknown("monotone", "direction", str(self.monotone), get_args(Monotone))
        if (self.method == "paper") + bool(self.monotone) + self.budget_aware > 1:
            raise InputError("expected at most one of: the paper's method, monotone, budget-aware")


class Session:
    """One time limit, and one Ctrl-C, shared by all the solves of a job."""

    def __init__(self, options: Options) -> None:
        from guardband.policy.solver import kernels  # noqa: F401

        self.options, self.interrupted = options, False
        self._deadline = time.monotonic() + options.time_limit
        # Some solve was cut short, so a failure says nothing about the problem.
        self.cut_short = False

    def watch(self, share: float = 1.0) -> Watch:
        now = time.monotonic()
        deadline = now + share * (self._deadline - now)

        def watch(progress: Progress) -> None:
            if self.options.progress:
                self.options.progress(progress)
            # A share of the time is for improving a policy; finding one may take it all.
            limit = self._deadline if progress.value is None else deadline
            if self.interrupted or time.monotonic() > limit:
                self.cut_short |= progress.value is None
                raise Stop

        return watch

    def pause(self) -> None:
        """For checks, which Ctrl-C lets finish so that the policy in hand is not lost."""
        if time.monotonic() > self._deadline:
            self.cut_short = True
            raise Stop

    def solve(self, problem: Problem, share: float = 1.0, *, careful: bool = False) -> Solution:
        from guardband.policy.solver.aware import solve_aware
        from guardband.policy.solver.stationary import solve

        options, watch = self.options, self.watch(share)
        if options.budget_aware:
            return solve_aware(problem, watch, careful=careful)
        return solve(problem, watch, monotone=options.monotone, gap=options.gap)

    def descend(
        self, problem: Problem, check: Callable[[Solution], Array], *, careful: bool = False
    ) -> "Descent":
        from guardband.policy.learning.ladder import descend

        return descend(problem, lambda rung: self.solve(rung, RUNG_SHARE, careful=careful), check)

    def paper(self, truth: Problem, counts: Callable[[int], Array]) -> Solution:
        from guardband.policy.solver.paper import Sizes, refuse_endless, solve_paper

        options = self.options
        sizes = Sizes(options.samples, options.trajectories, options.horizon)
        refuse_endless(truth, sizes, options.time_limit)
        estimate = truth.estimated(counts(options.samples))
        return solve_paper(truth, estimate, sizes, options.seed, self.watch())


@contextmanager
def session(options: Options) -> Iterator[Session]:
    """The first Ctrl-C ends the search and keeps the best so far; a second is an ordinary one."""
    current = Session(options)
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield current
        return

    def interrupt(*_: object) -> None:
        current.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield current
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def learn(problem: Problem, **options: Any) -> Solution:
    """The best policy for a problem whose kernel is known. The keywords are those of `Options`."""
    kernel = problem.transition
    with session(Options(**options)) as current:
        if current.options.method == "bounds":
            return current.solve(problem)
        rng = np.random.default_rng(current.options.seed)
        return current.paper(problem, lambda n: rng.multinomial(n, kernel).astype(float))


def learn_from_simulator(problem: Problem, simulator: Simulator, **options: Any) -> Solution:
    """`simulator(state, action, rng)` gives a next state; each pair is tried `samples` times."""
    chosen = Options(**options)
    rng = np.random.default_rng(chosen.seed)
    counts = np.zeros((problem.states, problem.actions, problem.states))
    for state, action in np.argwhere(problem.allowed).tolist():
        key = f"simulator({state}, {action})"
        for _ in range(chosen.samples):
            counts[state, action, problem.state(key, simulator(state, action, rng))] += 1
    return learn_from_data(problem, counts, **options)


def learn_from_data(problem: Problem, counts: ArrayLike, **options: Any) -> Solution:
    """`counts[s, a, s']` is how often each transition was seen; any kernel given is unused."""
    shape = (problem.states, problem.actions, problem.states)
    seen = numbers("counts", counts, shape, "[state][action][next state]")
    if (seen < 0).any() or (seen % 1).any():
        raise InputError("counts: expected whole numbers of transitions, from 0 up")
    chosen = Options(**options)
    if chosen.method == "paper":
        fewest = seen.sum(axis=2)[problem.allowed].min()
        chosen = replace(chosen, samples=int(min(max(fewest, 1), MAX_SAMPLES)))
    with session(chosen) as current:
        if chosen.method == "paper":
            return current.paper(problem.estimated(seen), lambda _: seen)
        if chosen.trust_estimate:
            return current.solve(problem.estimated(seen))
        return _allowing_for_error(current, problem, seen)


def _allowing_for_error(current: Session, problem: Problem, counts: Array) -> Solution:
    from guardband.policy.learning.evidence import Posterior

    posterior = Posterior(problem, counts, current.options.seed, current.pause)
    try:
        descent = current.descend(posterior.problem, posterior.likely_worst)
        first = descent.tried[0]
        if descent.passed:
            return descent.passed
        if first.status == "infeasible" and posterior.rules_out(first):
            return first
    except Stop:
        return Solution("undecided", message=STOPPED)
    if current.cut_short:
        return Solution("undecided", message=STOPPED)
    needs = posterior.needs([each.policy for each in descent.tried if each.policy is not None])
    details = {"needs_data": [asdict(need) for need in needs]}
    return Solution("undecided", message=NOT_ENOUGH_DATA, details=details)
