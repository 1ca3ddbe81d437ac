"""The checks on a scenario that need no linear algebra."""

from collections import Counter
from collections.abc import Mapping

from guardband.errors import InputError
from guardband.scenario.hardware import check_hardware
from guardband.scenario.names import check_names
from guardband.scenario.schema import Constraint, Parameter, Rows, Scenario, Square
from guardband.scenario.simulation import check_simulation
from guardband.scenario.stages import stages
from guardband.scenario.table import unknown

MAX_STATES = 200
MAX_SIGNALS = 100
MAX_CONSTRAINTS = 200
MAX_STAGES = 10_000
MAX_DELAY_STEPS = 3_000
# Numbers in one of the arrays that grow as a product of several of these sizes.
MAX_NUMBERS = 20_000_000
MAX_RATE_HZ = 10_000
MIN_RATE_HZ = 1e-5
MAX_NAME_LENGTH = 100
MAX_UNIT_LENGTH = 20
# Products of a few such numbers still fit in a double.
MAX_MAGNITUDE = 1e30


def check_scenario(scenario: Scenario) -> None:
    if not MIN_RATE_HZ <= scenario.rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"rate_hz: expected {MIN_RATE_HZ:g} to {MAX_RATE_HZ}, got {scenario.rate_hz:g}"
        )
    _check_model(scenario)
    _check_inputs(scenario)
    _check_constraints(scenario)
    _check_products(scenario)
    _check_control(scenario)
    _check_terms("setpoint", scenario.setpoint, scenario, [])
    if scenario.signal:
        _check_names("signal", list(scenario.signal), MAX_SIGNALS)
    check_names(scenario)
    _check_units(scenario)
    check_hardware(scenario)
    check_simulation(scenario)


def _at_most(key: str, count: float, most: int, what: str) -> None:
    if count > most:
        raise InputError(f"{key}: expected at most {most} {what}, got {count:g}")


def _check_names(key: str, names: list[str], most: int) -> None:
    if not names:
        raise InputError(f"{key}: expected at least one name")
    _at_most(key, len(names), most, "names")
    for name, count in Counter(names).items():
        _at_most(key, len(name), MAX_NAME_LENGTH, "characters in a name")
        if not name.strip() or not name.isprintable():
            raise InputError(f"{key}: expected a name of printable characters, got {name!r}")
        if count > 1:
            raise InputError(f'{key}: expected distinct names, got "{name}" {count} times')


def _check_size(key: str, *values: float | None) -> None:
    for value in values:
        if value is not None and abs(value) > MAX_MAGNITUDE:
            raise InputError(f"{key}: expected a size of at most {MAX_MAGNITUDE:g}, got {value:g}")


def _check_vector(key: str, vector: list[float] | None, size: int, each: str) -> None:
    if vector is None:
        return
    if len(vector) != size:
        raise InputError(f"{key}: expected {size} numbers, one for each {each}, got {len(vector)}")
    _check_size(key, *vector)


def _check_rows(
    key: str, rows: Rows | None, down: tuple[int, str], across: tuple[int, str]
) -> None:
    if rows is None:
        return
    if len(rows) != down[0]:
        raise InputError(f"{key}: expected {down[0]} rows, one for each {down[1]}, got {len(rows)}")
    for index, row in enumerate(rows):
        _check_vector(f"{key}[{index}]", row, *across)


def _check_square(key: str, value: Square | None, side: tuple[int, str]) -> None:
    if not isinstance(value, list):
        _check_size(key, value)
        return
    rows = [item for item in value if isinstance(item, list)]
    diagonal = [item for item in value if not isinstance(item, list)]
    if rows and diagonal:
        raise InputError(f"{key}: expected a flat list (the diagonal) or a list of rows, not a mix")
    if rows:
        _check_rows(key, rows, side, side)
    else:
        _check_vector(key, diagonal, *side)


def _check_model(scenario: Scenario) -> None:
    model, sensor, cost = scenario.model, scenario.measurement, scenario.cost
    _check_names("model.states", model.states, MAX_STATES)
    _check_names("model.inputs", model.inputs, MAX_SIGNALS)
    _at_most("model.delay_s", model.delay_s * scenario.rate_hz, MAX_DELAY_STEPS, "steps of delay")
    if not 0 <= model.uncertainty <= 1:
        share = model.uncertainty
        hint = f"; {share:g}% is written {share / 100:g}" if 1 < share <= 100 else ""
        raise InputError(f"model.uncertainty: expected a share from 0 to 1, got {share:g}{hint}")
    states, inputs = (len(model.states), "state"), (len(model.inputs), "input")
    _check_square("model.A", model.A, states)
    _check_rows("model.B", model.B, states, inputs)
    _check_vector("model.offset", model.offset, *states)
    _check_rows("model.E", model.E, states, (len(model.disturbances), "disturbance"))
    _check_square("model.noise_covariance", model.noise_covariance, states)
    _check_square("model.noise_per_second", model.noise_per_second, states)
    if model.noise_covariance is not None and model.noise_per_second is not None:
        raise InputError("model.noise_per_second: expected either this or noise_covariance")
    for name, each in scenario.parameter.items():
        numbers = (each.value, each.std) if isinstance(each, Parameter) else (each,)
        _check_size(f"parameter.{name}", *numbers)
    _check_vector("initial.mean", scenario.initial.mean, *states)
    _check_square("initial.covariance", scenario.initial.covariance, states)
    if sensor:
        _check_names("measurement.outputs", sensor.outputs, MAX_STATES)
        outputs = (len(sensor.outputs), "output")
        _check_rows("measurement.C", sensor.C, outputs, states)
        _check_square("measurement.noise_covariance", sensor.noise_covariance, outputs)
    for name in model.inputs:
        if name in model.states or name in scenario.outputs:
            raise InputError(f'model.inputs: expected a name of its own; "{name}" is already taken')
    if cost:
        _check_square("cost.Q", cost.Q, states)
        _check_square("cost.R", cost.R, inputs)
        _check_square("cost.change", cost.change, inputs)
        _check_size("cost.price", *(p for p in cost.price.values() if not isinstance(p, str)))
        if not 0 < cost.discount <= 1:
            raise InputError(f"cost.discount: expected a number in (0, 1], got {cost.discount:g}")


def _check_order(key: str, low: float | None, high: float | None) -> None:
    _check_size(key, low, high)
    if low is not None and high is not None and low >= high:
        raise InputError(f"{key}: expected min below max, got min = {low:g} and max = {high:g}")


def _check_inputs(scenario: Scenario) -> None:
    for name, limits in scenario.input.items():
        key = f"input.{name}"
        if name not in scenario.model.inputs:
            raise unknown(key, "input", name, scenario.model.inputs)
        _check_order(key, limits.min, limits.max)
        _check_size(key, limits.safe, limits.max_rate)
        safe = limits.safe
        if safe is not None and limits.min is not None and safe < limits.min:
            raise InputError(f"{key}.safe: expected at least min = {limits.min:g}, got {safe:g}")
        if safe is not None and limits.max is not None and safe > limits.max:
            raise InputError(f"{key}.safe: expected at most max = {limits.max:g}, got {safe:g}")


def _check_terms(
    key: str, values: Mapping[str, float | str], scenario: Scenario, inputs: list[str]
) -> None:
    known = dict.fromkeys([*scenario.model.states, *scenario.sensed, *inputs])
    curved = scenario.measurement and scenario.measurement.equations
    for name, value in values.items():
        if name not in known:
            raise unknown(f"{key}.{name}", "state", name, known)
        if curved and name in curved and name not in scenario.model.states:
            hint = ", or give the constraint an expression" * bool(inputs)
            raise InputError(f"{key}.{name}: this reading is an equation; name a state{hint}")
        _check_size(f"{key}.{name}", None if isinstance(value, str) else value)


def _check_units(scenario: Scenario) -> None:
    names = [*scenario.model.states, *scenario.outputs, *scenario.model.inputs]
    known = dict.fromkeys([*names, *scenario.signal, *scenario.parameter])
    for name, unit in scenario.units.items():
        if name not in known:
            raise unknown(f"units.{name}", "signal", name, known)
        _at_most(f"units.{name}", len(unit), MAX_UNIT_LENGTH, "characters")
        if not unit.isprintable():
            raise InputError(f"units.{name}: expected printable characters, got {unit!r}")


def _check_risk(key: str, risk: float) -> None:
    if not 0 < risk <= 0.5:
        hint = f"; {risk:g}% is written {risk / 100:g}" if 1 <= risk <= 50 else ""
        raise InputError(f"{key}.risk: expected a probability in (0, 0.5], got {risk:g}{hint}")


def _check_constraints(scenario: Scenario) -> None:
    names = [constraint.name for constraint in scenario.constraint]
    if names or scenario.joint:
        _at_most("constraint", len(names), MAX_CONSTRAINTS, "constraints")
        _check_names(
            "constraint.name", names + [j.name for j in scenario.joint], 2 * MAX_CONSTRAINTS
        )
    count = sum(len(constraint.schedule) for constraint in scenario.constraint)
    _at_most("constraint.schedule", count, MAX_STAGES, "entries in all")
    shared: set[str] = set()
    for index, joint in enumerate(scenario.joint):
        key = f"joint[{index}]"
        _check_risk(key, joint.risk)
        _check_names(f"{key}.constraints", joint.constraints, MAX_CONSTRAINTS)
        for name in joint.constraints:
            if name not in names:
                raise unknown(f"{key}.constraints", "constraint", name, names)
            if name in shared:
                raise InputError(f'{key}.constraints: expected "{name}" in one group only')
            shared.add(name)
    hard = {each.name for each in scenario.caps}
    for index, constraint in enumerate(scenario.constraint):
        key = f"constraint[{index}]"
        _check_constraint(key, constraint, scenario)
        if constraint.name in hard:
            _check_cap(key, constraint, scenario)
        elif constraint.risk is None and constraint.name not in shared:
            raise InputError(f"{key}.risk: missing; expected a probability in (0, 0.5]")
        if constraint.over_s and (constraint.risk is None or constraint.name in shared):
            raise InputError(f"{key}.over_s: expected only with a risk of its own, in no group")


def _check_cap(key: str, cap: Constraint, scenario: Scenario) -> None:
    safe = dict(zip(scenario.model.inputs, scenario.safe_input, strict=True))
    total = sum(weight * safe[name] for name, weight in cap.terms.items())
    if any(stage.terms or stage.risk for stage in cap.schedule):
        raise InputError(f"{key}.schedule: expected only min and max, as this limit is hard")
    for _, form in stages(cap):
        low, high = form.numbers
        if (low is not None and total < low) or (high is not None and total > high):
            raise InputError(f"{key}: expected room for the safe input, which comes to {total:g}")


def _check_constraint(key: str, constraint: Constraint, scenario: Scenario) -> None:
    if not (constraint.bounds("min") or constraint.bounds("max")) or [] in (
        constraint.min,
        constraint.max,
    ):
        raise InputError(f"{key}: expected min, max or both")
    _check_size(f"{key}.over_s", constraint.over_s)
    inputs = set(scenario.model.inputs)
    last_s = -1.0
    for index, stage in enumerate(constraint.schedule):
        where = f"{key}.schedule[{index}]"
        _check_size(f"{where}.at_s", stage.at_s)
        if stage.at_s <= last_s:
            raise InputError(f"{where}.at_s: expected a time after {last_s:g}, got {stage.at_s:g}")
        last_s = stage.at_s
        for side in ("min", "max"):
            if getattr(stage, side) is None:
                continue
            if getattr(constraint, side) is None:
                raise InputError(f"{where}.{side}: expected the constraint to have a {side} too")
            if isinstance(getattr(constraint, side), str | list):
                raise InputError(f"{where}.{side}: expected either a schedule or a signal")
        if stage.terms and not inputs.isdisjoint([*stage.terms, *constraint.terms]):
            raise InputError(f"{where}.terms: terms that name an input cannot change")
    for index, (_, stated) in enumerate(stages(constraint)):
        where = f"{key}.schedule[{index - 1}]" if index else key
        _check_terms(f"{where}.terms", stated.terms, scenario, scenario.model.inputs)
        if stated.expression is not None and stated.terms:
            raise InputError(f"{where}.terms: expected either these or an expression")
        if stated.expression is None and not any(stated.terms.values()):
            raise InputError(f"{where}.terms: expected at least one term that is not zero")
        _check_order(where, *stated.numbers)
        if stated.risk is not None:
            _check_risk(where, stated.risk)


def _check_products(scenario: Scenario) -> None:
    """Sizes that are each within their limit could still take gigabytes together."""
    model, limits = scenario.model, len(scenario.constraint)
    states, inputs = len(model.states), len(model.inputs)
    in_transit = model.delay_s * scenario.rate_hz * inputs
    what = "for its steps × inputs × (states + inputs + constraints)"
    _at_most("model.delay_s", in_transit * (states + inputs + limits), MAX_NUMBERS, what)
    entries = [stage for constraint in scenario.constraint for stage in constraint.schedule]
    if any(stage.terms for stage in entries):
        times = len({stage.at_s for stage in entries})
        what = "for its times × constraints × states, as it changes terms"
        _at_most("constraint.schedule", times * limits * states, MAX_NUMBERS, what)


def _check_control(scenario: Scenario) -> None:
    control = scenario.control
    for law, key in (("paper", "penalty"), ("policy", "policy")):
        given = getattr(control, key) is not None
        if control.law == law and not given:
            raise InputError(f'control.{key}: missing; law = "{law}" needs it')
        if control.law != law and given:
            raise InputError(f'control.{key}: expected only with law = "{law}"')
    _check_size("control", control.penalty, control.sensor_timeout_s)
    model, cost, constraints = scenario.model, scenario.cost, scenario.constraint
    planned = {
        "signal": scenario.signal,
        "model.equations": model.equations,
        "measurement.equations": scenario.measurement and scenario.measurement.equations,
        "constraint.expression": any(each.expression for each in constraints),
        "constraint.over_s": any(each.over_s for each in constraints),
        "constraint.terms on inputs": any({*each.terms} & {*model.inputs} for each in constraints),
        "cost.change": cost and cost.change,
        "cost.price": cost and cost.price,
    }
    for key, used in planned.items():
        if used and control.law not in ("default", "filter"):
            raise InputError(f'{key}: expected the default law; law = "{control.law}" has none')
    if control.law == "filter" and planned["cost.price"]:
        raise InputError('cost.price: law = "filter" follows the proposed command, not a price')
