"""`guardband learn`: the solver against the paper's enumeration, at scale, and from data.

Times are CPU seconds, and so are the time limits, which makes a busy machine matter less.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from guardband.examples import example_path
from guardband.policy.learning import learn as api
from guardband.policy.learning.files import read_thermostat
from guardband.policy.learning.thermostat import learn_thermostat
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.paper import Sizes, screen
from tests.benchmarks.harness import Row, duration, interleave
from tests.policy.problems import CASES, EXPECTED, case, garnet, tcl, value
from tests.policy.rooms import hysteresis_recording, run_room
from tests.support import GUARDBAND

AT_SCALE = """
import resource, time
time.monotonic = time.process_time
from guardband.policy.learning.learn import learn
from tests.policy.problems import garnet
seen = []
def note(progress):
    seen.append((time.process_time(), progress.value))
found = learn(garnet(0, 100, 4), time_limit={limit}, progress=note)
first = next(when for when, value in seen if value is not None) - seen[0][0]
print(found.status, found.gap, first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def run(quick):
    with mock.patch.object(api.time, "monotonic", time.process_time):
        api.learn(case("tiny-3x2"))
        rows = [against_the_paper(quick), small_thermostat(), *acceptance(quick)]
        rows += [*from_samples(20 if quick else 200), *from_three_days(2 if quick else 10)]
    return [*rows, at_scale(3 if quick else 15), *start_up()]


def timed(job):
    start = time.process_time()
    return job(), time.process_time() - start


def against_the_paper(quick):
    times = []
    for seed in range(1 if quick else 3):
        problem = garnet(seed, 8, 3)
        jobs = [
            lambda problem=problem: api.learn(problem),
            lambda problem=problem: screen(problem, Sizes(1000, 1000, None), 0, lambda _: None),
        ]
        times.append(interleave(jobs, 1, time.process_time))
    ours, paper = np.sum(times, axis=0) / len(times)
    ratio = paper / ours
    name = "learn 8 x 3, against the paper's enumeration"
    return Row(name, duration(ours), duration(paper), f"{ratio:.0f}x", "100x", ratio >= 100)


def small_thermostat():
    found, seconds = timed(lambda: api.learn(tcl(12)))
    met = found.status == "optimal" and seconds <= 1
    return Row(
        "learn a 12 x 5 thermostat", f"{found.status}, {duration(seconds)}", "", "", "1 s", met
    )


def acceptance(quick):
    for name in ("tcl-20x5", "tcl-40x5-guarded", *["tcl-40x5"] * (not quick)):
        found, seconds = timed(lambda name=name: api.learn(case(name)))
        reached = found.value >= EXPECTED[name]["value"] - 2e-6
        most = 0.01 if name == "tcl-40x5" else 1e-6
        ours = f"{found.status}, value {found.value:.6f}, gap {found.gap:.2%}, {duration(seconds)}"
        yield Row(
            f"learn {name}", ours, target=f"gap {most:.0%}", met=reached and found.gap <= most
        )


def at_scale(limit):
    command = [sys.executable, "-c", AT_SCALE.format(limit=limit)]
    status, *numbers = subprocess.check_output(command, text=True).split()
    gap, first_s, megabytes = map(float, numbers)
    ours = f"certified in {duration(first_s)}; gap {gap:.1%} at {limit} s; {megabytes:.0f} MB"
    met = status in ("optimal", "feasible") and megabytes < 1000
    return Row("learn 100 x 4", ours, target="15 s, 1 GB", met=met)


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first use, compiling", "later uses"):
            before = sum(os.times()[2:4])
            subprocess.run(
                [*GUARDBAND, "learn", CASES / "tiny-3x2.json"],
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                capture_output=True,
                check=True,
            )
            yield Row(
                f"learn 3 x 2, whole command, {name}", duration(sum(os.times()[2:4]) - before)
            )


def truly_feasible(problem, policy):
    chain = Chain(problem)
    return all(
        Refinement(chain, each, policy).narrow(decide=True).lower >= each.target
        for each in problem.constraints
    )


def from_samples(seeds):
    """Each seed is a new random problem and 200 new samples of each state and action."""
    outcomes = {False: [], True: []}
    for seed in range(seeds):
        problem = garnet(1000 + seed, 5 + seed % 2, 3)
        best = api.learn(problem).value
        counts = np.random.default_rng(seed).multinomial(200, problem.transition)
        for trust, results in outcomes.items():
            found = api.learn_from_data(problem, counts, trust_estimate=trust, seed=seed)
            if found.policy is not None:
                lost = 1 - value(problem, found.policy) / best if best else 0.0
                results.append((not truly_feasible(problem, found.policy), max(lost, 0)))
    for trust, results in outcomes.items():
        broken, lost = np.mean(results, axis=0)
        name = f"learn from 200 samples, {seeds} seeds" + ", trusting the estimate" * trust
        ours = f"{len(results)} answered, {broken:.1%} infeasible, {lost:.2%} of the reward lost"
        yield (
            Row(name, ours)
            if trust
            else Row(name, ours, "", "", "5%, 2%", broken <= 0.05 and lost <= 0.02)
        )


def from_three_days(seeds):
    """Against the cheapest policy that holds the risk on the true room, however it was found."""
    spec, _, _ = read_thermostat(example_path("thermostat"))
    known = [run_room(learn_thermostat(spec, monotone=way).policy) for way in (None, "increasing")]
    fitted = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(seeds):
            path = hysteresis_recording(Path(folder) / "room.csv", days=3, seed=seed)
            if policy := learn_thermostat(spec, data=path).policy:
                fitted.append(run_room(policy))
    bills, risks = np.transpose(fitted)
    losses = bills / min(bill for bill, risk in known + fitted if risk <= spec.risk) - 1
    lost = np.maximum(losses, 0).mean()
    ours = (
        f"{len(losses)} answered, {lost:.2%} lost (at most {losses.max():.2%}), "
        f"{np.sum(risks > spec.risk)} over the risk (at most {risks.max():.1%})"
    )
    yield Row(f"learn from three days of a room, {seeds} seeds", ours, "", "", "1%", lost <= 0.01)
