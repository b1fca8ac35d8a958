"""Faults that an estimator would find too, but could not pin on a file."""

from pathlib import Path

from gspen.errors import InputError


def check_enough(path: Path, labelled: int, *, to_split: bool = False) -> None:
    """`labelled` counts the examples that have a known label, and a weight if that matters."""
    if not labelled:
        raise InputError(f"{path}: there is no labelled example to use")
    if to_split and labelled < 2:
        raise InputError(f"{path}: its one labelled example cannot both train and validate")
