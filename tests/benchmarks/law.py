"""The cost and the risk that the laws deliver. These are seeded, so they need no quiet machine."""

import tomllib

from guardband.examples import example_path
from guardband.scenario import load_scenario
from tests.benchmarks.harness import Row
from tests.control.closed_loop import simulate
from tests.control.plants import limit, stock
from tests.support import SCENARIOS


def paper_rows(runs):
    laws = [(None, 0.2), (10, 0.2), (100, 0.2), (1000, 0.2), (1000, 0.45), (1e9, 0.01)]
    controls = [({"law": "paper", "penalty": p} if p else {"law": "lqr"}, r) for p, r in laws]
    for control, risk in [*controls, ({}, 0.2), ({}, 0.01)]:
        scenario = stock(
            "paper-quadrotor", control=control, constraint=[limit("x3", risk, min=0.05)]
        )
        trace = simulate(scenario, 400, runs)
        result = f"violated {trace.violated[200:].mean():.2%}, cost {trace.cost[200:].mean():.3g}"
        yield Row(f"paper's quadrotor, {control or 'default'}, risk {risk}", result)


def cost_rows(scale):
    targets = tomllib.loads((SCENARIOS / "targets.toml").read_text(encoding="utf-8"))
    for name, target in targets.items():
        runs, steps = target["runs"] * scale, target["steps"]
        for uncertainty, most in [(0, (1.05, 1.05)), (0.2, (1.08, 1.3))]:
            trace = simulate(stock(name, model={"uncertainty": uncertainty}), steps, runs)
            whole = trace.cost.mean() / target["best_whole_cost"]
            settled = trace.cost[steps // 2 :].mean() / target["best_settled_cost"]
            yield Row(
                f"{name}, uncertainty {uncertainty}, {runs} runs",
                f"rate over risk {trace.settled_rate().max():.2f}",
                "",
                f"{whole:.3f}, {settled:.3f}",
                f"≤ {most[0]}, {most[1]}",
                whole <= most[0] and settled <= most[1] and trace.holds_at_every_step(),
            )


def wrong_rows(runs):
    motor, heater = stock("motor"), stock("heater")
    wind = {"plant": "quadrotor", "parameters": {"wind_x": -1.5, "turbulence": 1.0}}
    quadrotor = load_scenario(example_path("quadrotor"))
    for scenario, steps, wrong in [
        (motor, 3000, {"noise_scale": 2}),
        (motor, 3000, {"bias": {"speed": 0.1}}),
        (motor, 3000, {"noise_time_s": 2}),
        (motor, 3000, {"noise_degrees_of_freedom": 3}),
        (motor, 3000, {"delay_s": 0.1}),
        (heater, 12000, {"noise_scale": 2}),
        (heater, 12000, {"plant": "heater", "gain": 0.7}),
        (heater, 12000, {"plant": "heater", "gain": 1.3}),
        (quadrotor, 3000, wind),
    ]:
        rate = simulate(scenario, steps, runs, **wrong).settled_rate().max()
        yield Row(
            f"{scenario.name}, {wrong}", f"rate over risk {rate:.2f}", "", "", "≤ 1.2", rate <= 1.2
        )


def run(quick):
    scale = 1 if quick else 10
    return [*paper_rows(1000 * scale), *cost_rows(scale), *wrong_rows(10 * scale)]
