"""guardband mqtt"""

import math
import time
from contextlib import ExitStack
from typing import Annotated

import typer

from guardband.cli.link_options import DaemonOption, KeysOption
from guardband.errors import InputError


def command(
    broker: Annotated[
        str,
        typer.Argument(metavar="BROKER", help="mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS."),
    ],
    daemon: DaemonOption = None,
    allow_setpoint: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LOW:HIGH", help="Let Home Assistant move this set point."),
    ] = None,
    prefix: Annotated[
        str, typer.Option(help="Home Assistant's discovery prefix.")
    ] = "homeassistant",
    password_file: Annotated[
        str | None, typer.Option(metavar="FILE", show_default="$GUARDBAND_MQTT_PASSWORD")
    ] = None,
    ca_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Trust this authority, not the system's.")
    ] = None,
    keys: KeysOption = None,
) -> None:
    """Show a running daemon in Home Assistant. It can never arm, or change a limit."""
    from guardband.link.mqtt.broker import Broker
    from guardband.link.mqtt.messages import check_topic
    from guardband.link.process import Notifier, background_stderr, stop_on_signals

    check_topic(prefix, "--prefix")
    allowed = dict(map(_range, allow_setpoint or []))
    if allowed and "://" in (daemon or ""):
        raise InputError("--daemon: to send orders, expected the name of a daemon on this host")
    found = Broker(broker, "BROKER", password_file, ca_file)
    with ExitStack() as stack:
        stop, say = stack.enter_context(stop_on_signals()), stack.enter_context(background_stderr())
        from guardband.home.service import Options, Service
        from guardband.link.operator import send_order
        from guardband.link.telemetry import Subscriber

        for note in found.notes():
            say(f"note: {note}")
        service, notifier = Service(found, Options(prefix, allowed), send_order, say), Notifier()
        subscriber = stack.enter_context(Subscriber(daemon, keys))
        say("waiting for the daemon")
        notifier.ready()
        service.run(subscriber, stop, lambda: notifier.feed(time.monotonic()))


def _range(word: str) -> tuple[str, tuple[float, float]]:
    name, _, text = word.rpartition("=")
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not (name and -math.inf < low < high < math.inf):
        raise InputError(f'--allow-setpoint: expected NAME=LOW:HIGH, as in air=17:22, got "{word}"')
    return name, (low, high)
