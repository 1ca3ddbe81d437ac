"""Chance-constrained Markov decision processes. Running a policy needs no numba."""
