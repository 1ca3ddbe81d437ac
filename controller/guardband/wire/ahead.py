"""What the law plans to do next, as its viewers are told."""

from typing import Annotated

import msgspec

Numbers = list[float | None]


class Track(msgspec.Struct):
    """A value at each time, within `band` either side, and the limit or set point that it faces."""

    value: Numbers
    band: Numbers | None = None
    aim: Numbers | None = None


class Ahead(msgspec.Struct):
    """Times count from the last step. A limit's band is its back-off, and a signal's one σ."""

    lead_s: Annotated[list[float], msgspec.Meta(min_length=1)]
    limits: dict[str, Track]
    setpoints: dict[str, Track]
    inputs: dict[str, Track]
    signals: dict[str, Track]
