"""Numbers as people read them."""

import math

from guardband.scenario.schema import Constraint, Scenario

_NAMED = 4
_LONGEST_SUBJECT = 40


def amount(value: float, unit: str, digits: int = 3) -> str:
    """To so many significant digits, but with all those before the point."""
    if not math.isfinite(value):
        return "–"
    whole = 10**digits - 0.5 <= abs(value) < 1e9
    return f"{value + 0.0:{'.0f' if whole else f'.{digits}g'}} {unit}".strip()


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.3g}'):.7f}".rstrip("0").rstrip(".") + "%"


def money(value: float) -> str:
    """In no named currency. A short run's bill may be far less than a cent."""
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a length of time, and its size in seconds."""
    units = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1))
    return next(((unit, size) for unit, size, few in units if seconds >= few * size), ("µs", 1e-6))


def span(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return amount(seconds / size, unit)


def in_hours(scenario: Scenario) -> bool:
    """Whether its pages write time in hours. No zoom or window changes that."""
    return round(scenario.period_s, 6) >= 60


def moment(time_s: float, scenario: Scenario | None = None) -> str:
    """A time since the run began, in the unit of the scenario's time axes."""
    if scenario and in_hours(scenario):
        return f"{time_s / 3600:.2f} h"
    return f"{time_s:.{int(time_s < 1000)}f} s"


def listed(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more


def sum_of(terms: dict[str, float]) -> str:
    parts = [name if weight == 1 else f"{weight:g} {name}" for name, weight in terms.items()]
    return " + ".join(parts[:3]).replace("+ -", "− ") + " + …" * (len(parts) > 3)


def subject_of(constraint: Constraint) -> str:
    text = constraint.expression or sum_of(constraint.terms)
    return text if len(text) <= _LONGEST_SUBJECT else "value"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
