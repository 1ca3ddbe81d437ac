"""The socket on which another controller proposes commands to a safety filter, both ends."""

import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import zmq

from guardband.errors import InputError
from guardband.link.channel import Channel, connect
from guardband.link.discovery import find_daemon
from guardband.link.guard import new_id
from guardband.link.ticker import clock
from guardband.wire.codec import Decoder, WireError, encode
from guardband.wire.messages import VERSION
from guardband.wire.orders import Proposal, Turn

# The share of a period that a proposer has, and the most in seconds, which lock-step always allows.
_SHARE, _LONGEST_S = 0.5, 1.0
# A proposer that has missed so many turns in a row gives up its place to any other.
_PATIENCE = 10
_HELLO_S = 0.25

_decode_proposal: Decoder[Proposal] = Decoder(Proposal)
_decode_turn: Decoder[Turn] = Decoder(Turn)


class Proposer:
    """The daemon's end. A proposal counts only in the turn that it answers."""

    def __init__(self, channel: Channel, inputs: int, period_s: float) -> None:
        self._channel, self._inputs, self._period_s = channel, inputs, period_s
        self._peer: bytes | None = None
        self._missed = 0

    def ask(
        self, tick: int, y: list[float], applied: list[float], lockstep: bool
    ) -> list[float] | None:
        """None if there is no proposer, or if it is late."""
        deadline = clock() + (_LONGEST_S if lockstep else min(_SHARE * self._period_s, _LONGEST_S))
        while clock() < deadline and self._channel.wait(0):
            self._receive(0)
        if self._peer is None:
            return None
        turn, readings = new_id() or 1, [each if math.isfinite(each) else None for each in y]
        self._channel.send_to(self._peer, encode(Turn(VERSION, turn, tick, readings, applied)))
        while (left_s := deadline - clock()) > 0:
            if self._channel.wait(left_s) and (u := self._receive(turn)):
                self._missed = 0
                return u
        self._missed += 1
        if self._missed >= _PATIENCE:
            self._peer, self._missed = None, 0
        return None

    def _receive(self, turn: int) -> list[float] | None:
        peer, data = self._channel.receive_from()
        try:
            proposal = _decode_proposal(data)
        except WireError:
            return None
        self._peer = self._peer or peer
        answers = peer == self._peer and proposal.turn == turn and len(proposal.u) == self._inputs
        return proposal.u if answers else None


def propose(
    controller: Callable[[Turn], Sequence[float]],
    daemon: str | None = None,
    *,
    keys: str | Path | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Answer each turn of a daemon with `law = "filter"`, until `stop` is set.

    `controller` gets the turn's `tick`, readings `y` and `applied` input, and gives a command.
    """
    endpoint = find_daemon(daemon, "propose")
    if endpoint is None:
        raise InputError('no daemon of yours is running with law = "filter"; for another, name it')
    with connect(
        zmq.DEALER, endpoint, None if keys is None else Path(keys), immediate=True
    ) as channel:
        while not (stop and stop.is_set()):
            channel.send(encode(Proposal(VERSION)))
            quiet_until = clock() + _HELLO_S
            while clock() < quiet_until and not (stop and stop.is_set()):
                data = b""
                # Only the newest turn is worth an answer.
                while channel.wait(0 if data else quiet_until - clock()):
                    data = channel.receive()
                if data:
                    turn = _decode_turn(data)
                    u = [float(each) for each in controller(turn)]
                    if len(u) != len(turn.applied):
                        raise InputError(
                            f"controller: expected {len(turn.applied)} numbers, got {u}"
                        )
                    channel.send(encode(Proposal(VERSION, turn.turn, u)))
                    quiet_until = clock() + _HELLO_S
