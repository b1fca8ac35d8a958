"""Random streams that repeat, and that leave the caller's as they were."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# torch has one generator for all threads, so fits in several of them must take turns.
_TURN = threading.RLock()
_CPU = torch.device("cpu")


@contextmanager
def seeded(*key: int, device: torch.device = _CPU) -> Iterator[None]:
    """Within the block, torch draws from a stream that depends only on `key`."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    others = [] if device.type == "cpu" else [device]
    with _TURN, torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        # torch.manual_seed would also seed the devices that are not restored afterwards.
        torch.default_generator.manual_seed(seed)
        for other in others:
            state = torch.Generator(other).manual_seed(seed).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield


def get_rng_states(device: torch.device) -> list[np.ndarray]:
    """Where the random streams that a model on this device draws from stand now."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return [state.numpy() for state in states]


def set_rng_states(states: list[np.ndarray], device: torch.device) -> None:
    torch.set_rng_state(torch.from_numpy(states[0]))
    for state in states[1:]:
        torch.get_device_module(device).set_rng_state(torch.from_numpy(state), device)
