"""The default: each word as it is written and in lower case, its shape and its affixes.

Each digit is read as 0, which carries over to numbers that training never saw. Where the tags
depend on the digits, as with 404 and 200, the feature also counts as it is written.
"""

from typing import Self

import numpy as np
import torch
from scipy import sparse

from gspen.encoders.tokens.bags import Bags, WindowTagger, check_counts, select_features
from gspen.encoders.tokens.base import NetworkSettings, TokenEncoder, TokenizedText
from gspen.encoders.tokens.folding import informative_forms
from gspen.encoders.tokens.gazetteers import Gazetteers
from gspen.encoders.tokens.spelling import Spelling
from gspen.errors import InputError
from gspen.kernels import hashing
from gspen.kernels.terms import Keys
from gspen.matrices import Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_kind, require
from gspen.storage.state import State


class Lexical(TokenEncoder):
    """A vocabulary of spelling features.

    Attributes:
        keys: The features' hashes, sorted. A model reads no others, so a new sort of feature
            changes no saved model.
        counts: How often each occurred in training, counting a word once per document.
            The gazetteers' features follow those of `keys`.
        gazetteers: Any lists of phrases, whose matches are features too.
    """

    kind = "lexical"
    is_quick_to_train = True

    def __init__(self, keys: Keys, counts: Indices, gazetteers: Gazetteers | None = None) -> None:
        self.keys = keys
        self.counts = counts
        self.gazetteers = gazetteers
        self._hash_table = hashing.index(keys)

    @classmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
        if source:
            raise InputError(f"encoder 'lexical' takes nothing after a colon; got {source!r}")
        spelling = Spelling.of(text.tokens)
        word_counts = _document_frequencies(spelling.word_of_token, text.lengths.documents)
        all_keys = _without_uninformative_digits(spelling, text).all_keys()
        words, features = all_keys.nonzero()
        keys, key_ids = np.unique(all_keys[words, features], return_inverse=True)
        counts = np.bincount(key_ids, word_counts[words]).astype(np.int64)
        whole_words = [spelling.keys[:, hashing.LOWER], spelling.digit_keys[:, hashing.LOWER]]
        kept = select_features(counts, keep_if_rare=np.isin(keys, whole_words))
        return cls(keys[kept], counts[kept])

    def with_gazetteers(self, gazetteers: Gazetteers, text: TokenizedText) -> Self:
        """Return the encoder with features for these lists, as counted in the training text."""
        counts = np.bincount(gazetteers.features(text).indices, minlength=gazetteers.num_features)
        return type(self)(self.keys, np.append(self.counts, counts), gazetteers)

    def transform(self, text: TokenizedText, runtime: Runtime, *, cache: bool = False) -> Bags:
        return self.bags(text, Spelling.of(text.tokens))

    def bags(self, text: TokenizedText, spelling: Spelling) -> Bags:
        """Return what `transform` gives, for tokens whose spelling is at hand."""
        all_keys = spelling.all_keys()
        columns = hashing.find(self._hash_table, self.keys, all_keys.ravel())
        known = columns >= 0
        starts = np.append(0, known.reshape(all_keys.shape).sum(1).cumsum())
        values = np.ones(starts[-1], np.float32)
        matrix = sparse.csr_array((values, columns[known], starts), (len(all_keys), len(self.keys)))
        bags = Bags(matrix, spelling.word_of_token)
        return bags if self.gazetteers is None else _extended(bags, self.gazetteers.features(text))

    def network(self, settings: NetworkSettings) -> WindowTagger:
        return WindowTagger(self.counts, settings)

    def get_state(self) -> State:
        return {"keys": self.keys, "counts": self.counts, "gazetteers": self.gazetteers}

    @classmethod
    def from_state(cls, state: State) -> Self:
        # The constructor builds a hash table of the keys, so they cannot wait for `check`.
        keys, counts = state["keys"], state["counts"]
        gazetteers = state.get("gazetteers")
        check_kind("the gazetteers", gazetteers, Gazetteers, type(None))
        num_listed = 0 if gazetteers is None else gazetteers.num_features
        check_counts(counts)
        check_array("the encoder's keys", keys, np.uint64, len(counts) - num_listed)
        require((keys[1:] > keys[:-1]).all(), "the encoder's keys are not distinct and in order")
        return cls(keys, counts, gazetteers)


def _extended(bags: Bags, features: sparse.csr_array) -> Bags:
    """Return the bags with more columns, a row per token. A token with any gets its own bag."""
    num_words = bags.matrix.shape[0]
    matched = np.flatnonzero(np.diff(features.indptr))
    blocks = [[bags.matrix, None], [bags.matrix[bags.rows[matched]], features[matched]]]
    rows = bags.rows.copy()
    rows[matched] = num_words + np.arange(len(matched))
    return Bags(sparse.block_array(blocks, format="csr"), rows)


def _document_frequencies(word_of_token: Indices, document_lengths: Indices) -> Indices:
    """Return for each word the number of documents that have it."""
    document_starts = np.repeat(document_lengths.cumsum() - document_lengths, document_lengths)
    first_in_document = hashing.first_alike(word_of_token.astype(np.uint64), document_lengths)
    is_first_use = document_starts + first_in_document == np.arange(len(word_of_token))
    return np.bincount(word_of_token[is_first_use])


def _without_uninformative_digits(spelling: Spelling, text: TokenizedText) -> Spelling:
    """Return the spelling with 0 for each of its `digit_keys` that says nothing about the tags."""
    num_digit_keys = np.count_nonzero(spelling.digit_keys, axis=1)
    positions = np.flatnonzero(num_digit_keys[spelling.word_of_token])
    words = spelling.word_of_token[positions]
    written = spelling.digit_keys[words]
    folded = spelling.keys[words]
    rows, features = written.nonzero()
    kept = informative_forms(written[rows, features], folded[rows, features], positions[rows], text)
    return spelling._replace(digit_keys=spelling.digit_keys * np.isin(spelling.digit_keys, kept))
