"""A language model of characters, computed as Flair computes it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from gspen.encoders.cache import digest, weights_digest
from gspen.encoders.tokens.flair_files import LanguageModelFile
from gspen.matrices import Floats, Indices

_SENTENCES_PER_BATCH = 32
_CHARACTERS_PER_CALL = 256
_RECURRENT_LAYERS = {"LSTM": nn.LSTM, "GRU": nn.GRU}


class LanguageModel:
    """An embedding of characters, an LSTM or a GRU, and perhaps a projection."""

    def __init__(self, file: LanguageModelFile, *, lower_case: bool, device: str) -> None:
        self.characters = file.characters
        self.is_forward = file.is_forward
        self.delimiter = file.delimiter
        self.lower_case = lower_case
        self.device = device

        # The sizes are those of the weights, so that a file cannot claim more than it holds.
        weights = {
            name: weight for name, weight in file.weights.items() if not name.startswith("decoder.")
        }
        embeddings = weights["encoder.weight"]
        hidden_size = weights["rnn.weight_hh_l0"].shape[1]
        num_layers = sum(name.startswith("rnn.weight_hh") for name in weights)
        recurrent = _RECURRENT_LAYERS[file.recurrent_type]
        self.width = hidden_size
        projection: nn.Module = nn.Identity()
        if "proj.weight" in weights:
            self.width = len(weights["proj.weight"])
            projection = nn.Linear(hidden_size, self.width, device="meta")
        self.layers = nn.ModuleDict(
            {
                "encoder": nn.Embedding.from_pretrained(embeddings),
                "rnn": recurrent(embeddings.shape[1], hidden_size, num_layers, device="meta"),
                "proj": projection,
            }
        )
        self.layers.load_state_dict(weights, assign=True)
        self.layers.eval().to(device)

    def cache_key(self) -> str:
        """Return a hash of all that the vectors depend on, apart from the text."""
        settings = self.lower_case, self.is_forward, self.delimiter, self.characters
        return digest([repr(settings), weights_digest(self.layers)])

    def vectors(self, tokens: Sequence[str], sentence_lengths: Indices) -> Floats:
        """Return for each token the output at the space after it, in the order of reading."""
        if self.lower_case:
            tokens = [token.lower() for token in tokens]
        sentences = np.split(np.arange(len(tokens)), np.cumsum(sentence_lengths)[:-1])
        direction = 1 if self.is_forward else -1
        texts = []
        step_of_token = np.empty(len(tokens), np.int64)
        for rows in sentences:
            words = [tokens[row][::direction] + " " for row in rows[::direction]]
            texts.append(self.delimiter + "".join(words))
            word_ends = len(self.delimiter) + np.cumsum(list(map(len, words)))
            step_of_token[rows[::direction]] = word_ends - 1

        vectors = np.empty((len(tokens), self.width), np.float32)
        by_length = np.argsort(list(map(len, texts)), kind="stable")
        for start in range(0, len(texts), _SENTENCES_PER_BATCH):
            batch = by_length[start : start + _SENTENCES_PER_BATCH]
            rows = np.concatenate([sentences[index] for index in batch])
            text_of_row = np.repeat(np.arange(len(batch)), sentence_lengths[batch])
            batch_texts = [texts[index] for index in batch]
            vectors[rows] = self._outputs(batch_texts, text_of_row, step_of_token[rows])
        return vectors

    @torch.no_grad()
    def _outputs(self, texts: Sequence[str], text_of_row: Indices, step_of_row: Indices) -> Floats:
        """Run the model over the texts, a piece at a time, and return one output per row."""
        longest = max(map(len, texts))
        ids = [[self.characters.get(letter, 0) for letter in text.ljust(longest)] for text in texts]
        pieces = torch.tensor(ids, device=self.device).T.split(_CHARACTERS_PER_CALL)
        piece_of_row, step_in_piece = np.divmod(step_of_row, _CHARACTERS_PER_CALL)
        kept = np.empty((len(step_of_row), self.width), np.float32)
        hidden = None
        for index, piece in enumerate(pieces):
            output, hidden = self.layers["rnn"](self.layers["encoder"](piece), hidden)
            projected = self.layers["proj"](output).cpu().numpy()
            rows = piece_of_row == index
            kept[rows] = projected[step_in_piece[rows], text_of_row[rows]]
        return kept
