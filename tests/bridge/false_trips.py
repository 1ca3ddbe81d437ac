"""Look for trips of sound plants: python -m tests.bridge.false_trips [--hours H] [--seed N]

The device examples run under the default law, with every physical constant up to a quarter off.
The readings are rounded as each device rounds them, and go to the trips that the bridge keeps.
The drivers are left out, since a simulated hour through them takes many times as long.
"""

import argparse
import math
import os
from dataclasses import dataclass

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from guardband import Controller
from guardband.link.guard import InputLimits
from guardband.link.plant import Reading
from guardband.link.trips import Trips
from guardband.scenario import scenario_from_dict
from tests.bridge.helpers import example


class Heater:
    """An element that also radiates, and a sensor that lags it. A door multiplies the loss."""

    def __init__(self, off, rng):
        self.rng, self.loss = rng, 1.0
        self.heating, self.cooling = 0.00513 * off[0] / off[1], 0.00667 * off[2] / off[1]
        self.lag_s, self.ambient = 15 * off[3], 21 * off[4]
        self.element = self.sensor = self.ambient

    def step(self, u, dt):
        above = self.element - self.ambient
        lost = self.loss * self.cooling * above * (0.95 + above / 600)
        self.element += (self.heating * u - lost) * dt + self.rng.normal(0, math.sqrt(1e-3 * dt))
        self.sensor += (self.element - self.sensor) * dt / self.lag_s
        return [self.sensor]


class Motor:
    """A flywheel with dry friction of 2% of full drive. A load is a steady torque."""

    def __init__(self, off, rng, push, outputs):
        self.rng, self.outputs, self.loss = rng, outputs, 1.0
        self.push, self.drag = push * off[0] / off[1], 0.5 * off[2] / off[1]
        self.friction, self.angle, self.speed = 0.1 * off[3] / off[1], -4.0, 0.0

    def step(self, u, dt):
        free = self.speed + (self.push * u - self.drag * self.speed - (self.loss - 1) / 2) * dt
        free += self.rng.normal(0, math.sqrt(4e-3 * dt))
        speed = math.copysign(max(abs(free) - self.friction * dt, 0), free)
        self.angle, self.speed = self.angle + (self.speed + speed) / 2 * dt, speed
        return [self.angle, self.speed][: self.outputs]


class Fan:
    """What is read is the drive's own frequency, which no load changes."""

    def __init__(self, off, rng):
        self.rng, self.gain, self.lag_s, self.speed, self.loss = rng, off[0], 2 * off[1], 0.0, 1.0

    def step(self, u, dt):
        self.speed += (self.gain * u - self.speed) * -math.expm1(-dt / self.lag_s)
        self.speed += self.rng.normal(0, math.sqrt(1e-2 * dt))
        return [self.speed]


@dataclass
class Case:
    """`noise` and `quantum` are the sensor's. The set point moves within `targets`."""

    plant: object
    noise: float
    quantum: float
    state: str = "sensor"
    targets: tuple = (25, 50)
    dwell_s: float = 400


CASES = {
    "tclab": Case(Heater, 0.043, 0.3223),
    "modbus-heater": Case(Heater, 0.1, 0.1),
    "omron-e5c": Case(Heater, 0.1, 0.1),
    "watlow-pm": Case(Heater, 0.1, 1e-5),
    "board-heater": Case(Heater, 0.14, 0.122),
    "delta-vfd": Case(Fan, 0, 0.01, "speed", (5, 40), 60),
    "odrive": Case(lambda *given: Motor(*given, 4, 2), 0, 6e-6, "angle", (-8, -1), 60),
    "board-motor": Case(lambda *given: Motor(*given, 0.4, 1), 1e-3, 1.6e-3, "angle", (-8, -1), 60),
}


def run(name, seed, seconds):
    """The first trip of one plant, if any, and the seconds until it.

    Every so often the set point moves, or a door opens or shuts. It stays shut for a while, since
    one load on the heels of another is known to trip.
    """
    case, rng = CASES[name], np.random.default_rng([seed, list(CASES).index(name)])
    scenario = scenario_from_dict(example(name))
    plant, dt = case.plant(rng.uniform(0.75, 1.25, 5), rng), scenario.period_s
    controller, limits = Controller(scenario), InputLimits(scenario)
    trips, u, shut_until = Trips(scenario, hardware=True), scenario.safe_input, 0
    controller.set_setpoint(**{case.state: case.targets[1]})
    for tick in range(round(seconds / dt)):
        y = [value + rng.normal(0, case.noise) for value in plant.step(u[0], dt)]
        y = [round(value / case.quantum) * case.quantum for value in y]
        trips.note(tick, Reading(y), u)
        if fault := trips.fault():
            return f"seed {seed} at {tick * dt:.1f} s: {fault}", tick * dt
        if (draw := rng.random() * case.dwell_s / dt) < 0.5:
            controller.set_setpoint(**{case.state: rng.uniform(*case.targets)})
        elif draw < 1 and plant.loss > 1:
            plant.loss, shut_until = 1.0, tick + case.dwell_s / dt
        elif draw < 1 and tick >= shut_until:
            plant.loss = rng.uniform(1.2, 3)
        u = limits.clamp(controller.step(y, u).u.tolist(), u)
    return None, seconds


def search(hours, first_seed=0):
    """Yields each example's name, runs, hours and trips. Each gets the same number of ticks."""
    periods = {name: 1 / example(name)["rate_hz"] for name in CASES}
    for name, case in CASES.items():
        wanted_s, done_s, results = 3600 * hours * periods[name] / sum(periods.values()), 0.0, []
        while done_s < wanted_s:
            seconds = min(10 * case.dwell_s, max(wanted_s - done_s, case.dwell_s))
            results.append(run(name, first_seed + len(results), seconds))
            done_s += results[-1][1]
        yield name, len(results), done_s / 3600, [trip for trip, _ in results if trip]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of each example's first plant")
    args, tripped = parser.parse_args(), False
    for name, runs, hours, trips in search(args.hours, args.seed):
        summary = f"{name}: {runs} plants, {hours:.1f} hours, {len(trips)} trips"
        print(summary, *trips, sep="\n  ", flush=True)
        tripped = tripped or bool(trips)
    return tripped


if __name__ == "__main__":
    raise SystemExit(main())
