"""guardband playback"""

from typing import Annotated

import typer

from guardband.cli.link_options import EndpointOption, FastOption, KeysOption
from guardband.cli.log_options import AloneOption, LogsArgument, warn_of
from guardband.errors import InputError


def command(
    logs: LogsArgument,
    endpoint: EndpointOption = None,
    speed: Annotated[float, typer.Option(help="So many times faster than it happened.")] = 1.0,
    fast: FastOption = False,
    keys: KeysOption = None,
    alone: AloneOption = False,
) -> None:
    """Play a log back as a plant to a live daemon, whose commands change nothing."""
    from guardband.link.server import serve
    from guardband.replay.playback import Playback
    from guardband.runlog.reader import open_log

    if not 1e-6 <= speed <= 1e9:
        raise InputError(f"--speed: expected a number from 1e-06 to 1e+09, got {speed:g}")
    log = open_log(logs, alone=alone)
    plant = Playback(log)
    serve(plant, log.scenario, endpoint, lockstep=fast, speed=speed, keys=keys)
    warn_of(log.problems)
    print(f"Played {plant.played:,} ticks.")
