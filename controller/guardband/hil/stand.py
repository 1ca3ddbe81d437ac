"""The plant side of a test: a bridge and its emulators, or a user's adapter."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guardband.errors import InputError
from guardband.link.children import Children

_PATIENCE_S = 5


@contextmanager
def adapter(command: str, endpoint: str) -> Iterator[None]:
    """Run without a shell. What it prints goes to standard error, clear of the results."""
    if "{endpoint}" not in command:
        raise InputError(
            "--adapter: expected {endpoint} in the command, where it takes its address"
        )
    try:
        words = [word.replace("{endpoint}", endpoint) for word in shlex.split(command)]
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except (OSError, ValueError) as error:
        raise InputError(f"--adapter: {error}") from None
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(_PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()


class Stand:
    def __init__(
        self,
        children: Children,
        scenario: Path,
        folder: Path,
        endpoint: str,
        *,
        fast: bool,
        seed: int,
        faults: list[str],
    ) -> None:
        self._truth = folder / "truth.jsonl"
        path = scenario.absolute()
        emulation = [f"--seed={seed}", f"--truth={self._truth}", *(f"--fault={f}" for f in faults)]
        if fast:
            options = ["--emulate", "--fast", *emulation]
        else:
            emulator = children.start("emulate", path, "--json", *emulation)
            ports = json.loads(emulator.wait_for('{"port":'))["ports"]
            options = [f"--port={stated}={served}" for stated, served in ports.items()]
        self._bridge = children.start("bridge", path, "--endpoint", endpoint, "--json", *options)
        self._bridge.wait_for("listening on")

    def truth(self) -> list[dict[str, Any]]:
        """The lines written so far; the last piece is empty or unfinished."""
        lines = self._truth.read_text(encoding="utf-8").split("\n")[:-1]
        return list(map(json.loads, lines))

    def finish(self) -> dict[str, Any]:
        """Stop the bridge, and give its own account."""
        self._bridge.stop()
        if not self._bridge.stdout:
            raise self._bridge.error()
        account: dict[str, Any] = json.loads(self._bridge.stdout)
        return account
