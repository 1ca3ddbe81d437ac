"""A real broker on loopback, and its own command-line clients."""

import getpass
import queue
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest

from guardband_bridge.emulators.mosquitto import Mosquitto, find_mosquitto
from tests.bridge.helpers import require


def require_mosquitto():
    if not find_mosquitto():
        pytest.skip("mosquitto is not installed")
    require("mosquitto_pub", "mosquitto_sub")


def client(program, port, *options):
    return [f"mosquitto_{program}", "-h", "127.0.0.1", "-p", str(port), "--nodelay", *options]


def publish(port, topic, payload, *options):
    command = client("pub", port, "-t", topic, "-q", "1", "-s" if payload else "-n", *options)
    subprocess.run(command, input=payload.encode(), check=True, timeout=30)


def retained(port, topic):
    """A message of our own ends the list, as the broker sends it after the others."""
    publish(port, "end", "end", "-r")
    command = client("sub", port, "-t", topic, "-t", "end", "-F", "%r %t %p")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines = list(iter(process.stdout.readline, "1 end end\n"))
        process.kill()
    return dict(line[2:-1].split(" ", 1) for line in lines if line[0] == "1")


class Peer(Mosquitto):
    def __init__(self, folder, stack, settings):
        # As root it would otherwise become a user who cannot read the test's files.
        super().__init__(folder, f"user {getpass.getuser()}\n{settings}")
        self.stack = stack

    def publish(self, topic, payload, *options):
        publish(self.port, topic, payload, *options)

    def spawn(self, program, *options, **pipes):
        process = subprocess.Popen(client(program, self.port, *options), text=True, **pipes)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def listen(self, topic, form="%p"):
        """Gives a function that waits for the next message."""
        self.publish("ready", "0", "-r")
        options = ("-t", topic, "-t", "ready", "-q", "2", "-F", form)
        process, lines = self.spawn("sub", *options, stdout=subprocess.PIPE), queue.Queue()
        threading.Thread(target=lambda: [*map(lines.put, process.stdout)], daemon=True).start()
        lines.get(timeout=30)
        return lambda: lines.get(timeout=30).rstrip("\n")


@contextmanager
def running_mosquitto(folder, settings="allow_anonymous true"):
    require_mosquitto()
    with ExitStack() as stack:
        peer = Peer(folder, stack, settings)
        stack.callback(peer.stop)
        peer.start()
        yield peer
