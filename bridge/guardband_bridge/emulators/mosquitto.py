"""A broker of our own on loopback, so that no emulated reading reaches a real one."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from guardband.errors import InputError

_HOST = "127.0.0.1"
_START_S = 10.0


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class Mosquitto:
    def __init__(self, folder: Path, settings: str = "allow_anonymous true") -> None:
        if not (program := find_mosquitto()):
            raise InputError(
                "an emulated MQTT device needs a broker: install mosquitto, "
                "or use `hil --fast` or `emulate --port mqtt://HOST:PORT`"
            )
        with socket.create_server((_HOST, 0)) as free:
            self.port: int = free.getsockname()[1]
        self.url, file = f"mqtt://{_HOST}:{self.port}", folder / f"mosquitto-{self.port}.conf"
        lines = [f"listener {self.port} {_HOST}", "set_tcp_nodelay true", settings, ""]
        file.write_text("\n".join(lines), encoding="utf-8")
        self._command = [program, "-c", str(file)]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Does nothing if it runs."""
        if self._process:
            return
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        give_up_at = time.monotonic() + _START_S
        while self._process.poll() is None and time.monotonic() < give_up_at:
            with socket.socket() as probe:
                if probe.connect_ex((_HOST, self.port)) == 0:
                    return
            time.sleep(0.005)
        self.stop()
        raise InputError(f"mosquitto did not start on port {self.port}")

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
