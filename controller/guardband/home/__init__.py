"""A running daemon's ties to home automation, over MQTT and from a process of their own."""
