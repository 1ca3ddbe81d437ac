"""guardband mqtt"""

import math
import time
from contextlib import ExitStack
from typing import Annotated

import typer

from guardband.cli.link_options import DaemonOption, KeysOption
from guardband.errors import InputError
from guardband.link.mqtt.messages import check_topic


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
    signal: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TOPIC[#KEY]", help="Take this signal's forecasts from a topic."),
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
    """Show a daemon in Home Assistant, and pass it forecasts. It cannot arm, or change a limit."""
    from guardband.link.mqtt.broker import Broker
    from guardband.link.process import Notifier, background_stderr, stop_on_signals

    check_topic(prefix, "--prefix")
    allowed, signals = dict(map(_range, allow_setpoint or [])), dict(map(_source, signal or []))
    if (allowed or signals) and "://" in (daemon or ""):
        raise InputError("--daemon: to send orders, expected the name of a daemon on this host")
    found = Broker(broker, "BROKER", password_file, ca_file)
    with ExitStack() as stack:
        stop, say = stack.enter_context(stop_on_signals()), stack.enter_context(background_stderr())
        from guardband.home.service import Options, Service
        from guardband.link.operator import send_order
        from guardband.link.telemetry import Subscriber

        for note in found.notes():
            say(f"note: {note}")
        service, notifier = (
            Service(found, Options(prefix, allowed, signals), send_order, say),
            Notifier(),
        )
        subscriber = stack.enter_context(Subscriber(daemon, keys))
        say("waiting for the daemon")
        notifier.ready()
        service.run(subscriber, stop, lambda: notifier.feed(time.monotonic()))


def _source(word: str) -> tuple[str, tuple[str, str | None]]:
    name, _, rest = word.partition("=")
    topic, _, key = rest.partition("#")
    if not (name and topic) or rest.endswith("#"):
        raise InputError(f'--signal: expected NAME=TOPIC or NAME=TOPIC#KEY, got "{word}"')
    check_topic(topic, "--signal")
    return name, (topic, key or None)


def _range(word: str) -> tuple[str, tuple[float, float]]:
    name, _, text = word.rpartition("=")
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not (name and -math.inf < low < high < math.inf):
        raise InputError(f'--allow-setpoint: expected NAME=LOW:HIGH, as in air=17:22, got "{word}"')
    return name, (low, high)
