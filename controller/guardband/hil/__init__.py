"""Daemon, bridge and emulated devices together, judged against limits."""
