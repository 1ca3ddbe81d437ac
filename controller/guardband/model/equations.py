"""A plant's equations as trees, with the constants in them that may be off."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from guardband.expression import Functions, evaluate, names_in


@dataclass(frozen=True)
class Constant:
    """`factor` marks one that nobody named, which scales a term."""

    name: str
    value: float
    std: float
    factor: bool = False


@dataclass(frozen=True)
class Equations:
    """Expressions in these names. Each of `defined` may use those before it."""

    states: list[str]
    inputs: list[str]
    signals: list[str]
    constants: list[Constant]
    defined: dict[str, ast.expr]
    trees: list[ast.expr]

    @property
    def uncertain(self) -> list[Constant]:
        return [each for each in self.constants if each.std]

    def evaluate(self, given: Mapping[str, Any], functions: Functions) -> list[Any]:
        """Constants that are not given have their stated values."""
        values = {each.name: functions["number"](each.value) for each in self.constants}
        values |= given
        for name, tree in self.defined.items():
            values[name] = evaluate(tree, values, functions)
        return [evaluate(tree, values, functions) for tree in self.trees]

    def with_factors(self, std: float) -> "Equations":
        """With an uncertain factor on each term, but for rows such as "position' = speed"."""
        trees, factors = [], list[Constant]()
        for state, tree in zip(self.states, self.trees, strict=True):
            exact = isinstance(tree, ast.Name) and tree.id in self.states
            trees.append(tree if exact else self._scaled(tree, state, std, factors))
        return replace(self, constants=self.constants + factors, trees=trees)

    def _scaled(self, tree: ast.expr, state: str, std: float, factors: list[Constant]) -> ast.expr:
        # In (20 - x + 15 * heat) / 1800, the terms are within the brackets.
        if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Mult | ast.Div):
            for side in ("left", "right")[: 1 + isinstance(tree.op, ast.Mult)]:
                inner = getattr(tree, side)
                if len(list(_summands(inner))) > 1 and not names_in(inner).isdisjoint(self.inputs):
                    parts = {"left": tree.left, "right": tree.right}
                    parts[side] = self._scaled(inner, state, std, factors)
                    return ast.BinOp(parts["left"], tree.op, parts["right"])
        # Bare states, signals and numbers make one term, such as 20 - x, whatever the zero of x.
        bare, terms = list[ast.expr](), list[ast.expr]()
        for term, unsigned in _summands(tree):
            plain = isinstance(unsigned, ast.Constant) or (
                isinstance(unsigned, ast.Name) and unsigned.id not in (*self.inputs, *self.defined)
            )
            (bare if plain else terms).append(term)
        scaled: list[ast.expr] = []
        for term in [_sum(bare), *terms] if bare else terms:
            name = f"{ast.unparse(term)[:60]} on {state}"
            name += "'" * sum(each.name.rstrip("'") == name for each in factors)
            factors.append(Constant(name, 1.0, std, factor=True))
            scaled.append(ast.BinOp(ast.Name(name), ast.Mult(), term))
        return _sum(scaled)


def _summands(tree: ast.expr, sign: int = 1) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each with its sign, and without."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
        yield from _summands(tree.left, sign)
        yield from _summands(tree.right, -sign if isinstance(tree.op, ast.Sub) else sign)
    elif isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub):
        yield from _summands(tree.operand, -sign)
    else:
        yield tree if sign > 0 else ast.UnaryOp(ast.USub(), tree), tree


def _sum(terms: list[ast.expr]) -> ast.expr:
    half = len(terms) // 2
    return ast.BinOp(_sum(terms[:half]), ast.Add(), _sum(terms[half:])) if half else terms[0]
