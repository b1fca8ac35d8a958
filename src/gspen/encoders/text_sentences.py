"""The vectors that the sentence-transformers library gives (Reimers and Gurevych 2019).

That library imports the classes, and passes on the arguments, that a model's files name. So the
files are read here, as data, and a module or a setting that is not known here is refused.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from gspen.encoders.hub import PROBE, Model, Reference
from gspen.encoders.hub_files import Repository, loading_errors
from gspen.encoders.text import TextEncoder
from gspen.encoders.text_pretrained import encode_in_blocks
from gspen.runtime import Runtime

_Layer = Callable[[Tensor], Tensor]

_LONG_PROBE = " ".join([PROBE] * 25)  # Over 512 tokens, so that a change of length shows.

# From the token vectors [tokens, width] of one text, and their positions [tokens, 1] from 1.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, positions: tokens[0],
    "max": lambda tokens, positions: tokens.amax(0),
    "mean": lambda tokens, positions: tokens.mean(0),
    "mean_sqrt_len_tokens": lambda tokens, positions: tokens.sum(0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens, positions: (tokens * positions).sum(0) / positions.sum(),
    "lasttoken": lambda tokens, positions: tokens[-1],
}
# Older files have a flag for each, and their vectors are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, _Layer] = {
    "Identity": lambda vectors: vectors,
    "Tanh": torch.tanh,
    "ReLU": functional.relu,
    "GELU": functional.gelu,
    "SiLU": functional.silu,
    "Sigmoid": torch.sigmoid,
}
# The settings that are supported at one value alone, which is the library's usual one.
_USUAL_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_USUAL_LAYER = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}


class SentenceModel:
    """A transformer, its pooling, and then any dense and normalising layers."""

    def __init__(self, repository: Repository, device: str) -> None:
        self.model = Model(repository, device)
        with loading_errors(repository.source, repository.commit):
            modules = repository.read_json("modules.json")
            kinds = [_class_name(module["type"], "sentence_transformers") for module in modules]
            if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
                raise _unsupported(f"the modules {', '.join(kinds)}")
            self._read_input_settings(repository)
            self._read_pooling(repository.read_json(f"{modules[1]['path']}/config.json"))
            self.layers = [
                _read_layer(repository, kind, module["path"], device)
                for kind, module in zip(kinds[2:], modules[2:], strict=True)
            ]

    def _read_input_settings(self, repository: Repository) -> None:
        settings = repository.read_json("sentence_bert_config.json")
        harmless = {"unpad_inputs", "query_length", "document_length"}  # To the library's `encode`.
        _check_settings(
            settings, {"max_seq_length", "do_lower_case", *harmless}, _USUAL_TRANSFORMER
        )
        self.lower_case = settings.get("do_lower_case", False)
        longest = self.model.tokenizer.model_max_length
        positions = getattr(self.model.transformer.config, "max_position_embeddings", -1)
        if positions > 0:
            longest = min(longest, positions)
        self.max_length = settings.get("max_seq_length") or longest

        settings = repository.read_json("config_sentence_transformers.json")
        self.prompt = settings.get("prompts", {}).get(settings.get("default_prompt_name")) or ""
        self.kept_width = settings.get("truncate_dim")

    def _read_pooling(self, settings: Mapping[str, Any]) -> None:
        flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
        modes = settings.get("pooling_mode") or flagged or "mean"
        self.poolings = []
        for mode in [modes] if isinstance(modes, str) else modes:
            if mode not in _POOLINGS:
                raise _unsupported(f"the pooling {mode!r}")
            self.poolings.append(_POOLINGS[mode])
        self.unpooled = 0  # How many of the first tokens are left out.
        if self.prompt and not settings.get("include_prompt", True):
            self.unpooled = len(self._tokenize([""])[0]) - bool(self.model.suffix)

    def fingerprint(self) -> np.ndarray:
        return self.vectors([PROBE, _LONG_PROBE], tokens_per_batch=1).mean(0)

    @torch.inference_mode()
    def vectors(self, texts: Sequence[str], tokens_per_batch: int) -> np.ndarray:
        """Return a vector for each text."""
        ids = self._tokenize(texts)
        width = len(self.poolings) * self.model.width
        pooled = torch.zeros(len(texts), width, device=self.model.device)
        rows = [row for row in range(len(ids)) if len(ids[row]) > self.unpooled]
        rows.sort(key=lambda row: -len(ids[row]))
        first = 0
        while first < len(rows):
            batch = rows[first : first + max(1, tokens_per_batch // len(ids[rows[first]]))]
            padded = self.model.token_vectors([ids[row] for row in batch])
            for row, tokens in zip(batch, padded, strict=True):
                pooled[row] = self._pool(tokens[: len(ids[row])])
            first += len(batch)
        for layer in self.layers:
            pooled = layer(pooled)
        return pooled[:, : self.kept_width].cpu().numpy()

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [self.prompt + text for text in texts]
        if self.lower_case:
            texts = [text.lower() for text in texts]
        prefix, suffix = self.model.prefix, self.model.suffix
        room = self.max_length - len(prefix) - len(suffix)
        cuts_start = self.model.tokenizer.truncation_side == "left"
        kept = slice(-room, None) if cuts_start else slice(room)
        return [[*prefix, *ids[kept], *suffix] for ids in self.model.tokenize(texts)]

    def _pool(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(1, len(tokens) + 1, device=tokens.device)[:, None]
        tokens, positions = tokens[self.unpooled :], positions[self.unpooled :]
        return torch.cat([pooling(tokens, positions) for pooling in self.poolings])


class SentenceEncoder(Reference[SentenceModel], TextEncoder):
    kind = "sentence-transformers"
    _LOADER = SentenceModel

    def transform(self, texts: Sequence[str], runtime: Runtime) -> np.ndarray:
        return encode_in_blocks(
            lambda block, size: self.loaded().vectors(block, size),
            texts,
            self.num_features,
            runtime,
        )


def is_sentence_transformer(repository: Repository) -> bool:
    """Return whether the model has that library's modules, and is one that embeds texts."""
    with loading_errors(repository.source, repository.commit):
        if repository.file("modules.json") is None:
            return False
        settings = repository.read_json("config_sentence_transformers.json")
        return settings.get("model_type", "SentenceTransformer") == "SentenceTransformer"


def _read_layer(repository: Repository, kind: str, folder: str, device: str) -> _Layer:
    if kind not in ("Dense", "Normalize"):
        raise _unsupported(f"the module {kind}")
    settings = repository.read_json(f"{folder}/config.json")
    sizes = {"in_features", "out_features", "bias"}
    _check_settings(settings, {*sizes, "activation_function"}, _USUAL_LAYER)
    if kind == "Normalize":
        return partial(functional.normalize, dim=-1)

    name = _class_name(settings.get("activation_function", "torch.nn.Tanh"), "torch")
    if name not in _ACTIVATIONS:
        raise _unsupported(f"the activation {name}")
    if path := repository.file(f"{folder}/model.safetensors"):
        weights = safetensors.torch.load_file(path)
    elif path := repository.file(f"{folder}/pytorch_model.bin"):
        weights = torch.load(path, "cpu", weights_only=True)
    else:
        raise ValueError(f"{folder} has no weights")
    weights = {key: weight.to(device, torch.float32) for key, weight in weights.items()}
    weight, bias = weights["linear.weight"], weights.get("linear.bias")
    return lambda vectors: _ACTIVATIONS[name](functional.linear(vectors, weight, bias))


def _class_name(path: str, package: str) -> str:
    """Return the last part of a path in `package`, whose layout varies; any other path whole."""
    return path.rpartition(".")[2] if path.startswith(f"{package}.") else repr(path)


def _check_settings(settings: Mapping[str, Any], known: set[str], usual: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if value and key not in known and value != usual.get(key):
            raise _unsupported(f"the setting {key}={value!r:.60}")


def _unsupported(what: str) -> ValueError:
    return ValueError(
        f"gspen does not run sentence-transformers models with {what}; compute the vectors with "
        "that library, and give them as X"
    )
