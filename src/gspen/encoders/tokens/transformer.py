"""A Hugging Face model that reads whole documents, frozen or fine-tuned."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.cache import CachedRows, Chunk, digest, features, weights_digest
from gspen.encoders.hub import Model, TextReference, has_bfloat16
from gspen.encoders.tokens.contract import Extents, Indices, Shape, Text, TokenEncoder
from gspen.encoders.tokens.recurrent import FeatureTagger, chunked
from gspen.encoders.tokens.subwords import Frame, Subwords
from gspen.errors import InputError
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind
from gspen.storage.state import State

_LAYERS = 4
_FEATURES = "last layers, 1"  # In the cache's keys: change it whenever the features change.

# One learning rate serves all parameters, and a rate that suits the transformer is far too low
# for a new layer. Under Adam, scaling a layer's output scales its rate.
_HEAD_SCALE = 10


class _Transformer(TokenEncoder):
    def __init__(self, reference: TextReference) -> None:
        self.reference = reference

    @classmethod
    def fit(cls, text: Text, source: str, device: torch.device) -> Self:
        if not source:
            raise InputError(
                f"encoder {cls.kind!r} needs a Hugging Face model's name or folder, "
                f"as in '{cls.kind}:FacebookAI/roberta-base'"
            )
        return cls(TextReference.named(source, device))

    def to(self, device: torch.device) -> None:
        self.reference.to(device)

    def get_state(self) -> State:
        return {"reference": self.reference}

    def check(self) -> None:
        check_kind("the encoder's model", self.reference, TextReference)


class Frozen(_Transformer):
    """A BiLSTM over the mean of the model's last four layers, each normalised."""

    kind = "frozen"

    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> CachedRows:
        model = self.reference.loaded()
        subwords = Subwords.of(text.tokens, model)
        half = cache and has_bfloat16(torch.device(model.device))
        identity = _identity(model, half) if cache else ""
        chunks = []
        for tokens, documents in chunked(text.extents.documents):
            part = subwords[tokens]
            key = digest([identity, part.ids, part.counts, documents])
            chunks.append(Chunk(key, len(part), partial(_features, model, part, documents, half)))
        return features(chunks, model.width, runtime, cache=cache)

    def network(self, shape: Shape) -> nn.Module:
        return FeatureTagger(len(self.reference.fingerprint), shape)


class FineTuned(_Transformer):
    """A linear layer over the model, all of which is trained but its table of subwords."""

    kind = "fine-tune"
    is_fine_tuned = reads_documents = True

    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> Subwords:
        return Subwords.of(text.tokens, self.reference.loaded())

    def network(self, shape: Shape) -> nn.Module:
        return TransformerTagger(self.reference.loaded(), shape)


class TransformerTagger(nn.Module):
    def __init__(self, model: Model, shape: Shape) -> None:
        super().__init__()
        self.frame = Frame.of(model)
        self.transformer = _trainable_copy(model.transformer)
        self.dropout = nn.Dropout(shape.dropout)
        self.output = nn.Linear(model.width, shape.num_states, device=model.device)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.train()

    def forward(self, subwords: Subwords, extents: Extents) -> Tensor:
        device = self.output.weight.device
        if not len(subwords):
            return self.output.weight.new_zeros(0, self.output.out_features)
        with torch.autocast(device.type, torch.bfloat16, self.training and has_bfloat16(device)):
            vectors = _read(self._last_layer, self.frame, subwords, extents.documents, device)
        return _HEAD_SCALE * self.output(self.dropout(vectors.to(self.output.weight.dtype)))

    def _last_layer(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.transformer(input_ids=ids, attention_mask=mask)[0]


def _trainable_copy(original: Any) -> Any:
    table = original.get_input_embeddings().weight
    transformer = copy.deepcopy(original, {id(table): table})
    # Such a buffer is neither trained nor saved, and can share the original's memory.
    embedding = transformer.get_input_embeddings()
    del embedding.weight
    embedding.register_buffer("weight", table.detach(), persistent=False)
    if "add_pooling_layer" in inspect.signature(type(transformer).__init__).parameters:
        transformer.pooler = None
    return transformer


def _read(
    layer: Callable[[Tensor, Tensor], Tensor],
    frame: Frame,
    subwords: Subwords,
    documents: Indices,
    device: torch.device,
) -> Tensor:
    """The vector `[tokens, width]` that `layer` gives to each token's first subword."""
    on_device = partial(torch.as_tensor, device=device)
    vectors, tokens = [], []
    for batch in frame.batches(subwords, documents):
        read = layer(on_device(batch.ids), on_device(batch.mask).long())
        vectors.append(read.flatten(0, 1).index_select(0, on_device(batch.places)))
        tokens.append(batch.tokens)
    return torch.cat(vectors).index_select(0, on_device(np.argsort(np.concatenate(tokens))))


@torch.no_grad()
def _features(model: Model, subwords: Subwords, documents: Indices, half: bool) -> np.ndarray:
    def last_layers(ids: Tensor, mask: Tensor) -> Tensor:
        output = model.transformer(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        # The inner layers of T5 and GPT-2 would drown the last one, and overflow float16.
        layers = output.hidden_states[1:][-_LAYERS:]
        normalised = [functional.layer_norm(layer.float(), layer.shape[-1:]) for layer in layers]
        return torch.stack(normalised).mean(0)

    device = torch.device(model.device)
    with torch.autocast(device.type, torch.bfloat16, half):
        return _read(last_layers, Frame.of(model), subwords, documents, device).cpu().numpy()


def _identity(model: Model, half: bool) -> str:
    # A pooler is never used, and is drawn at random where the model's files have none.
    parts = [part for name, part in model.transformer.named_children() if name != "pooler"]
    settings = [_FEATURES, half, tuple(Frame.of(model)), model.transformer.config.to_json_string()]
    return digest([repr(settings), weights_digest(nn.ModuleList(parts))])
