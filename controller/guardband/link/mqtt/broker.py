"""Where a broker is, and what it takes to be let in."""

import os
import ssl
from importlib.util import find_spec

from guardband.errors import InputError
from guardband.link.address import parse_address
from guardband.scenario.files import read_text

SCHEMES = ("mqtt", "mqtts")
PASSWORD_VARIABLE = "GUARDBAND_MQTT_PASSWORD"


class BrokerLost(Exception):
    """The broker cannot be reached, refuses us, or has gone. The message says which."""


class Broker:
    """A password is used only with a user, and a CA only with TLS, so neither follows `--port`."""

    def __init__(
        self, url: str, key: str, password_file: str | None = None, ca_file: str | None = None
    ) -> None:
        self.url, self.address = url, parse_address(url, SCHEMES, key)
        if find_spec("paho") is None:
            raise InputError(f"{key}: MQTT needs paho-mqtt; pip install 'guardband[mqtt]'")
        self.password: str | None = None
        if self.address.user and password_file:
            self.password = read_text(password_file).rstrip("\r\n")
        elif self.address.user:
            self.password = os.environ.get(PASSWORD_VARIABLE)
        self.tls: ssl.SSLContext | None = None
        if self.address.scheme == "mqtts":
            try:
                self.tls = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise InputError(f"{ca_file}: expected PEM certificates: {error}") from None

    def notes(self) -> list[str]:
        in_clear = self.password and not (self.tls or self.address.is_loopback)
        return ["the password crosses the network unencrypted; prefer mqtts://"] if in_clear else []
