"""A model that is Python code or a CasADi function, as equations. Its log then needs no code."""

import ast
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import casadi as ca
import msgspec
import numpy as np

from guardband.errors import InputError
from guardband.expression import ONE_ARGUMENT
from guardband.scenario.files import scenario_from_dict
from guardband.scenario.from_arrays import plain
from guardband.scenario.schema import Scenario

# From (t, x, u, the parameters and signals by name) to a list of numbers.
Traceable = Callable[[Any, Any, Any, dict[str, Any]], Any]

_TEXTS = {
    **{name.upper(): f"{name}({{}})" for name in ONE_ARGUMENT},
    **{"ADD": "{} + {}", "SUB": "{} - {}", "MUL": "{} * {}", "DIV": "{} / {}", "NEG": "-{}"},
    **{
        "POW": "{} ** {}",
        "CONSTPOW": "{} ** {}",
        "SQ": "{} ** 2",
        "TWICE": "2 * {}",
        "INV": "1 / {}",
    },
    **{"FABS": "abs({})", "FMIN": "min({}, {})", "FMAX": "max({}, {})", "ATAN2": "atan2({}, {})"},
    **{"HYPOT": "hypot({}, {})", "EXPM1": "exp({}) - 1", "LOG1P": "log(1 + {})", "ASSIGN": "{}"},
    **{"LT": "{} < {}", "LE": "{} <= {}", "NOT": "abs({}) <= 0", "AND": "abs({} * {}) > 0"},
    **{"OR": "abs({}) + abs({}) > 0", "IF_ELSE_ZERO": "{1} if {0} else 0"},
}
_BY_CODE = {
    getattr(ca, f"OP_{name}"): text for name, text in _TEXTS.items() if hasattr(ca, f"OP_{name}")
}
# A part that is longer, or is used twice, gets a name of its own.
_LONGEST_PART = 300
_ADVICE = (
    "use numpy's functions in place of math's, np.fmin and np.fmax in place of `if`, "
    "and return a list"
)


def scenario_from_function(
    function: Any,
    *,
    states: list[str] | None = None,
    inputs: list[str] | None = None,
    parameters: Mapping[str, Any] | None = None,
    model: Mapping[str, Any] | None = None,
    noise_covariance: Any = None,
    sensor_covariance: Any = 0.0,
    Q: Any = None,
    R: Any = None,
    **tables: Any,
) -> Scenario:
    """`function` is f(x, u, parameters), a CasADi function of those, or a python-control `nlsys`.

    It gives the rates of change. `model` and the other keywords are the scenario file's own tables.
    """
    stated, fixed, sensor = dict(model or {}), dict[str, Any](), None
    if hasattr(function, "updfcn"):
        states, inputs = states or function.state_labels, inputs or function.input_labels
        states, inputs = (
            [n.replace("[", "").replace("]", "") for n in each] for each in (states, inputs)
        )
        fixed = {
            name: value for name, value in function.params.items() if not isinstance(value, Real)
        }
        parameters = {n: v for n, v in function.params.items() if n not in fixed} | dict(
            parameters or {}
        )
        rates, sensor = function.updfcn, function.outfcn
        if function.dt:
            stated["time"] = "discrete"
            if function.dt is not True:
                tables.setdefault("period_s", function.dt)
            elif tables.keys().isdisjoint({"rate_hz", "period_s"}):
                raise InputError(
                    "rate_hz: missing; the system has dt=True, so it does not state its rate"
                )
    elif isinstance(function, ca.Function):

        def rates(t: Any, x: Any, u: Any, named: dict[str, Any]) -> Any:
            return function(
                *(ca.vertcat(*each) for each in (x, u, named.values())[: function.n_in()])
            )
    else:

        def rates(t: Any, x: Any, u: Any, named: dict[str, Any]) -> Any:
            return function(x, u, named)

    if not (states and inputs):
        raise InputError("states: expected the names of the states and of the inputs")
    parameters = dict(parameters or {})
    tracer = _Tracer(states, inputs, parameters, list(tables.get("signal", {})), fixed)
    stated |= {"states": states, "inputs": inputs, "equations": tracer.texts(rates, states)}
    if noise_covariance is not None:
        stated["noise_covariance"] = noise_covariance
    if sensor:
        outputs = [name.replace("[", "").replace("]", "") for name in function.output_labels]
        readings = {"outputs": outputs, "equations": tracer.texts(sensor, outputs)}
        tables.setdefault("measurement", readings | {"noise_covariance": sensor_covariance})
    weights = {key: value for key, value in (("Q", Q), ("R", R)) if value is not None}
    if weights:
        tables["cost"] = weights | dict(tables.get("cost", {}))
    used = {name: value for name, value in parameters.items() if name in tracer.used}
    data = {"model": stated | {"define": tracer.defined}, "parameter": used, **tables}
    return scenario_from_dict(msgspec.to_builtins(data, enc_hook=plain))


class _Tracer:
    """Runs a function once on CasADi's symbols, and writes out what it computed."""

    def __init__(
        self,
        states: list[str],
        inputs: list[str],
        parameters: dict[str, Any],
        signals: list[str],
        fixed: dict[str, Any],
    ) -> None:
        self._names = ["t", *states, *inputs, *parameters, *signals]
        self._ends, self._fixed = np.cumsum([1, len(states), len(inputs)]), fixed
        self._probe = np.random.default_rng(0).uniform(0.3, 0.9, len(self._names))
        for index, value in enumerate(parameters.values(), self._ends[-1]):
            self._probe[index] = value["value"] if isinstance(value, Mapping) else value
        self.defined: dict[str, str] = {}
        self.used: set[str] = set()

    def _call(self, function: Traceable, values: Any) -> Any:
        t, x, u, rest = np.split(values, self._ends)
        named = self._fixed | dict(zip(self._names[self._ends[-1] :], rest, strict=True))
        found = function(t[0], x, u, named)
        return ca.vec(found) if isinstance(found, ca.SX | ca.DM) else ca.vertcat(*found)

    @np.errstate(all="ignore")
    def texts(self, function: Traceable, names: list[str]) -> dict[str, str]:
        point, symbols = ca.SX.sym("point", len(self._names)), np.empty(len(self._names), object)
        for index in range(len(symbols)):
            symbols[index] = point[index]
        try:
            # CasADi warns of any numpy function that is called on its symbols.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                found = ca.densify(ca.SX(self._call(function, symbols)))
            traced = ca.Function("f", [point], [found])
            expected = np.ravel(self._call(function, self._probe))
        except Exception as error:
            reason = (
                str(error).strip().splitlines()[0][:200] if str(error) else type(error).__name__
            )
            raise InputError(
                f"model: the function cannot be traced ({reason}); {_ADVICE}"
            ) from error
        if len(expected) != len(names):
            raise InputError(
                f"model: expected {len(names)} values from the function, got {len(expected)}"
            )
        # math.sin turns a symbol into NaN, and says nothing.
        if not np.allclose(
            np.ravel(traced(self._probe)), expected, rtol=1e-9, atol=0, equal_nan=True
        ):
            raise InputError(f"model: the function gives other values when it is traced; {_ADVICE}")
        return dict(zip(names, self._written(traced), strict=True))

    def _written(self, traced: Any) -> list[str]:
        steps, latest = [], dict[int, int]()
        for k in range(traced.n_instructions()):
            code, places = traced.instruction_id(k), traced.instruction_input(k)
            steps.append(
                [] if code in (ca.OP_CONST, ca.OP_INPUT) else [latest[each] for each in places]
            )
            if code != ca.OP_OUTPUT:
                latest[traced.instruction_output(k)[0]] = k
        uses, texts, results = (
            Counter(each for operands in steps for each in operands),
            list[str](),
            {},
        )
        for k, operands in enumerate(steps):
            code = traced.instruction_id(k)
            if code == ca.OP_CONST:
                text = f"({traced.instruction_constant(k)!r})"
            elif code == ca.OP_INPUT:
                self.used.add(text := self._names[traced.instruction_input(k)[1]])
            elif code == ca.OP_OUTPUT:
                text = results[traced.instruction_output(k)[1]] = _tidy(texts[operands[0]])
            elif code in _BY_CODE:
                text = f"({_BY_CODE[code].format(*(texts[each] for each in operands))})"
                if uses[k] > 1 or len(text) > _LONGEST_PART:
                    name = f"_{len(self.defined) + 1}"
                    self.defined[name], text = _tidy(text), name
            else:
                name = next(
                    each for each in dir(ca) if each.startswith("OP_") and getattr(ca, each) == code
                )
                raise InputError(
                    f"model: the function uses {name[3:].lower()}, which equations lack"
                )
            texts.append(text)
        return [results[index] for index in sorted(results)]


def _tidy(text: str) -> str:
    """Without needless brackets."""
    try:
        return ast.unparse(ast.parse(text))
    except SyntaxError:
        raise InputError("model: expected names of letters, digits and _") from None
