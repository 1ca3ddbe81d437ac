"""Shorthand for fitting the recordings of `plants`."""

import tomllib
from functools import cache
from pathlib import Path

from guardband.identify.building import build_scenario
from guardband.identify.goals import Goals
from guardband.identify.model import identify
from guardband.identify.recording import Recording
from guardband.identify.writing import scenario_text
from guardband.scenario import scenario_from_dict
from tests.identify.plants import CASES, names

FILES = Path(__file__).with_name("cases")


def fit(time_s, u, y, **options):
    return identify(Recording("test", names("u", u), names("y", y), time_s, u, y), **options)


@cache
def fitted(case):
    return fit(*CASES[case].record())


def written(found, **goals):
    """The scenario as it reads back from its text."""
    scenario, _ = build_scenario(found, Goals(**goals), "test")
    return scenario_from_dict(tomllib.loads(scenario_text(scenario, [])))
