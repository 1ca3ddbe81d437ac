"""What a fitted scenario keeps of the scenario that ran the recording."""

from msgspec.structs import replace

from guardband.identify.recording import Recording
from guardband.scenario import Scenario
from guardband.scenario.schema import Constraint, Control, Model
from guardband.scenario.simulation import Simulation
from guardband.scenario.units import measured_states, unit_of


def carried_over(recording: Recording) -> tuple[Scenario, list[str]]:
    """A scenario with the recording's names and no matrices, and what could not be kept."""
    rig, names = recording.rig, Model(recording.outputs, recording.inputs)
    if rig is None:
        return Scenario(names), []
    renamed = _as_outputs(rig, recording.outputs)
    known = renamed | {name: name for name in recording.inputs}
    constraints = [new for old in rig.constraint if (new := _renamed(old, known))]
    kept = {constraint.name for constraint in constraints}
    joint = [group for group in rig.joint if kept >= set(group.constraints)]
    shared = {
        name: group.risk for group in rig.joint if group not in joint for name in group.constraints
    }
    lost = [f'the limit "{c.name}"' for c in rig.constraint if c.name not in kept]
    lost += [f'the set point of "{name}"' for name in rig.setpoint if name not in renamed]
    signals = [*recording.outputs, *recording.drives, *rig.signal]
    recipe = rig.recipe and replace(rig.recipe, within=_kept(rig.recipe.within, renamed))
    scenario = Scenario(
        replace(names, uncertainty=rig.model.uncertainty),
        name=rig.name,
        rate_hz=rig.rate_hz,
        setpoint={renamed[name]: value for name, value in rig.setpoint.items() if name in renamed},
        input={name: table for name, table in rig.input.items() if name in recording.inputs},
        constraint=[replace(c, risk=c.risk or shared.get(c.name)) for c in constraints],
        joint=joint,
        control=Control(sensor_timeout_s=rig.control.sensor_timeout_s),
        link=rig.link,
        signal=rig.signal,
        recipe=recipe,
        units={name: unit for name in signals if (unit := unit_of(rig, name))},
    )
    notes = [f"Left out {what}: it is on a signal that the fit does not have." for what in lost]
    if (recording.inputs, recording.outputs) == (rig.model.inputs, rig.sensed):
        simulation = _simulation(rig.simulation, renamed)
        return replace(scenario, device=rig.device, trip=rig.trip, simulation=simulation), notes
    if rig.device or rig.simulation.plant != "linear":
        notes.append(
            "Left out the rig's devices, trips and simulated plant, which need all of its signals."
        )
    return scenario, notes


def _as_outputs(rig: Scenario, outputs: list[str]) -> dict[str, str]:
    """For each of the rig's names that an output measures directly, that output."""
    renamed = {state: name for name, state in measured_states(rig).items() if name in outputs}
    return renamed | {name: name for name in outputs}


def _renamed(constraint: Constraint, renamed: dict[str, str]) -> Constraint | None:
    def terms(old: dict[str, float]) -> dict[str, float]:
        return {renamed[name]: weight for name, weight in old.items()}

    if constraint.expression:
        return None
    try:
        schedule = [replace(s, terms=s.terms and terms(s.terms)) for s in constraint.schedule]
        return replace(constraint, terms=terms(constraint.terms), schedule=schedule)
    except KeyError:
        return None


def _simulation(old: Simulation, renamed: dict[str, str]) -> Simulation:
    """A linear plant was the rig's own model, whose changes the fit has now taken in."""
    if old.plant == "linear":
        return Simulation()
    # An output with no entry of its own was bound to the plant through the state it measures.
    signals = {
        output: old.signals.get(name, name) for name, output in renamed.items() if name != output
    }
    signals |= {name: target for name, target in old.signals.items() if renamed.get(name) == name}
    gusts = [replace(gust, kick=kick) for gust in old.gust if (kick := _kept(gust.kick, renamed))]
    return replace(old, signals=signals, bias=_kept(old.bias, renamed), gust=gusts)


def _kept(values: dict[str, float], renamed: dict[str, str]) -> dict[str, float]:
    return {renamed[name]: value for name, value in values.items() if name in renamed}
