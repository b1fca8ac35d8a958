"""Compiled loops over NumPy arrays. They trust their input: the oracles check and lay it out.

Conventions. Arrays are C-contiguous, with the batch first. A table that examples or edges share
has size 1 along that axis. An optional array that is not given has a batch of size 0. Masks are
floats, 1 for present. A score of -inf forbids; no score is NaN or +inf.
"""
