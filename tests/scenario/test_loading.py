import tomllib

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from guardband import Controller, InputError
from guardband.examples import examples
from guardband.scenario import (
    load_scenario,
    scenario_from_dict,
    scenario_to_dict,
    with_limit,
    with_setpoint,
)
from guardband.scenario.arrays import model_arrays
from guardband.scenario.changes import limits_in_force
from guardband.scenario.files import parse_toml
from guardband.scenario.limits import scenario_limits
from tests.support import SCENARIOS

MOTOR = (SCENARIOS / "motor.toml").read_text(encoding="utf-8")


def load_text(tmp_path, text):
    path = tmp_path / "motor.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_scenario(path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rate_hz = 10", "rate_hertz = 10", ["rate_hertz", 'did you mean "rate_hz"']),
        ("rate_hz = 10", "rate_hz = 0", ["rate_hz", "> 0"]),
        ("rate_hz = 10", 'rate_hz = "10"', ["rate_hz", "expected a number, got text"]),
        ("rate_hz = 10", "version = 2", ["version", "newer"]),
        ("rate_hz = 10", "rate_hz = 1,5", ["not valid TOML", "line 3"]),
        ('"continuous"', '"Continous"', ["model.time", 'did you mean "continuous"']),
        ('time = "continuous"', "", ["model.time", "missing"]),
        ('"angle", "speed"]', '"angle", "angle"]', ["model.states", "distinct"]),
        ("A = [[0, 1], [0, -0.5]]", "A = [[0, 1]]", ["model.A", "expected 2 rows"]),
        ("[0, -0.5]]", "[0]]", ["model.A[1]", "expected 2 numbers"]),
        ("[0, -0.5]]", "[0, nan]]", ["model.A[1][1]", "finite"]),
        ("[0, -0.5]]", "[0, 1e300]]", ["model.A[1]", "at most"]),
        ("[0, -0.5]]", "[0, 1e6]]", ["model.A", "without bound"]),
        ("[0, -0.5]]", "3]", ["model.A", "not a mix"]),
        ("B = [[0], [0.4]]", "B = [[0, 0.4]]", ["model.B", "expected 2 rows"]),
        ("B = [[0], [0.4]]", "B = [0, 0.4]", ["model.B[0]", "expected a list"]),
        ("[1e-6, 4e-4]", "[-1e-16, 4e-4]", ["model.noise_covariance", "semidefinite"]),
        ("[1e-6, 4e-4]", "[[1, 2], [2, 1]]", ["model.noise_covariance", "semidefinite"]),
        ("[1e-6, 4e-4]", "[[1, 0.5], [0, 1]]", ["model.noise_covariance", "symmetric"]),
        ("covariance = 1e-6", "covariance = -1", ["initial.covariance", "semidefinite"]),
        ("mean = [-4, 0]", "mean = [-4]", ["initial.mean", "expected 2"]),
        ("Q = [20, 0.2]", "Q = [20, -0.2]", ["cost.Q", "semidefinite"]),
        ("R = 0.05", "R = 0", ["cost.R", "positive definite"]),
        ("R = 0.05", "", ["cost.R", "missing"]),
        ("discount = 0.99", "discount = 1.5", ["cost.discount", "(0, 1]"]),
        ("[input.voltage]", "[input.volts]", ["input.volts", 'did you mean "voltage"']),
        ("min = -12", "min = 13", ["input.voltage", "min below max"]),
        ("min = -12", "min = -inf", ["input.voltage.min", "leave the key out"]),
        ("min = -12", 'min = "low"', ["input.voltage.min", "a number"]),
        ("min = -12", "safe = 20", ["input.voltage.safe", "at most"]),
        ("min = -12", "maxrate = 2", ["input.voltage.maxrate", "max_rate"]),
        ("{ angle = 1 }", "{ Angle = 1 }", ["constraint[0].terms.Angle", 'did you mean "angle"']),
        ("{ angle = 1 }", "{ angle = 0 }", ["constraint[0].terms", "not zero"]),
        ("{ angle = 1 }", '{ angle = "1" }', ["constraint[0].terms.angle", "a number"]),
        ("min = -2\n", "min = 3\n", ["constraint[1]", "min below max"]),
        ("max = 0\n", "", ["constraint[0]", "min, max or both"]),
        ("risk = 0.02", "risk = 0", ["constraint[0].risk", "(0, 0.5]"]),
        ("risk = 0.02", "risk = 5", ["constraint[0].risk", "0.05"]),
        ("risk = 0.02", "", ["constraint[0].risk", "missing"]),
        ('"end_stop"', '"speed"', ["constraint.name", "distinct"]),
        ("risk = 0.05", "risk = 0.05\nschedule = [{at_s = 1, max = -3}]", ["schedule[0]", "below"]),
        ("[cost]", "[setpoint]\nspeed = 1\n[cost]", ["setpoint.speed", "can rest"]),
        ("[cost]", "[setpoint]\nangel = 1\n[cost]", ["setpoint.angel", '"angle"']),
        ("[cost]", '[control]\nlaw = "paper"\n[cost]', ["control.penalty", "missing"]),
        ("[cost]", "[control]\npenalty = 1\n[cost]", ["control.penalty", '"paper"']),
    ],
)
def test_a_mistake_names_its_key_and_what_was_expected(tmp_path, old, new, words):
    assert old in MOTOR
    with pytest.raises(InputError) as refusal:
        Controller(load_text(tmp_path, MOTOR.replace(old, new, 1)))
    for word in words:
        assert word in str(refusal.value)


def test_a_file_saved_by_notepad_loads(tmp_path):
    saved = ("# 50 °C\n" + MOTOR).replace("\n", "\r\n").encode("utf-8-sig")
    assert load_text(tmp_path, saved) == load_scenario(SCENARIOS / "motor.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    with pytest.raises(InputError, match="line 1 is not UTF-8"):
        load_text(tmp_path, ("# 50 °C\n" + MOTOR).encode(encoding))


def test_sizes_past_the_stated_limits_are_refused(tmp_path):
    with pytest.raises(InputError, match="at most 8 MB"):
        load_text(tmp_path, "#" * 8_000_001)
    with pytest.raises(InputError, match="at most 200"):
        scenario_from_dict({"model": {"states": [f"x{i}" for i in range(201)], "inputs": ["u"]}})
    with pytest.raises(InputError, match="nested too deeply"):
        load_text(tmp_path, "a = " + "[" * 5000)
    with pytest.raises(InputError, match="nested too deeply"):
        load_text(tmp_path, MOTOR + "[" + ".".join(["a"] * 3000) + "]")


@pytest.mark.parametrize("form", [2, [2, 2], [[2, 0], [0, 2]]])
def test_the_three_forms_of_a_square_matrix_agree(form):
    data = tomllib.loads(MOTOR)
    data["model"] |= {"A": form, "noise_covariance": form}
    arrays = model_arrays(scenario_from_dict(data))
    assert arrays.A.tolist() == arrays.W.tolist() == [[2, 0], [0, 2]]


@pytest.mark.parametrize("name", examples())
def test_each_example_survives_a_trip_through_plain_data(name):
    scenario = load_scenario(examples()[name])
    assert scenario_from_dict(tomllib.loads(tomli_w.dumps(scenario_to_dict(scenario)))) == scenario


def test_a_schedule_carries_forward_what_a_stage_leaves_out():
    data = tomllib.loads(MOTOR)
    data["constraint"][0]["schedule"] = [
        {"at_s": 0.3, "max": 1},
        {"at_s": 1.01, "risk": 0.1, "terms": {"angle": 1, "speed": 2}},
    ]
    limits = scenario_limits(scenario_from_dict(data))
    stage = limits.stage([0, 2, 3, 10, 11])
    assert limits.names == ["end_stop", "speed.min", "speed.max"]
    assert limits.g[stage, 0].tolist() == [0, 0, -1, -1, -1]
    assert limits.risk[stage, 0].tolist() == [0.02] * 4 + [0.1]
    assert np.array_equal(limits.h[stage, 0], [[-1, 0]] * 4 + [[-1, -2]])


def scheduled(key, first, *later):
    schedule = [{"at_s": at_s + 1, key: value} for at_s, value in enumerate(later)]
    limit = {"name": "speed", "terms": {"speed": 1}, "max": 9, "risk": 0.05, "schedule": schedule}
    return scenario_from_dict(tomllib.loads(MOTOR) | {"constraint": [limit | {key: first}]})


@pytest.mark.parametrize(
    ("key", "stated", "ordered", "right"),
    [
        ("max", [2, 0.5], 1.8, [1.8, 0.5]),
        ("max", [2, 0.5], 2, [2, 0.5]),
        ("max", [2, 0.5], 0.3, [0.3, 0.3]),
        ("max", [2, 0.5], 3, [3, 3]),
        ("max", [0.5, 2, 0.3], 1.8, [0.5, 1.8, 0.3]),
        ("min", [-2, -0.5, -3], -1.8, [-1.8, -0.5, -1.8]),
        ("risk", [0.05, 0.001], 0.01, [0.01, 0.001]),
    ],
)
def test_tightening_a_limit_never_loosens_its_schedule(key, stated, ordered, right):
    changed = with_limit(scheduled(key, *stated), "speed", **{key: ordered})
    for second, value in enumerate(right):
        for tick in (10 * second, 10 * second + 9):
            assert limits_in_force(changed, tick, {})["speed"][key] == value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a" + ".a" * 40_000 + " = 1", "line 1: .* at most 16 dotted parts"),
        ("x = 1\n[ 'a'" + ' . "\\"."' * 40_000 + "]", "line 2: .* dotted parts"),
        ('x = { y = """#""", a' + ".a" * 40_000 + " = 1 }", "dotted parts"),
        ("".join(f"[t{n}{'.a' * 15}]\n" for n in range(7000)), "100,000 tables"),
    ],
    ids=["key", "table", "inline", "many"],
)
def test_keys_that_would_take_gigabytes_are_refused(text, words):
    with pytest.raises(InputError, match=words):
        parse_toml(text)


@given(st.text("a.\"'\\#=[] \n"), st.booleans())
def test_dots_in_text_and_comments_are_no_keys(text, multiline):
    dots = "a." * 20 + "a"
    data = {"a": text + "\n" + dots + text, text + dots: [dots, 1.5]}
    written = tomli_w.dumps(data, multiline_strings=multiline)
    literal = f"# {dots}\nb = '{dots}'\nc = [\n['''\n{dots}'''']]\n"
    assert parse_toml(written + literal) == data | {"b": dots, "c": [[dots + "'"]]}


def test_sizes_that_would_take_gigabytes_together_are_refused():
    states, inputs = [f"x{n}" for n in range(200)], [f"u{n}" for n in range(100)]
    with pytest.raises(InputError, match=r"model\.delay_s: expected at most 20000000"):
        scenario_from_dict({"model": {"states": states, "inputs": inputs, "delay_s": 300}})
    limit = {"terms": {"x0": 1}, "max": 1, "risk": 0.05}
    schedule = [{"at_s": n, "terms": {"x1": 1}} for n in range(10_000)]
    limits = [limit | {"schedule": schedule}, *[limit] * 199]
    with pytest.raises(InputError, match=r"constraint\.schedule: expected at most 20000000"):
        scenario_from_dict({"model": {"states": states, "inputs": ["u"]}, "constraint": limits})


def test_an_operators_change_is_checked_like_the_file():
    scenario = load_scenario(SCENARIOS / "motor.toml")
    assert with_limit(scenario, "speed", max=1.0).constraint[1].max == 1
    assert with_setpoint(scenario, {"angle": -1.0}).setpoint == {"angle": -1}
    for change, words in [
        (lambda: with_limit(scenario, "speed", max=-5.0), "min below max"),
        (lambda: with_limit(scenario, "sped", max=1.0), 'did you mean "speed"'),
        (lambda: with_limit(scenario, "end_stop", min=-9.0), "has no min"),
        (lambda: with_setpoint(scenario, {"angle": float("nan")}), "finite"),
    ]:
        with pytest.raises(InputError, match=words):
            change()


def places(data):
    for key in range(len(data)) if isinstance(data, list) else data:
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


NUMBERS = st.floats() | st.integers() | st.sampled_from([0, 1, -1, 1e-300, 1e-20, 1e20, 1e30])
VALUES = NUMBERS | st.recursive(
    NUMBERS | st.booleans() | st.text(max_size=4) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.sampled_from(["motor", "heater", "air-conditioner"]), st.data())
def test_a_mangled_scenario_gives_a_clear_error_or_a_sound_command(name, draw):
    data = tomllib.loads((SCENARIOS / f"{name}.toml").read_text(encoding="utf-8"))
    for _ in range(draw.draw(st.integers(1, 2))):
        spots = list(places(data))
        table, key = spots[draw.draw(st.integers(0, len(spots) - 1))]
        table[key] = draw.draw(VALUES)
    try:
        controller = Controller(scenario_from_dict(data))
    except InputError:
        return
    for _ in range(3):
        assert np.isfinite(controller.step([1.0] * len(controller.scenario.outputs)).u).all()


@settings(max_examples=300)
@given(st.integers(0, len(MOTOR)), st.integers(0, 8), st.binary(max_size=6))
def test_mangled_bytes_give_a_clear_error_or_a_scenario(tmp_path_factory, at, cut, noise):
    text = MOTOR.encode()
    try:
        scenario = load_text(tmp_path_factory.getbasetemp(), text[:at] + noise + text[at + cut :])
    except InputError:
        return
    assert scenario_from_dict(scenario_to_dict(scenario)) == scenario


def test_numbers_that_defeat_floating_point_are_refused_or_tamed():
    def changed(name, table, **keys):
        data = tomllib.loads((SCENARIOS / f"{name}.toml").read_text(encoding="utf-8"))
        return Controller(scenario_from_dict(data | {table: data[table] | keys}))

    unknown_start = changed("heater", "initial", covariance=1e29)
    estimates = [unknown_start.step([30.0]).estimate for _ in range(50)]
    assert estimates[-1][1] == pytest.approx(30, abs=0.5)
    A = np.diag([1, 1e8, 1, 0, 1], 1)
    A[1, 4] = -9.81
    B = [[0, 1000], [0, 0], [0, 0], [1, 0], [0, 0], [1000, 100]]
    with pytest.raises(InputError, match=r"differ too widely|cannot be stabilised"):
        changed("planar-quadrotor", "model", A=A.tolist(), B=B, delay_s=0.25)
