"""guardband: state a limit and a risk, and get that risk at the least cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guardband.build import build_controller
    from guardband.control.decision import Branch, Decision, Event, EventKind
    from guardband.controller import Controller
    from guardband.errors import InputError
    from guardband.link.proposals import propose
    from guardband.policy.learning.files import to_policy, write_policy
    from guardband.policy.learning.learn import learn, learn_from_data, learn_from_simulator
    from guardband.policy.learning.thermostat import learn_thermostat
    from guardband.policy.problem import Budget, Problem
    from guardband.policy.solution import Solution
    from guardband.runlog.arrays import load_log
    from guardband.scenario import load_scenario
    from guardband.verify import VerifyOptions, verify_scenario

__version__ = "0.1.0"
__all__ = [
    "Branch",
    "Budget",
    "Controller",
    "Decision",
    "Event",
    "EventKind",
    "InputError",
    "Problem",
    "Solution",
    "VerifyOptions",
    "build_controller",
    "learn",
    "learn_from_data",
    "learn_from_simulator",
    "learn_thermostat",
    "load_log",
    "load_scenario",
    "propose",
    "to_policy",
    "verify_scenario",
    "write_policy",
]

# Lazy, so that the bridge and `--help` load neither numpy nor scipy.
_HOMES = {
    "Branch": "control.decision",
    "Budget": "policy.problem",
    "Controller": "controller",
    "Decision": "control.decision",
    "Event": "control.decision",
    "EventKind": "control.decision",
    "InputError": "errors",
    "Problem": "policy.problem",
    "Solution": "policy.solution",
    "VerifyOptions": "verify",
    "build_controller": "build",
    "learn": "policy.learning.learn",
    "learn_from_data": "policy.learning.learn",
    "learn_from_simulator": "policy.learning.learn",
    "learn_thermostat": "policy.learning.thermostat",
    "load_log": "runlog.arrays",
    "load_scenario": "scenario",
    "propose": "link.proposals",
    "to_policy": "policy.learning.files",
    "verify_scenario": "verify",
    "write_policy": "policy.learning.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'guardband' has no attribute '{name}'")
    return getattr(import_module(f"guardband.{_HOMES[name]}"), name)
