"""Arithmetic that users write as text. Its tree is walked here, and never run as Python."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

Functions = Mapping[str, Callable[..., Any]]

CONSTANTS = {"pi": math.pi}
ONE_ARGUMENT = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("exp", "log", "log10", "sqrt", "abs", "sign", "floor", "ceil"),
)
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return node.args
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def names_in(tree: ast.expr) -> set[str]:
    return {tree.id} if isinstance(tree, ast.Name) else set().union(*map(names_in, operands(tree)))


def evaluate(tree: ast.expr, values: Mapping[str, Any], functions: Functions) -> Any:
    """In the arithmetic of `functions`, which also holds "number", "pow" and "where"."""
    if isinstance(tree, ast.Name):
        return values[tree.id] if tree.id in values else functions["number"](CONSTANTS[tree.id])
    parts = [evaluate(each, values, functions) for each in operands(tree)]
    match tree:
        case ast.Constant(value=int() | float() as value):
            return functions["number"](float(value))
        case ast.BinOp(op=ast.Pow()):
            return functions["pow"](*parts)
        case ast.BinOp(op=ast.Mod() | ast.FloorDiv() as op):
            whole = functions["floor"](parts[0] / parts[1])
            return parts[0] - whole * parts[1] if isinstance(op, ast.Mod) else whole
        case ast.BinOp(op=op) | ast.UnaryOp(op=op):
            return OPERATORS[type(op)](*parts)
        case ast.Compare(ops=ops):
            pairs = zip(ops, parts, parts[1:], strict=False)
            return math.prod((OPERATORS[type(op)](a, b) for op, a, b in pairs), start=1.0)
        case ast.Call(func=ast.Name(id="clip")):
            return functions["min"](functions["max"](parts[0], parts[1]), parts[2])
        case ast.Call(func=ast.Name(id=name)):
            return reduce(functions[name], parts) if parts[1:] else functions[name](parts[0])
    return functions["where"](*parts)
