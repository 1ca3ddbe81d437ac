"""guardband sim"""

from typing import Annotated

import typer

from guardband.cli.common import ScenarioArgument, scenario_path
from guardband.cli.link_options import (
    CpuOption,
    EndpointOption,
    FastOption,
    KeysOption,
    PriorityOption,
    SeedOption,
)


def command(
    scenario: ScenarioArgument,
    endpoint: EndpointOption = None,
    seed: SeedOption = 0,
    fast: FastOption = False,
    pause: Annotated[
        float, typer.Option(min=0, max=0.1, metavar="S", help="With --fast, wait so long a tick.")
    ] = 0.0,
    keys: KeysOption = None,
    priority: PriorityOption = None,
    cpu: CpuOption = None,
) -> None:
    """Run a simulated plant. Its time starts when the first daemon connects."""
    from guardband.link.process import set_realtime, stop_on_signals

    with stop_on_signals() as stop:
        from guardband.link.server import serve
        from guardband.scenario import load_scenario
        from guardband_sim.serve import Simulator

        loaded = load_scenario(scenario_path(scenario))
        plant = Simulator(loaded, seed, pause if fast and pause > 0 else 0.0, on_the_clock=not fast)
        set_realtime(priority, cpu)
        serve(plant, loaded, endpoint, lockstep=fast, keys=keys, stop=stop)
