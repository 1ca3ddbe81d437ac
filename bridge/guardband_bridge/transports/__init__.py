"""How bytes and messages reach a device."""

from guardband_bridge.settings import Line
from guardband_bridge.transports.mqtt_port import MqttPort
from guardband_bridge.transports.port import Port
from guardband_bridge.transports.serial_port import SerialPort
from guardband_bridge.transports.tcp_port import TcpPort


def real_port(line: Line, *, lock: bool = True) -> Port:
    """Only a serial port can be locked."""
    if line.has_broker:
        return MqttPort(line)
    return TcpPort(line) if line.scheme else SerialPort(line, lock=lock)
