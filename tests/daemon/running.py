"""The real daemon on a thread."""

import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import tomli_w

from guardband.build import build_controller
from guardband.daemon.loop import Options, run_daemon
from guardband.link.endpoints import ipc_path, is_listening, named_endpoint
from guardband.link.operator import send_order
from guardband.scenario import scenario_to_dict
from guardband.wire.orders import Look
from tests.link.rig import tank
from tests.support import guardband, wait_until


@contextmanager
def daemon(folder, endpoint, scenario=None, **options):
    name, stop, said = secrets.token_hex(4), threading.Event(), []
    log, controller = folder / f"{name}.mcap", build_controller(scenario or tank())
    options = Options(endpoint=endpoint, log=log, name=name, **options)

    def order(order):
        return send_order(order, name)

    def until(condition):
        return wait_until(lambda: condition(state := order(Look())) and state)

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(run_daemon, controller, options, stop=stop, say=said.append)
        try:
            wait_until(lambda: run.done() or is_listening(ipc_path(named_endpoint(name, "ctl"))))
            yield SimpleNamespace(
                name=name, log=log, order=order, until=until, run=run, said=said, stop=stop
            )
        finally:
            stop.set()
    run.result()


def saved(folder, scenario=None):
    path = folder / "tank.toml"
    path.write_text(tomli_w.dumps(scenario_to_dict(scenario or tank())), encoding="utf-8")
    return path


def replayed(log):
    result = json.loads(guardband("replay", log, "--json").stdout)
    assert result["mismatches"] == 0
    return result


def welcome(plant, boot=1, **fields):
    plant.expect("hello")
    plant.ids = {"boot": boot}
    plant.say("welcome", **{"version": 1, "lease": 7, "hardware": False, "lockstep": True} | fields)


def exchange(plant, tick, y=1.0, applied=2.0, **fields):
    plant.say("sample", tick=tick, y=[y], applied=[applied], **fields)
    command = plant.expect("command")
    assert (command["boot"], command["lease"], command["tick"]) == (plant.ids["boot"], 7, tick)
    return command["u"][0]
