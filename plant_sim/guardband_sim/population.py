"""How the plants of a batch differ from one another."""

import math
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from msgspec.structs import asdict

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario.simulation import Simulation, Span
from guardband.scenario.table import Table


@dataclass(frozen=True)
class Drawn:
    """One constant in each run: as a factor on its stated value, or else as it is."""

    values: Array
    relative: bool


class Population:
    """Each constant has its own random stream, so varying one more changes no other."""

    def __init__(self, simulation: Simulation, runs: int, seed: int | tuple[int, ...]) -> None:
        self.runs, self._seed, self._simulation = runs, seed, simulation
        self.drawn: dict[str, Drawn] = {}

    def draw(self, name: str, stated: Span, *, uncertain: bool = False) -> float | Array:
        """Evenly from a range. An uncertain number is log-normal, so that it keeps its sign."""
        spread = math.sqrt(math.log1p((self._simulation.uncertainty or 0) ** 2))
        if not isinstance(stated, list) and not (uncertain and spread and stated):
            return stated
        rng = self._stream(name)
        if isinstance(stated, list):
            self.drawn[name] = Drawn(
                rng.uniform(min(stated), max(stated), self.runs), relative=False
            )
            return self.drawn[name].values
        self.drawn[name] = Drawn(rng.lognormal(-(spread**2) / 2, spread, self.runs), relative=True)
        return stated * self.drawn[name].values

    def constant(self, name: str, stated: Span, std: float) -> float | Array:
        """One with a spread of its own. It is normal if that is too wide to keep its sign."""
        if isinstance(stated, list) or not std:
            return self.draw(name, stated)
        normal = self._stream(name).normal(size=self.runs)
        if std > abs(stated) / 2:
            self.drawn[name] = Drawn(stated + std * normal, relative=False)
            return self.drawn[name].values
        spread = math.sqrt(math.log1p((std / stated) ** 2))
        self.drawn[name] = Drawn(np.exp(spread * normal - spread**2 / 2), relative=True)
        return stated * self.drawn[name].values

    def _stream(self, name: str) -> np.random.Generator:
        key = (zlib.crc32(name.encode()), 0)
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))

    def parameters(
        self, stated: Table, uncertain: Collection[str], shared: Collection[str]
    ) -> SimpleNamespace:
        """Each as a number or an array [run]. Those that are `shared` cannot differ by run."""
        values = asdict(stated) | self._simulation.parameters
        for name in shared:
            if isinstance(values[name], list):
                raise InputError(
                    f"simulation.parameters.{name}: expected one number, as all runs share it; "
                    "to try several, use --sweep"
                )
        return SimpleNamespace(
            **{name: self.draw(name, v, uncertain=name in uncertain) for name, v in values.items()}
        )
