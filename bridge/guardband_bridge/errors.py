"""What can go wrong on the way to a device, by what the bridge does about it."""


class DeviceError(Exception):
    """The message says what happened, for an operator."""


class LineError(DeviceError):
    """One exchange failed. The next may work."""


class Silence(LineError):
    """No whole reply came in time."""


class NoReading(LineError):
    """A sensor that cannot be asked has yet to report."""


class DeviceFault(DeviceError):
    """The device answered, and the answer stops the plant."""


class Mismatch(DeviceFault):
    """The device's outputs are not as last written: it restarted, or has another master."""


class Unsuitable(DeviceError):
    """The device cannot deliver what the scenario asks. The message names the setting."""


class PortLost(DeviceError):
    """The port cannot be opened, or has gone."""


class PortBusy(PortLost):
    """Another program holds the port's lock."""


class HalfOpen(PortLost):
    """A connection has stopped answering, though nothing has closed it."""


class Interrupted(Exception):
    """The work in hand is dropped, because the safe input is wanted."""
