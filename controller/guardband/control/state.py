"""All that a controller remembers. The first axis of every array is the run."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from guardband.model import Array, Counts, Flags

Runs = NDArray[np.intp] | slice
T = TypeVar("T")


@dataclass(slots=True)
class Learned:
    """What the readings have shown about the plant. It outlasts a restart."""

    theta: Array
    covariance: Array
    # [window, output]: the variance of each average of the innovations, over the stated one.
    noise_level: Array


@dataclass(slots=True)
class Estimate:
    """The filter's running part. The true state is x + sensitivity (true θ - θ) + an error."""

    x: Array
    P: Array  # that error's covariance
    # [state, window, parameter]: first as above, then had θ changed only within each window.
    sensitivity: Array
    regressors: Array  # of the last step; their recent mean while the plant is still
    recent: Array  # their mean over the loop's response time
    heading: Array  # the way in which each has moved throughout this manoeuvre, or 0
    followed: Array  # they again, followed with a backlash
    instruments: Array  # what θ is learned along: the last, or 0 where noise alone could make it
    trends: Array  # [window, output]: averages of the whitened innovations, each of unit variance
    started: Flags
    steady: Flags  # P is the design's
    as_stated: Flags  # the next start may use the model's initial state
    doubted: Flags  # the next surprise is the estimate's fault, not the reading's
    since_alarm: Counts  # readings since the last jump or change


@dataclass(slots=True)
class Moment:
    """A recent tick, kept so that a late reading can be put where it belongs."""

    estimate: Estimate  # these two as they were a tick before
    learned: Learned
    drive: Array  # the rest of z: the inputs and disturbances that acted in between, and 1
    y: Array
    seen: Flags


@dataclass(slots=True)
class Sensing:
    """What went into the plant and what came out."""

    inputs: Array  # [tick, input]: oldest first, back to the one that is only now leaving the plant
    disturbances: Array  # at the last tick
    silent: Counts  # [output]: ticks since each was last read
    blind: Flags  # some output has never been read, or is silent past the time-out


@dataclass(slots=True)
class Adaptation:
    """The feedback on each limit's margin. It outlasts a restart."""

    surplus: Array  # violations beyond the risk, in bursts
    widening: Array  # the back-off beyond the stated model's, in σ of the noise
    quantised: Array  # [output]: how much of half a count to allow for
    last_reading: Array
    repeats: Counts


@dataclass(slots=True)
class Tube:
    """x̂ = μ + e at the end of the dead time. e is noise under a fixed gain."""

    e: Array  # [copy, held state]
    covariance: Array
    closed: Array  # A + B K, for each copy
    ahead: Array  # x̂

    @property
    def gain(self) -> Array:
        """K of the first copy, which is the one that acts on the plant."""
        return self.closed[:, 0, self.ahead.shape[1] :]


@dataclass(slots=True)
class Solution:
    """The last plan. The next one finds its pushes and its margins along it."""

    path: Array  # [checkpoint, held state]: μ and the planned input, from now on
    feed_forward: Array  # its state at the next step
    u: Array
    psi: Array
    backoff: Array  # [cause, limit]
    backoff_ahead: Array  # [checkpoint, limit]
    constrained: Flags
    infeasible: Flags
    gentle: Flags


@dataclass(slots=True)
class Plan:
    """How the next plan is to be made."""

    cell: Counts  # the point of the lattice at which its matrices are built
    recovering: Flags  # from a surprise, and not yet back on a strict plan
    still: Flags  # the last one may be followed


@dataclass(slots=True)
class Memory:
    """The default law's part of the state."""

    adaptation: Adaptation
    tube: Tube
    plan: Plan
    solution: Solution


@dataclass(slots=True)
class OpenLoop:
    """The paper's μ and Σ."""

    mean: Array
    covariance: Array
    begun: Flags


@dataclass(slots=True)
class Forecast:
    """It stands in for what the scenario states of a signal."""

    name: str
    packed: str  # its times and then its values, as text, so that a snapshot copies nothing
    issued_s: float
    interval_s: float  # since the one before it, or 0


@dataclass(slots=True)
class Future:
    """The signals' clocks, and what has been heard of them. It outlasts a restart."""

    tick: int  # the controller's own clock, which starts at 0
    epoch_s: (
        float  # the Unix time at which it did; 0 for a Monday's midnight, and -1 if not yet said
    )
    forecasts: list[Forecast]
    recipe: str  # "ready", "running" or "held"
    recipe_s: Array
    waits: Flags  # the recipe, for the plant to catch up
    readings: Array  # [measured signal]: the last that was sound,
    read_s: Array  # and its time

    def forecast(self, name: str) -> Forecast | None:
        return next((each for each in self.forecasts if each.name == name), None)


@dataclass(slots=True)
class State:
    """Each stage of the step writes only its own part."""

    fingerprint: str  # of the model
    tick: int  # of the next step
    fresh: bool  # no step has been taken
    learned: Learned
    estimate: Estimate
    sensing: Sensing
    history: list[Moment]
    future: Future
    law: Any  # a Memory or an OpenLoop


def take(record: T, runs: Runs) -> T:
    """These runs of a record of arrays."""
    if isinstance(runs, slice):
        return record
    names = record.__slots__  # type: ignore[attr-defined]
    return type(record)(*(getattr(record, name)[runs] for name in names))


def put(record: T, runs: Runs, part: T) -> T:
    """The record with these runs overwritten by `part`."""
    if isinstance(runs, slice):
        return part
    for name in record.__slots__:  # type: ignore[attr-defined]
        getattr(record, name)[runs] = getattr(part, name)
    return record


def to_plain(value: Any) -> Any:
    """As lists, tables and numbers."""
    if is_dataclass(value):
        return {each.name: to_plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, list):
        return [to_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def from_plain(like: T, data: Any) -> T:
    """The reverse, with the types and shapes of `like`. A list there shows one item."""
    if is_dataclass(like) and not isinstance(like, type):
        parts = {f.name: from_plain(getattr(like, f.name), data[f.name]) for f in fields(like)}
        return replace(like, **parts)
    if isinstance(like, list):
        return [from_plain(like[0], each) for each in data]  # type: ignore[return-value]
    if isinstance(like, np.ndarray):
        array = np.array(data, like.dtype).reshape(like.shape)
        if not np.isfinite(array).all():
            raise ValueError("a number is not finite")
        return array  # type: ignore[return-value]
    if type(data) is not type(like):
        raise ValueError(f"expected {type(like).__name__}, got {data!r}")
    return data
