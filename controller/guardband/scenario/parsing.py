"""Reading an expression. Only arithmetic is let through, and an error names its place."""

import ast
import keyword
import unicodedata
import warnings
from collections.abc import Collection

from guardband.errors import InputError
from guardband.expression import CONSTANTS, ONE_ARGUMENT, OPERATORS, operands
from guardband.scenario.table import unknown

MAX_LENGTH = 20_000
MAX_DEPTH = 250

# The fewest and the most arguments of each function.
_ARGUMENTS = dict.fromkeys(ONE_ARGUMENT, (1, 1)) | {
    "atan2": (2, 2),
    "hypot": (2, 2),
    "min": (2, 100),
    "max": (2, 100),
    "clip": (3, 3),
}


def parse(key: str, text: str | float, names: Collection[str]) -> ast.expr:
    """`key` is where the text stands in the user's file, and `names` are those that it may use."""
    text = str(text)
    if len(text) > MAX_LENGTH:
        raise InputError(f"{key}: expected at most {MAX_LENGTH:,} characters, got {len(text):,}")
    # With its lines joined, a comment would hide all that follows it.
    text = " ".join(text.split())
    if "#" in text:
        raise _refusal(key, text, text.index("#"), "a comment belongs outside the quotes")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _unquoted(ast.parse(text, mode="eval")).body
    except SyntaxError as error:
        raise _refusal(key, text, (error.offset or len(text) + 1) - 1, error.msg) from None
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
    except (RecursionError, MemoryError):
        raise _too_deep(key) from None
    # Python folds look-alike letters, such as the two µ, into one.
    spelled = {unicodedata.normalize("NFKC", name): name for name in (*CONSTANTS, *names)}
    spelled |= {name: name for name in names}
    waiting = [(tree, 1)]
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(key)
        place = len(text.encode()[: node.col_offset].decode())
        if isinstance(node, ast.BinOp):
            place = len(text.encode()[: node.left.end_col_offset].decode())
        if isinstance(node, ast.Name):
            if node.id not in spelled:
                raise unknown(f"{key}: at character {place + 1}", "name", node.id, spelled.values())
            node.id = spelled[node.id]
        elif fault := _fault(node):
            raise _refusal(key, text, place, fault)
        waiting += [(child, depth + 1) for child in operands(node)]
    return tree


def quoted(name: str) -> str:
    """How an expression names this, whatever characters it has."""
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return name
    return repr(name).replace("#", r"\x23").replace("  ", r" \x20")


def _unquoted(tree: ast.Expression) -> ast.Expression:
    """Text in quotes is a name, such as 'Heater (%)'."""

    def name(node: object) -> object:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return ast.copy_location(ast.Name(node.value), node)
        return node

    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            setattr(node, field, [*map(name, value)] if isinstance(value, list) else name(value))
    return tree


def _too_deep(key: str) -> InputError:
    return InputError(
        f"{key}: expected at most {MAX_DEPTH} operations within one another; "
        "name its parts in [model.define]"
    )


def _refusal(key: str, text: str, place: int, why: str) -> InputError:
    near = text[max(place - 10, 0) : place + 20]
    return InputError(f"{key}: at character {place + 1}, near {near!r}: {why}")


def _fault(node: ast.expr) -> str | None:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return None if abs(value) <= 1e300 else "the number is too large"
        case ast.BinOp(op=ast.BitXor()):
            return "write a power as **, not ^"
        case ast.BinOp(op=ast.Pow() | ast.Mod() | ast.FloorDiv()) | ast.IfExp():
            return None
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in OPERATORS:
            return None
        case ast.Compare(ops=ops) if all(type(op) in OPERATORS for op in ops):
            return None
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _ARGUMENTS:
            least, most = _ARGUMENTS[name]
            if least <= len(arguments) <= most:
                return None
            return f"{name} takes {least}{f' to {most}' * (most > least)}, not {len(arguments)}"
        case ast.Call():
            return f"expected one of the functions {', '.join(_ARGUMENTS)}"
    return "expected numbers, names, + - * / ** % //, < <= > >=, functions, or `a if test else b`"
