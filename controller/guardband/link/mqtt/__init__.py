"""MQTT, for the bridge and for `guardband mqtt`. Only `connection` needs paho-mqtt."""
