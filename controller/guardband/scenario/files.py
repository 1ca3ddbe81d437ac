"""Users' text files, and scenarios to and from TOML and plain data."""

import json
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.scenario.checks import MAX_RATE_HZ, MIN_RATE_HZ, check_scenario
from guardband.scenario.schema import FORMAT_VERSION, Scenario
from guardband.scenario.signals import CsvFile, Signal
from guardband.scenario.table import convert

MAX_FILE_BYTES = 8_000_000
MAX_KEY_PARTS = 16
MAX_TABLES = 100_000

_Period = Annotated[float, msgspec.Meta(ge=1 / MAX_RATE_HZ, le=round(1 / MIN_RATE_HZ))]

_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?"""
# Long strings and comments come first, so that nothing inside them is taken for a key.
_TOKEN = re.compile(
    r"""(?s:"{3}(?:[^"\\]|\\.|"(?!""))*+"{0,5}|'{3}(?:[^']|'(?!''))*+'{0,5})|#.*"""
    rf"|(?P<table>^[ \t]*+\[\[?[ \t]*+(?!\"{{3}}|'{{3}}))?"
    rf"(?P<key>(?:{_KEY_PART})(?:[ \t]*+\.[ \t]*+(?:{_KEY_PART}))*+)[ \t]*+(?P<after>[=\]]?)",
    re.MULTILINE,
)


def read_text(path: str | Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A user's text file, or an error that names it."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise InputError(f"{path}: expected a file of at most {max_bytes / 1e6:g} MB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def read_json(path: str | Path, max_bytes: int) -> Any:
    text = read_text(path, max_bytes)
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: not valid JSON: values are nested too deeply") from None


def load_scenario(path: str | Path) -> Scenario:
    text = read_text(path)
    try:
        scenario = scenario_from_dict({"name": Path(path).stem} | parse_toml(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    folder = Path(path).parent.absolute()
    signals = {name: _beside(folder, signal) for name, signal in scenario.signal.items()}
    policy = scenario.control.policy and str(folder / scenario.control.policy)
    return replace(scenario, signal=signals, control=replace(scenario.control, policy=policy))


def _beside(folder: Path, signal: Signal) -> Signal:
    if not signal.file:
        return signal
    file = CsvFile(signal.file) if isinstance(signal.file, str) else signal.file
    return replace(signal, file=replace(file, path=str(folder / file.path)))


def parse_toml(text: str) -> dict[str, Any]:
    _check_keys(text)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}") from None
    except RecursionError:
        raise InputError("not valid TOML: values are nested too deeply") from None


def _check_keys(text: str) -> None:
    """tomllib takes a kilobyte for each table, and memory by the square of a key's parts."""
    tables = 0
    for token in _TOKEN.finditer(text):
        if token["key"] is None:
            continue
        parts = len(re.findall(_KEY_PART, token["key"]))
        if parts > MAX_KEY_PARTS:
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(
                f"line {line}: values are nested too deeply; "
                f"expected a key of at most {MAX_KEY_PARTS} dotted parts, got {parts}"
            )
        if token["after"] == "=":
            tables += parts - 1
        elif token["table"] and token["after"]:
            tables += parts
        if tables > MAX_TABLES:
            raise InputError(f"expected at most {MAX_TABLES:,} tables, counting each dot in a key")


def scenario_from_dict(data: dict[str, Any]) -> Scenario:
    version = data.get("version", FORMAT_VERSION)
    if isinstance(version, int) and not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"version: this guardband reads scenario format {FORMAT_VERSION}, got {version}; "
            "a newer format needs a newer guardband"
        )
    if "period_s" in data:
        if "rate_hz" in data:
            raise InputError("period_s: expected either this or rate_hz, not both")
        data = dict(data)
        data["rate_hz"] = 1 / convert(data.pop("period_s"), _Period, "period_s")
    scenario = convert(data, Scenario)
    named = [
        replace(constraint, name=constraint.name or f"limit{index + 1}")
        for index, constraint in enumerate(scenario.constraint)
    ]
    scenario = replace(scenario, constraint=named)
    check_scenario(scenario)
    return scenario


def scenario_to_dict(scenario: Scenario) -> dict[str, Any]:
    """Plain data that `scenario_from_dict` reads back, fit for JSON and TOML."""
    return {"version": FORMAT_VERSION, **msgspec.to_builtins(scenario)}
