import pytest

from guardband.errors import InputError
from guardband.verify.sweep import sweep_points
from tests.plant_sim.scenarios import example


def test_sweeps_make_a_grid_over_any_keys():
    base = example("motor")
    sets = ["control.law=paper", "control.penalty=1e3", "model.A[1][1]=-2", "cost.Q=[1, 2]"]
    sweeps = ["constraint.speed.risk=0.1,.2", 'input."voltage".max_rate = 5, 50']
    points = sweep_points(base, sets, sweeps)
    assert [list(point.values.values()) for point in points] == [
        [risk, rate] for risk in (0.1, 0.2) for rate in (5, 50)
    ]
    last = points[-1].scenario
    assert (last.constraint[1].risk, last.input["voltage"].max_rate) == (0.2, 50)
    assert (last.control.penalty, last.model.A[1][1], last.cost.Q) == (1000, -2, [1, 2])
    assert base == example("motor")


def test_another_plant_or_law_leaves_the_old_ones_settings_behind():
    base = example("motor", control={"law": "paper", "penalty": 10})
    same, other = sweep_points(base, ["control.law=lqr"], ["simulation.plant=motor,linear"])
    assert same.scenario.simulation == base.simulation
    assert (other.scenario.simulation.parameters, other.scenario.control.penalty) == ({}, None)


def test_a_penalty_in_a_sweep_of_laws_goes_to_the_law_that_has_one():
    points = sweep_points(example("motor"), ["control.penalty=5"], ["control.law=default,paper"])
    assert [point.scenario.control.penalty for point in points] == [None, 5]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("rate_hz", "expected KEY=VALUE"),
        ("=1", "expected KEY=VALUE"),
        ("rate_hz=,", "expected KEY=VALUE"),
        ("rate_hx=1,2", 'did you mean "rate_hz"'),
        ("constraint.sped.risk=0.1", 'did you mean "speed"'),
        ("constraint[7].risk=0.1", r"no entry \[7\]"),
        ("constraint[0].risk=0.1,0.9", "expected a probability"),
        ("cost.R.x=1", "expected a table"),
        ("rate_hz=fast", "rate_hz: expected a number"),
        ("rate_hz=" + "1," * 1001, "at most 1000"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(sweep, message):
    with pytest.raises(InputError, match=message):
        sweep_points(example("motor"), [], [sweep])
