"""A daemon, a relay and a plant side as real processes, and the faults that befall them."""

import json
import os
import random
import resource
import secrets
import signal
import subprocess
import time
from contextlib import ExitStack, suppress

from guardband.link.children import Child
from guardband.link.endpoints import private_endpoint
from guardband.link.operator import Declined, send_order
from guardband.wire.orders import Arming, Auto, Limit, Look, Manual, Setpoint
from tests.campaign import relay
from tests.campaign.judge import SAFE_WITHIN_S
from tests.support import wait_until

# The long freeze outlasts the lease.
SPANS_S = (0.15, 0.35, 0.7, 0.7, 1.0)
FREEZES_S = (*SPANS_S, 2.6)
DIRECTIONS = (("up",), ("down",), ("up", "down"))


class Rig:
    """Each method named in `faults` does one thing wrong, and undoes it."""

    def __init__(self, folder, seed):
        self.folder, self.rng = folder, random.Random(seed)
        self.truth, self.name = folder / "truth.jsonl", secrets.token_hex(4)
        self.front, self.back = private_endpoint("plant"), private_endpoint("plant")
        self.relay = relay.Relay(self.front, self.back, random.Random(seed))
        self.logs, self.takeovers_s, self.problems = [], [], []
        self.cuts, self.pauses, self.disarms = [], [], []
        # The last confirmed order of each kind, and how often they were looked for.
        self.standing, self.orders_checked = {}, 0
        self.stack = ExitStack()
        self.faults = dict.fromkeys(relay.KINDS, 4) | {
            "kill_daemon": 1,
            "restart_daemon": 1,
            "kill_after_orders": 3,
            "cut_state": 2,
            "freeze_daemon": 4,
            "kill_plant": 1,
            "restart_plant": 1,
            "freeze_plant": 3,
            "full_disk": 1,
            "second_controller": 1,
        }

    def __enter__(self):
        with ExitStack() as stack:
            self.stack = stack
            stack.enter_context(self.relay)
            self.prepare()
            self.setpoint = self.scenario.setpoint
            self.start_plant()
            stack.callback(lambda: self.end_plant(signal.SIGTERM))
            self.start_daemon()
            stack.callback(lambda: self.daemon.stop())
            self.recover()
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def inject(self, fault):
        if fault in relay.KINDS:
            self.relay.fault = (fault, self.rng.choice(DIRECTIONS))
            time.sleep(self.rng.choice(SPANS_S))
            self.relay.fault = None
        else:
            getattr(self, fault)()

    def order(self, order):
        return send_order(order, self.name)

    def arm(self):
        """Clear and arm, as far as the plant side allows just now. Gives the state before."""
        state = self.order(Look())
        with suppress(Declined):
            if state.fault is not None:
                self.order(Arming("clear"))
            if not state.armed:
                self.order(Arming("arm"))
        return state

    def recover(self):
        """Do as an operator would, until two commands in a row are applied."""
        since = time.monotonic()

        def driving():
            if self.daemon.process.poll() is not None:
                self.daemon_left()
            with suppress(Declined):
                state = self.arm()
                fresh = [each for each in self.relay.deliveries[-4:] if each.time > since]
                if len(fresh) > 1 and state.mode == "auto" and any(state.inputs.values()):
                    return True
            time.sleep(0.08)
            return False

        wait_until(driving, 60)

    def daemon_left(self):
        """A handshake that is corrupted into another valid one is refused, and ends it."""
        self.daemon.wait()
        refusals = ("the plant side has", "mismatch", "wire protocol", "holds the lease")
        if not any(words in self.daemon.stderr.splitlines()[-1] for words in refusals):
            self.problems.append(f"the daemon ended: {self.daemon.stderr[-2000:]}")
        self.start_daemon()

    def run(self, name, *extra):
        self.logs.append(self.folder / f"run{len(self.logs)}.mcap")
        options = ["--endpoint", self.front, "--name", name, "--log", self.logs[-1]]
        options += ["--state", self.folder / "state", *extra]
        return Child("run", self.path, *options, "--rotate-seconds", 20, "--json")

    def start_daemon(self, *extra):
        self.daemon = self.run(self.name, *extra)
        self.daemon.wait_for("waiting for the plant side")

    def check_orders(self):
        state = self.order(Look())
        for order in self.standing.values():
            self.orders_checked += 1
            if isinstance(order, Setpoint):
                kept = state.setpoint == order.values
            else:
                kept = state.limits[order.name]["max"] == order.max
            if not kept:
                self.problems.append(f"an order was lost: {order}")

    def after_some_steps(self):
        steps = self.order(Look()).steps
        return wait_until(lambda: (state := self.order(Look())).steps > steps + 3 and state)

    def kill_after_orders(self):
        """The kill follows the last confirmation at once, and the next daemon is told to arm."""
        ((name, value),), limit = self.setpoint.items(), self.scenario.constraint[0]
        orders = [
            Setpoint({name: value * self.rng.uniform(1, 1.05)}),
            Limit(limit.name, max=limit.max * self.rng.uniform(0.95, 1)),
            manual := Manual({self.scenario.model.inputs[0]: self.rng.randint(1, 9)}),
            disarm := Arming("disarm"),
        ]
        given, since = self.rng.sample(orders, self.rng.randint(1, 4)), None
        for order in given:
            self.order(order)
            if order is disarm:
                since = time.monotonic()
            elif order is not manual:
                self.standing[type(order)] = order
        self.kill_and_wait()
        self.start_daemon("--arm")
        self.check_orders()
        if since:
            self.stays_disarmed(since)
        if manual in given:
            self.orders_checked += 1
            wait_until(lambda: self.arm().armed)
            state = self.after_some_steps()
            # A disarm or a trip puts an earlier manual input back at the safe one.
            reset = since and given.index(disarm) > given.index(manual)
            reset = reset or "the plant side tripped" in self.daemon.stderr
            wanted = self.scenario.safe_input if reset else list(manual.values.values())
            if state.mode != "manual" or abs(sum(state.inputs.values()) - wanted[0]) > 0.51:
                self.problems.append(f"an order was lost: {manual} of {given}, in {state}")
            self.order(Auto(0))

    def cut_state(self):
        """The daemon must own up to the loss and stay disarmed; the operator then orders anew."""
        self.kill_and_wait()
        (path,) = (self.folder / "state").glob("*.json")
        os.truncate(path, self.rng.randrange(path.stat().st_size))
        since = time.monotonic() + SAFE_WITHIN_S
        self.start_daemon("--arm")
        self.daemon.wait_for("the state file is damaged")
        self.stays_disarmed(since)
        for order in self.standing.values():
            self.order(order)

    def kill_and_wait(self):
        self.daemon.process.kill()
        self.daemon.wait(30)

    def stays_disarmed(self, since):
        self.orders_checked += 1
        if self.after_some_steps().armed:
            self.problems.append("a restart armed what was to stay disarmed")
        self.disarms.append((since, time.monotonic()))

    def replace_daemon(self, number):
        self.daemon.process.send_signal(number)
        if self.daemon.wait(30) and number == signal.SIGTERM:
            self.problems.append(f"SIGTERM was no clean exit: {self.daemon.stderr[-500:]}")
        self.start_daemon()
        designed = time.monotonic()
        wait_until(lambda: self.relay.deliveries[-1].time > designed)
        self.takeovers_s.append(time.monotonic() - designed)
        self.check_orders()
        self.after_restart()

    def kill_daemon(self):
        self.replace_daemon(signal.SIGKILL)

    def restart_daemon(self):
        self.replace_daemon(signal.SIGTERM)

    def freeze(self, pid):
        os.kill(pid, signal.SIGSTOP)
        try:
            time.sleep(self.rng.choice(FREEZES_S))
        finally:
            os.kill(pid, signal.SIGCONT)

    def freeze_daemon(self):
        self.freeze(self.daemon.process.pid)

    def end_plant(self, number):
        self.plant.send_signal(number)
        self.plant.wait(30)

    def replace_plant(self, number):
        with self.plant_away():
            self.end_plant(number)
            self.start_plant()
        self.after_restart()

    def kill_plant(self):
        self.replace_plant(signal.SIGKILL)

    def restart_plant(self):
        self.replace_plant(signal.SIGTERM)

    def freeze_plant(self):
        with self.plant_away():
            self.freeze(self.plant.pid)

    def full_disk(self):
        """The kernel refuses every write past a file size of 0, as a full disk would."""
        pid, steps = self.daemon.process.pid, self.order(Look()).steps
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
        wait_until(lambda: (state := self.order(Look())).log_error and state.steps > steps + 5)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
        wait_until(lambda: not self.order(Look()).log_error)

    def second_controller(self):
        second = self.run(f"{self.name}-second")
        try:
            second.wait(60)
        except subprocess.TimeoutExpired:
            self.problems.append("a second controller took the lease")
        if second.stop() != 1 or "holds the lease" not in second.stderr:
            self.problems.append(f"a second controller was not told so: {second.stderr[-500:]}")

    def changes(self):
        lines = map(json.loads, self.truth.read_text(encoding="utf-8").splitlines())
        return [(line["t"], line["u"][0]) for line in lines]

    def after_restart(self):
        pass
