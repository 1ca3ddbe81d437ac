"""`identify` on seeded random plants, beside least-squares ARX models."""

from tests.benchmarks.harness import Row
from tests.identify.random_plants import judge


def _row(name, passed, least=None):
    row = Row(name, f"{sum(passed)} of {len(passed)}")
    if least is None:
        return row
    return Row(name, row.ours, target=f"{least:.0%}", met=sum(passed) >= least * len(passed))


def run(quick):
    verdicts = [judge(seed) for seed in range(20 if quick else 200)]
    return [
        _row("Fitted, and not refused", [each.error < float("inf") for each in verdicts]),
        _row(
            "Free run within 10% of the ARX model that is best on held-back data",
            [each.error <= 1.1 * each.arx for each in verdicts],
            0.95,
        ),
        _row(
            "Free run within 10% of the ARX model that is best on the fresh data",
            [each.error <= 1.1 * each.luckiest_arx for each in verdicts],
            0.95,
        ),
        _row("95% interval holds the true gain", [each.gain_held for each in verdicts], 0.9),
    ]
