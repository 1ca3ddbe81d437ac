"""What the user should know before trusting a fit."""

from collections.abc import Iterator

import numpy as np

from guardband.identify.excitation import input_warnings
from guardband.identify.residuals import Checks
from guardband.identify.response import Response
from guardband.identify.result import Identified, Output

_UNSURE_GAIN = 0.2
_SETTLED_LAGS = 2.5
# The share of an output's spread that a free run may leave, and that counts as leaving nothing.
_POOR_FIT, _EXACT_FIT = 0.5, 2e-3


def warnings(found: Identified) -> list[str]:
    """Reasons to doubt the model."""
    texts = list(input_warnings(found.recording))
    for index, name in enumerate(found.recording.drives):
        if not found.gain[:, index].any():
            texts.append(f"{name} has no effect that stands out from the noise; its gains are 0.")
    if found.joint:
        texts.append(
            "The plant does not settle by itself, so no constant input is safe for long. It has no "
            "free run either: the fit's error is one step ahead."
        )
    for output in found.outputs:
        texts += [f"{output.name}: {text}" for text in _doubts(found, output)]
    return texts


def notes(found: Identified) -> list[str]:
    """What was assumed, left out or noticed."""
    texts = [*found.recording.notes, *found.grid.notes]
    rested = [output.response.rest for output in found.outputs if output.response.from_rest]
    for index, name in enumerate(found.recording.inputs):
        first, before = found.grid.u[index, 0], found.before[index]
        stepped = first != before and any(np.isclose(rest[index], before) for rest in rested)
        if stepped and found.recording.before is None:
            texts.append(
                f"{name} is {first:g} in the first row. The fit takes it to have stepped there "
                f"from {before:g}, with the plant at rest; state another value with --before."
            )
    if any(output.checks.feedback for output in found.outputs):
        texts.append(
            "The inputs answer the outputs, as under feedback. The method allows for that."
        )
    return texts


def _doubts(found: Identified, output: Output) -> Iterator[str]:
    response, checks = output.response, output.checks
    if not len(response.acting):
        yield "no input has an effect on it that stands out from the noise."
        return
    spread = np.nanstd(found.grid.y[found.recording.outputs.index(output.name)])
    share = output.fit_rms / spread
    if not found.joint:
        yield from _free_run_doubts(found, response, share)
    yield from residual_doubts(checks, share, "this linear model")


def residual_doubts(checks: Checks, share: float, model: str) -> Iterator[str]:
    """`share` is the error over the output's spread."""
    if share > _EXACT_FIT and not checks.independent:
        yield f"the errors follow the inputs' moves, so the plant is not quite {model}."
    if share > _EXACT_FIT and not checks.white:
        yield "the prediction errors are not white, so the noise is described only roughly."


def _free_run_doubts(found: Identified, response: Response, missed: float) -> Iterator[str]:
    for index in response.acting:
        if (share := 2 * response.gain_error[index] / abs(response.gain[index])) > _UNSURE_GAIN:
            commanded = index < len(found.recording.inputs)
            yield (
                f"the data excite the plant too little to fix the gain from "
                f"{found.recording.drives[index]} to better than ±{share:.0%}. "
                + ("Use larger steps, held for longer." if commanded else "Record for longer.")
            )
    length_s, slowest_s = found.grid.rows * found.grid.period_s, response.time_constants_s[:1]
    if response.integrators:
        yield (
            f"it does not settle, and is modelled with {response.integrators} integrator(s). "
            "If the plant does settle in the end, record for longer."
        )
    elif length_s < _SETTLED_LAGS * slowest_s[0]:
        yield (
            f"the recording lasts {length_s:.4g} s, too little to see a time constant of "
            f"{slowest_s[0]:.3g} s settle, so the gain is extrapolated."
        )
    if missed > _POOR_FIT:
        yield (
            f"the free run misses {missed:.0%} of its spread. The plant is noisy, "
            "driven by something unrecorded, or far from linear."
        )
