"""Imports one module as soon as another has been imported, and no sooner (as in PEP 369)."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


def import_after(trigger: str, follower: str) -> None:
    """Import `follower` now if `trigger` has been imported, and else once it is."""
    if sys.modules.get(trigger) is not None:
        import_module(follower)
    else:
        sys.meta_path.insert(0, _Finder(trigger, follower))


class _Finder:
    """Finds the trigger as the other finders would, and extends what its loader does."""

    def __init__(self, trigger: str, follower: str) -> None:
        self._trigger = trigger
        self._follower = follower

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._trigger:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (
            other.find_spec(name, path, target) for other in others if hasattr(other, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_follow(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # One loader may serve a whole archive.
                import_module(self._follower)

        spec.loader.exec_module = execute_and_follow  # type: ignore[method-assign]
        return spec
