import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def reference_data():
    folder = os.environ.get("GUARDBAND_REFERENCE_DATA")
    if not folder:
        pytest.skip("GUARDBAND_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory):
    """No `run` takes up the state of the user, or of another test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
        patch.delenv("STATE_DIRECTORY", raising=False)
        yield folder


@pytest.fixture(autouse=True, scope="session")
def private_runtime_folder():
    """Keeps default sockets apart from a user's own, on a path short enough for them."""
    with tempfile.TemporaryDirectory(prefix="gb") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUARDBAND_RUNTIME_DIR", folder)
        # For the fixtures that outlive one test.
        patch.setenv("XDG_STATE_HOME", folder)
        yield
