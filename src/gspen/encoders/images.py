"""Pictures to vectors, by a frozen Hugging Face vision model."""

import hashlib
import inspect
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch

from gspen.encoders.cache import cached_vectors, digest
from gspen.encoders.hub import Reference
from gspen.encoders.hub_files import Repository, load_pretrained, pretrained_digest
from gspen.encoders.precision import has_bfloat16
from gspen.errors import InputError
from gspen.formats.images import are_image_names, decode_image, image_bytes
from gspen.matrices import Floats
from gspen.runtime import Runtime

DEFAULT_ENCODER = "google/siglip-base-patch16-224"

_CACHE_VERSION = "pooled and mean, squeezed, 1"  # Change it whenever the features change.
_DEFAULT_SIZE = 224
_TRIAL_SIZE = 8  # Decoding to so few pixels is quick, and still shows a damaged file.
_MAX_FAULTS_SHOWN = 5


class VisionModel:
    """A picture's vector is the model's own summary of it, and then the mean of its patches."""

    def __init__(self, repository: Repository, device: str) -> None:
        model, settings = load_pretrained(repository, _read_preprocessing)
        model = getattr(model, "vision_model", model)
        if "pixel_values" not in inspect.signature(model.forward).parameters:
            raise InputError(f"encoder {repository.source!r} is not a model of pictures")
        self.model = model.eval().to(device=device, dtype=torch.float32)
        self.device = device
        size = getattr(model.config, "image_size", None)
        for setting in (settings.get("size"), settings.get("crop_size")):  # The last one counts.
            size = max(setting.values()) if isinstance(setting, dict) else setting or size
        self.size = int(size or _DEFAULT_SIZE)
        self.mean = torch.tensor(settings.get("image_mean", 0.5), device=device).view(-1, 1, 1)
        self.std = torch.tensor(settings.get("image_std", 0.5), device=device).view(-1, 1, 1)

    @cached_property
    def cache_key(self) -> str:
        """A hash of all that the vectors depend on, apart from the picture and the precision."""
        settings = _CACHE_VERSION, self.size, self.mean.tolist(), self.std.tolist()
        config = self.model.config.to_json_string()
        return digest([repr(settings), config, pretrained_digest(self.model)])

    def fingerprint(self) -> Floats:
        rows, columns, colours = np.indices((self.size, self.size, 3))
        test_pattern = (rows * (colours + 1) + columns**2 // 16) % 256
        return self.vectors(test_pattern[None], bfloat16=False)[0]

    @torch.inference_mode()
    def vectors(self, pictures: np.ndarray, *, bfloat16: bool) -> Floats:
        """Return a vector for each of `[pictures, size, size, 3]`, whose values go up to 255."""
        pixels = torch.as_tensor(pictures, device=self.device).permute(0, 3, 1, 2) / 255
        with torch.autocast(pixels.device.type, torch.bfloat16, bfloat16):
            output = self.model(pixel_values=(pixels - self.mean) / self.std)
        hidden = output.last_hidden_state.float()
        if hidden.ndim == 4:  # A convolutional network's [pictures, channels, height, width].
            return hidden.mean((2, 3)).cpu().numpy()
        # Only a `head` is trusted. A ViT's `pooler` may be missing from its files, and so random.
        pooled = getattr(output, "pooler_output", None) if hasattr(self.model, "head") else None
        summary = hidden[:, 0] if pooled is None else pooled.float()
        return torch.cat([summary, hidden.mean(1)], 1).cpu().numpy()


class Pictures(Reference[VisionModel]):
    """The encoder of picture files. Their vectors are cached by their content."""

    kind = "pictures"

    @staticmethod
    def read_model(repository: Repository, device: str) -> VisionModel:
        return VisionModel(repository, device)

    def transform(
        self, paths: Sequence[Any], runtime: Runtime, *, training: bool = False
    ) -> Floats:
        """Return a row per file. Those for `training` may be computed in bfloat16."""
        model = self.loaded()
        bfloat16 = training and has_bfloat16(torch.device(model.device))
        keys = [digest([model.cache_key, str(bfloat16), file]) for file in _check_and_hash(paths)]

        def decode(row: int) -> np.ndarray:
            return decode_image(image_bytes(paths[row]), paths[row], model.size)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:

            def compute(rows: Sequence[int]) -> Floats:
                pictures = np.stack(list(pool.map(decode, rows)))
                return model.vectors(pictures, bfloat16=bfloat16)

            return cached_vectors(keys, self.num_features, compute, runtime)


def as_paths(X: Any, texts: list[str] | None) -> list[Any] | None:
    """Return X as a list if it holds paths, or `texts` that name pictures; otherwise None."""
    if texts is not None:
        return texts if are_image_names(texts) else None
    if _is_column_of_objects(X):
        X = list(np.ravel(X))
    if isinstance(X, list | tuple) and X and isinstance(X[0], os.PathLike):
        return list(X)
    return None


def _is_column_of_objects(X: object) -> bool:
    shape = getattr(X, "shape", ())
    return bool(shape) and shape[1:] in ((), (1,)) and np.asarray(X).dtype == object


def _check_and_hash(paths: Sequence[Any]) -> list[str]:
    """Return a hash of each file's content, or raise one error for all that cannot be read."""
    hashes, faults = [], []
    for path in paths:
        try:
            content = image_bytes(path)
            decode_image(content, path, _TRIAL_SIZE)
        except InputError as error:
            faults.append(str(error))
        else:
            hashes.append(hashlib.sha256(content).hexdigest())
    if len(faults) > _MAX_FAULTS_SHOWN:
        faults[_MAX_FAULTS_SHOWN:] = [f"and {len(faults) - _MAX_FAULTS_SHOWN:,} more"]
    if faults:
        raise InputError("\n".join(faults))
    return hashes


def _read_preprocessing(transformers: ModuleType, repository: Repository) -> dict[str, Any]:
    """Return the image processor's settings alone, as the processor itself may need torchvision."""
    read = transformers.ImageProcessingMixin.get_image_processor_dict
    return read(repository.source, revision=repository.commit)[0]
