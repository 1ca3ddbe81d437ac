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
from guardband.link.plant import Reading
from guardband.link.trips import Trips
from guardband.scenario import scenario_from_dict, with_setpoint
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


def run(name, seed, seconds, count):
    """The first trip of each of so many plants that has one. They share their set points.

    Every so often the set point moves, or a door opens or shuts. It stays shut for a while, since
    one load on the heels of another is known to trip.
    """
    case, rng = CASES[name], np.random.default_rng([seed, list(CASES).index(name)])
    scenario = with_setpoint(scenario_from_dict(example(name)), {case.state: case.targets[1]})
    plants = [case.plant(rng.uniform(0.75, 1.25, 5), rng) for _ in range(count)]
    batch, dt, found = Controller(scenario).batch(count), scenario.period_s, {}
    trips = [Trips(scenario, hardware=True) for _ in plants]
    u, shut_until = [scenario.safe_input] * count, np.zeros(count)
    for tick in range(round(seconds / dt)):
        y = np.array([plant.step(each[0], dt) for plant, each in zip(plants, u, strict=True)])
        y = np.round(rng.normal(y, case.noise) / case.quantum) * case.quantum
        for index, readings in enumerate(y.tolist()):
            trips[index].note(tick, Reading(readings), u[index])
            if fault := trips[index].fault():
                found.setdefault(index, f"seed {seed}, plant {index}, {tick * dt:.1f} s: {fault}")
        moves, *doors = rng.random(count + 1) < dt / case.dwell_s / 2
        if moves:
            batch.update(with_setpoint(scenario, {case.state: rng.uniform(*case.targets)}))
        for index in np.flatnonzero(doors):
            if plants[index].loss > 1:
                plants[index].loss, shut_until[index] = 1.0, tick + case.dwell_s / dt
            elif tick >= shut_until[index]:
                plants[index].loss = rng.uniform(1.2, 3)
        u = batch.step(y).tolist()
    return list(found.values())


def search(hours, first_seed=0):
    """Yields each example's name, plants, hours and trips. Each gets about as many ticks."""
    periods = {name: 1 / example(name)["rate_hz"] for name in CASES}
    for name, case in CASES.items():
        wanted_s = 3600 * hours * periods[name] / sum(periods.values())
        seconds = min(10 * case.dwell_s, max(wanted_s, case.dwell_s))
        batches = math.ceil(wanted_s / seconds / 50)
        count = math.ceil(wanted_s / seconds / batches)
        trips = [t for each in range(batches) for t in run(name, first_seed + each, seconds, count)]
        yield name, batches * count, batches * count * seconds / 3600, trips


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of each example's first batch")
    args, tripped = parser.parse_args(), False
    for name, runs, hours, trips in search(args.hours, args.seed):
        summary = f"{name}: {runs} plants, {hours:.1f} hours, {len(trips)} trips"
        print(summary, *trips, sep="\n  ", flush=True)
        tripped = tripped or bool(trips)
    return tripped


if __name__ == "__main__":
    raise SystemExit(main())
