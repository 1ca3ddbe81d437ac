"""The tables that a plant side reads."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from guardband.errors import InputError
from guardband.scenario.table import Table, unknown

if TYPE_CHECKING:
    from guardband.scenario.schema import Scenario

MAX_DEVICES = 100
_NO_PASSWORD = (
    "a password here would reach logs and reports; "
    "put it in a password file, or in GUARDBAND_MQTT_PASSWORD"
)

# Each driver has keys of its own, and checks them with `convert`.
Device = dict[str, Any]


class Response(Table, frozen=True):
    """With `input` at full drive for `within_s`, the reading must move by `change`."""

    input: str
    change: float
    within_s: Annotated[float, msgspec.Meta(gt=0)]


class Trip(Table, frozen=True):
    """What stops the plant, judged on one reading.

    `tolerance` is the share of the drive's span that may go unanswered, as friction makes it.
    """

    min: float | None = None
    max: float | None = None
    response: Response | Literal["off"] | None = None
    tolerance: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None


def check_hardware(scenario: "Scenario") -> None:
    for name, trip in scenario.trip.items():
        _check_trip(f"trip.{name}", name, trip, scenario)
    if len(scenario.device) > MAX_DEVICES:
        raise InputError(f"device: expected at most {MAX_DEVICES}, got {len(scenario.device)}")
    for index, device in enumerate(scenario.device):
        refuse_password(f"device[{index}].port", str(device.get("port")))
        if "password" in device:
            raise InputError(f"device[{index}].password: {_NO_PASSWORD}")
    if not scenario.device:
        return
    for name in scenario.model.inputs:
        if name not in scenario.input or scenario.input[name].safe is None:
            raise InputError(f"input.{name}.safe: missing; hardware needs a stated safe input")


def refuse_password(key: str, url: str) -> None:
    if re.search(r"^(\w[\w+]*://)?+[^:]*:.*@", url, re.DOTALL) and not url.startswith("/"):
        raise InputError(f"{key}: {_NO_PASSWORD}")


def _check_trip(key: str, name: str, trip: Trip, scenario: "Scenario") -> None:
    # A device may read more than the model uses, such as a winding's temperature, to trip on it.
    tables = [device.get("read") for device in scenario.device]
    extra = [read for table in tables if isinstance(table, dict) for read in table]
    if name not in (known := [*scenario.outputs, *extra]):
        raise unknown(key, "reading", name, known)
    if trip.min is not None and trip.max is not None and trip.min >= trip.max:
        raise InputError(
            f"{key}: expected min below max, got min = {trip.min:g} and max = {trip.max:g}"
        )
    if isinstance(response := trip.response, Response):
        if response.input not in scenario.model.inputs:
            raise unknown(f"{key}.response.input", "input", response.input, scenario.model.inputs)
        if response.change == 0:
            raise InputError(f"{key}.response.change: expected a number other than 0")
        limits = scenario.input.get(response.input)
        if limits is None or (limits.min is None and limits.max is None):
            raise InputError(f"{key}.response.input: expected an input that has a min or a max")
