import pytest
import torch
from torch.overrides import TorchFunctionMode

import gspen
from tests.toys import sentences, signs


class WithoutFloat64(TorchFunctionMode):
    """Makes "mps" exist, on the CPU, and lack float64 as it does on a Mac."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if options.get("device") == "mps":
            if options.get("dtype") == torch.float64:
                raise TypeError("MPS has no float64")
            options["device"] = "cpu"
        return function(*arguments, **options)


@pytest.mark.parametrize("device", ["mps", "meta", "auto"])
def test_a_device_that_cannot_compute_in_float64_is_refused_at_once(device):
    doors = [
        lambda: gspen.MultiLabelClassifier(device=device).fit(*signs()),
        lambda: gspen.SequenceTagger(device=device).fit(*sentences()),
        lambda: gspen.load("not read", device=device),
    ]
    for door in doors:
        with WithoutFloat64(), pytest.raises(ValueError, match=f"device '{device}' cannot be used"):
            door()
