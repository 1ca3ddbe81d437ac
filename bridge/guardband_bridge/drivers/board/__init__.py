"""Our own firmware: its frames, and the driver that exchanges them."""

from guardband_bridge.drivers.board.driver import Board

DRIVER = Board
