import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# These keep deadlines. One worker runs them in turn, and the others yield the processor to it.
REAL_TIME = (
    *("campaign/", "cli/", "daemon/", "deploy/", "home/", "link/", "runlog/test_writer", "system/"),
    *("replay/test_playback", "report/", "verify/test_verify_commands"),
    *(
        f"bridge/test_{name}"
        for name in ("hil", "modbus_peers", "modbus_tcp", "mosquitto", "network")
    ),
    *(f"bridge/test_{name}" for name in ("port", "processes", "tclab")),
)
LOCK_STEP = ("daemon/test_rotorpy", "system/test_day_ahead", "system/test_wheel")


def keeps_deadlines(item):
    name = item.nodeid.removeprefix("tests/")
    return name.startswith(REAL_TIME) and not name.startswith(LOCK_STEP)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=keeps_deadlines, reverse=True)
        for item in items:
            # A file's tests stay together, as they share its fixtures.
            group = "real-time" if keeps_deadlines(item) else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if hasattr(item.config, "workerinput") and not keeps_deadlines(item):
        os.setpriority(os.PRIO_PROCESS, 0, 19)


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
