"""Which plants fail: for each constant, the cut that best parts the failed runs from the rest."""

import numpy as np
from scipy.special import bdtrc

from guardband.model import Flags
from guardband.verify.result import Cause
from guardband_sim.population import Drawn

# Cuts are tried at these quantiles, which do not depend on what failed.
_QUANTILES = np.array(
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99]
)
_MOST_NAMED = 3


def causes(drawn: dict[str, Drawn], failed: Flags, error: float) -> list[Cause]:
    """The clearest first. With a chance of `error` at most, one is named that has no effect."""
    found = []
    for name, constant in drawn.items():
        cuts = np.array([float(f"{cut:.3g}") for cut in np.quantile(constant.values, _QUANTILES)])
        over = constant.values > cuts[:, None]
        sides = np.vstack([over, ~over])
        runs, failures = sides.sum(axis=1), (sides & failed).sum(axis=1)
        # The chance of so many of the failures on one side, were they spread evenly.
        chances = bdtrc(failures - 1, failed.sum(), runs / len(failed))
        best = int(np.lexsort((-failures / np.maximum(runs, 1), chances))[0])
        if chances[best] * len(sides) * len(drawn) < error:
            shares = (float(failed[side].mean()) for side in (sides[best], ~sides[best]))
            cut, above = float(cuts[best % len(cuts)]), best < len(cuts)
            found.append((chances[best], Cause(name, above, cut, constant.relative, *shares)))
    return [cause for _, cause in sorted(found, key=lambda each: each[0])[:_MOST_NAMED]]
