import os

import msgspec
import pytest

from guardband.design.tuning import Tuning


@pytest.fixture(autouse=True)
def tuning_on_trial(monkeypatch):
    """GUARDBAND_TUNING, as JSON, switches a mechanism off, to show which tests then fail."""
    if changed := os.environ.get("GUARDBAND_TUNING"):
        tuning = msgspec.json.decode(changed, type=Tuning)
        monkeypatch.setattr("guardband.controller.Tuning", lambda: tuning)
