"""A fitted scenario as commented TOML."""

import textwrap
from collections.abc import Iterator
from typing import Any

import tomli_w

from guardband.scenario import Scenario, scenario_to_dict
from guardband.tables.column import printable

_Notes = dict[tuple[str, str], str]

_WIDTH = 100
_TABLES = {
    "model": "In the recording's own units. A state that bears an output's name is that output "
    "without sensor noise; the others have no physical meaning.",
    "parameter": "Each std is the fit's error, widened by model.uncertainty for a plant that "
    "changes. The controller allows for that much, and learns the true values as it runs.",
    "signal": "A measured signal is read after the outputs, and tends back to its points.",
    "measurement": "y = C x + v",
    "initial": "Where simulations start. A running controller corrects it from its first readings.",
    "cost": "Q weighs each state's distance from the set point, and R each input's. "
    "Raise R for a gentler controller, and lower it for a faster one.",
    "setpoint": "From --setpoint or the rig; failing that, the middle of the recording.",
    "input": "A limit that was not given is the edge of the recorded range. Hardware also needs "
    "`safe`, the input to apply when control is lost.",
    "constraint": "`risk` is the chance, at each step, of being beyond the limit.",
    "simulation": "The rig's simulated plant, which `verify` and `demo` use in place of the model.",
    "device": "The rig's devices.",
    "trip": "The rig's hard trips.",
    "units": "Labels for the pages.",
}
_KEYS = {
    ("", "rate_hz"): "To change the rate, run identify again with --rate: it restates the noise.",
    ("model", "noise_covariance"): "What noise adds to the states in a step at this rate.",
    ("model", "delay_s"): "The dead time that all inputs share; states named delay add to it.",
}


def scenario_text(scenario: Scenario, preface: list[str], *, explained: bool = True) -> str:
    """`preface` is paragraphs for the top of the file. A user's own tables need no explaining."""
    data = scenario_to_dict(scenario)
    data |= {"name": scenario.name, "rate_hz": scenario.rate_hz}
    data["model"] |= {"uncertainty": scenario.model.uncertainty}
    if "cost" in data:
        data["cost"].setdefault("discount", 1.0)
    top = {key: data.pop(key) for key in ("version", "name", "rate_hz")}
    notes = _KEYS if explained else {}
    lines = [line for text in preface for line in _comment(text)]
    lines += ["", *_keys("", top, notes)]
    if explained and not scenario.constraint:
        example = {"terms": {scenario.outputs[0]: 1}, "max": 100, "risk": 0.05}
        lines += [
            "",
            *_comment("There is no limit yet. Pass --min or --max, or add one like this:"),
        ]
        lines += [f"# {line}" for line in ("[[constraint]]", *_keys("", example, notes))]
    for name in sorted(data, key=lambda name: name not in ("model", "parameter")):
        if data[name]:
            comment = _comment(_TABLES.get(name, "") * (explained or name == "parameter"))
            lines += ["", *comment, *_table(name, data[name], notes)]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text, 2000), _WIDTH - 2)]


def _table(name: str, table: Any, notes: _Notes) -> Iterator[str]:
    if isinstance(table, list):
        parts = [(f"[[{name}]]", each) for each in table]
    elif name in ("input", "trip", "signal"):
        parts = [(f"[{name}.{_key(key)}]", each) for key, each in table.items()]
    else:
        apart = ("define", "equations") * (name in ("model", "measurement"))
        own = {key: value for key, value in table.items() if key not in apart}
        parts = [(f"[{name}]", own)]
        parts += [(f"[{name}.{key}]", table[key]) for key in table if key not in own]
    for index, (title, values) in enumerate(parts):
        yield from [""] * bool(index)
        yield title
        yield from _keys(title[1:-1], values, notes)


def _keys(table: str, values: dict[str, Any], notes: _Notes) -> Iterator[str]:
    for key, value in values.items():
        yield from _comment(notes.get((table, key), ""))
        if isinstance(value, list) and len(value) > 1 and isinstance(value[0], list | tuple):
            yield from (f"{_key(key)} = [", *(f"  {_value(row)}," for row in value), "]")
        else:
            yield f"{_key(key)} = {_value(value)}"


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _value(value: Any) -> str:
    """On one line, where tomli_w would give each number of a matrix a line of its own."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(k)} = {_value(v)}' for k, v in value.items())} }}"
    text = tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")
    return text.removesuffix(".0") if isinstance(value, float) else text
