"""The vectors that the sentence-transformers library gives (Reimers and Gurevych 2019).

That library imports the classes, and passes on the arguments, that a model's files name. So the
files are read here, as data, and a module or a setting that is not known here is refused.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from gspen.encoders.hub import Reference
from gspen.encoders.hub_files import Repository, loading_errors
from gspen.encoders.hub_text import PROBE, TextModel, batches_by_length
from gspen.encoders.text import TextEncoder
from gspen.encoders.text_pretrained import encode_in_jobs
from gspen.matrices import Floats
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
# The settings that are supported at one value alone, which is the library's default.
_DEFAULT_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_DEFAULT_LAYER = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}


class SentenceModel:
    """A transformer, its pooling, and then any dense and normalising layers."""

    def __init__(self, repository: Repository, device: str) -> None:
        self.model = TextModel(repository, device)
        with loading_errors(repository.source, repository.commit):
            modules = repository.read_json("modules.json")
            classes = [_class_name(module["type"], "sentence_transformers") for module in modules]
            if classes[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
                raise _unsupported(f"the modules {', '.join(classes)}")
            self._read_input_settings(repository)
            self._read_pooling(repository.read_json(f"{modules[1]['path']}/config.json"))
            self.layers = [
                _read_layer(repository, class_name, module["path"], device)
                for class_name, module in zip(classes[2:], modules[2:], strict=True)
            ]

    def _read_input_settings(self, repository: Repository) -> None:
        """Read how texts are cased, cut and prompted, and how much of a vector is kept."""
        settings = repository.read_json("sentence_bert_config.json")
        harmless = {"unpad_inputs", "query_length", "document_length"}  # To the library's `encode`.
        _check_settings(
            settings, {"max_seq_length", "do_lower_case", *harmless}, _DEFAULT_TRANSFORMER
        )
        self.lower_case = settings.get("do_lower_case", False)
        max_length = self.model.tokenizer.model_max_length
        num_positions = getattr(self.model.transformer.config, "max_position_embeddings", -1)
        if num_positions > 0:
            max_length = min(max_length, num_positions)
        self.max_length = settings.get("max_seq_length") or max_length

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
        self.num_skipped = 0  # How many of a text's first tokens the pooling leaves out.
        if self.prompt and not settings.get("include_prompt", True):
            self.num_skipped = len(self._tokenize([""])[0]) - bool(self.model.suffix)

    def fingerprint(self) -> Floats:
        return self.vectors([PROBE, _LONG_PROBE], subwords_per_batch=1).mean(0)

    @torch.inference_mode()
    def vectors(self, texts: Sequence[str], subwords_per_batch: int) -> Floats:
        """Return a vector for each text."""
        ids = self._tokenize(texts)
        width = len(self.poolings) * self.model.width
        pooled = torch.zeros(len(texts), width, device=self.model.device)
        rows = [row for row in range(len(ids)) if len(ids[row]) > self.num_skipped]
        for batch in batches_by_length([ids[row] for row in rows], subwords_per_batch):
            batch_rows = [rows[index] for index in batch]
            padded = self.model.last_layer([ids[row] for row in batch_rows])
            for row, tokens in zip(batch_rows, padded, strict=True):
                pooled[row] = self._pool(tokens[: len(ids[row])])
        for layer in self.layers:
            pooled = layer(pooled)
        return pooled[:, : self.kept_width].cpu().numpy()

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's ids, with the prompt and special tokens, cut to the model's length."""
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
        tokens, positions = tokens[self.num_skipped :], positions[self.num_skipped :]
        return torch.cat([pooling(tokens, positions) for pooling in self.poolings])


class SentenceEncoder(Reference[SentenceModel], TextEncoder):
    """The encoder for a model that has the modules of sentence-transformers."""

    kind = "sentence-transformers"

    @staticmethod
    def read_model(repository: Repository, device: str) -> SentenceModel:
        return SentenceModel(repository, device)

    def transform(self, texts: Sequence[str], runtime: Runtime) -> Floats:
        return encode_in_jobs(self, texts, runtime)


def is_sentence_transformer(repository: Repository) -> bool:
    """Return whether the model has that library's modules, and is one that embeds texts."""
    with loading_errors(repository.source, repository.commit):
        if repository.file("modules.json") is None:
            return False
        settings = repository.read_json("config_sentence_transformers.json")
        return settings.get("model_type", "SentenceTransformer") == "SentenceTransformer"


def _read_layer(repository: Repository, class_name: str, folder: str, device: str) -> _Layer:
    """Return the function that a module after the pooling computes."""
    if class_name not in ("Dense", "Normalize"):
        raise _unsupported(f"the module {class_name}")
    settings = repository.read_json(f"{folder}/config.json")
    sizes = {"in_features", "out_features", "bias"}
    _check_settings(settings, {*sizes, "activation_function"}, _DEFAULT_LAYER)
    if class_name == "Normalize":
        return partial(functional.normalize, dim=-1)

    activation = _class_name(settings.get("activation_function", "torch.nn.Tanh"), "torch")
    if activation not in _ACTIVATIONS:
        raise _unsupported(f"the activation {activation}")
    if path := repository.file(f"{folder}/model.safetensors"):
        weights = safetensors.torch.load_file(path)
    elif path := repository.file(f"{folder}/pytorch_model.bin"):
        weights = torch.load(path, "cpu", weights_only=True)
    else:
        raise ValueError(f"{folder} has no weights")
    weights = {key: weight.to(device, torch.float32) for key, weight in weights.items()}
    weight, bias = weights["linear.weight"], weights.get("linear.bias")
    return lambda vectors: _ACTIVATIONS[activation](functional.linear(vectors, weight, bias))


def _class_name(path: str, package: str) -> str:
    """Return the last part of a path in `package`, whose layout varies; any other path whole."""
    return path.rpartition(".")[2] if path.startswith(f"{package}.") else repr(path)


def _check_settings(
    settings: Mapping[str, Any], known: set[str], defaults: Mapping[str, Any]
) -> None:
    """Refuse any setting that is switched on, unless it is `known` or at its default."""
    for key, value in settings.items():
        if value and key not in known and value != defaults.get(key):
            raise _unsupported(f"the setting {key}={value!r:.60}")


def _unsupported(what: str) -> ValueError:
    return ValueError(
        f"gspen does not run sentence-transformers models with {what}; compute the vectors with "
        "that library, and give them as X"
    )
