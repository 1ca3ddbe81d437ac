"""`guardband verify`, as a whole command, against a Python loop round a reused daqp.Model."""

import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w

from guardband.scenario import load_scenario
from guardband.scenario.compile import compile_model
from tests.benchmarks.harness import Row, duration, interleave
from tests.benchmarks.peers import TubeMpc
from tests.support import SCENARIOS, guardband

# The runs and steps of each check.
CASES = {
    "paper-quadrotor": (2_048, 400),
    "planar-quadrotor": (4_096, 200),
    "motor": (8_192, 120),
    "converter": (8_192, 100),
    "50 states, 20 limits": (128, 200),
}


def chain(states, limits):
    """Masses joined by springs and pushed at every fifth, with a limit on each of the first."""
    masses = states // 2
    springs = np.eye(masses, k=1) + np.eye(masses, k=-1) - 2 * np.eye(masses)
    A = np.block([[np.zeros_like(springs), np.eye(masses)], [springs, -0.2 * np.eye(masses)]])
    B = np.eye(states)[:, masses::5]
    return {
        "model": {
            "time": "continuous",
            "states": [f"x{index}" for index in range(states)],
            "inputs": [f"u{index}" for index in range(B.shape[1])],
            "A": A.tolist(),
            "B": B.tolist(),
            "noise_covariance": 1e-4,
        },
        "initial": {"mean": [-0.3] * masses + [0.0] * masses, "covariance": 1e-4},
        "cost": {"Q": 1, "R": 0.1},
        "constraint": [{"terms": {f"x{i}": 1}, "max": 0.15, "risk": 0.05} for i in range(limits)],
    }


def peer_loop(scenario, runs, steps):
    """The Monte Carlo that a user would write, with each run's noise drawn at once."""
    model, peer, rng = compile_model(scenario), TubeMpc(scenario), np.random.default_rng(0)

    def job():
        violations = np.zeros((steps, len(peer.g)))
        for _ in range(runs):
            x, margins = np.array(scenario.initial.mean), []
            noise = rng.standard_normal((steps, model.n)) @ np.linalg.cholesky(model.W).T
            for w in noise + model.offset:
                u, margin = peer.step(x)
                margins.append(margin)
                x = model.A @ x + model.B @ u + w
            violations += np.array(margins) < 0

    return job


def command(path, runs, steps, jobs=1):
    def job():
        size = ["--runs", runs, "--steps", steps, "--set", "simulation.uncertainty=0"]
        result = guardband("verify", path, *size, "--jobs", jobs, "--json", timeout=900)
        assert json.loads(result.stdout)["runs"] == runs

    return job


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def one_core(name, path, runs, steps, rounds):
    peer_runs = max(2, min(runs // 100, 40_000 // steps))
    jobs = [command(path, runs, steps), peer_loop(load_scenario(path), peer_runs, steps)]
    ours, peer = interleave(jobs, rounds, cpu_seconds)
    ours, peer = ours / (runs * steps), peer / (peer_runs * steps)
    case = f"{name}, {runs:,} runs of {steps}: a step"
    ratio = peer / ours
    return Row(case, duration(ours), duration(peer), f"{ratio:.1f}× faster", "30×", ratio >= 30)


def two_cores(name, path, runs, steps, rounds):
    two, one = interleave([command(path, runs, steps, jobs) for jobs in (2, 1)], rounds)
    case = f"{name}, {runs:,} runs of {steps}: two cores against one"
    ratio = one / two
    return Row(case, duration(two), duration(one), f"{ratio:.2f}× faster", "1.7×", ratio >= 1.7)


def run(quick):
    shrink, rounds = (4, 1) if quick else (1, 3)
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder) / "chain.toml"
        large.write_text(tomli_w.dumps(chain(50, 20)))
        checks = [
            (name, large if " " in name else SCENARIOS / f"{name}.toml", runs // shrink, steps)
            for name, (runs, steps) in CASES.items()
        ]
        return [*(one_core(*check, rounds) for check in checks), two_cores(*checks[0], rounds)]
