"""A lock-step loop that tells a viewer what a daemon would, on a clock that the test moves."""

import io
import json
import threading
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import resources

import msgspec
import typer
from prometheus_client.parser import text_string_to_metric_families

from guardband.replay.live import Live
from guardband.report.watch import Viewer
from guardband.runlog.records import encode
from guardband.scenario import load_scenario, scenario_from_dict, scenario_to_dict
from guardband.scenario.changes import limits_in_force
from guardband.wire.messages import VERSION
from guardband.wire.orders import Pulse, State
from tests.runlog.making import Run

EXAMPLES = resources.files("guardband.examples")


def heater(start=21.0, **tables):
    """The example at 1 Hz, so that minutes take few steps."""
    data = scenario_to_dict(load_scenario(EXAMPLES / "heater.toml")) | {"rate_hz": 1}
    data["model"]["noise_covariance"] = [1e-3, 1e-5]
    data["initial"]["mean"], data["simulation"] = [start, start], {}
    return scenario_from_dict(data | tables)


def house(**tables):
    """A room that must be warm from 2 h on, and whose heat is dear from 4 h to 6 h."""
    model = {"time": "continuous", "states": ["air"], "inputs": ["heat"], "noise_covariance": 1e-3}
    model |= {"A": -2e-5, "B": [[2e-4]], "disturbances": ["outdoor"], "E": [[2e-5]]}
    signals = {
        "outdoor": {"points": [[0, 0], [86400, 0]], "error": {"std": 1, "time_s": 7200}},
        "price": {"points": [[14400, 0.1], [14400, 0.5], [21600, 0.5], [21600, 0.1]]},
        "coldest": {"points": [[7200, 16], [7200, 20]]},
    }
    comfort = {"name": "comfort", "terms": {"air": 1}, "min": "coldest", "max": 24, "risk": 0.05}
    return scenario_from_dict(
        {
            "name": "house",
            "rate_hz": 1 / 900,
            "units": {"air": "°C", "outdoor": "°C", "heat": "kW"},
            "model": model,
            "initial": {"mean": [19]},
            "signal": signals,
            "cost": {"price": {"heat": "price"}},
            "input": {"heat": {"min": 0, "max": 10}},
            "constraint": [comfort],
        }
        | tables
    )


def state(**fields):
    blank = {int: 0, bool: False, str: ""}
    values = {x.name: blank.get(x.type) for x in msgspec.structs.fields(State) if x.required}
    values |= {name: {} for name in ("outputs", "inputs", "margins", "setpoint", "limits")}
    return State(**values | fields)


def answer_of(command, *arguments, **options):
    """A command's JSON, without the second that a new process would take."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as printed, suppress(typer.Exit):
        command.command(*arguments, **options, as_json=True)
    return json.loads(printed.buffer.getvalue())


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@contextmanager
def served(window_s=900):
    """Gives a viewer, and its clock."""
    with Viewer(Live(window_s, clock := Clock()), 0) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield viewer, clock
        finally:
            viewer.shutdown()


class Scene(Run):
    """`state` holds the fields of the next pulse."""

    def __init__(self, path, scenario, hear, clock, **options):
        super().__init__(path, scenario, **options)
        self.hear, self.clock, self._period_s = hear, clock, scenario.period_s
        self.state = {"name": scenario.name, "connected": True, "mode": "auto", "steps": 0}
        self.step = None
        self.pulse()

    def pulse(self, after_s=0.0):
        header, scenario = self.log.header, scenario_to_dict(self.controller.scenario)
        self.told = state(**self.state | self._in_force())
        told = (self.told, header.limit_names, scenario, self.log.now() + after_s)
        ahead = self.controller.ahead() if hasattr(self.controller, "ahead") else None
        self.hear(encode(Pulse(VERSION, header.run, *told, "run", header.parameter_names, ahead)))

    def _in_force(self):
        law, scenario = self.controller, self.controller.scenario
        signals = dict(
            zip(scenario.signal, getattr(self.step, "signals", None) or (), strict=False)
        )
        setpoint = {
            name: signals.get(x, 0) if isinstance(x, str) else x
            for name, x in scenario.setpoint.items()
        }
        found = {"setpoint": setpoint, "limits": limits_in_force(scenario, self.tick, signals)}
        if scenario.signal:
            found |= {"forecasts": law.forecasts(), "recipe": law.recipe()}
        return found

    def steps(self, count, *, missed=0, mode="auto", **options):
        for _ in range(count):
            self.clock.now += self._period_s
            super().steps(1, missed=missed, mode=mode, **options)
            self.hear(encode(self.step))
        self.state |= {"connected": True, "mode": mode, "steps": self.state["steps"] + count}
        self.pulse()

    def trip(self, why):
        self.state["fault"] = why
        self.hear(encode(self.log.event("fault", f"the plant side tripped: {why}")))
        self.steps(3, mode="fault", manual=[0.0])
