"""Where a pretrained model is quicker in lower precision."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # torch has no public test in all of the releases that are supported.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
