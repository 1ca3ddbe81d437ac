"""The daemon flies rotorpy's Hummingbird, which is 20% heavier than the scenario says."""

import numpy as np
from rotorpy.controllers.quadrotor_control import SE3Control
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor
from scipy.spatial.transform import Rotation

from guardband.link.plant import Plant, Reading
from tests.control.missions import scenario
from tests.daemon.running import daemon
from tests.link.rig import served

EIGHT, SECONDS = scenario(base="quadrotor-3d"), 12


def path(t):
    t = np.asarray(t, float)
    return np.transpose(
        np.array([2 * np.sin(0.8 * t), np.sin(1.6 * t), 0 * t]) * np.minimum(t / 4, 1)
    ) + np.array([0, 0, 1.5])


class Hummingbird(Plant):
    def __init__(self, abstraction="cmd_ctbm"):
        params = quad_params | {"mass": 1.2 * quad_params["mass"]}
        hover = np.full(4, np.sqrt(params["mass"] * 9.81 / 4 / params["k_eta"]))
        self.state = {name: np.zeros(3) for name in ("v", "w", "wind")}
        self.state |= {"x": path(0), "q": np.eye(4)[3], "rotor_speeds": hover}
        self.vehicle = Multirotor(params, self.state, control_abstraction=abstraction)
        self.places, self.u = [self.state["x"]], EIGHT.safe_input

    def read(self, tick):
        if tick:
            self.fly({"cmd_thrust": self.u[0], "cmd_moment": np.array(self.u[1:])}, EIGHT.period_s)
        angles = Rotation.from_quat(self.state["q"]).as_euler("xyz")
        return Reading(
            np.concatenate([self.state["x"], self.state["v"], angles, self.state["w"]]).tolist()
        )

    def write(self, u, commanded):
        self.u = u

    def fly(self, control, seconds):
        self.state = self.vehicle.step(self.state, control, seconds)
        self.places.append(self.state["x"])


def by_se3(step_s=0.01):
    """At five times our rate, with the path's derivatives, and the same wrong mass."""
    plant, law = Hummingbird("cmd_motor_speeds"), SE3Control(quad_params)
    for t in np.arange(0, SECONDS, step_s):
        now, soon, later = path([t, t + 1e-4, t + 2e-4])
        flat = {"x": now, "x_dot": (soon - now) / 1e-4, "x_ddot": (later - 2 * soon + now) / 1e-8}
        plant.fly(law.update(t, plant.state, flat | {"yaw": 0, "yaw_dot": 0}), step_s)
    return np.array(plant.places[::5])


def test_it_keeps_inside_the_fence_clears_the_pillar_and_elsewhere_tracks_as_well_as_se3(tmp_path):
    plant = Hummingbird()
    with (
        served(plant, EIGHT, lockstep=True) as endpoint,
        daemon(tmp_path, endpoint, EIGHT, duration_s=SECONDS) as running,
    ):
        running.run.result(280)
    ours, wanted = np.array(plant.places[:240]), path(np.arange(240) / 20)

    def margins(places):
        return np.minimum(places[:, 0] + 1.8, np.hypot(*(places[:, :2] - [1.4, 1.15]).T) - 0.35)

    assert margins(wanted).min() < -0.15
    assert (margins(ours) < 0).mean() <= 0.02
    assert margins(ours).min() < 0.1
    clear = margins(wanted) > 0.3
    errors = [
        np.sqrt(((each[:240] - wanted)[clear] ** 2).sum(1).mean()) for each in (ours, by_se3())
    ]
    assert errors[0] <= errors[1]
