"""Messages to and from bytes."""

from typing import Any, Generic, TypeVar, get_args

import msgspec

from guardband.wire.messages import VERSION, ToDaemon, ToPlant

T = TypeVar("T")

# A hello with the most and the longest names that a scenario allows takes 121 kB, and
# under 250 kB with limits on every input and a trip on every output.
MAX_MESSAGE_BYTES = 256 * 1024

encode = msgspec.msgpack.encode


class WireError(ValueError):
    """Bytes that are no message of this protocol."""


class VersionError(WireError):
    """A message of another version of the protocol."""


class Malformed(WireError):
    """A message that says what it is, and has a field missing or wrong."""

    def __init__(self, kind: str, problem: str) -> None:
        super().__init__(problem)
        self.kind = kind


class _Header(msgspec.Struct):
    type: Any = None
    version: int = VERSION


# msgspec recurses into the values that it skips, and decodes text as it goes.
_BAD_BYTES = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)


class Decoder(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._kinds = [each.__struct_config__.tag for each in get_args(kind)]

    def __call__(self, data: bytes) -> T:
        if len(data) > MAX_MESSAGE_BYTES:
            raise WireError(f"expected at most {MAX_MESSAGE_BYTES} bytes, got {len(data)}")
        try:
            message: T = self._decode(data)
        except _BAD_BYTES as error:
            # Another version may have another shape, and deserves the clearer error.
            header, problem = _header(data), str(error)[:200]
            _check_version(header.version)
            if header.type in self._kinds:
                raise Malformed(header.type, problem) from None
            raise WireError(problem) from None
        _check_version(getattr(message, "version", VERSION))
        return message


def _header(data: bytes) -> _Header:
    try:
        return msgspec.msgpack.decode(data, type=_Header)
    except _BAD_BYTES:
        return _Header()


def _check_version(version: int) -> None:
    if version != VERSION:
        raise VersionError(
            f"wire protocol {version} met wire protocol {VERSION}; "
            "install the same guardband on both sides"
        )


decode_to_plant: Decoder[ToPlant] = Decoder(ToPlant)
decode_to_daemon: Decoder[ToDaemon] = Decoder(ToDaemon)
