"""Policies from problem files, data, simulators and rooms."""
