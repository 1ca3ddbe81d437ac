"""Equations and signals as users type them."""

import contextlib
import math
import random

import numpy as np
import pytest

from guardband import Controller, InputError
from guardband.expression import evaluate
from guardband.link.tangent import as_matrices
from guardband.model.arithmetic import NUMPY
from guardband.scenario.arrays import model_arrays
from guardband.scenario.parsing import parse
from tests.control.missions import ROOM, scenario


def with_rate(text, **tables):
    model = {"states": ["x"], "inputs": ["u"], "equations": {"x": text}, "noise_covariance": 1e-4}
    model |= tables.pop("model", {})
    return scenario(model=model, cost={"Q": 1, "R": 1}, initial={"mean": [1]}, **tables)


@pytest.mark.parametrize(
    "text",
    [
        "-x**2 + 2**-x - 7 // 2 + -7 % 3",
        "atan2(x, 2) + hypot(x, 3) * log10(x) - abs(-x) + floor(x) + ceil(x)",
        "min(x, 2, 0.1) + max(x, 3) + (1 if 0 < x <= 2 else 5) + (x > 3)",
        " sin(pi * x)\n + tanh(x) / sqrt(x) + 1_000e-3",
    ],
)
def test_it_is_pythons_arithmetic_in_each_library_that_evaluates_it(text):
    expected = eval(f"({text})", vars(math) | {"x": 1.0})
    assert evaluate(parse("key", text, ["x"]), {"x": np.float64(1)}, NUMPY) == pytest.approx(
        expected
    )
    stated = with_rate(f"u + {text}", model={"time": "discrete"}, parameter={}, setpoint={"x": 1})
    tangent, found = as_matrices(stated).model, model_arrays(stated)
    assert tangent.A[0][0] + tangent.offset[0] == pytest.approx(expected)
    assert (found.A + found.offset).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u - x^2", r"model\.equations\.x: at character 6.*\*\*, not \^"),
        ("u - 2 * xx", 'character 9: unknown name "xx"; did you mean "x"'),
        ("u - (x", "character 5.*never closed"),
        ("u − x", "character 3.*invalid character"),
        ("u # first\n - x", "a comment belongs outside"),
        ("__import__('os').system('true')", "expected one of the functions"),
        ("x.real + u", "expected numbers, names"),
        ("[x for x in u]", "expected numbers, names"),
        ("sin(x, u)", "sin takes 1, not 2"),
        ("u + 1e999", "too large"),
        ("u + 1j", "expected numbers"),
        ("-" * 300 + "u", "at most 250 operations"),
        ("(" * 5000 + "u" + ")" * 5000, "nested|operations"),
        ("u + " * 6000 + "x", "at most 20,000 characters"),
        ("u + 9**9**9**9", "not finite at x = 1"),
        ("", "character 1"),
    ],
    ids=lambda each: each[:20],
)
def test_an_error_names_the_state_and_the_place(text, cause):
    with pytest.raises(InputError, match=cause):
        Controller(with_rate(text))


def test_random_text_gives_a_model_or_a_clear_error_and_nothing_else():
    rng, models = random.Random(0), 0
    atoms = ["x", "u", "t", "2", "0", "-1.5", "1e300", "pi"]
    forms = [
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "({}) / {}",
        "({})**{}",
        "sqrt({})",
        "log({})",
        "exp({})",
    ]
    forms += ["sign({})", "min({}, {})", "{} if {} > 0 else {}", "{} % {}", "tan({})", "asin({})"]

    def grown(depth):
        return (
            rng.choice(forms).format(*(grown(depth - 1) for _ in "abc"))
            if depth
            else rng.choice(atoms)
        )

    for _ in range(150):
        text = list("u + " + grown(rng.randrange(3)))
        for _ in range(rng.choice([0, 0, 1, 4])):
            text.insert(rng.randrange(len(text)), rng.choice("()[]{}.,:;'\"\\\0*=<é²\ud800 \n1e_"))
        with contextlib.suppress(InputError):
            law = Controller(with_rate("".join(text)))
            assert np.isfinite([law.step([y]).u for y in (1, 0, -1)]).all()
            models += 1
    assert models > 30


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"setpoint": {"room": "wanted"}}, r'setpoint\.room: unknown signal "wanted"'),
        ({"signal": {"room": {"points": [[0, 1]]}}}, "is taken"),
        ({"parameter": {"a b": 1}}, "letters, digits"),
        ({"signal": {"a": {}}}, "expected one of points"),
        ({"signal": {"a": {"points": [[0, 1]], "formula": "t"}}}, "got points and formula"),
        ({"signal": {"a": {"points": [[5, 1], [4, 1]]}}}, "got 4 after 5"),
        ({"signal": {"a": {"points": [[0, 1, 2]]}}}, r"signal\.a"),
        ({"signal": {"a": {"formula": "sqrt(t - 5)"}}}, "finite values"),
        ({"signal": {"a": {"daily": {"06:00": 1}}}}, "expected zone"),
        ({"signal": {"a": {"daily": {"6am": 1}, "zone": "UTC"}}}, 'such as "06:30"'),
        ({"signal": {"a": {"daily": {"06:00": 1}, "zone": "Berlin"}}}, "a time zone such as"),
        ({"signal": {"a": {"daily": {"06:00": 1}, "zone": "../x"}}}, "a time zone such as"),
        ({"parameter": {"k": 1}}, "no equation uses it"),
        ({"rate_hz": 1}, "either this or rate_hz"),
        ({"period_s": 0}, "period_s"),
        ({"model": {"noise_covariance": 1}}, "either this or noise_covariance"),
        ({"model": {"equations": {"room": "heat"}}}, "only without"),
        ({"cost": {"Q": None, "price": {"heat": 1}}}, "a set point needs a weight"),
        ({"cost": {"price": {"gas": 1}}}, 'unknown input "gas"'),
        ({"control": {"law": "lqr"}}, "expected the default law"),
        ({"constraint": [{"terms": {"heat": 1}, "min": 1}]}, "room for the safe input"),
        ({"constraint": [{"terms": {"heat": 1, "room": 1}, "min": 1}]}, "risk: missing"),
        ({"recipe": {"signals": ["outdoor"], "within": {"heat": 1}}}, "unknown set point"),
    ],
)
def test_a_mistake_in_a_signal_is_named(tables, cause):
    with pytest.raises(InputError, match=cause):
        Controller(scenario(ROOM, **tables))


def test_noise_stated_per_second_follows_the_rate():
    assert [model_arrays(scenario(ROOM, period_s=s)).W.item() for s in (1, 60)] == pytest.approx(
        [1e-5, 6e-4]
    )
