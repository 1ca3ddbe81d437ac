"""Whether the inputs moved enough, and differently enough, to show the plant."""

from collections.abc import Iterator

import numpy as np

from guardband.errors import InputError
from guardband.identify.fitting import regress
from guardband.identify.grid import Grid, on_grid
from guardband.identify.recording import Recording
from guardband.model import Array

_ADVICE = "`guardband record` runs a test that does"


def too_little(recording: Recording, why: str) -> InputError:
    return InputError(f"{recording.source}: the data excite the plant too little: {why}")


def refuse_unexcited(recording: Recording, grid: Grid, before: Array) -> None:
    """Refuse data from which no method could tell a gain."""
    names, constant = recording.drives, np.ptp(grid.u[:, :-1], axis=1) == 0
    for index in np.flatnonzero(constant & (grid.u[:, 0] == before)):
        raise too_little(
            recording,
            f'the input "{names[index]}" stays at {grid.u[index, 0]:g}. Leave it out, record a '
            "step in it, or give --before if it stepped just as the recording began",
        )
    for name, y in zip(recording.outputs, grid.y, strict=True):
        if np.nanmin(y) == np.nanmax(y):
            raise too_little(recording, f'the output "{name}" stays at {np.nanmin(y):g}')
    moved = grid.u - np.where(constant, before, grid.u.mean(1))[:, None]
    moved /= np.linalg.norm(moved, axis=1, keepdims=True)
    sizes, mixes = np.linalg.eigh(moved @ moved.T)
    if sizes[0] < 1e-4:
        alike = " and ".join(f'"{names[i]}"' for i in np.flatnonzero(abs(mixes[:, 0]) > 0.1))
        raise too_little(
            recording,
            f"the inputs {alike} move together, so their effects cannot be told apart. "
            f"Move each at its own times; {_ADVICE}",
        )


def input_warnings(recording: Recording) -> Iterator[str]:
    grid = on_grid(recording)  # as logged, even if the fit took the inputs a row earlier
    for name, u in zip(recording.inputs, grid.u, strict=False):
        power = abs(np.fft.rfft((u - u.mean()) * np.hanning(len(u)))) ** 2
        peak = int(power.argmax())
        if peak >= 2 and power[peak - 2 : peak + 3].sum() > 0.99 * power.sum() > 0:
            yield (
                f"{name} is one sine wave, which excites the plant too little at other "
                "frequencies. A step or pseudo-random test shows more."
            )
        elif _set_by_outputs(u, grid.y):
            yield (
                f"{name} follows from the outputs alone, so the data excite the plant too little "
                "and the fit may show the controller instead. Change the set point during the test."
            )


def _set_by_outputs(u: Array, y: Array) -> bool:
    """Whether a linear controller with a fixed set point explains the input's every move."""
    past = [signal[3 - back : len(u) - back] for signal in y for back in range(4)]
    own = [u[3 - back : len(u) - back] for back in (1, 2)]
    usable = np.isfinite(past).all(0)
    if usable.sum() < 10 * len(past) or np.mean(np.diff(u) != 0) < 0.5:
        return False

    def unexplained(columns: list[Array]) -> float:
        kept, target = np.array(columns)[:, usable], u[3:][usable] - u[3:][usable].mean()
        kept -= kept.mean(1, keepdims=True)
        return float(np.var(target - regress(kept, target) @ kept))

    return unexplained(own + past) < 1e-3 * unexplained(own)
