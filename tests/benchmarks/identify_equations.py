"""`identify --model` on ovens and houses whose constants are up to a quarter off."""

import numpy as np

from guardband.examples import example_path
from guardband.identify.grey_box import fit_equations
from guardband.scenario import load_scenario
from tests.benchmarks.harness import Row
from tests.identify.bills import bill_ratio
from tests.identify.physics import oven


def _oven_error(seed):
    stated = load_scenario(example_path("oven"))
    true = [*stated.parameter.values()] * (1 + np.random.default_rng(seed).uniform(-0.25, 0.25, 3))
    found = fit_equations(stated, [oven(*true, seed=seed)]).parameters.values()
    return abs([each.value for each in found] / true - 1).max()


def _row(name, errors, most):
    ours = f"{sum(errors <= most)} of {len(errors)}; worst {errors.max():.1%}"
    return Row(name, ours, target=f"{most:.0%}", met=bool(errors.max() <= most))


def run(quick):
    ovens = np.array([_oven_error(seed) for seed in range(4 if quick else 20)])
    bills = np.array([abs(bill_ratio(seed, 7) - 1) for seed in range(1 if quick else 5)])
    return [_row("Each of an oven's parameters", ovens, 0.05), _row("A week's bill", bills, 0.03)]
