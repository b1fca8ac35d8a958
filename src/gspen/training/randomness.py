"""Random streams that repeat, and that leave the caller's as they were."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# torch has one generator for all threads, so fits in several of them must take turns.
_GENERATOR_LOCK = threading.RLock()
_CPU = torch.device("cpu")


@contextmanager
def seeded(*key: int, device: torch.device = _CPU) -> Iterator[None]:
    """Make torch draw, within the block, from a stream that depends only on `key`."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    accelerators = [] if device.type == "cpu" else [device]
    # With no accelerator the type is of no account, but it must be one that has random streams.
    device_type = device.type if accelerators else "cuda"
    with _GENERATOR_LOCK, torch.random.fork_rng(accelerators, device_type=device_type):
        # torch.manual_seed would also seed the devices that are not restored afterwards.
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def get_rng_states(device: torch.device) -> list[np.ndarray]:
    """Return the state of the CPU's generator and, if it is another, of the device's."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return [state.numpy() for state in states]


def set_rng_states(states: list[np.ndarray], device: torch.device) -> None:
    """Restore what `get_rng_states` gave."""
    cpu_state, *device_states = states
    torch.set_rng_state(torch.from_numpy(cpu_state))
    for state in device_states:
        torch.get_device_module(device).set_rng_state(torch.from_numpy(state), device)
