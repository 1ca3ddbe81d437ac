"""The operator's socket, both ends."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import zmq

from guardband.errors import InputError
from guardband.link.channel import Channel, connect
from guardband.link.discovery import find_daemon
from guardband.link.endpoints import ipc_path, is_listening
from guardband.link.guard import new_id
from guardband.link.ticker import clock
from guardband.wire.codec import Decoder, WireError, encode
from guardband.wire.messages import VERSION
from guardband.wire.orders import Answer, Ask, Look, Order, State, is_stop

TOKEN_LIFE_S = 5.0
_MOST_TOKENS = 1024
_MOST_WAITING = 16
# Between messages, so that a flood takes little of the interpreter from the loop.
_PAUSE_S = 0.001
_LOOK_S = 5.0
# A change of limits may need the offline stage's back-offs anew.
_ORDER_S = 120.0

_decode_ask: Decoder[Ask] = Decoder(Ask)
_decode_answer: Decoder[Answer] = Decoder(Answer)


class Declined(Exception):
    """An order that cannot be carried out now."""


Take = Callable[[Order], Future[State]]


class _Desk:
    """Never waits for an order to be done, as the next message may be a disarm."""

    def __init__(self, channel: Channel, take: Take) -> None:
        self._channel, self._take = channel, take
        self._tokens: dict[int, float] = {}
        self.open: list[tuple[bytes, Order, Future[State]]] = []

    def receive(self) -> None:
        peer, data = self._channel.receive_from()
        try:
            ask = _decode_ask(data)
            if _takes_its_turn(ask.order):
                self._admit(ask.token)
            self.open.append((peer, ask.order, self._take(ask.order)))
        except Exception as error:
            self._channel.send_to(peer, encode(_refusal(error)))

    def _admit(self, token: int) -> None:
        if clock() > self._tokens.pop(token, 0.0):
            raise Declined("this order is old or was sent before; send it anew")
        if sum(_takes_its_turn(order) for _, order, _ in self.open) >= _MOST_WAITING:
            raise Declined(f"{_MOST_WAITING} orders are waiting already; send it later")

    def answer(self, *, closing: bool = False) -> None:
        waiting, self.open = self.open, []
        for peer, order, result in waiting:
            if not result.done():
                if not closing:
                    self.open.append((peer, order, result))
                    continue
                answer = _refusal(Declined("the daemon is stopping"))
            elif error := result.exception():
                answer = _refusal(error)
            else:
                token = self._issue() if isinstance(order, Look) else 0
                answer = Answer(VERSION, result.result(), token)
            self._channel.send_to(peer, encode(answer))

    def _issue(self) -> int:
        if len(self._tokens) >= _MOST_TOKENS:
            del self._tokens[next(iter(self._tokens))]
        token = new_id()
        self._tokens[token] = clock() + TOKEN_LIFE_S
        return token


def _takes_its_turn(order: Order) -> bool:
    return not (isinstance(order, Look) or is_stop(order))


def _refusal(error: BaseException) -> Answer:
    if isinstance(error, WireError | InputError | Declined):
        return Answer(VERSION, error=str(error)[:2000], bad_input=isinstance(error, ValueError))
    return Answer(VERSION, error=f"the order failed: {error!r:.1000}")


@contextmanager
def taking_orders(channel: Channel, take: Take) -> Iterator[None]:
    """Serve a ROUTER from a thread, on which `take` runs. Its result may fail with any error."""
    desk, closing = _Desk(channel, take), threading.Event()

    def work() -> None:
        while not closing.wait(_PAUSE_S):
            desk.answer()
            if channel.wait(0 if desk.open else 0.1):
                desk.receive()
        desk.answer(closing=True)

    thread = threading.Thread(target=work, name="operator")
    thread.start()
    try:
        yield
    finally:
        closing.set()
        thread.join()


def send_order(order: Order, daemon: str | None = None, keys: Path | None = None) -> State:
    """The daemon's state once it has carried out the order."""
    endpoint = find_daemon(daemon, "ctl")
    if endpoint is None:
        raise Declined("no daemon of yours is running; for another, pass --daemon")
    with connect(zmq.DEALER, endpoint, keys) as channel:
        if (path := ipc_path(endpoint)) and not is_listening(path):
            raise Declined(f"no daemon that you may reach listens at {endpoint}")
        answer = _exchange(channel, Ask(VERSION, Look()), _LOOK_S)
        if not isinstance(order, Look):
            answer = _exchange(channel, Ask(VERSION, order, answer.token), _ORDER_S)
    assert answer.state is not None
    return answer.state


def _exchange(channel: Channel, ask: Ask, timeout_s: float) -> Answer:
    deadline = clock() + timeout_s
    channel.send(encode(ask))
    while not channel.wait(deadline - clock()):
        if clock() > deadline:
            raise Declined("the daemon did not answer; check its endpoint, keys and status")
    try:
        answer = _decode_answer(channel.receive())
    except WireError as error:
        raise InputError(f"expected a daemon's operator socket there: {error}") from None
    if answer.state is None:
        raise (InputError if answer.bad_input else Declined)(answer.error)
    return answer
