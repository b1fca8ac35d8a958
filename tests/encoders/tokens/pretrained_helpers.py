"""Tiny Hugging Face models with random weights, and texts to give them."""

import json
import pickle
import string

import numpy as np
import pytest
import torch

from gspen.encoders.tokens.base import Lengths, NetworkSettings, TokenizedText
from gspen.runtime import Runtime
from gspen.storage.model_file import read_file, write_file
from gspen.storage.state import from_tree, to_tree

RUNTIME = Runtime()
SETTINGS = NetworkSettings(num_states=3, hidden=5, dropout=0.1, input_dropout=0.1)
SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 5,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "initializer_range": 0.3,
}


class Touch:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def text_of(*documents):
    """Each document is a list of sentences, each a list of tokens or a string of them."""
    documents = [[s.split() if isinstance(s, str) else s for s in d] for d in documents]
    sentences = [sentence for document in documents for sentence in document]
    lengths = Lengths(
        np.array([len(sentence) for sentence in sentences], np.int64),
        np.array([sum(map(len, document)) for document in documents], np.int64),
    )
    return TokenizedText([token for sentence in sentences for token in sentence], lengths)


def saved_and_restored(encoder, path):
    write_file(path, encoder)
    return read_file(path)


def pickled(encoder):
    """Return a copy that has gone through pickle as an estimator's encoder does."""
    return from_tree(pickle.loads(pickle.dumps(to_tree(encoder))), check=False)


def rebuilt(encoder, **changes):
    """Return a copy made from the encoder's state, which has not yet loaded a pretrained model."""
    return from_tree(to_tree(encoder) | changes, check=True)


def save_model(folder, family, seed=0):
    """Each reads a letter at a time; BERT reads at most 12 of them, and the others 40 or more."""
    transformers = pytest.importorskip("transformers")
    letters = list(string.ascii_lowercase)
    torch.manual_seed(seed)
    if family in ("bert", "t5"):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
        tokens += [f"##{letter}" for letter in letters]
        (folder / "vocab.txt").write_text("\n".join(tokens))
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    else:
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>", *"<>Ġ", *letters]
        tokens += [f"Ġ{letter}" for letter in letters]
        (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        merges = "".join(f"Ġ {letter}\n" for letter in letters)
        (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", "utf-8")
    settings = {
        "bert": {**SIZES, "max_position_embeddings": 16},
        "roberta": {**SIZES, "max_position_embeddings": 44},
        "gpt2": {"n_embd": 8, "n_layer": 5, "n_head": 2, "n_positions": 44},
        "t5": {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 5, "num_heads": 2},
    }[family]
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokens), **settings)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return model.get_encoder() if family == "t5" else model, tokenizer
