"""What must hold for any plant."""

import numpy as np
import pytest

from guardband import Controller
from guardband.scenario.arrays import cost_arrays, model_arrays
from guardband.scenario.from_arrays import scenario_from_arrays
from guardband.scenario.limits import scenario_limits
from guardband_sim import build_plant
from tests.control.closed_loop import holds_at_every_step
from tests.control.plants import PLANTS, stock
from tests.control.random_plants import KINDS, RISK, SEEDS, draw, fly_population


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_plant_that_is_a_quarter_off_neither_diverges_nor_exceeds_its_risk(kind, seed):
    x, _ = fly_population(draw(kind, seed), 30, 200)
    outside = x[:, :, :1] > 1
    a_run = outside.mean(0)
    assert np.abs(x).max() < 20
    assert holds_at_every_step(outside, [RISK])
    assert a_run.mean() - 3 * a_run.std() / np.sqrt(30) < RISK
    assert x[150:, :, 0].mean() > 0.85


def in_other_units(scenario, rng):
    """The same plant with x' = scale x + zero, u' = size u, and readings in units of their own."""
    stated, cost, limits = model_arrays(scenario), cost_arrays(scenario), scenario_limits(scenario)
    n, m = stated.B.shape
    scale, size, zero = (
        10 ** rng.uniform(-2, 3, n),
        10 ** rng.uniform(-2, 2, m),
        273.15 * np.ones(n),
    )
    A = stated.A * scale[:, None] / scale
    # A position's zero is free, but a speed's is not.
    zero[~np.diag(stated.A).astype(bool) & stated.A.any(0)] = 0
    zero[stated.A[(stated.A != 0).sum(1) == 1].any(0) & (np.linalg.matrix_rank(stated.A) < n)] = 0
    C = stated.C / scale * scale[np.abs(stated.C).argmax(1), None]
    reading = scale[np.abs(stated.C).argmax(1)]
    sensor = {"C": C, "sensor_covariance": stated.V * np.outer(reading, reading)}
    rows = limits.h[0] / scale
    other = scenario_from_arrays(
        A,
        stated.B * scale[:, None] / size,
        time="continuous",
        rate_hz=scenario.rate_hz,
        delay_s=stated.delay_s,
        offset=stated.offset * scale - A @ zero,
        noise_covariance=stated.W * np.outer(scale, scale),
        Q=cost.Q / np.outer(scale, scale),
        R=cost.R / np.outer(size, size),
        discount=cost.discount,
        initial={
            "mean": stated.initial_mean * scale + zero,
            "covariance": stated.initial_covariance * np.outer(scale, scale),
        },
        setpoint={
            f"x{i + 1}": scenario.setpoint[name] * scale[i] + zero[i]
            for i, name in enumerate(stated.states)
            if name in scenario.setpoint
        },
        input={
            f"u{i + 1}": {"min": each.min * size[i], "max": each.max * size[i]}
            for i, each in enumerate(scenario.input_limits)
        },
        constraint=[
            {
                "terms": {f"x{i + 1}": w for i, w in enumerate(row) if w},
                "min": g + row @ zero,
                "risk": risk,
            }
            for row, g, risk in zip(rows, limits.g[0], limits.risk[0], strict=True)
        ],
        **(sensor if scenario.measurement else {}),
    )
    return other, lambda y: y * reading + C @ zero, size


@pytest.mark.parametrize(
    "scenario",
    [
        stock("fan"),
        stock("motor", setpoint={"angle": 0}),
        PLANTS["tanks"][0],
        *(draw(kind, 1) for kind in KINDS),
    ],
    ids=["fan", "motor", "tanks", *KINDS],
)
def test_the_commands_do_not_depend_on_the_units(scenario):
    other, read, size = in_other_units(scenario, np.random.default_rng(0))
    law, twin, plant = Controller(scenario), Controller(other), build_plant(scenario)
    span = np.array([each.max - each.min for each in scenario.input_limits])
    u = np.zeros(len(span))
    for step in range(250):
        y, applied = plant.measure()[0], u
        u = law.step(y, applied).u
        assert twin.step(read(y), applied * size).u / size == pytest.approx(
            u, abs=1e-3 * span.min()
        )
        plant.step(u * (0.8 if step < 150 else 1.2))


@pytest.mark.parametrize("name", ["cart-pole-sensor", "delayed-motor", "slew", "tanks"])
def test_a_run_in_a_batch_decides_what_it_decides_alone(name):
    """The runs differ in their gain, and have a dead sensor, a glitch, a gap and a late start."""
    scenario, runs = PLANTS[name][0], 6
    batch, plant = Controller(scenario).batch(runs), build_plant(scenario, runs)
    alone, gain = [Controller(scenario) for _ in range(runs)], np.linspace(0.6, 1.5, runs)[:, None]
    for step in range(90):
        y = plant.measure()
        y[0, 0] *= np.nan if step > 20 else 1
        y[1] += 5 * (step == 30)
        y[2] *= np.nan if 40 < step < 45 else 1
        y[3] *= np.nan if step < 5 else 1
        u = batch.step(y)
        each = [law.step(reading).u for law, reading in zip(alone, y, strict=True)]
        assert u == pytest.approx(np.array(each), abs=2e-3)
        plant.step(u * gain)
    assert u[0] == pytest.approx(scenario.safe_input)
