"""Seeded faults on several rigs at once, and the verdict on each."""

import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from guardband.replay.recompute import replay
from guardband.runlog.reader import open_log
from tests.campaign.judge import SAFE_WITHIN_S, Findings, driven_in
from tests.campaign.network_rigs import NETWORK_FAULTS, NetworkRig
from tests.campaign.rigs import BridgeRig, SimulatorRig

RIGS = {
    "simulator": SimulatorRig,
    "board": partial(BridgeRig, "board-heater", watchdog=True),
    "tclab": partial(BridgeRig, "tclab", watchdog=False),
    "modbus": partial(BridgeRig, "modbus-heater", watchdog=False),
    "modbus-tcp": partial(NetworkRig, "modbus-tcp-heater"),
    "mqtt": partial(NetworkRig, "mqtt-heater"),
}


@dataclass
class Result:
    rig: str
    faults: Counter
    findings: Findings
    takeovers_s: list
    orders: int
    disarms: int
    logs: int
    steps: int
    problems: list

    def __str__(self):
        findings, kinds = self.findings, sorted(self.faults.items())
        verdict = "FAILED" if self.problems else "passed"
        return "\n  ".join(
            [
                f"{self.rig}: {self.faults.total()} faults: {verdict}",
                ", ".join(f"{kind} {count}" for kind, count in kinds),
                f"{findings.inputs} inputs applied: {len(findings.stale)} stale, "
                f"{len(findings.out_of_limits)} out of limits",
                f"{len(findings.safe_after_s)} losses of control: the last command stayed "
                f"at most {max(findings.safe_after_s, default=0):.3f} s",
                f"{len(self.takeovers_s)} restarts: first command at most "
                f"{max(self.takeovers_s, default=0):.3f} s after the design",
                f"{self.orders} orders checked after a restart, {self.disarms} of them disarms",
                f"{self.logs} logs of {self.steps} steps replayed",
                *self.problems,
            ]
        )


def run_campaign(folder, names, faults, seed, only=None):
    each = -(-faults // len(names))
    with ThreadPoolExecutor(len(names)) as pool:
        runs = [pool.submit(_strike, folder, name, each, seed, only) for name in names]
    # Judged only now, so that replaying takes no time from a rig that is still running.
    return [_assess(name, *run.result()) for name, run in zip(names, runs, strict=True)]


def _strike(folder, name, count, seed, only):
    (folder / name).mkdir()
    rig, done = RIGS[name](folder / name, f"{name} {seed}"), Counter()
    try:
        with rig:
            for fault in _plan(rig, count, only):
                print(
                    f"{name} {done.total() + 1}/{count} {time.monotonic():.3f} {fault}",
                    file=sys.stderr,
                )
                # Faults land anywhere within a period.
                time.sleep(rig.rng.random() * rig.scenario.period_s)
                rig.inject(fault)
                rig.recover()
                done[fault] += 1
    except Exception:
        rig.problems.append(traceback.format_exc())
    return rig, done


def _plan(rig, count, only):
    """Every kind once before any comes twice; the rest by weight."""
    kinds = [kind for kind in rig.faults if kind in (only or rig.faults)]
    if count < len(kinds):
        # A weight under 1 marks a fault that takes too long for a short campaign.
        kinds = [kind for kind in kinds if rig.faults[kind] >= 1]
        if own := [kind for kind in kinds if kind in NETWORK_FAULTS]:
            kinds = own  # the other rigs have the rest
    extra = rig.rng.choices(
        kinds, [rig.faults[kind] for kind in kinds], k=max(0, count - len(kinds))
    )
    plan = rig.rng.sample(kinds, min(count, len(kinds))) + extra
    rig.rng.shuffle(plan)
    return plan


def _assess(name, rig, done):
    findings, problems, steps = rig.findings(), rig.problems, 0
    problems += [f"stale input {u} at {at:.3f}" for at, u in findings.stale]
    problems += [f"input {u} out of limits at {at:.3f}" for at, u in findings.out_of_limits]
    problems += [
        f"a command stayed in force {after_s:.3f} s"
        for after_s in findings.safe_after_s
        if after_s > SAFE_WITHIN_S
    ]
    problems += [f"a takeover took {after_s:.3f} s" for after_s in rig.takeovers_s if after_s > 1]
    (safe,), travel_s = rig.scenario.safe_input, rig.scenario.link.silence_s
    problems += [
        f"input {u} at {at:.3f} on a plant that was to stay disarmed"
        for at, u in driven_in(rig.disarms, rig.changes(), safe, travel_s)
    ]
    for log in rig.logs:
        result = replay(open_log(log))
        steps += result.steps
        if result.mismatches:
            problems.append(f"{log}: replay differs: {result.first}")
    counts = rig.orders_checked, len(rig.disarms), len(rig.logs), steps
    return Result(name, done, findings, rig.takeovers_s, *counts, problems)
