"""A gymnasium wrapper that passes an agent's actions through guardband's safety filter.

    python safety_filter.py

shows it on Pendulum-v1, where an agent that always pushes is kept under 3 rad/s.
"""

import gymnasium
import numpy as np

from guardband import Controller


class SafetyFilter(gymnasium.Wrapper):
    """`readings` turns an observation into the outputs. `info["filtered"]` marks a change."""

    def __init__(self, env, controller, readings=np.asarray):
        super().__init__(env)
        self._controller, self._readings, self._observation = controller, readings, None

    def reset(self, **options):
        self._observation, info = self.env.reset(**options)
        self._controller.reset()
        return self._observation, info

    def step(self, action):
        safe = self._controller.step(self._readings(self._observation), proposed=action).u
        self._observation, *outcome, info = self.env.step(safe.astype(self.action_space.dtype))
        return self._observation, *outcome, info | {"filtered": bool((safe != action).any())}


class _Hanging(gymnasium.Wrapper):
    """From higher up, the pendulum's own weight would take it past the limit."""

    def reset(self, **options):
        _, info = self.env.reset(**options)
        self.unwrapped.state = np.array([np.pi, 0.0])
        return np.array([-1.0, 0.0, 0.0], np.float32), info


def filtered_pendulum():
    """The angle is measured from hanging straight down, where the pendulum starts."""
    controller = Controller.from_function(
        lambda x, u, p: [x[1], p["strength"] * u[0] - p["weight"] * np.sin(x[0])],
        states=["angle", "speed"],
        inputs=["torque"],
        parameters={"strength": 2.6, "weight": 16},
        noise_covariance=[1e-4, 1e-4],
        rate_hz=20,
        initial={"mean": [0, 0]},
        input={"torque": {"min": -2, "max": 2}},
        constraint=[{"terms": {"speed": 1}, "min": -3, "max": 3, "risk": 0.02}],
        control={"law": "filter"},
    )
    env = _Hanging(gymnasium.make("Pendulum-v1"))
    return SafetyFilter(env, controller, lambda seen: [np.arctan2(-seen[1], -seen[0]), seen[2]])


def push_along(env, steps=200):
    """The speed at each step, and whether the action was changed."""
    env.reset(seed=0)
    speed, history = 0.0, []
    for _ in range(steps):
        observation, _, _, _, info = env.step(np.array([2.0 if speed >= 0 else -2.0]))
        history.append((speed := observation[2], info["filtered"]))
    return np.transpose(history)


if __name__ == "__main__":
    speeds, changed = push_along(filtered_pendulum())
    print(f"Top speed {np.abs(speeds).max():.2f} rad/s; {changed.mean():.0%} of actions changed.")
