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

from gspen.encoders.cache import CachedRows, Chunk, compute_rows, digest
from gspen.encoders.hub import TextReference
from gspen.encoders.hub_files import pretrained_digest
from gspen.encoders.hub_text import TextModel
from gspen.encoders.precision import has_bfloat16
from gspen.encoders.tokens.base import Lengths, NetworkSettings, TokenEncoder, TokenizedText
from gspen.encoders.tokens.recurrent import FeatureTagger, cache_chunks
from gspen.encoders.tokens.subwords import Frame, Subwords
from gspen.errors import InputError
from gspen.matrices import Floats, Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind
from gspen.storage.state import State

_NUM_LAYERS = 4
_CACHE_VERSION = "last layers, 1"  # Change it whenever the features change.

# One learning rate serves all parameters, and a rate that suits the transformer is far too low
# for a new layer. Under Adam, scaling a layer's output scales its rate.
_HEAD_SCALE = 10


class _TransformerEncoder(TokenEncoder):
    """An encoder whose whole state is the name of a Hugging Face model."""

    def __init__(self, reference: TextReference) -> None:
        self.reference = reference

    @classmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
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


class Frozen(_TransformerEncoder):
    """A BiLSTM over the mean of the model's last four layers, each normalised."""

    kind = "frozen"

    def transform(
        self, text: TokenizedText, runtime: Runtime, *, cache: bool = False
    ) -> CachedRows:
        model = self.reference.loaded()
        subwords = Subwords.of(text.tokens, model)
        # Only training caches, and prediction keeps to float32.
        bfloat16 = cache and has_bfloat16(torch.device(model.device))
        model_key = _cache_key(model, bfloat16) if cache else ""
        chunks = []
        for tokens, document_lengths in cache_chunks(text.lengths.documents):
            part = subwords[tokens]
            key = digest([model_key, part.ids, part.counts, document_lengths])
            compute = partial(_frozen_features, model, part, document_lengths, bfloat16)
            chunks.append(Chunk(key, len(part), compute))
        return compute_rows(chunks, model.width, runtime, cache=cache)

    def network(self, settings: NetworkSettings) -> nn.Module:
        return FeatureTagger(self.reference.num_features, settings)


class FineTuned(_TransformerEncoder):
    """A linear layer over the model, all of which is trained but its table of subwords."""

    kind = "fine-tune"
    is_fine_tuned = True
    reads_documents = True

    def transform(self, text: TokenizedText, runtime: Runtime, *, cache: bool = False) -> Subwords:
        return Subwords.of(text.tokens, self.reference.loaded())

    def network(self, settings: NetworkSettings) -> nn.Module:
        return TransformerTagger(self.reference.loaded(), settings)


class TransformerTagger(nn.Module):
    """The network of `FineTuned`: a copy of the transformer, and a linear head."""

    def __init__(self, model: TextModel, settings: NetworkSettings) -> None:
        super().__init__()
        self.frame = Frame.of(model)
        self.transformer = _trainable_copy(model.transformer)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(model.width, settings.num_states, device=model.device)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.train()  # The copy was in evaluation mode.

    def forward(self, subwords: Subwords, lengths: Lengths) -> Tensor:
        weight = self.output.weight
        if not len(subwords):
            return weight.new_zeros(0, self.output.out_features)
        bfloat16 = self.training and has_bfloat16(weight.device)
        with torch.autocast(weight.device.type, torch.bfloat16, bfloat16):
            vectors = _token_vectors(
                self._last_layer, self.frame, subwords, lengths.documents, weight.device
            )
        return _HEAD_SCALE * self.output(self.dropout(vectors.to(weight.dtype)))

    def _last_layer(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.transformer(input_ids=ids, attention_mask=mask)[0]


def _trainable_copy(original: Any) -> Any:
    """Return a copy of a transformer that has no pooler, and shares the table of subwords."""
    table = original.get_input_embeddings().weight
    transformer = copy.deepcopy(original, {id(table): table})
    embedding = transformer.get_input_embeddings()
    del embedding.weight
    embedding.register_buffer("weight", table.detach(), persistent=False)  # Not trained or saved.
    if "add_pooling_layer" in inspect.signature(type(transformer).__init__).parameters:
        transformer.pooler = None
    return transformer


def _token_vectors(
    encode: Callable[[Tensor, Tensor], Tensor],
    frame: Frame,
    subwords: Subwords,
    document_lengths: Indices,
    device: torch.device,
) -> Tensor:
    """Return `[tokens, width]`: what `encode(ids, mask)` gives to each token's first subword."""
    on_device = partial(torch.as_tensor, device=device)
    vectors, tokens = [], []
    for batch in frame.batches(subwords, document_lengths):
        encoded = encode(on_device(batch.ids), on_device(batch.mask).long())
        vectors.append(encoded.flatten(0, 1).index_select(0, on_device(batch.positions)))
        tokens.append(batch.tokens)
    row_of_token = np.argsort(np.concatenate(tokens))
    return torch.cat(vectors).index_select(0, on_device(row_of_token))


@torch.no_grad()
def _frozen_features(
    model: TextModel, subwords: Subwords, document_lengths: Indices, bfloat16: bool
) -> Floats:
    def last_layers(ids: Tensor, mask: Tensor) -> Tensor:
        output = model.transformer(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        layers = output.hidden_states[1:][-_NUM_LAYERS:]  # The first is the embeddings.
        # The inner layers of T5 and GPT-2 would drown the last one, and overflow float16.
        normalised = [functional.layer_norm(layer.float(), layer.shape[-1:]) for layer in layers]
        return torch.stack(normalised).mean(0)

    device = torch.device(model.device)
    with torch.autocast(device.type, torch.bfloat16, bfloat16):
        vectors = _token_vectors(last_layers, Frame.of(model), subwords, document_lengths, device)
    return vectors.cpu().numpy()


def _cache_key(model: TextModel, bfloat16: bool) -> str:
    """Return a hash of all that frozen features depend on, apart from the text."""
    config = model.transformer.config.to_json_string()
    settings = [_CACHE_VERSION, bfloat16, tuple(Frame.of(model)), config]
    return digest([repr(settings), pretrained_digest(model.transformer)])
