"""The state and the parameters, from the readings."""
