"""What the user should know before trusting a fit of their own equations."""

import numpy as np

from guardband.identify.findings import residual_doubts
from guardband.identify.grey_box import Estimate
from guardband.identify.residuals import check_residuals
from guardband.scenario.schema import Parameter

# In stated standard deviations: a fit this far off contradicts what was stated.
_CONTRADICTION = 4


def warnings(found: Estimate) -> list[str]:
    texts = [
        f"The data cannot tell {', '.join(names[:-1])} and {names[-1]} apart. Give one that you "
        "know a small std, or record other conditions."
        if len(names) > 1
        else f"The data show little of {names[0]}, so its value leans on the stated one."
        for names in found.unsure
    ]
    if not found.settled:
        texts.append(
            "The search did not settle. Check the equations, and start from better guesses."
        )
    for name, fitted in found.parameters.items():
        given = found.stated.parameter[name]
        if isinstance(given, Parameter) and given.std:
            off = abs(fitted.value - given.value) / given.std
            texts += [f"{name} is {off:.0f} of its std from the stated value."] * (
                off > _CONTRADICTION
            )
    u = np.hstack([grid.u for grid in found.grids])
    for name, y, predicted in zip(found.stated.sensed, found.y, found.predicted, strict=True):
        rows = np.flatnonzero(np.isfinite(y - predicted))
        errors = (y - predicted)[rows]
        checks = check_residuals(errors, rows, u, u[:, 0])
        share = float(errors.std() / np.nanstd(y))
        texts += [f"{name}: {text}" for text in residual_doubts(checks, share, "these equations")]
    return texts


def notes(found: Estimate) -> list[str]:
    pairs = zip(found.recordings, found.grids, strict=True)
    return list(dict.fromkeys(text for read, grid in pairs for text in read.notes + grid.notes))
