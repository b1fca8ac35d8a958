"""Atomic writes, the saving protocol, the model file, and the migration from older formats."""
