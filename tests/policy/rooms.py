"""The example's room, simulated with none of the product's code."""

import numpy as np

HOURS = 4.0  # R C
DEGREES_PER_KW = 5.0  # R x COP


def advance(temperature, power, minutes, rng):
    alpha, quarter = np.exp(-minutes / 60 / HOURS), np.exp(-0.25 / HOURS)
    noise = 0.3 * np.sqrt((1 - alpha**2) / (1 - quarter**2))
    rest = 32 - DEGREES_PER_KW * power
    return rest + alpha * (temperature - rest) + noise * rng.standard_normal(np.shape(temperature))


def hysteresis_recording(path, days, seed, minutes=5, sensor=0.0):
    """An ordinary on/off thermostat holds 21.5-23.5 °C, and is logged as CSV."""
    rng, temperature, power = np.random.default_rng(seed), 22.5, 0.0
    lines = ["time,temperature,power"]
    for row in range(int(days * 1440 / minutes)):
        reading = temperature + (sensor and rng.normal(0, sensor))
        power = 5.6 if reading > 23.5 else 0.0 if reading < 21.5 else power
        lines.append(f"{row * minutes * 60},{reading:.2f},{power}")
        temperature = advance(temperature, power, minutes, rng)
    path.write_text("\n".join(lines) + "\n")
    return path


def run_room(policy, runs=50_000, sensor=0.0):
    """A stationary policy's mean discounted bill, and its risk in the worse of two days."""
    rng, temperature = np.random.default_rng(0), np.full(runs, 22.5)
    commands = np.array(policy.signals.commands)[policy.policy]
    bill, discomfort = np.zeros((2, 2, runs))
    for step in range(192):
        day, worth = step // 96, 0.95 ** (step % 96)
        reading = temperature + (sensor and rng.normal(0, sensor, runs))
        power = commands[np.digitize(reading, policy.signals.edges)]
        bill[day] += worth * 0.2 * 0.25 * abs(power)
        discomfort[day] += worth * 0.25 * np.maximum(0, abs(temperature - 22.5) - 0.5)
        temperature = advance(temperature, power, 15, rng)
    return bill.mean(), (discomfort > 0.5).mean(axis=1).max()
