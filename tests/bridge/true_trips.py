"""How hot a TCLab gets before a faulty sensor trips: python -m tests.bridge.true_trips"""

from tests.bridge.helpers import Rehearsal

FAULTS = ["freeze@52", "freeze@300", *(f"detach@300={lag_s}" for lag_s in (10, 60, 150, 300, 600))]


def until_it_trips(data, fault, seconds, seed=0):
    rehearsal = Rehearsal(data, seed, faults=[fault])
    for _ in rehearsal.closed_loop(round(seconds * rehearsal.scenario.rate_hz)):
        if rehearsal.fault:
            break
    return rehearsal


if __name__ == "__main__":
    for fault in FAULTS:
        runs = [until_it_trips("tclab", fault, 900, seed) for seed in range(5)]
        truths = [f"{run.rig.physics.outputs[0, 0]:.1f}" for run in runs]
        print(f"{fault}: {sum(bool(run.fault) for run in runs)} of 5 trip, at {', '.join(truths)}")
