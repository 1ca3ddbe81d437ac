"""Numbers as people read them."""

import math

_NAMED = 4


def amount(value: float, unit: str, digits: int = 3) -> str:
    """To so many significant digits, but with all those before the point."""
    if not math.isfinite(value):
        return "–"
    whole = 10**digits - 0.5 <= abs(value) < 1e9
    return f"{value + 0.0:{'.0f' if whole else f'.{digits}g'}} {unit}".strip()


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.3g}'):.7f}".rstrip("0").rstrip(".") + "%"


def span(seconds: float) -> str:
    """A length of time in the unit that suits it."""
    units = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1))
    for unit, size, fewest in units:
        if seconds >= fewest * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.0f} µs"


def moment(time_s: float) -> str:
    """A time since the run began, as `--from` and `--to` take it."""
    return f"{time_s:.{int(time_s < 1000)}f} s"


def listed(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more


def sum_of(terms: dict[str, float]) -> str:
    parts = [name if weight == 1 else f"{weight:g} {name}" for name, weight in terms.items()]
    return " + ".join(parts[:3]).replace("+ -", "− ") + " + …" * (len(parts) > 3)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
