"""Reads format 1."""

from typing import Any


def upgrade_file(description: Any, arrays: Any) -> Any:
    raise NotImplementedError


def upgrade_pickle(state: Any) -> Any:
    raise NotImplementedError
