"""Logs for tests, made in this process with the real controller, simulator and writer."""

import functools
import json

from mcap.reader import make_reader
from mcap.writer import Writer

from guardband.build import build_controller
from guardband.runlog.records import Told
from guardband.runlog.writer import LogWriter
from guardband.scenario import load_scenario, scenario_from_dict, scenario_to_dict
from guardband_sim import build_plant
from tests.support import SCENARIOS


@functools.cache
def _designed(name):
    scenario = load_scenario(SCENARIOS / f"{name}.toml")
    return scenario, build_controller(scenario).gains()


class Run:
    """A lock-step loop. `scenario` is a Scenario, or the name of one in tests/data."""

    def __init__(self, path, scenario="planar-quadrotor", seed=0, truth=None, **options):
        scenario, gains = _designed(scenario) if isinstance(scenario, str) else (scenario, None)
        self.controller = build_controller(scenario, gains)
        self.plant = build_plant(truth or scenario, seed=seed)
        self.log = LogWriter(path, scenario, self.controller, **options)
        # The time that opening the log took must not shift its steps.
        self.log.lockstep, self.log._time_s = True, 0.0
        self.tick, self.applied = 0, scenario.safe_input

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.close()

    def steps(self, count, *, missed=0, reading=None, manual=None, mode="auto", **given):
        for _ in range(count):
            for _ in range(missed):
                self.plant.step(self.applied)
            self.tick += missed
            y = self.plant.measure()[0].tolist() if reading is None else reading
            decision = self.controller.step(y, self.applied, missed=missed, **given)
            sent = manual or decision.u.tolist()
            self.step = self.log.step(
                self.tick,
                y,
                self.applied,
                decision,
                sent=None if mode == "shadow" else sent,
                mode=mode,
                missed=missed,
                **given,
            )
            self.plant.step(sent)
            self.tick, self.applied = self.tick + 1, sent

    def change(self, scenario):
        self.controller.update(scenario)
        self.log.changed(scenario)

    def tell(self, *fields):
        self.controller.tell(told := Told(0.0, *fields))
        self.log.told(told)

    def reset(self, tick=0):
        self.tick = tick
        self.controller.reset(tick)
        self.log.reset(tick)


def make_log(path, steps, scenario="planar-quadrotor", **options):
    with Run(path, scenario, **options) as run:
        run.steps(steps)
    return run.log.path


def rewrite(source, target, edit):
    """Copy a log with the mcap library alone, letting `edit` change each record."""
    with source.open("rb") as old, target.open("wb") as new:
        writer = Writer(new)
        writer.start()
        channel = writer.register_channel("/all", "json", 0)
        for _, _, message in make_reader(old).iter_messages(log_time_order=False):
            record = json.loads(message.data)
            edit(record)
            writer.add_message(channel, message.log_time, json.dumps(record).encode(), 0)
        writer.finish()
    return target


def with_awkward_names(output, input, limit, name):
    """The heater, under names that would be markup or code to something."""
    data = scenario_to_dict(load_scenario(SCENARIOS / "heater.toml"))
    data["name"], data["constraint"][0]["name"] = name, limit
    data["measurement"]["outputs"], data["model"]["inputs"] = [output], [input]
    data["input"] = {input: data["input"]["power"]}
    return scenario_from_dict(data)
