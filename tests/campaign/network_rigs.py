"""The bridge before an emulated heater on loopback: a Modbus TCP server, or a real broker."""

import time

from guardband.wire.orders import Look
from tests.bridge.proxy import Proxy
from tests.campaign.rig import SPANS_S
from tests.campaign.rigs import BridgeRig, span
from tests.mosquitto import publish, retained

KINDS = ("late", "repeat", "oversize", "silent", "reset", "unplug")
NETWORK_FAULTS = (*(f"network_{kind}" for kind in KINDS), "half_open", "retained_reading")
# Long enough for a command that outlasts it to fail the campaign.
WATCH_S = 0.8


class NetworkRig(BridgeRig):
    """An unplug of the MQTT rig kills its broker, and then starts a new one."""

    def __init__(self, example, folder, seed):
        super().__init__(example, folder, seed, watchdog=False)
        self.mended_at = []

    def plug_in(self):
        url = self.start_emulator()
        self.proxy = self.stack.enter_context(Proxy(url))
        self.broker_port = url.rpartition(":")[2]
        self.faults |= dict.fromkeys(
            NETWORK_FAULTS if url.startswith("mqtt") else NETWORK_FAULTS[:-1], 4
        )
        return self.proxy.url

    def inject(self, fault):
        if not fault.startswith("network_"):
            return super().inject(fault)
        kind, span_s = fault.removeprefix("network_"), self.rng.choice(SPANS_S)
        late = f"={self.rng.choice([0.12, 0.25, 0.6])}" * (kind == "late")
        with span(self.pauses if kind in ("silent", "unplug") else []):
            print(f"{kind}@0+{span_s}{late}", file=self.emulator.stdin, flush=True)
            time.sleep(span_s)
        if kind == "unplug":
            self.mended_at.append(time.monotonic())
            time.sleep(WATCH_S)
        return None

    def half_open(self):
        with span(self.cuts):
            self.proxy.go_half_open()
            time.sleep(WATCH_S)

    def retained_reading(self):
        """A new bridge finds a reading that would trip it. No command may be left there."""
        start_plant = self.start_plant

        def after_a_retained_reading():
            publish(self.broker_port, "lab/probe", '{"celsius": 999}', "-r")
            start_plant()

        self.start_plant = after_a_retained_reading
        self.restart_plant()
        self.start_plant = start_plant
        if "999" in (self.order(Look()).fault or ""):
            self.problems.append("a retained reading was taken for a fresh one")
        if commands := retained(self.broker_port, "lab/heater/set"):
            self.problems.append(f"a command was retained: {commands}")

    def findings(self):
        """A command that was in force when the path came back is timed from then."""
        findings, changes = super().findings(), self.changes()
        for mended_at in self.mended_at:
            safe_at = next((at for at, u in changes if at > mended_at and u == 0), float("inf"))
            findings.safe_after_s.append(safe_at - mended_at)
        return findings
