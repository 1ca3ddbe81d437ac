"""The controller that a scenario asks for."""

from pathlib import Path
from typing import Any

import msgspec

from guardband.controller import Controller
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.policy.controller import PolicyController
from guardband.policy.file import Policy, policy_from_dict
from guardband.scenario import Scenario
from guardband.scenario.files import read_json

MAX_POLICY_BYTES = 64_000_000


def build_controller(scenario: Scenario, gains: dict[str, Any] | None = None) -> AnyController:
    """With the `gains` of an earlier controller, nothing is designed or read from a file again."""
    if scenario.control.policy is None:
        return Controller(scenario, gains)
    if gains is not None:
        return PolicyController(scenario, policy_from_dict(gains.get("policy")))
    path = Path(scenario.control.policy)
    if not path.exists():
        raise InputError(f"control.policy: {path} does not exist; `guardband learn` writes it")
    policy = load_policy(path)
    _refuse_stale(scenario, policy)
    return PolicyController(scenario, policy)


def law_version(scenario: Scenario) -> int:
    """That of the controller which `build_controller` would give."""
    return (Controller if scenario.control.policy is None else PolicyController).law_version


def load_policy(path: str | Path) -> Policy:
    data = read_json(path, MAX_POLICY_BYTES)
    try:
        return policy_from_dict(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _refuse_stale(scenario: Scenario, policy: Policy) -> None:
    """An edit to [thermostat] must not look as if it had taken effect."""
    if scenario.thermostat is None:
        return
    stated = msgspec.json.decode(msgspec.json.encode(scenario.thermostat))
    learned = policy.thermostat or {}
    for key in stated | learned:
        if stated.get(key) != learned.get(key):
            raise InputError(
                f"thermostat.{key}: {scenario.control.policy} was learned for another value; "
                "run `guardband learn` on this scenario again"
            )
