"""Modbus: the register map, one unit's exchanges, and the driver that joins them."""

from guardband_bridge.drivers.modbus.driver import Modbus

DRIVER = Modbus
