"""The command line. Only running a command imports torch, so that `--help` is quick."""

from gspen.cli.app import main

__all__ = ["main"]
