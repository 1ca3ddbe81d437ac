"""Changing set points and limits without holding up the loop."""

from collections.abc import Callable
from typing import Any

from guardband.build import build_controller
from guardband.control.interface import AnyController
from guardband.scenario import Scenario


class InForce:
    """Stands for the controller now in force, to whoever keeps hold of one, as the log does."""

    def __init__(self, controller: AnyController) -> None:
        self.controller = controller

    def __getattr__(self, name: str) -> Any:
        return getattr(self.controller, name)

    def prepare(self, changed: Scenario, gains: dict[str, Any] | None) -> Callable[[], None]:
        """Does the slow part of `update` on any thread, and gives the rest for the loop's."""
        successor = build_controller(changed, gains)

        def take_over() -> None:
            successor.restore(self.controller.snapshot())
            self.controller = successor

        return take_over
