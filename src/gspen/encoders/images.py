"""Pictures to vectors, by a frozen Hugging Face vision model."""

import hashlib
import inspect
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gspen.encoders.cache import cached_vectors, digest, weights_digest
from gspen.encoders.hub import Reference, has_bfloat16
from gspen.encoders.hub_files import Repository, load_pretrained
from gspen.errors import InputError
from gspen.formats.images import decode_image, image_bytes, name_images
from gspen.runtime import Runtime

DEFAULT_ENCODER = "google/siglip-base-patch16-224"

_FEATURES = "pooled and mean, squeezed, 1"  # In the cache's keys: change it with the features.
_USUAL_SIZE = 224
_FAULTS_SHOWN = 5


class Vision:
    """A picture's vector is the model's own summary of it, and then the mean of its patches."""

    def __init__(self, repository: Repository, device: str) -> None:
        with torch.random.fork_rng(devices=[]):
            model, settings = load_pretrained(repository, _preprocessing)
        model = getattr(model, "vision_model", model)
        if "pixel_values" not in inspect.signature(model.forward).parameters:
            raise InputError(f"encoder {repository.source!r} is not a model of pictures")
        self.model, self.device = model.eval().to(device=device, dtype=torch.float32), device
        size = getattr(model.config, "image_size", None)
        for wanted in (settings.get("size"), settings.get("crop_size")):
            size = max(wanted.values()) if isinstance(wanted, dict) else wanted or size
        self.size = int(size or _USUAL_SIZE)
        self.mean, self.spread = (
            torch.tensor(settings.get(name, 0.5), device=device).view(-1, 1, 1)
            for name in ("image_mean", "image_std")
        )

    @cached_property
    def identity(self) -> str:
        settings = _FEATURES, self.size, self.mean.tolist(), self.spread.tolist()
        parts = [part for name, part in self.model.named_children() if name != "pooler"]
        weights = weights_digest(torch.nn.ModuleList(parts))
        return digest([repr(settings), self.model.config.to_json_string(), weights])

    def fingerprint(self) -> np.ndarray:
        rows, columns, colours = np.indices((self.size, self.size, 3))
        return self.vectors(((rows * (colours + 1) + columns**2 // 16) % 256)[None], half=False)[0]

    @torch.inference_mode()
    def vectors(self, pictures: np.ndarray, *, half: bool) -> np.ndarray:
        pixels = torch.as_tensor(pictures, device=self.device).permute(0, 3, 1, 2) / 255
        with torch.autocast(pixels.device.type, torch.bfloat16, half):
            output = self.model(pixel_values=(pixels - self.mean) / self.spread)
        states = output.last_hidden_state.float()
        if states.ndim == 4:  # A convolutional network's [B, channels, height, width].
            return states.mean((2, 3)).cpu().numpy()
        # A ViT's `pooler` may be missing from its files, and so be random.
        own = getattr(output, "pooler_output", None) if hasattr(self.model, "head") else None
        summary = states[:, 0] if own is None else own.float()
        return torch.cat([summary, states.mean(1)], 1).cpu().numpy()


class Pictures(Reference[Vision]):
    kind = "pictures"
    _LOADER = Vision

    def transform(
        self, paths: Sequence[Any], runtime: Runtime, *, training: bool = False
    ) -> np.ndarray:
        """Every file is checked before the first is encoded."""
        model = self.loaded()
        half = training and has_bfloat16(torch.device(model.device))

        def key(path: Any) -> str | InputError:
            try:
                content = image_bytes(path)
                decode_image(content, path, 8)
            except InputError as error:
                return error
            return digest([model.identity, str(half), hashlib.sha256(content).hexdigest()])

        def compute(rows: Sequence[int]) -> np.ndarray:
            chosen = [paths[row] for row in rows]
            pictures = pool.map(lambda p: decode_image(image_bytes(p), p, model.size), chosen)
            return model.vectors(np.stack(list(pictures)), half=half)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            keys = list(map(key, paths))
            if faults := [str(each) for each in keys if isinstance(each, InputError)]:
                more = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] * (len(faults) > _FAULTS_SHOWN)
                raise InputError("\n".join([*faults[:_FAULTS_SHOWN], *more]))
            return cached_vectors(list(map(str, keys)), self.num_features, compute, runtime)


def as_paths(X: Any, texts: list[str] | None) -> list[Any] | None:
    """X as a list, if it holds paths or, as `texts`, the names of pictures."""
    if texts is not None:
        return texts if name_images(texts) else None
    items = X if isinstance(X, list | tuple) else np.ravel(X) if _holds_objects(X) else ()
    return list(items) if any(isinstance(item, os.PathLike) for item in items[:1]) else None


def _holds_objects(X: Any) -> bool:
    shape = getattr(X, "shape", ())
    return bool(shape) and shape[1:] in ((), (1,)) and np.asarray(X).dtype == object


def _preprocessing(transformers: Any, repository: Repository) -> dict[str, Any]:
    """The settings alone: the processors themselves may need torchvision."""
    read = transformers.ImageProcessingMixin.get_image_processor_dict
    return read(repository.source, revision=repository.commit)[0]
