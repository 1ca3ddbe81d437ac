"""The plant side of a test: a bridge and its emulated devices, as child processes."""

import json
from pathlib import Path
from typing import Any

from guardband.link.children import Children


class Stand:
    def __init__(
        self,
        children: Children,
        scenario: Path,
        folder: Path,
        *,
        fast: bool,
        seed: int,
        faults: list[str],
    ) -> None:
        self.endpoint = f"ipc://{folder / 'plant'}"
        self._truth = folder / "truth.jsonl"
        path = scenario.absolute()
        emulation = [f"--seed={seed}", f"--truth={self._truth}", *(f"--fault={f}" for f in faults)]
        if fast:
            options = ["--emulate", "--fast", *emulation]
        else:
            emulator = children.start("emulate", path, "--json", *emulation)
            ports = json.loads(emulator.wait_for('{"port":'))["ports"]
            options = [f"--port={stated}={served}" for stated, served in ports.items()]
        self._bridge = children.start(
            "bridge", path, "--endpoint", self.endpoint, "--json", *options
        )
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
