"""guardband watch"""

import time
from typing import Annotated

import typer

from guardband.cli.link_options import DaemonOption, KeysOption
from guardband.errors import InputError


def command(
    daemon: DaemonOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 picks a free one.")
    ] = 8750,
    window: Annotated[
        float, typer.Option(metavar="S", help="Plot the last so many seconds.")
    ] = 60.0,
    keys: KeysOption = None,
) -> None:
    """Serve a live, read-only page of a running daemon, and Prometheus metrics at /metrics."""
    from guardband.link.process import Notifier, stop_on_signals

    if not 0 < window <= 1e9:
        raise InputError(f"--window: expected a time above 0 s, got {window:g}")
    with stop_on_signals() as stop:
        from guardband.link.telemetry import Subscriber
        from guardband.replay.live import Live
        from guardband.report.watch import Viewer

        with Viewer(Live(window), port) as viewer, Subscriber(daemon, keys) as subscriber:
            print(f"Watching at {viewer.url} (metrics at {viewer.url}metrics)", flush=True)
            notifier = Notifier()
            notifier.ready()
            viewer.follow(subscriber, stop, lambda: notifier.feed(time.monotonic()))
