"""How a daemon's own sockets get their names, and how `ctl` and `watch` find them."""

from contextlib import ExitStack
from pathlib import Path

import zmq

from guardband.errors import InputError
from guardband.link.channel import Channel, listen
from guardband.link.endpoints import EndpointTaken, is_listening, named_endpoint, runtime_folder


def listen_as(
    stack: ExitStack, names: list[str], given: dict[str, str | None], keys: Path | None
) -> tuple[str, list[Channel]]:
    """Bind each kind of socket where given, or else under the first of the names that is free."""
    try:
        with ExitStack() as bound:
            channels = [
                bound.enter_context(
                    listen(
                        zmq.ROUTER,
                        endpoint or named_endpoint(names[0], kind),
                        # Whoever may give orders may propose commands.
                        "ctl" if kind == "propose" else kind,
                        keys,
                        queue=256,
                    )
                )
                for kind, endpoint in given.items()
            ]
            stack.push(bound.pop_all())
    except EndpointTaken:
        if len(names) == 1:
            raise
        return listen_as(stack, names[1:], given, keys)
    return names[0], channels


def find_daemon(daemon: str | None, kind: str) -> str | None:
    """The endpoint meant by a name, by an endpoint, or by None: this user's only daemon."""
    if daemon:
        return daemon if "://" in daemon else named_endpoint(daemon, kind)
    running = [path for path in sorted(runtime_folder().glob(f"*.{kind}")) if is_listening(path)]
    if len(running) > 1:
        names = ", ".join(path.stem for path in running)
        raise InputError(f"several daemons are running; choose one with --daemon: {names}")
    return f"ipc://{running[0]}" if running else None
