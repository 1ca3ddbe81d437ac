import math
import random

import msgpack
import msgspec
import pytest

from guardband.wire import messages, orders
from guardband.wire.codec import (
    MAX_MESSAGE_BYTES,
    Decoder,
    VersionError,
    WireError,
    decode_to_daemon,
    decode_to_plant,
    encode,
)

decode_ask = Decoder(orders.Ask)
EXAMPLES = [
    (decode_to_plant, messages.Hello(1, ["u"], ["x", "température"], 10.0)),
    (decode_to_plant, messages.Command(2**62, 7, 12, [0.1, -3.0])),
    (decode_to_plant, messages.Heartbeat(1, 2)),
    (decode_to_plant, messages.Request(1, 2, 3, "arm")),
    (decode_to_daemon, messages.Welcome(1, 5, 6, True, False)),
    (decode_to_daemon, messages.Sample(5, 9, [1.5, None], [2.0], [0.0, 0.2], False, "hot")),
    (decode_to_daemon, messages.Refusal("busy", "taken")),
    (decode_to_daemon, messages.Status(5, True)),
    (decode_to_daemon, messages.Reply(3, "no")),
    (decode_ask, orders.Ask(1, orders.Manual({"u": 3.0}), 99)),
    (decode_ask, orders.Ask(1, orders.Limit("full", max=3.0, risk=0.1), 99)),
]


@pytest.mark.parametrize(("decode", "message"), EXAMPLES)
def test_plain_msgpack_reads_and_writes_the_same_message(decode, message):
    plain = msgpack.unpackb(encode(message))
    assert plain["type"] == type(message).__name__.lower()
    assert decode(msgpack.packb(plain | {"added_later": [1, 2]})) == message


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, None, "1", True])
def test_a_command_holds_only_finite_numbers(bad):
    command = {"type": "command", "boot": 1, "lease": 1, "tick": 0, "u": [bad]}
    with pytest.raises(WireError):
        decode_to_plant(msgpack.packb(command))


@pytest.mark.parametrize("rest", [{"inputs": [], "outputs": [], "rate_hz": 1}, {"signals": {}}])
def test_another_version_is_named_whatever_its_shape(rest):
    with pytest.raises(VersionError, match="protocol 2"):
        decode_to_plant(msgpack.packb({"type": "hello", "version": 2} | rest))


def test_the_largest_scenario_fits_and_more_is_refused():
    name = "\U0001f321" * 100
    limits = [dict.fromkeys(("min", "max", "max_rate", "safe"), 0.1)] * 100
    trips = {f"{name[3:]}{k}": dict.fromkeys(("min", "max", "tolerance"), 0.1) for k in range(200)}
    hello = messages.Hello(1, [name] * 100, [name] * 200, 1.0, False, limits, trips)
    assert decode_to_plant(encode(hello)) == hello
    with pytest.raises(WireError, match="at most"):
        decode_to_plant(encode(messages.Hello(1, ["x" * MAX_MESSAGE_BYTES], [], 1.0)))


@pytest.mark.parametrize(
    "tail", [b"\x91" * 200_000 + b"\x00", b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff"]
)
@pytest.mark.parametrize("key", ["y", "unknown"])
def test_deep_or_endless_containers_are_refused(key, tail):
    with pytest.raises(WireError):
        decode_to_daemon(b"\x82" + b"".join(map(msgpack.packb, ["type", "sample", key])) + tail)


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 1, 8])] = rng.randbytes(rng.choice([0, 1, 1, 1, 8]))
    return bytes(data)


def test_fuzzing_gives_a_valid_message_or_a_wire_error():
    rng, decoded = random.Random(1), 0
    for _ in range(100_000):
        decode, message = rng.choice(EXAMPLES)
        try:
            result = decode(mutate(encode(message), rng))
        except WireError:
            continue
        decoded += 1
        assert isinstance(result, msgspec.Struct)
        assert all(map(math.isfinite, getattr(result, "u", [])))
    assert 1000 < decoded < 50_000
