"""The `house` example's bill, with constants fitted to a week and with the true ones."""

import numpy as np
from msgspec.structs import replace

from guardband import Controller
from guardband.examples import example_path
from guardband.identify.grey_box import fit_equations
from guardband.scenario import load_scenario
from tests.identify.physics import house, house_rates, run


def bill_ratio(seed, days):
    stated = load_scenario(example_path("house"))
    factors = 1 + np.random.default_rng(seed).uniform(-0.25, 0.25, 3)
    true = {
        name: value * by
        for (name, value), by in zip(stated.parameter.items(), factors.tolist(), strict=True)
    }
    fitted = fit_equations(stated, [house(**true, seed=seed)]).scenario()
    return _bill(fitted, true, days) / _bill(replace(stated, parameter=true), true, days)


def _bill(scenario, true, days):
    batch, rng, x, total = Controller(scenario).batch(1), np.random.default_rng(0), [20, 19], 0
    for _ in range(96 * days):
        (heat,) = batch.step([[x[0] + 0.05 * rng.normal()]])[0]
        outdoor, sun, price = batch.signals[0, :3]
        x = run(
            house_rates(**true), x, [(heat, outdoor, sun)] * 2, 900, np.array([0.1, 0.01]), rng
        )[1]
        total += price * heat
    return total
