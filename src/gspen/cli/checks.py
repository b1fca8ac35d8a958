"""Faults that an estimator would find too, but could not pin on a file."""

from pathlib import Path
from typing import TypeAlias

from gspen.errors import InputError

Layout: TypeAlias = dict[str, str | None]
"""`--labels` and `--separator`, as the readers' keyword arguments."""


def check_enough(path: Path, labelled: int, *, to_split: bool = False) -> None:
    """`labelled` counts the examples that have a known label, and a weight if that matters."""
    if not labelled:
        raise InputError(f"{path}: there is no labelled example to use")
    if to_split and labelled < 2:
        raise InputError(f"{path}: its one labelled example cannot both train and validate")


def check_no_layout(layout: Layout) -> None:
    for name, value in layout.items():
        if value is not None:
            raise InputError(f"--{name} is for tables of label sets, but this model tags sequences")


def check_no_separator(layout: Layout) -> None:
    check_no_layout({"separator": layout.get("separator")})


def check_no_input_format(input_format: str | None) -> None:
    if input_format is not None:
        raise InputError("--input-format is for files of tokens, but this model does not take them")
